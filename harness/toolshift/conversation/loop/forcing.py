"""When a forced `tool_choice` still holds. Forcing a call that has been made would repeat its effect."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from toolshift.conversation.state.settings import Options
from toolshift_adapters.transcript.events import Event, ModelTurn
from toolshift_adapters.transcript.log import Log


def asks_for_another(message: object, given: Mapping[str, Any]) -> bool:
    """`send(tool_choice="required")` is how a caller steps through a loop."""
    return message is None and given.get("tool_choice") == "required"


def still_owed(options: Options, log: Log, ahead: Sequence[Event]) -> Options:
    """The options, without a choice that has been met since the latest message."""
    choice = options["tool_choice"]
    if choice in ("auto", "none"):
        return options
    is_met = any(_meets(turn, choice, log) for turn in log.history.after(ahead).turns_since_message())
    return cast(Options, {**options, "tool_choice": "auto"}) if is_met else options


def _meets(turn: ModelTurn, choice: str, log: Log) -> bool:
    results = (log.calls[call.id].result for call in turn.calls if choice in ("required", call.name))
    # A turn that is unfinished has called one of the provider's own tools.
    return turn.is_unfinished or any(not it or it.status not in ("invalid", "refused") for it in results)
