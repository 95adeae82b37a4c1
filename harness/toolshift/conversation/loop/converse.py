"""The tool loop, written once, as a generator of effects."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

from toolshift.conversation.loop import budget, calls, compaction, pending, recovery, window
from toolshift.conversation.loop.effects import RECEIVE, Cancelled, Effects, Save
from toolshift.conversation.loop.intake import Intake
from toolshift.conversation.loop.streaming import StreamEvent
from toolshift.conversation.loop.turns import take_turn
from toolshift.conversation.state.reply import Ending, Reply
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.errors import InvalidOutput, warn
from toolshift.messages import Call, last_answer, last_words
from toolshift.planning.completion import CompletedRequest
from toolshift.planning.output import typed
from toolshift_adapters.errors import ProviderError, RequestRejected
from toolshift_adapters.transcript.events import Delivery, Excluded, Included, ModelTurn, Spent, UserMessage
from toolshift_adapters.transcript.history import has_content
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.values import text_of

# A malformed call is a matter of chance, so it is worth asking again.
_MALFORMED_RETRIES = 2


def converse(session: Session, begin: Callable[[], Intake], options: Options) -> Effects[Reply]:
    """`begin` is called once the conversation is held and up to date."""
    session.check_restored()
    log, intake = session.log, begin()
    open_before = _left_open(log)
    try:
        ending = yield from _run(session, intake, open_before, options)
    except budget.BudgetSpent:
        recovery.leave_brought(session, intake, "unsent")
        ending = "budget"
    except BaseException as error:
        _wind_up(session, intake, error)
        if not isinstance(error, Cancelled):
            raise
        ending = "cancelled"
    if ending == "end" and log.history.is_undelivered:
        session.record(Delivery(lost=False))
    elif ending != "end" and log.history.is_answered():
        _note_undelivered(session, intake)
    try:
        return _reply(session, intake, open_before, ending, options)
    except InvalidOutput as error:
        error.left_out = recovery.left_since(log, intake.start)
        if any(turn.calls for turn in log.history.turns_since_message()):
            session.record(Delivery(lost=True))
        raise


def _run(session: Session, intake: Intake, open_before: list[str], options: Options) -> Effects[Ending]:
    log = session.log
    if intake.brought:
        # If this worker dies, the next one finds the message.
        yield Save()
    else:
        for call_id in open_before:
            if log.calls[call_id].result:
                yield StreamEvent("settled", call=Call.of(log.calls[call_id]))
    for words in intake.steered:
        yield _steered(words)
    yield from calls.settle(session, options)
    if open_before:
        yield RECEIVE
    yield from _take_steered(session, intake)
    is_finished = log.history.is_answered() if intake.is_repeat else log.history.is_finished()
    if is_finished and not intake.replacing and not log.open_calls:
        intake.is_repeat = True
        if text := last_answer(log.history):
            yield StreamEvent("text", text)
        return "end"
    return (yield from _steps(session, intake, options))


def _steps(session: Session, intake: Intake, options: Options) -> Effects[Ending]:
    log = session.log
    retries = _MALFORMED_RETRIES
    for _ in range(options["max_steps"]):
        if log.open_calls:
            break
        done = yield from _next_turn(session, intake, options)
        if not intake.discarded:
            yield from calls.settle(session, options, done.attempt.prompt.table)
        yield RECEIVE
        stop = done.answer.stop
        if stop == "refusal":
            # Going on with steered words would hide the refusal from the caller.
            return stop
        steered = yield from _take_steered(session, intake)
        if stop == "malformed" and retries and not text_of(done.answer.parts).strip():
            retries -= 1
        elif stop not in ("calls", "paused") and not steered:
            return cast(Ending, stop)
        elif options["tool_choice"] != "none":
            options = cast(Options, {**options, "tool_choice": "auto"})
    return "pending" if log.open_calls else "max_steps"


def _next_turn(session: Session, intake: Intake, options: Options) -> Effects[CompletedRequest]:
    """There is at most one summary for a request."""
    intake.summary_at = None
    budget.check(session)
    watch = window.Watch(session, options, intake.replacing) if intake.can_summarise else None
    try:
        return (yield from take_turn(session, intake, options, watch))
    except window.CompactionDue as due:
        why, cut, is_needed = due.why, due.cut, due.is_needed
    yield StreamEvent("compacting", why=why)
    try:
        summary = yield from compaction.summarise(session, options, cut, why, is_needed=is_needed)
    except (compaction.NoSummary, RequestRejected) as error:
        # Raising here would fail every later reply too, although its own request may well be answered.
        intake.can_summarise, why = False, "No summary could be made."
        warn(f"The reply goes on without a summary. {error}")
    else:
        intake.summary_at = session.log.history.summarised_at
        for step in summary.steps:
            yield StreamEvent("step", step=step)
    yield StreamEvent("compacted", why=why)
    yield RECEIVE
    yield from _take_steered(session, intake)
    budget.check(session)
    try:
        return (yield from take_turn(session, intake, options, None))
    except ProviderError as error:
        summary_at = intake.summary_at
        if error.too_large and summary_at is not None and recovery.left_since(session.log, summary_at):
            # A message was too large by itself, and the history must not lose its detail for that.
            session.record(Excluded((summary_at,), "unsent"))
        raise


def _take_steered(session: Session, intake: Intake) -> Effects[bool]:
    """Moves the words that wait into the history, unless calls wait too: their results must come first."""
    log, taken = session.log, False
    while not log.open_calls:
        with session.lock:
            waiting = log.history.waiting
            if max(waiting, default=-1) < intake.steered_from:
                break
            position, words = next(iter(waiting.items()))
            if log.history.is_answered():
                _note_undelivered(session, intake)
            session.record(Included(position))
        taken = True
        # If this worker dies, the next one must know that the reply went on.
        yield Save()
        yield _steered(words)
    return taken


def _steered(words: UserMessage) -> StreamEvent:
    return StreamEvent("steered", delta=text_of(words.parts, "\n"))


def _wind_up(session: Session, intake: Intake, error: BaseException) -> None:
    """After a stop or an outage the caller's message stays. After any other error it would fail later requests too."""
    is_stop = not isinstance(error, Exception)
    calls.interrupt(session, stopped=is_stop)
    if not is_stop and not (isinstance(error, ProviderError) and error.transient):
        recovery.leave_brought(session, intake, "unsent")
    _note_undelivered(session, intake)
    if intake.replacing and not is_stop:
        error.add_note("The old answer stays. To try again, call regenerate() and not send().")
    if isinstance(error, ProviderError):
        error.left_out = recovery.left_since(session.log, intake.start)
        if error.left_out:
            error.add_note(f"The history goes on without {recovery.quoted(error.left_out)}.")


def _note_undelivered(session: Session, intake: Intake) -> None:
    """For a reply that ends without handing its answer over. The same words then get that answer, and no other."""
    history = session.log.history
    own = (entry.event for entry in history.entries[history.index_from(intake.start) :])
    has_answer = intake.is_repeat or any(type(event) is ModelTurn and has_content(event) for event in own)
    if has_answer and not history.is_undelivered:
        session.record(Delivery(lost=True))


def _left_open(log: Log) -> list[str]:
    """The calls that the last reply could not finish, though the caller may have settled them since."""
    states = (log.calls[call.id] for call in log.last_turn.calls) if log.last_turn else ()
    return [state.call.id for state in states if not state.result or state.children or state.marks - {"started"}]


def _reply(session: Session, intake: Intake, open_before: list[str], ending: Ending, options: Options) -> Reply:
    log = session.log
    events = log.events[intake.start :]
    turns = [event for event in events if isinstance(event, ModelTurn)]
    call_ids = [*open_before, *(call.id for turn in turns for call in turn.calls)]
    if intake.discarded:
        turns.append(intake.discarded)
    reply = Reply(
        last_answer(log.history) if ending == "end" and not turns else last_words(turns),
        ending,
        calls=[Call.of(log.calls[call_id]) for call_id in call_ids],
        pending=pending.calls_of(session),
        steps=[event.step for event in events if isinstance(event, ModelTurn | Spent)],
        arm=next((assigned.name for assigned in log.assignments.values()), None),
        left_out=recovery.left_since(log, intake.start),
    )
    if options["output"] and ending == "end":
        return replace(reply, output=typed(reply.text, options["output"]))
    return reply
