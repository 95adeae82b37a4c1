"""What becomes of a message whose request went wrong, so that one bad turn never fails the next."""

from toolshift.conversation.session import Session
from toolshift.routing.step_down import blames_attachment
from toolshift_adapters.errors import ProviderError, RequestRejected
from toolshift_adapters.transcript.events import Event, ModelTurn, Note, ToolResult, UserMessage, Withdrawn
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.values import Media, Thought

_NO_SUCH_MODEL = 404


def after_failure(session: Session, message: UserMessage | None, error: BaseException) -> list[Event]:
    """A message is kept for a retry, unless it may be what the provider objects to."""
    if isinstance(error, ProviderError):
        note = Note("failure", {"route": error.route, "status": error.status, "at": session.clock()})
    else:
        note = Note("abandoned", {"at": session.clock()})
    if message is None or (isinstance(error, ProviderError) and not error.transient):
        return [note]
    session.unsent = None
    return [message, note]


def after_turn(session: Session, message: UserMessage | None, turn: ModelTurn) -> list[Event]:
    """A refusal with no words is dropped from the history, so its cause would lead every later message."""
    session.unsent = None
    if not _is_silent_refusal(turn):
        return []
    log = session.log
    session.unsent = message or log.unanswered
    again = log.last_turn is not None and _is_silent_refusal(log.last_turn)
    return [Withdrawn("messages"), *([Withdrawn("results")] if again else [])]


def withdraw_rejected(session: Session, error: RequestRejected) -> bool:
    """Takes what was logged but never accepted out of later requests. True if the request is worth trying again."""
    log = session.log
    if blames_attachment(error) and _has_new_attachments(log):
        session.record(Withdrawn("attachments"))
        return True
    if log.unanswered and error.status != _NO_SUCH_MODEL:
        session.unsent = session.unsent or log.unanswered
        session.record(Withdrawn("messages"))
    return False


def is_retry(log: Log, message: UserMessage | None) -> bool:
    """The same words after a failure go on with the same work, so a payment is not asked for twice."""
    if message is None or message == log.unanswered:
        return True
    failed = False
    for event in reversed(log.events):
        if isinstance(event, UserMessage):
            return failed and event == message
        if isinstance(event, ModelTurn) and (not failed or event.stop not in ("calls", "paused")):
            break
        if event == Withdrawn("messages"):
            break
        failed = failed or (isinstance(event, Note) and event.kind == "failure")
    return False


def _is_silent_refusal(turn: ModelTurn) -> bool:
    return turn.stop == "refusal" and all(isinstance(part, Thought) for part in turn.parts)


def _has_new_attachments(log: Log) -> bool:
    for event in reversed(log.events):
        if isinstance(event, ModelTurn) or event == Withdrawn("attachments"):
            break
        if isinstance(event, ToolResult) and any(isinstance(part, Media) for part in event.parts):
            return True
    return False
