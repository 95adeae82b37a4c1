"""Asks again for the model's last words. Calls have had their effects, so they and their results stay."""

from toolshift.conversation.loop.converse import converse
from toolshift.conversation.loop.effects import Effects
from toolshift.conversation.loop.pending import calls_of
from toolshift.conversation.loop.recovery import has_content
from toolshift.conversation.state.reply import Reply
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.errors import CallsPending, UsageError
from toolshift_adapters.api import hosting_for
from toolshift_adapters.transcript.events import Compacted, ModelTurn, Retracted, UserMessage
from toolshift_adapters.transcript.log import Log

_WAY_OUT = "Ask for another answer in a new message, or fork the conversation."


def regenerate(session: Session, options: Options) -> Effects[Reply]:
    log, start = session.log, len(session.log)
    session.check_restored()
    if calls_of(session):
        raise CallsPending("Cannot regenerate while calls are pending. Call resolve(), approve() or deny() for each.")
    if turns := _last_words(log):
        session.record(Retracted(turns))
    try:
        return (yield from converse(session, None, options, steered_from=start if turns else 0))
    finally:
        new = (event for event in log.events[start:] if isinstance(event, ModelTurn))
        if turns and not any(map(has_content, new)):
            session.record(Retracted(turns, undone=True))


def _last_words(log: Log) -> tuple[int, ...]:
    """The positions of the turns since the user's latest message or the model's latest call."""
    found = []
    summary = log.events[log.compacted_at] if log.compacted_at >= 0 else None
    for position in reversed(range(0 if log.unsent else len(log))):
        event = log.events[position]
        if isinstance(event, UserMessage) or (isinstance(event, ModelTurn) and event.calls):
            break
        if isinstance(event, ModelTurn) and position not in log.retracted and event.stop != "empty":
            if isinstance(summary, Compacted) and position < summary.keep_from:
                raise UsageError(f"Cannot regenerate a reply that a summary has replaced. {_WAY_OUT}")
            if "server_call" in hosting_for(log.baseline_at(event.baseline).api).roles(event.raw):
                raise UsageError(
                    f"Cannot regenerate a reply that called a hosted server: it may do so again. {_WAY_OUT}"
                )
            found.append(position)
    return tuple(found)
