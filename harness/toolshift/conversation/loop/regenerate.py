"""Asks again for the model's last words. Calls have had their effects, so they and their results stay."""

from typing import cast

from toolshift.conversation.loop import recovery
from toolshift.conversation.loop.converse import converse
from toolshift.conversation.loop.effects import Effects
from toolshift.conversation.loop.pending import calls_of
from toolshift.conversation.state.reply import Reply
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.errors import CallsPending, UsageError
from toolshift.messages import History, history_of, is_shown
from toolshift_adapters.api import hosting_for
from toolshift_adapters.transcript.events import Compacted, Delivery, ModelTurn, Retracted, UserMessage
from toolshift_adapters.transcript.log import Log

_WAY_OUT = "Ask for another answer in a new message, or fork the conversation."


def regenerate(session: Session, options: Options, question_id: str | None) -> Effects[Reply]:
    log, start = session.log, len(session.log)
    session.check_restored()
    if calls_of(session):
        raise CallsPending("Cannot regenerate while calls are pending. Call resolve(), approve() or deny() for each.")
    unsent = log.unsent and log.unsent.message
    if log.unsent and question_id in (None, unsent and unsent.id):
        return (yield from converse(session, None, options))
    history = history_of(log)
    if question_id and question_id not in recovery.latest_questions(log, history):
        raise UsageError(
            f"Cannot regenerate the answer to {question_id!r:.80}: it is not the latest message. For an earlier one, "
            "send its words to fork(before=...)."
        )
    turns = _last_words(log, history)
    if log.unsent:
        session.record(Delivery(lost=False))
    if not turns:
        return (yield from converse(session, None, options))
    session.record(Retracted(turns))
    # With the answer gone, the withdrawal of a later message reaches back to the question, which is then logged again.
    left = history_of(log).messages
    session.record(*(it for at, it in history.messages.items() if at not in left and isinstance(it, UserMessage)))
    try:
        return (yield from converse(session, None, options, steered_from=start))
    finally:
        new = {at: it for at, it in enumerate(log.events[start:], start) if isinstance(it, ModelTurn)}
        old = tuple(at for at in turns if is_shown(log, cast(ModelTurn, log.events[at])))
        if old and not any(is_shown(log, turn) for turn in new.values()):
            session.record(*([Retracted(tuple(new))] if new else []), Retracted(old, undone=True))
            _withdraw_copies(session, history, start)


def _withdraw_copies(session: Session, before: History, start: int) -> None:
    """The old answer is back, and so are its questions. Any that was logged again would now stand twice."""
    known = set(map(id, before.messages.values()))
    copies = [at for at, it in recovery.within_reach(session.log).items() if id(it) in known]
    if max(copies, default=-1) >= start:
        session.record(*recovery.withdrawal(session.log, copies))


def _last_words(log: Log, history: History) -> tuple[int, ...]:
    """The positions of the turns since the user's latest message or the model's latest call."""
    found = []
    summary = log.events[log.compacted_at] if log.compacted_at >= 0 else None
    for position, event in reversed(history.messages.items()):
        if isinstance(event, UserMessage) or (isinstance(event, ModelTurn) and event.calls):
            break
        if isinstance(event, ModelTurn) and event.stop != "empty":
            if isinstance(summary, Compacted) and position < summary.keep_from:
                raise UsageError(f"Cannot regenerate a reply that a summary has replaced. {_WAY_OUT}")
            if "server_call" in hosting_for(log.baseline_at(event.baseline).api).roles(event.raw):
                raise UsageError(
                    f"Cannot regenerate a reply that called a hosted server: it may do so again. {_WAY_OUT}"
                )
            found.append(position)
    return tuple(found)
