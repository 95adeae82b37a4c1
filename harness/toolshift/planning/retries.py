"""Gets one request answered: on the first route that can, and in another form where a route rejects it."""

import logging
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from toolshift.errors import warn
from toolshift.planning import attachments, learning, outlook
from toolshift.planning.attempt import Attempt, prepare
from toolshift.planning.baselines import Retry
from toolshift.planning.completion import CompletedRequest
from toolshift.planning.inputs import PlanInput
from toolshift.planning.outages import OutageCheck
from toolshift.planning.template_check import check_template
from toolshift.routing.route import Route
from toolshift.routing.routers import Backup, Candidate
from toolshift.routing.step_down import StepDown, remember, step_down
from toolshift.text import counted
from toolshift_adapters.errors import ContextOverflow, ProviderError, RequestRejected
from toolshift_adapters.transcript.events import Assigned
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.wire import Request

logger = logging.getLogger("toolshift")

E = TypeVar("E")
Sender = Callable[[Attempt], Generator[E, Any, CompletedRequest]]
"""Sends one attempt, by yielding effects that its own driver knows. It raises `ProviderError` if that fails."""


@dataclass
class NoRetry(Exception):
    """A sender raises this around an error that must stand, with no other route or form of the request tried."""

    error: ProviderError


def new_assignments(log: Log, candidates: Sequence[Candidate]) -> list[Assigned]:
    """Log these before sending, so that an arm's failures count against it."""
    return [it for it in candidates[0].assignments if log.assignments.get(it.split) != it]


def answered(
    given: PlanInput,
    candidates: Sequence[Candidate],
    send: Sender[E],
    post: Callable[[Route, Request], E],
    work: Callable[[Callable[[], None]], E],
    spend: Callable[[Step], None] | None = None,
) -> Generator[E, Any, CompletedRequest]:
    """`post` makes the effect for a request that is no turn, and that gives back the plain response.

    `work` makes the effect for a call that blocks. `spend` counts a request that tests for an outage.
    """
    failed: tuple[str, ...] = ()
    openings = given.openings
    for candidate in candidates:
        # A client of the gateway owns its history, and while there is another route nothing is stuck.
        is_last = len(failed) == len(candidates) - 1
        outages = OutageCheck(given, post, spend) if given.drops_attachments and is_last else None
        yield from check_template(given, candidate.route, post)
        if openings.stored and outlook.may_take_new_prefix(given, candidate.route):
            now = given.clock()
            if openings.is_stale(candidate.route, now):
                yield work(partial(openings.load, candidate.route, now))
        try:
            done = yield from _on_route(given, candidate.route, send, failed, isinstance(candidate, Backup), outages)
        except NoRetry as final:
            raise final.error from final.error.__cause__
        except ProviderError as error:
            if not error.transient or is_last:
                raise
            logger.warning("Falling back. %s", error)
            failed += (candidate.route.model,)
        else:
            learning.note(given, done.attempt, done.step, done.answer.stop)
            return done
    raise AssertionError("a router gave no route")


def _on_route(
    given: PlanInput,
    route: Route,
    send: Sender[E],
    failed: tuple[str, ...],
    is_fallback: bool,
    outages: OutageCheck[E] | None,
) -> Generator[E, Any, CompletedRequest]:
    lowered: StepDown | None = None
    search: attachments.Search | None = None
    refused: frozenset[str] = frozenset()
    overflowed = False
    while True:
        attempt = prepare(given, route, Retry(lowered, refused, overflowed), is_fallback=is_fallback)
        is_retry = bool(lowered or search or overflowed or (outages and outages.rounds))
        if failed or is_fallback or is_retry:
            attempt = replace(attempt, failed_routes=failed, is_fallback=is_fallback, is_retry=is_retry)
        try:
            done = yield from send(attempt)
            break
        except ProviderError as caught:
            error = caught
        if following := step_down(route, error, attempt.prompt, lowered, given.log.last_turns.get(route.key)):
            lowered = following
            continue
        judged = (yield from outages.judge(route, error)) if outages else error
        if judged is None:
            continue
        error = judged
        if not overflowed and _can_shrink(given, attempt, error):
            overflowed = True
        elif given.drops_attachments and _may_be_an_attachment(error):
            refusal = attachments.Refusal.of(error, attempt.request.body)
            try:
                if search is None:
                    search = attachments.search(given, route.key, attempt.prompt.answered, refusal)
                    first_error = error
                    refused = next(search)
                else:
                    refused = search.send(refusal)
            except StopIteration:
                raise first_error from first_error.__cause__
        else:
            # A guess that did not help says nothing, so the first error is the one to see.
            final = lowered.error if lowered and lowered.guessed and not error.transient else error
            raise final from final.__cause__
    remember(route, attempt.prompt, lowered)
    if refused:
        left_out = counted(len(refused), "attachment")
        warn(f"{route} goes on without {left_out} of the history. It said: {first_error.detail[:200]}")
    if lowered:
        logger.warning("Stepped down. %s", lowered.what)
    return done


def _may_be_an_attachment(error: ProviderError) -> bool:
    return isinstance(error, RequestRejected) and (error.about_attachment or error.is_unexplained)


def _can_shrink(given: PlanInput, attempt: Attempt, error: ProviderError) -> bool:
    if attempt.drops_summary:
        return error.too_large
    has_dead_tokens = attempt.choice is None and attempt.prompt.preamble.dead > 0
    return isinstance(error, ContextOverflow) and given.can_rebase and has_dead_tokens
