"""Refreshing a cache entry before it expires: how many refreshes pay, when the next is due, and what it sends."""

import math
from dataclasses import replace
from typing import Literal

from toolshift.planning import lifetimes, verdict
from toolshift.planning.baselines import renderer_at
from toolshift.planning.inputs import PlanInput
from toolshift.routing.route import Route
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.items import WireTool
from toolshift_adapters.paths import put
from toolshift_adapters.transcript.cache_use import Refreshes
from toolshift_adapters.transcript.events import ModelTurn
from toolshift_adapters.transcript.history import History
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.transcript.values import Usage
from toolshift_adapters.wire import EFFORTS, DecodedResponse, Request, RequestSettings

KeepWarm = Literal["running", "always", "never"]

# About this share of users who have been silent for five minutes are back within the next few refreshes. The share
# falls with the square root of the silence, which is what matters for entries that last longer.
_CHANCE_OF_RETURN, _AFTER_SECONDS = 0.3, 300
# A refresh is sent this long before the entry expires, to leave time for a queue and for the SDK's retries.
_LEAD_SECONDS = 30


def refreshes_that_pay(route: Route, tokens: int, *, is_running: bool) -> int:
    """How often to refresh a prompt of this size in one wait. While a reply is running, a next request is certain.

    A wait's length is unknown, so refreshing stops once it has cost as much as it can be expected to save. That is
    never more than one miss would cost. Without a price or a known lifetime, no refresh is known to pay.
    """
    if not (lifetime := lifetimes.stated(route)) or tokens < route.capabilities.profile.cache_min:
        return 0
    chance = 1 if is_running else min(1, _CHANCE_OF_RETURN * math.sqrt(_AFTER_SECONDS / lifetime))
    hit, miss = route.cost(expected_usage(route, tokens)), route.cost(verdict.as_usage(route, tokens))
    return max(0, int(chance * float((miss - hit) / hit))) if hit and miss else 0


def interval(lifetime: float) -> float:
    """The time from the start of one request to the refresh that follows it."""
    return max(lifetime - _LEAD_SECONDS, lifetime / 2)


def due_at(log: Log, so_far: Refreshes, route: Route, now: float, *, is_running: bool) -> float | None:
    """When to refresh the prompt of the log's last turn, or None if that does not pay."""
    turn, lifetime = log.last_turn, lifetimes.stated(route)
    if turn is None or lifetime is None or not so_far.worked or not now < so_far.read_at + lifetime:
        return None
    usage = turn.step.context
    was_cached = usage.cache_read or usage.cache_write or route.capabilities.profile.cache != "markers"
    if not was_cached or log.compacted_at > turn.baseline or verdict.never_hits(log, route):
        return None
    pays = so_far.sent < refreshes_that_pay(route, usage.prompt, is_running=is_running)
    return so_far.read_at + interval(lifetime) if pays else None


def expected_usage(route: Route, tokens: int) -> Usage:
    tail = min(tokens, route.capabilities.profile.cache_tail)
    return Usage(input=tail, cache_read=tokens - tail)


def request_again(given: PlanInput, route: Route) -> Request | None:
    """A refresh of the last turn's prompt, built from the log. None if the route or that turn's settings allow none."""
    log, wire, turn = given.log, route.wire, given.log.last_turn
    assert turn
    history = History(log.events[: log.cache.refreshes.turn])
    prompt = renderer_at(history, turn.baseline, wire).render(history, turn.effort)
    profile = prompt.table.profile
    secrets = given.offer(route, profile).secrets(prompt.table)
    # Sending a paused turn again would have the provider run its tools again.
    if secrets is None or prompt.resumes:
        return None
    output = turn.factors.get("output")
    settings = RequestSettings(
        route.name,
        tool_choice="none" if given.tool_choice == "none" else "auto",
        parallel_calls="parallel_calls" not in turn.factors,
        output=WireTool("output", "", output) if isinstance(output, dict) else None,
        cache_ttl=route.cache_ttl,
        options=route.options,
        cache_key=prompt.table.baseline.cache_key,
    )
    # The options of one `send` are logged only as the cache factors that they led to.
    for effort in dict.fromkeys((given.effort, None, *EFFORTS)):
        request = wire.request(prompt, replace(settings, effort=effort))
        body = request.body
        for path, value in zip(wire.factors["output"][1], output, strict=False) if isinstance(output, list) else ():
            body = put(body, path, value)
        request = replace(request, body=body, secrets=secrets)
        if wire.cache_factors(request, prompt) == turn.factors:
            return wire.refresh(request, profile)
    return None


def step_of(route: Route, turn: ModelTurn, response: Json | None, began: float, seconds: float) -> Step:
    """With no response, the refresh timed out, and the provider may have billed it all the same."""
    expected = expected_usage(route, turn.step.context.prompt)
    answer = route.wire.read(response) if response is not None else None
    step = step_for_usage(route, answer, expected, began, seconds)
    read = answer.usage.cache_read if answer else 0
    return replace(step, purpose="warm", cache_kept=read >= expected.cache_read / 2, abandoned=answer is None)


def step_for_usage(route: Route, answer: DecodedResponse | None, expected: Usage, began: float, seconds: float) -> Step:
    """The step of a request whose answer is not kept. `expected` stands in where no usage is reported."""
    usage = answer.usage if answer and answer.usage.prompt else expected
    reported = answer.cost if answer else None
    cost = route.cost(usage) if reported is None else reported
    return Step(
        route.model, usage, cost, seconds, began, estimated=usage is expected, cost_reported=reported is not None
    )
