"""The tool loop, written once, as a generator of effects."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import cast

from toolshift.conversation.loop import budget, calls, compaction, pending, recovery
from toolshift.conversation.loop.effects import RECEIVE, Cancelled, Effects, Save
from toolshift.conversation.loop.requests import answered
from toolshift.conversation.loop.streaming import StreamEvent
from toolshift.conversation.state.reply import Ending, Reply
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.errors import CacheWouldBreak, CallsPending, InvalidOutput, UnknownTool, warn
from toolshift.messages import Call
from toolshift.planning import baselines
from toolshift.planning.completion import CompletedRequest, model_turn
from toolshift.planning.output import typed
from toolshift_adapters.errors import ProviderError, RequestRejected, Unsupported
from toolshift_adapters.transcript.events import (
    Delivery,
    Event,
    ModelTurn,
    Spent,
    Unsent,
    UserMessage,
    Withdrawn,
)
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.values import text_of
from toolshift_capabilities import ConfigError

# A malformed call is a matter of chance, so it is worth asking again.
_MALFORMED_RETRIES = 2


def converse(session: Session, message: UserMessage | None, options: Options, steered_from: int = 0) -> Effects[Reply]:
    """Words that were steered before position `steered_from` go on waiting, unless later ones follow them."""
    log = session.log
    session.check_restored()
    message = recovery.to_send(session, message)
    if message and (waiting := pending.calls_of(session)):
        raise CallsPending(
            f"Cannot send a new message: {', '.join(f'{call.name} ({call.id})' for call in waiting)} must be settled "
            "first. Call resolve(), approve() or deny() for each."
        )
    if message and log.steering and log.unsent == Unsent(message) and not log.open_calls:
        # A retry. The words that wait were said after this message, and may correct it.
        session.record(message)
        message = None
    if not message and (log.undelivered or log.unsent):
        session.record(Delivery(lost=False))
    start, open_before, was_refused = len(log), _left_open(log), False
    try:
        with _stoppable(session):
            if message and session.writer.journal and log.last_turn:
                # If this worker dies, the next must not take the previous reply for the answer.
                session.record(Unsent())
                yield Save()
            for call_id in () if message else open_before:
                if log.calls[call_id].result:
                    yield StreamEvent("settled", call=Call.of(log.calls[call_id]))
            yield from calls.settle(session, options)
            if open_before:
                yield RECEIVE
            ending = yield from _steps(session, message, options, steered_from)
    except Cancelled:
        ending = "cancelled"
    except budget.BudgetSpent:
        ending = "budget"
    except (CacheWouldBreak, ConfigError, UnknownTool, Unsupported):
        was_refused = True
        raise
    finally:
        if message and log.unsent != Unsent(message) and not any(event is message for event in log.events[start:]):
            if was_refused and len(log) == start:
                # We refused it before anything happened, so what is saved stays as it was.
                log.unsent = Unsent(message)
            else:
                session.record(Unsent(message))
    try:
        return _reply(session, start, open_before, ending, options)
    except InvalidOutput:
        if (task := recovery.latest_task(log)) and any(turn.calls for turn in task.turns):
            session.record(Delivery(lost=True))
        raise


@contextmanager
def _stoppable(session: Session) -> Iterator[None]:
    try:
        yield
    except (GeneratorExit, KeyboardInterrupt):
        calls.interrupt(session, stopped=True)
        raise


def _steps(session: Session, message: UserMessage | None, options: Options, steered_from: int) -> Effects[Ending]:
    log = session.log
    yield from _take_steered(session, steered_from)
    if not message and not log.open_calls and recovery.is_finished(log):
        if text := recovery.last_answer(log):
            with _delivering(session):
                yield StreamEvent("text", text)
        return "end"
    retries = _MALFORMED_RETRIES
    for _ in range(options["max_steps"]):
        if log.open_calls:
            break
        budget.check(session)
        if compaction.is_due(log, options["compact_at"]):
            yield StreamEvent("compacting")
            start = len(log)
            yield from compaction.summarise(session, options)
            spent = (event.step for event in log.events[start:] if isinstance(event, Spent))
            yield from (StreamEvent("step", step=step) for step in spent if step.purpose == "compaction")
            yield StreamEvent("compacted")
            yield RECEIVE
            yield from _take_steered(session, steered_from)
        done = yield from _take_turn(session, message, options)
        message = None
        yield from calls.settle(session, options, done.attempt.prompt.table)
        with _delivering(session):
            yield RECEIVE
            steered = yield from _take_steered(session, steered_from)
        stop = done.answer.stop
        if stop == "malformed" and retries and not text_of(done.answer.parts).strip():
            retries -= 1
        elif stop not in ("calls", "paused") and not steered:
            return cast(Ending, stop)
        elif options["tool_choice"] != "none":
            options = cast(Options, {**options, "tool_choice": "auto"})
    if message:
        session.record(message)
    return "pending" if log.open_calls else "max_steps"


def _take_steered(session: Session, start: int) -> Effects[bool]:
    """Moves the words that wait into the history, unless calls wait too: their results must come first."""
    log, taken = session.log, False
    while max(log.steering, default=-1) >= start and not log.open_calls:
        with session.lock:
            session.record(words := next(iter(log.steering.values())))
        taken = True
        yield StreamEvent("steered", delta=text_of(words.parts, "\n"))
    return taken


def _take_turn(session: Session, message: UserMessage | None, options: Options) -> Effects[CompletedRequest]:
    rejection = None
    with budget.reserving(session):
        try:
            done = yield from _logged_turn(session, message, options)
        except RequestRejected as error:
            rejection = error
        if rejection:
            done = yield from _without_rejected(session, message, options, rejection)
        baselines.keep(session.renderers, done.attempt.renderer)
        session.pass_up(done.step)
    with _delivering(session):
        yield Save()
        if rejection and Withdrawn("messages") in done.attempt.staged:
            warn(
                f"The reply goes on without some unanswered words, which the provider rejects: {rejection.detail[:200]}"
            )
        yield StreamEvent("step", step=done.step)
    return done


def _without_rejected(
    session: Session, message: UserMessage | None, options: Options, error: RequestRejected
) -> Effects[CompletedRequest]:
    """Where a request held several new messages, only asking again shows which of them the provider rejects."""
    suspects = recovery.suspects(session.log, error)
    for ahead in recovery.tries(session.log, suspects, message):
        with suppress(RequestRejected):
            return (yield from _logged_turn(session, message, options, ahead))
    # A message that was rejected by itself is to blame, so the words ahead of it stay.
    if not message:
        recovery.withdraw_rejected(session, suspects)
    raise error


@contextmanager
def _delivering(session: Session) -> Iterator[None]:
    """Around what can stop a reply after a turn is logged, and before the caller has it."""
    try:
        yield
    except BaseException:
        calls.interrupt(session)
        session.record(Delivery(lost=True))
        raise


def _logged_turn(
    session: Session, message: UserMessage | None, options: Options, ahead: tuple[Event, ...] = ()
) -> Effects[CompletedRequest]:
    with session.requesting() as outcome:
        try:
            done = yield from answered(session, message, options, kept=outcome, ahead=ahead)
        except (ProviderError, GeneratorExit, KeyboardInterrupt) as error:
            outcome += recovery.after_failure(session, None if outcome else message, error)
            raise
        turn = model_turn(done)
        outcome += [*done.attempt.staged, turn, *recovery.after_turn(session.log, message, turn)]
    return done


def _left_open(log: Log) -> list[str]:
    """The calls that the last reply could not finish, though the caller may have settled them since."""
    states = (log.calls[call.id] for call in log.last_turn.calls) if log.last_turn else ()
    return [state.call.id for state in states if not state.result or state.children or state.marks - {"started"}]


def _reply(session: Session, start: int, open_before: list[str], ending: Ending, options: Options) -> Reply:
    log = session.log
    events = log.events[start:]
    turns = [event for event in events if isinstance(event, ModelTurn)]
    call_ids = [*open_before, *(call.id for turn in turns for call in turn.calls)]
    arm = next((assigned.name for assigned in log.assignments.values()), None)
    reply = Reply(
        recovery.last_answer(log) if ending == "end" and not turns else recovery.last_words(turns),
        ending,
        [Call.of(log.calls[call_id]) for call_id in call_ids],
        pending.calls_of(session),
        [event.step for event in events if isinstance(event, ModelTurn | Spent)],
        arm=arm,
    )
    if options["output"] and ending == "end":
        return replace(reply, output=typed(reply.text, options["output"]))
    return reply
