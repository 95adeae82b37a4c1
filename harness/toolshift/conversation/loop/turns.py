"""Gets one turn from the model, and logs it together with all that was staged for it."""

from collections.abc import Sequence
from dataclasses import replace

from toolshift.conversation.loop import budget, forcing, recovery, window
from toolshift.conversation.loop.effects import Effects, Save
from toolshift.conversation.loop.intake import Intake
from toolshift.conversation.loop.requests import answered
from toolshift.conversation.loop.streaming import StreamEvent
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.errors import warn
from toolshift.planning import baselines
from toolshift.planning.completion import CompletedRequest, model_turn
from toolshift_adapters.errors import ProviderError
from toolshift_adapters.transcript.events import Compacted, Event, Excluded, ModelTurn, Note, Spent, ToolResult
from toolshift_adapters.transcript.history import has_content
from toolshift_adapters.transcript.values import text_of


def take_turn(
    session: Session, intake: Intake, options: Options, watch: window.Watch | None
) -> Effects[CompletedRequest]:
    """With `watch`, it raises `CompactionDue` where a summary should come first."""
    start, rejection = len(session.log), None
    with budget.reserving(session):
        try:
            done = yield from _logged_turn(session, intake, options, watch)
        except ProviderError as error:
            if watch and error.too_large:
                watch.after_overflow()
            if not recovery.may_be_the_words(error):
                raise
            rejection = error
        if rejection:
            done = yield from _without_rejected(session, intake, options, rejection, start)
        if not intake.discarded:
            baselines.keep(session.renderers, done.attempt.renderer)
        session.pass_up(done.step)
    yield Save()
    _warn_of_what_left(session, start, rejection)
    yield StreamEvent("step", step=done.step)
    return done


def _warn_of_what_left(session: Session, start: int, rejection: ProviderError | None) -> None:
    log = session.log
    left = recovery.left_since(log, start)
    exclusions = (event for event in log.events[start:] if type(event) is Excluded and event.reason == "rejected")
    rejected = [log.events[position] for exclusion in exclusions for position in exclusion.positions]
    if rejection and rejected:
        names = [recovery.quoted(left)] if left else []
        if any(type(event) is ToolResult for event in rejected):
            names.append("the latest tool results")
        if any(type(event) is Compacted for event in rejected):
            names.append("its summary")
        what = " and ".join(names)
        warn(f"The reply goes on without {what}, which the provider rejects: {rejection.detail[:200]}")
    elif len(left) > 1:
        warn(f"The model refused a request, so the conversation goes on without {recovery.quoted(left)}.")


def _without_rejected(
    session: Session, intake: Intake, options: Options, rejection: ProviderError, start: int
) -> Effects[CompletedRequest]:
    """Only asking again shows what the provider rejects."""
    log = session.log
    is_repeated = any(facts.get("status") == rejection.status for facts in recovery.failures(log, start))
    tries = recovery.tries(log.history, intake, is_repeated=is_repeated and not rejection.too_large)
    if rejection.too_large and intake.summary_at is not None:
        tries = recovery.sparing(intake.summary_at, tries)
    for left_out in tries:
        try:
            return (yield from _logged_turn(session, intake, options, None, left_out))
        except ProviderError as error:
            if not recovery.may_be_the_words(error):
                raise
        except (GeneratorExit, KeyboardInterrupt):
            # A try that was accepted and then stopped counts too, and its caller may get no reply to learn that from.
            _warn_of_what_left(session, start, rejection)
            raise
    recovery.after_rejection(session, intake)
    raise rejection


def _logged_turn(
    session: Session, intake: Intake, options: Options, watch: window.Watch | None, left_out: tuple[int, ...] = ()
) -> Effects[CompletedRequest]:
    exclusions = (Excluded(intake.replacing, "replaced"), Excluded(left_out, "rejected"))
    ahead = tuple(event for event in exclusions if event.positions)
    if not intake.forces_anew:
        options = forcing.still_owed(options, session.log, ahead)
    check = watch.before if watch else None
    with session.requesting() as outcome:

        def keep(staged: Sequence[Event], turn: ModelTurn) -> None:
            outcome.extend(_events_for(session, intake, staged, turn))

        try:
            done = yield from answered(session, None, options, ahead=ahead, on_stop=keep, check=check)
        except ProviderError as error:
            facts = {"route": error.route, "status": error.status, "at": session.clock()}
            marks = {"too_large": error.too_large, "regenerating": bool(intake.replacing)}
            outcome.append(Note("failure", facts | {name: True for name, holds in marks.items() if holds}))
            raise
        except (GeneratorExit, KeyboardInterrupt):
            outcome.append(Note("abandoned", {"at": session.clock()}))
            raise
        keep(done.attempt.staged, model_turn(done))
    return done


def _events_for(session: Session, intake: Intake, staged: Sequence[Event], turn: ModelTurn) -> list[Event]:
    """A turn that cannot stand in for the answer that is being regenerated leaves only its cost in the log."""
    log = session.log
    if intake.replacing and not _can_replace(turn):
        intake.discarded, turn_at = turn, None
        events: list[Event] = [Spent(replace(turn.step, changes=()))]
    else:
        intake.discarded, intake.replacing, turn_at = None, (), len(log) + len(staged)
        events = [*staged, turn]
    if turn.stop == "refusal":
        events.append(recovery.after_refusal(log, turn_at))
    return events


def _can_replace(turn: ModelTurn) -> bool:
    if turn.stop == "max_tokens":
        # A call that was cut off never runs.
        return bool(text_of(turn.parts).strip())
    return turn.stop in ("end", "calls", "paused") and has_content(turn)
