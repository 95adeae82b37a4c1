"""What becomes of a message whose request went wrong, so that one bad turn never fails the next."""

from collections.abc import Collection, Iterator
from itertools import combinations, islice
from typing import NamedTuple, cast

from msgspec import structs

from toolshift.conversation.state.session import Session
from toolshift.errors import UsageError
from toolshift.messages import History, history_of
from toolshift_adapters.errors import ProviderError, RequestRejected
from toolshift_adapters.transcript.events import (
    Compacted,
    Event,
    Instruction,
    ModelTurn,
    Note,
    Retracted,
    Steered,
    ToolResult,
    Unsent,
    UserMessage,
    Withdrawn,
)
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.values import Thought, text_of

_NO_SUCH_MODEL = 404
_MOST_GUESSES = 8


class Task(NamedTuple):
    """The user's latest message in the history, and the model's turns since."""

    position: int
    message: UserMessage
    turns: list[ModelTurn]


def to_send(session: Session, message: UserMessage | None) -> UserMessage | None:
    """The message that a `send` adds to the history. None goes on with the reply that is under way."""
    log = session.log
    if message is None and log.unsent:
        message = log.unsent.message
        if message is None:
            raise UsageError("Cannot go on: the last message was lost with the worker that sent it. Send it again.")
    if message is None and not (log.last_turn or log.unanswered or log.steering):
        raise UsageError("Cannot continue a conversation that has not begun. Give send() a message.")
    return None if message is None or _is_retry(session, message) else message


def latest_task(log: Log, start: int = 0, repeated: UserMessage | None = None) -> Task | None:
    """With `repeated`, steered words other than those count as part of the task that they were sent during."""
    turns: list[ModelTurn] = []
    withdrawn = False
    for position in reversed(range(start, len(log))):
        event = log.events[position]
        is_aside = repeated and position in log.steered_at and event != repeated
        if isinstance(event, UserMessage) and not withdrawn and not is_aside:
            return Task(position, event, turns[::-1])
        if isinstance(event, ModelTurn) and position not in log.retracted:
            turns.append(event)
            # A withdrawal reaches back to the last turn that had content.
            withdrawn = withdrawn and all(isinstance(part, Thought) for part in event.parts)
        withdrawn = withdrawn or event == Withdrawn("messages")
    return None


def latest_questions(log: Log, history: History) -> dict[str, UserMessage]:
    """By id, the user's messages that the latest reply is for: those since the reply before it, and steered words."""
    found, has_start = dict[str, UserMessage](), False
    for position, event in reversed(history.messages.items()):
        if isinstance(event, UserMessage):
            found[history.id_at(position)] = event
            has_start = has_start or position not in log.steered_at
        elif has_start and isinstance(event, ModelTurn) and has_content(event):
            break
    return found


def last_answer(log: Log, start: int = 0) -> str:
    """The model's last words since the user's latest message."""
    return last_words(task.turns if (task := latest_task(log, start)) else [])


def last_words(turns: list[ModelTurn]) -> str:
    """The text of the last turn, with that of the paused turns that it continues."""
    first = len(turns) - 1
    while first > 0 and turns[first - 1].stop == "paused":
        first -= 1
    return "".join(text_of(turn.parts) for turn in turns[first:])


def has_content(turn: ModelTurn) -> bool:
    return bool(turn.calls or text_of(turn.parts).strip())


def is_finished(log: Log) -> bool:
    """Whether the model has had the last word."""
    failed = False
    for event in reversed(log.events):
        if isinstance(event, ModelTurn):
            if failed and event.stop == "end":
                # Format version 1 kept only the failure of a rejected message, and not the message.
                raise UsageError("Cannot go on: the last message failed, and was not kept. Send it again.")
            return event.stop == "end"
        if isinstance(event, Retracted):
            is_whole = cast(ModelTurn, log.events[max(event.turns)]).stop == "end"
            return event.undone and is_whole and not within_reach(log)
        if isinstance(event, UserMessage | Instruction | ToolResult):
            break
        failed = failed or (isinstance(event, Note) and event.kind == "failure")
    return False


def after_failure(session: Session, message: UserMessage | None, error: BaseException) -> list[Event]:
    """A message is kept for a retry, unless it may be what the provider objects to."""
    if isinstance(error, ProviderError):
        note = Note("failure", {"route": error.route, "status": error.status, "at": session.clock()})
    else:
        note = Note("abandoned", {"at": session.clock()})
    if message is None or (isinstance(error, ProviderError) and not error.transient):
        return [note]
    return [message, note]


def after_turn(log: Log, message: UserMessage | None, turn: ModelTurn) -> list[Event]:
    """A refusal with no words is dropped from the history, so its cause would lead every later message."""
    if not _is_silent_refusal(turn):
        return []
    again = log.last_turn is not None and _is_silent_refusal(log.last_turn)
    results: list[Event] = [Withdrawn("results")] if again else []
    if not (never_answered := _never_answered(log)) and not message:
        return results
    return [*withdrawal(log, never_answered), *results, Unsent(message or log.unanswered)]


def suspects(log: Log, error: RequestRejected) -> list[int]:
    """The positions of the logged messages of which any may be the rejected one."""
    return [] if error.status == _NO_SUCH_MODEL else _never_answered(log)


def _never_answered(log: Log) -> list[int]:
    """A message that has had even part of an answer stays, whatever becomes of a request to answer it again."""
    if not log.unanswered:
        return []
    turns = (at for at, event in enumerate(log.events) if isinstance(event, ModelTurn) and has_content(event))
    answered, first_logged = max(turns, default=-1), history_of(log).first_logged
    return [position for position in within_reach(log) if first_logged.get(position, position) > answered]


def tries(log: Log, positions: list[int], message: UserMessage | None) -> Iterator[tuple[Event, ...]]:
    """The events to put ahead of each further try at a request. They leave out more and more of those messages."""
    if len(positions) + bool(message) > 1:
        # No words are dropped for a rejection that does not repeat.
        yield ()
        sizes = range(1, len(positions))
        some = islice((it for size in sizes for it in combinations(positions[::-1], size)), _MOST_GUESSES)
        yield from (withdrawal(log, left_out) for left_out in [*some, *([positions] if message else [])])


def withdrawal(log: Log, positions: Collection[int]) -> tuple[Event, ...]:
    """`Withdrawn` takes out all the messages since the last turn, so the others are logged again."""
    events: list[Event] = [Withdrawn("messages")]
    for position, said in within_reach(log).items():
        if position not in positions:
            events += [Steered(said), said] if position in log.steered_at else [said]
    return tuple(events)


def withdraw_rejected(session: Session, positions: list[int]) -> None:
    """Takes messages that were logged but never accepted out of later requests. `send()` tries them again as one."""
    if said := [cast(UserMessage, session.log.events[position]) for position in positions]:
        joined = structs.replace(said[0], parts=tuple(part for it in said for part in it.parts))
        session.record(*withdrawal(session.log, positions), Unsent(joined))


def within_reach(log: Log) -> dict[int, UserMessage]:
    """The user's messages that the prompt ends with, by position."""
    summary = log.events[log.compacted_at] if log.compacted_at >= 0 else None
    keep_from, task = (summary.keep_from, summary.task) if isinstance(summary, Compacted) else (0, None)
    found: dict[int, UserMessage] = {}
    for position, event in history_of(log).messages.items():
        if isinstance(event, UserMessage) and (position >= keep_from or position == task):
            found[position] = event
        elif isinstance(event, ModelTurn) and position >= keep_from and has_content(event):
            found.clear()
    return found


def _is_retry(session: Session, message: UserMessage) -> bool:
    """The same words go on with a reply that was cut, however that happened, so nothing is paid for twice."""
    if _is_repeated_id(session.log, message):
        return True
    task = latest_task(session.log, session.family.shared, message)
    if task is None or task.message != message:
        return False
    if not task.turns or session.log.undelivered or session.log.unanswered:
        return True
    results = [session.log.calls[call.id].result for turn in task.turns for call in turn.calls]
    if results and all(it and it.status == "refused" for it in results):
        # Nothing ran. The user is asking again, as after the tool has been added, and the model must hear that.
        return False
    if task.turns[-1].stop in ("calls", "paused", "empty", "cancelled"):
        return True
    # After a reply that stopped short, the same words ask for a fresh one, unless it has called tools.
    return task.turns[-1].stop != "end" and any(turn.calls for turn in task.turns[:-1])


def _is_repeated_id(log: Log, message: UserMessage) -> bool:
    """Whether the history has the message's id. It raises unless that is for the same words, and the latest reply."""
    if not message.id:
        return False
    logged = {at for at, event in enumerate(log.events) if isinstance(event, UserMessage) and event.id == message.id}
    if not logged or logged.isdisjoint((history := history_of(log)).messages):
        return False
    if latest_questions(log, history).get(message.id) != message:
        raise UsageError(
            f"Cannot send a message as {message.id!r:.80}: the history has that id already. Give a new message a "
            "new id. To edit the old one, or have it answered again, send it to fork(before=...)."
        )
    return True


def _is_silent_refusal(turn: ModelTurn) -> bool:
    return turn.stop == "refusal" and all(isinstance(part, Thought) for part in turn.parts)
