"""When a forced `tool_choice` still holds. Forcing a call that has been made would repeat its effect.

A choice is owed from the user's latest message, or from a later `send(tool_choice=...)` that was no retry.
"""

from collections.abc import Sequence
from typing import cast

from toolshift.conversation.state.settings import Options
from toolshift_adapters.transcript.events import FORCED_ANEW, RETURNED, Event
from toolshift_adapters.transcript.history import History
from toolshift_adapters.transcript.log import Log


def has_returned(history: History) -> bool:
    """Whether the last reply came back to its caller, so that going on is no retry of it."""
    if history.is_answered():
        return not history.is_undelivered
    return RETURNED in history.events[history.latest_turn_at() + 1 :]


def still_owed(options: Options, log: Log, ahead: Sequence[Event]) -> Options:
    """The options, without a choice that has been met."""
    choice = options["tool_choice"]
    if choice in ("auto", "none") or not _is_met(choice, log, log.history.after(ahead)):
        return options
    return cast(Options, {**options, "tool_choice": "auto"})


def _is_met(choice: str, log: Log, history: History) -> bool:
    end = len(history.events)
    for position, turn in history.turns_since_message():
        if FORCED_ANEW in history.events[position:end]:
            return False
        results = (log.calls[call.id].result for call in turn.calls if choice in ("required", call.name))
        # A turn that is unfinished has called one of the provider's own tools.
        if turn.is_unfinished or any(not it or it.status not in ("invalid", "refused") for it in results):
            return True
        end = position
    return False
