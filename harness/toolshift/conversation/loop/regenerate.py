"""Asks again for the model's last words. Calls have had their effects, so they and their results stay."""

from toolshift.conversation.loop.intake import Intake, go_on, take_in
from toolshift.conversation.loop.pending import calls_of
from toolshift.conversation.state.session import Session
from toolshift.errors import CallsPending, UsageError
from toolshift.messages import is_message, message_id
from toolshift_adapters.api import hosting_for
from toolshift_adapters.transcript.events import ModelTurn
from toolshift_adapters.transcript.history import Entry
from toolshift_adapters.transcript.log import Log

_WAY_OUT = "Ask for another answer in a new message, or fork the conversation."


def regeneration(session: Session, question_id: str | None) -> Intake:
    """The old answer is only staged to leave, so a failure has nothing to undo."""
    log, history = session.log, session.log.history
    if calls_of(session):
        raise CallsPending("Cannot regenerate while calls are pending. Call resolve(), approve() or deny() for each.")
    failed = [message_id(position, message) for position, message in history.left_out.items()]
    if question_id in failed or (question_id is None and (failed or history.has_lost_message)):
        return take_in(session, None)
    latest = [message_id(entry.position, entry.event) for entry in history.questions() if is_message(entry.event)]
    if question_id and question_id not in latest:
        raise UsageError(
            f"Cannot regenerate the answer to {question_id!r:.80}: it is not the latest message. For an earlier one, "
            "send its words to fork(before=...)."
        )
    turns = history.last_words()
    for entry in turns:
        _check_replaceable(log, entry)
    go_on(session)
    if not turns:
        return take_in(session, None)
    return Intake(len(log), steered_from=len(log), replacing=tuple(entry.position for entry in turns))


def _check_replaceable(log: Log, entry: Entry) -> None:
    turn = entry.event
    assert isinstance(turn, ModelTurn)
    if log.history.is_summarised(entry):
        raise UsageError(f"Cannot regenerate a reply that a summary has replaced. {_WAY_OUT}")
    if "server_call" in hosting_for(log.baseline_at(turn.baseline).api).roles(turn.raw):
        raise UsageError(f"Cannot regenerate a reply that called a hosted server: it may do so again. {_WAY_OUT}")
