"""Sends a conversation's requests: it guards the cache and the budget, and counts what is abandoned."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from msgspec import structs

from toolshift.conversation.loop import budget
from toolshift.conversation.loop.effects import Connect, Effects, Post, RequestEnded, Send, Work
from toolshift.conversation.loop.streaming import StreamEvent
from toolshift.conversation.state.offer import SessionOffer
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.errors import CacheBreakWarning, CacheWouldBreak, warn
from toolshift.planning import output, retries
from toolshift.planning.attempt import Attempt
from toolshift.planning.completion import CompletedRequest, completed
from toolshift.planning.inputs import PlanInput
from toolshift.planning.openings import Openings
from toolshift.planning.turn import Turn
from toolshift.refresher import timed_out
from toolshift_adapters.failures import Failure, provider_error
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.preamble import CHARACTERS_PER_TOKEN
from toolshift_adapters.transcript.events import Event, ModelTurn, UserMessage
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.transcript.values import Text, Usage, text_of

OnStop = Callable[[Sequence[Event], ModelTurn], None]


def plan_input(
    session: Session,
    message: UserMessage | None,
    options: Options,
    ahead: tuple[Event, ...] = (),
    *,
    is_last: bool = False,
) -> PlanInput:
    journal = session.lineage()[-1].writer.journal
    return PlanInput(
        session.id,
        session.log,
        session.renderers,
        partial(SessionOffer, session),
        session.clock,
        message,
        session.options["strategy"],
        options["tool_choice"],
        options["max_tokens"],
        options["effort"],
        options["parallel_calls"],
        options["output"],
        deps=options["deps"],
        is_restored=session.lineage()[-1].is_restored,
        drops_attachments=True,
        needs_usage=bool(budget.limited(session) or options["compact_at"] not in (None, "full")),
        openings=Openings(stored=journal.openings if journal else None),
        ahead=ahead,
        is_last=is_last,
        compact_at=options["compact_at"] if isinstance(options["compact_at"], int) else None,
    )


def answered(
    session: Session,
    message: UserMessage | None,
    options: Options,
    *,
    quiet: bool = False,
    is_last: bool = False,
    ahead: tuple[Event, ...] = (),
    check: Callable[[Attempt], None] | None = None,
    on_stop: OnStop | None = None,
) -> Effects[CompletedRequest]:
    """With `quiet`, the caller's stream gets no events.

    `check` sees each attempt before anything is done about it. After a stop, `on_stop` is given the staged events and
    the turn that the caller saw.
    """
    given = plan_input(session, message, options, ahead, is_last=is_last)
    candidates = session.router.candidates(Turn(given))
    session.record(*retries.new_assignments(session.log, candidates))

    def send(attempt: Attempt) -> Effects[CompletedRequest]:
        if attempt.failed_routes and not attempt.is_retry and not quiet:
            yield StreamEvent("restart")
        if check:
            check(attempt)
        if not attempt.route.is_connected:
            yield Connect(attempt.route)
        secrets = attempt.route.secrets
        if not attempt.is_retry:
            # A fallback or a retry has no cached alternative to protect, so neither is ever refused.
            _mind_the_cache(attempt, options, may_raise=not attempt.failed_routes)
        yield from budget.reserve(session, attempt, options)
        if attempt.changes and not attempt.is_retry and not quiet:
            yield StreamEvent("tools_changed", changes=attempt.changes)
        began, clock = session.clock(), time.perf_counter()
        try:
            response = yield from _exchange(session, sent := Send(attempt, quiet), began, on_stop)
            done = completed(given, attempt, response, began, time.perf_counter() - clock)
        except Failure as failure:
            error = provider_error(failure, attempt.route.model, secrets)
        else:
            if attempt.is_retry and any(reason.cause == "step_down" for reason in attempt.reasons):
                _mind_the_cache(attempt, options, may_raise=False)
            yield RequestEnded(done.step, done.answer.stop, text_of(done.answer.parts))
            return replace(done, call_ids={place: call_id for place, (call_id, _) in sent.calls.items()})
        yield RequestEnded(error=error)
        raise error from error.__cause__

    ask = partial(retries.answered, send=send, post=Post, work=Work, spend=session.spend)
    done = yield from ask(given, candidates)
    if not output.needs_forcing(given, done.attempt.request, done.answer):
        return done
    session.spend(replace(done.step, abandoned=True, changes=()))
    if not quiet:
        yield StreamEvent("restart")
    from_this_route = candidates[len(done.attempt.failed_routes) :]
    return (yield from ask(replace(given, tool_choice="none"), from_this_route))


def _exchange(session: Session, send: Send, began: float, on_stop: OnStop | None) -> Effects[Json]:
    try:
        response: Json | None = yield send
    except Failure as failure:
        if (response := send.attempt.wire.response_from_failure(failure)) is None:
            # The provider may bill a stream that had begun, and each of the SDK's tries that timed out.
            tries = 1 + send.route.connection.endpoint.max_retries if timed_out(failure) else 0
            for _ in range(1 if send.events else tries):
                session.spend(_abandoned(send, began, session.clock()))
            raise
        if send.characters:
            yield StreamEvent("restart")
    except (GeneratorExit, KeyboardInterrupt):
        text = "".join(send.seen)
        if on_stop and text.strip():
            attempt, step = send.attempt, _abandoned(send, began, session.clock())
            step = replace(step, changes=attempt.changes, is_fallback=attempt.is_fallback)
            turn = ModelTurn((Text(text),), (), attempt.renderer.position, "cancelled", step, attempt.factors)
            on_stop(attempt.staged, structs.replace(turn, effort=attempt.prompt.efforts.now))
            session.pass_up(step)
        elif send.begun:
            session.spend(_abandoned(send, began, session.clock()))
        raise
    return cast(Json, response)


def _abandoned(send: Send, began: float, now: float) -> Step:
    reported = send.accumulator.usage_so_far() if send.accumulator else Usage()
    usage = reported if reported.prompt else reported + send.attempt.estimated_usage()
    # Not all output is shown, and each event holds about a token at least.
    written = max(reported.output, send.characters // CHARACTERS_PER_TOKEN, send.events)
    route, usage, seconds = send.route, replace(usage, output=written), max(0, now - began)
    return Step(route.model, usage, route.cost(usage), seconds, began, abandoned=True, estimated=usage != reported)


def _mind_the_cache(attempt: Attempt, options: Options, *, may_raise: bool) -> None:
    if not attempt.breaks or options["on_cache_break"] == "allow":
        return
    text = " ".join(map(str, attempt.breaks))
    if options["on_cache_break"] == "raise" and may_raise:
        raise CacheWouldBreak(f"{text} To send anyway, try again with on_cache_break='allow'.", attempt.breaks)
    warn(text, CacheBreakWarning)
