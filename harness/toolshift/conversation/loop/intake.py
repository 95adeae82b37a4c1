"""What a `send` puts into the history: a new message, one that had left, or nothing, where it repeats itself."""

from dataclasses import dataclass, field

from toolshift.conversation.loop import pending
from toolshift.conversation.state.session import Session
from toolshift.errors import CallsPending, UsageError
from toolshift_adapters.transcript.events import Delivery, Included, ModelTurn, UserMessage
from toolshift_adapters.transcript.history import History


@dataclass
class Intake:
    """What one reply is for."""

    start: int
    """The log's length before the reply."""
    brought: list[int] = field(default_factory=list)
    """The positions of the messages that the caller sent with it, or is trying again."""
    forces_anew: bool = False
    """The caller requires one more call, whatever calls have been made."""
    steered: list[UserMessage] = field(default_factory=list)
    """The waiting words that went ahead of a new message."""
    is_repeat: bool = False
    """The caller asks for the finished answer that the history ends with."""
    steered_from: int = 0
    """Words that were steered before this position go on waiting, unless later ones follow them."""
    replacing: tuple[int, ...] = ()
    """The turns of the answer that is being regenerated, until a new answer has come."""
    discarded: ModelTurn | None = None
    """The latest turn, if it was no such answer and so is not in the log."""
    summary_at: int | None = None
    """The position of a summary that was made for the request under way."""
    can_summarise: bool = True
    """False once the model has given no summary, since each further try would be billed."""


def take_in(session: Session, message: UserMessage | None, *, forces_anew: bool = False) -> Intake:
    with session.lock:
        history = session.log.history
        intake = Intake(len(session.log), forces_anew=forces_anew)
        if message is None:
            _check_can_go_on(session)
            intake.brought = list(history.left_out)
            intake.is_repeat = history.is_undelivered and history.is_answered() and not intake.brought
        elif _has_its_id(history, message):
            intake.is_repeat = history.is_answered()
        elif again := [position for position, words in history.left_out.items() if words == message]:
            intake.brought = again[-1:]
        elif is_retry(session, message):
            intake.is_repeat = history.is_answered()
        else:
            _add_new(session, message, intake)
            return intake
        # Words that wait were said after a message that is tried again, and may correct it, so they follow it.
        session.record(*map(Included, intake.brought))
        go_on(session)
        return intake


def go_on(session: Session) -> None:
    """The caller has taken up the reply again, and wants no other try at what has left. An answer stays owed."""
    history = session.log.history
    if history.left_out or history.has_lost_message:
        is_undelivered = history.is_undelivered
        session.record(Delivery(lost=False))
        if is_undelivered:
            session.record(Delivery(lost=True))


def _check_can_go_on(session: Session) -> None:
    history = session.log.history
    if history.has_lost_message:
        raise UsageError("Cannot go on: the last message failed, and an older version did not keep it. Send it again.")
    if not (history.task() or history.open_from() or history.waiting or history.left_out):
        raise UsageError("Cannot continue a conversation that has not begun. Give send() a message.")


def _add_new(session: Session, message: UserMessage, intake: Intake) -> None:
    if calls := pending.calls_of(session):
        raise CallsPending(
            f"Cannot send a new message: {', '.join(f'{call.name} ({call.id})' for call in calls)} must be settled "
            "first. Call resolve(), approve() or deny() for each."
        )
    waiting = dict(session.log.history.waiting)
    session.record(*map(Included, waiting), message)
    intake.steered, intake.brought = list(waiting.values()), [len(session.log) - 1]


def is_retry(session: Session, message: UserMessage) -> bool:
    """The same words go on with a reply that was cut, however that happened, so nothing is paid for twice."""
    history, own_from = session.log.history, session.family.shared
    unanswered = [entry.event for entry in history.unanswered() if entry.at >= own_from]
    if message in unanswered:
        return True
    task = history.task(own_from, repeated=message)
    if task is None or task.entry.event != message:
        return False
    if history.is_undelivered or not task.turns:
        return True
    results = [session.log.calls[call.id].result for turn in task.turns for call in turn.calls]
    if unanswered and results:
        # Steered words are still to be answered, and taking these words for new ones could repeat a call.
        return True
    if results and all(result and result.status == "refused" for result in results):
        # Nothing ran. The user is asking again, as after the tool has been added, and the model must hear that.
        return False
    if task.turns[-1].stop in ("calls", "paused", "cancelled"):
        return True
    # After a reply that stopped short, the same words ask for a fresh one, unless it has called tools.
    return task.turns[-1].stop != "end" and any(turn.calls for turn in task.turns[:-1])


def _has_its_id(history: History, message: UserMessage) -> bool:
    """Whether the history has the message's id. It raises unless that is for the same words, and the latest reply."""
    if not message.id:
        return False
    if not any(type(entry.event) is UserMessage and entry.event.id == message.id for entry in history.entries):
        return False
    if not any(entry.event == message for entry in history.questions()):
        raise UsageError(
            f"Cannot send a message as {message.id!r:.80}: the history has that id already. To go on with a reply, "
            "call send() with no message. Give a new message a new id. To edit the old one, or have it answered "
            "again, send it to fork(before=...)."
        )
    return True
