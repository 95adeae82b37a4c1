"""When a forced `tool_choice` still holds. Forcing a call that has been made would repeat its effect."""

from collections.abc import Sequence
from typing import cast

from toolshift.conversation.state.settings import Options
from toolshift_adapters.transcript.events import Event, Note
from toolshift_adapters.transcript.log import Log

OUT_OF_STEPS = Note("max_steps", {})


def is_between_replies(log: Log) -> bool:
    """Whether the last reply ended as the caller meant it to, so that going on is no retry of it."""
    history = log.history
    if history.is_answered():
        return not history.is_undelivered
    return OUT_OF_STEPS in log.events[history.latest_turn_at() + 1 :]


def still_owed(options: Options, log: Log, ahead: Sequence[Event]) -> Options:
    """The options, without a choice that has been met since the latest message."""
    choice = options["tool_choice"]
    if choice in ("auto", "none"):
        return options
    calls = (call for call in log.history.after(ahead).calls_so_far() if choice in ("required", call.name))
    results = (log.calls[call.id].result for call in calls)
    is_made = any(result is None or result.status not in ("invalid", "refused") for result in results)
    return cast(Options, {**options, "tool_choice": "auto"}) if is_made else options
