"""Which messages leave when a request is rejected or refused, so that one bad turn never fails the next."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from toolshift.conversation.loop.intake import Intake
from toolshift.conversation.state.session import Session
from toolshift.messages import Message, user_message
from toolshift.text import listed
from toolshift_adapters.errors import ProviderError, RequestRejected
from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.events import Excluded, ModelTurn, Note, ToolResult, UserMessage
from toolshift_adapters.transcript.history import History
from toolshift_adapters.transcript.log import Log

_NO_SUCH_MODEL = 404


def may_be_the_words(error: ProviderError) -> bool:
    """Whether the same request might be accepted without one of its messages."""
    return error.too_large or (isinstance(error, RequestRejected) and error.status != _NO_SUCH_MODEL)


def tries(history: History, intake: Intake, *, is_repeated: bool) -> Iterator[tuple[int, ...]]:
    """What each further try at a rejected request leaves out. What the caller just sent is in all of them.

    If the request before was rejected too, the cause may be a message whose answer was stopped, a result or a summary.
    """
    unanswered = _unanswered(history)
    others = tuple(position for position in unanswered if position not in intake.brought)
    if others and (len(unanswered) > 1 or unread_results(history)):
        # No words are dropped for a rejection that does not repeat.
        yield ()
    if len(unanswered) > 1:
        yield from ((position,) for position in reversed(others))
    if 1 < len(others) < len(unanswered):
        yield others
    if not is_repeated:
        return
    suspects = list(_stopped_exchanges(history)) if unanswered else []
    suspects += filter(None, [unread_results(history), history.unconfirmed_summaries()])
    yield from suspects
    together = tuple(position for suspect in suspects for position in suspect)
    if len(suspects) > 1:
        yield together
    if suspects and 0 < len(others) < len(unanswered):
        yield (*together, *others)


def sparing(summary_at: int, tries: Iterable[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
    """Each try, first without the new summary, since the words that it leaves out may be all that did not fit."""
    for left_out in tries:
        if left_out:
            yield (*left_out, summary_at)
        yield left_out


def unread_results(history: History) -> tuple[int, ...]:
    """A turn that follows results shows that the provider took them, even if it was stopped."""
    positions: list[int] = []
    for entry in history.unconfirmed():
        if type(entry.event) is ModelTurn:
            return ()
        if type(entry.event) is ToolResult:
            positions.append(entry.position)
    return tuple(positions)


def failures(log: Log, end: int) -> Iterator[Json]:
    """The facts of each request that failed after the last turn and ahead of position `end`, the latest first."""
    for position in reversed(range(end)):
        event = log.events[position]
        if type(event) is ModelTurn:
            return
        if type(event) is Note and event.kind in ("failure", "parent_failure"):
            yield event.data


def after_rejection(session: Session, intake: Intake) -> None:
    """No try was accepted. What the caller just sent is then to blame by itself, so the words ahead of it stay."""
    if not leave_brought(session, intake, "rejected"):
        _leave(session, _unanswered(session.log.history), "rejected")


def leave_brought(session: Session, intake: Intake, reason: Literal["rejected", "unsent"]) -> bool:
    """Takes out what the caller just sent, if it has no answer. Returns whether there was any."""
    positions = [position for position in _unanswered(session.log.history) if position in intake.brought]
    _leave(session, positions, reason)
    return bool(positions)


def after_refusal(log: Log, turn_at: int | None) -> Excluded:
    """The refusal leaves with all that may have caused it, since a try without some of that would be billed.

    If the turn before was a refusal too, the cause may be a message whose answer was stopped, a result or a summary.
    """
    if turn_at is None:
        return Excluded(tuple(_unanswered(log.history)), "refused")
    is_repeated = log.last_turn is not None and log.last_turn.stop == "refusal"
    suspects = log.history.unconfirmed() if is_repeated else log.history.unanswered()
    summaries = log.history.unconfirmed_summaries() if is_repeated else ()
    return Excluded((*(entry.position for entry in suspects), *summaries, turn_at), "refused")


def left_since(log: Log, start: int) -> list[Message]:
    """The user's messages that have left the history since this position, in the order in which they were said."""
    positions = {at for event in log.events[start:] if type(event) is Excluded for at in event.positions}
    messages = ((position, log.history.message_at(position)) for position in sorted(positions))
    return [user_message(position, message) for position, message in messages if message]


def quoted(messages: Sequence[Message]) -> str:
    return listed([repr(message.text[:60]) for message in messages])


def _unanswered(history: History) -> list[int]:
    return [entry.position for entry in history.unanswered()]


def _stopped_exchanges(history: History) -> Iterator[tuple[int, ...]]:
    """Each stopped answer since the last whole turn, the latest first, with the messages that have had only that."""
    unanswered = _unanswered(history)
    while True:
        entries = [entry for entry in history.unconfirmed() if entry.position not in unanswered]
        if not any(type(entry.event) is UserMessage for entry in entries):
            return
        exchange = tuple(entry.position for entry in entries if type(entry.event) is not ToolResult)
        yield exchange
        history = history.after([Excluded(exchange, "rejected")])


def _leave(session: Session, positions: Sequence[int], reason: Literal["rejected", "unsent"]) -> None:
    if positions:
        session.record(Excluded(tuple(positions), reason))
