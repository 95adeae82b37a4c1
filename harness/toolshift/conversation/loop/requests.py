"""Gets one request answered: on the first route that can, stepping down where a mechanism is refused."""

import logging
import time
import uuid
from dataclasses import dataclass, replace

from toolshift.conversation.loop import budget
from toolshift.conversation.loop.effects import Effects, RequestEnded, Send
from toolshift.conversation.loop.streaming import StreamEvent
from toolshift.conversation.state.reply import total_cost
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.errors import CacheBreakWarning, CacheWouldBreak, warn
from toolshift.planning import attachments, verdict
from toolshift.planning.attempt import Attempt, prepare
from toolshift.planning.turn import Turn
from toolshift.routing.route import Route
from toolshift.routing.routers import Backup
from toolshift.routing.step_down import StepDown, remember, step_down
from toolshift.text import counted
from toolshift_adapters.errors import ProviderError, RequestRejected
from toolshift_adapters.failures import Failure, provider_error
from toolshift_adapters.jsons import well_formed
from toolshift_adapters.lowering.calls import real_call
from toolshift_adapters.transcript.events import ModelTurn, UserMessage
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.transcript.values import ModelPart, ToolCall, Usage, text_of
from toolshift_adapters.wire import DecodedResponse, Pass

logger = logging.getLogger("toolshift")

_NOT_RUN = {
    "max_tokens": "The reply hit its token limit, so this call may be incomplete and did not run. Call it again.",
    "refusal": "The reply was stopped by the provider, so this call did not run.",
    "malformed": "The reply was malformed, so this call did not run. Call it again.",
    "incomplete": "The reply broke off, so this call may be incomplete and did not run. Call it again.",
}


@dataclass(frozen=True, slots=True)
class CompletedRequest:
    attempt: Attempt
    answer: DecodedResponse
    step: Step


def answered(
    session: Session, message: UserMessage | None, options: Options, *, quiet: bool = False, mends: bool = False
) -> Effects[CompletedRequest]:
    """With `mends`, an attachment of the history that a route refuses is left out there."""
    candidates = session.router.candidates(Turn(session, message, options))
    # Logged whether or not the request succeeds: an arm's failures count against it.
    session.record(*(note for note in candidates[0].assignments if session.log.notes.get(note.kind) != note))
    failed: list[str] = []
    for candidate in candidates:
        route = candidate.route
        try:
            done = yield from _on_route(
                session, route, message, options, quiet=quiet, mends=mends, by_choice=not failed
            )
        except ProviderError as error:
            if not error.transient or len(failed) == len(candidates) - 1:
                raise
            logger.warning("Falling back. %s", error)
            failed.append(route.model)
            if not quiet:
                yield StreamEvent("restart")
        else:
            step = replace(done.step, failed_routes=tuple(failed), is_fallback=isinstance(candidate, Backup))
            return replace(done, step=step)
    raise AssertionError("a router gave no route")


def _on_route(
    session: Session,
    route: Route,
    message: UserMessage | None,
    options: Options,
    *,
    quiet: bool,
    mends: bool,
    by_choice: bool,
) -> Effects[CompletedRequest]:
    step: StepDown | None = None
    search: attachments.Search | None = None
    refused: frozenset[str] = frozenset()
    while True:
        attempt = prepare(session, route, message, options, step, refused)
        secrets, is_first = route.secrets, not step and not refused
        # A fallback or a step-down has no cached alternative to protect, so neither is ever refused.
        _mind_the_cache(attempt, options, may_raise=by_choice and is_first, may_warn=is_first)
        yield from budget.reserve(session, attempt, options)
        if attempt.changes and not quiet and is_first:
            yield StreamEvent("tools_changed", changes=attempt.changes)
        began, clock = session.clock(), time.perf_counter()
        try:
            answer = yield from _exchange(session, attempt, quiet=quiet)
        except Failure as failure:
            error = provider_error(failure, route.model, secrets)
            yield RequestEnded(error=error)
            following = step_down(route, error, attempt.prompt, step, session.log.last_turns.get(route.key))
            if following is None and mends and isinstance(error, RequestRejected) and error.about_attachment:
                if search is None:
                    search, first_error = attachments.search(session.log, route.key, message, error), error
                try:
                    refused = search.send(error) if refused else next(search)
                except StopIteration:
                    raise first_error from first_error.__cause__
                continue
            if following is None:
                # A guess that did not help says nothing, so the first error is the one to see.
                final = step.error if step and step.guessed and not error.transient else error
                raise final from final.__cause__
            step = following
            continue
        remember(route, attempt.prompt, step)
        if refused:
            left_out = counted(len(refused), "attachment")
            warn(f"{route} goes on without {left_out} of the history. It said: {first_error.detail[:200]}")
        if step:
            logger.warning("Stepped down. %s", step.what)
            _mind_the_cache(attempt, options, may_raise=False, may_warn=True)
        record = _step(session, attempt, answer, began, time.perf_counter() - clock)
        yield RequestEnded(record, answer.stop, text_of(answer.parts))
        return CompletedRequest(attempt, answer, record)


def _exchange(session: Session, attempt: Attempt, *, quiet: bool) -> Effects[DecodedResponse]:
    wire, send, began = attempt.route.wire, Send(attempt, quiet), session.clock()
    try:
        response = yield send
    except Failure as failure:
        if (response := wire.salvage(failure)) is None:
            if _was_at_work(send, failure):
                session.spend(_abandoned(send, began, session.clock()))
            raise
        if send.characters:
            yield StreamEvent("restart")
    except (GeneratorExit, KeyboardInterrupt):
        if send.begun:
            session.spend(_abandoned(send, began, session.clock()))
        raise
    return wire.read(well_formed(response))


def _was_at_work(send: Send, failure: Failure) -> bool:
    """Whether the model had started on a request that failed, so that the provider may bill it."""
    cause: BaseException | None = failure
    while cause and type(cause).__name__ != "ReadTimeout":
        cause = cause.__cause__
    return send.begun and bool(cause or send.characters or (send.accumulator and send.accumulator.usage_so_far().total))


def _abandoned(send: Send, began: float, now: float) -> Step:
    reported = send.accumulator.usage_so_far() if send.accumulator else Usage()
    usage = reported if reported.prompt else send.attempt.estimated_usage()
    usage = replace(usage, output=max(reported.output, send.characters // verdict.CHARACTERS_PER_TOKEN))
    route, seconds = send.route, max(0, now - began)
    return Step(route.model, usage, route.cost(usage), seconds, began, abandoned=True, estimated=usage != reported)


def _mind_the_cache(attempt: Attempt, options: Options, *, may_raise: bool, may_warn: bool) -> None:
    if not attempt.breaks or options["on_cache_break"] == "allow":
        return
    text = " ".join(map(str, attempt.breaks))
    if options["on_cache_break"] == "raise" and may_raise:
        raise CacheWouldBreak(f"{text} To send anyway, pass on_cache_break='allow' to send().", attempt.breaks)
    if may_warn:
        warn(text, CacheBreakWarning)


def _step(session: Session, attempt: Attempt, answer: DecodedResponse, began: float, seconds: float) -> Step:
    route, usage = attempt.route, answer.usage
    # A server that reports no usage would otherwise never reach a limit.
    if estimated := not usage.total and bool(budget.limited(session) or session.options["compact_at"]):
        usage = attempt.estimated_usage() + Usage(output=verdict.estimate_tokens(answer.raw))
    # Each run has its own model and its own context tier.
    cost = total_cost(route.cost(it.usage, it.model) for it in answer.passes or [Pass(usage)])
    last_pass = next((it.usage for it in reversed(answer.passes) if not it.aside), None)
    missed = verdict.shortfall(session.log, route, attempt.prompt, attempt.expected_read, usage)
    logger.debug("%s answered in %.2f s: %s", route, seconds, usage)
    kept, reasons = attempt.cache_kept and not missed, (*attempt.reasons, *missed)
    return Step(
        route.model,
        usage,
        cost,
        seconds,
        began,
        attempt.changes,
        kept,
        reasons,
        last_pass=last_pass,
        estimated=estimated,
    )


def model_turn(session: Session, done: CompletedRequest) -> ModelTurn:
    attempt, answer = done.attempt, done.answer
    parts: list[ModelPart] = []
    for part in answer.parts:
        if isinstance(part, ToolCall):
            part = real_call(attempt.prompt.table, part)
            # Our own id, since a server may give none, or the same one to every user. Its id stays as `wire_id`.
            part = replace(part, id=f"call_{uuid.uuid4().hex}")
            if answer.stop in _NOT_RUN:
                part = replace(part, fault="invalid", problem=_NOT_RUN[answer.stop])
        parts.append(part)
    position, stop = attempt.renderer.position, answer.stop
    return ModelTurn(tuple(parts), answer.raw, position, stop, done.step, attempt.factors, answer.waiting, answer.state)
