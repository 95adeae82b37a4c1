"""Prepares one request for one route, under its baseline or a new one. It logs nothing and does no I/O."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from toolshift.messages import own_copy
from toolshift.planning import tool_choice, verdict
from toolshift.planning.baselines import NextBaseline, current_renderer, renderer_at
from toolshift.planning.inputs import PlanInput
from toolshift.planning.output import output_schema
from toolshift.planning.preview import Preview
from toolshift.routing.route import Route
from toolshift.routing.step_down import StepDown
from toolshift_adapters.errors import DamagedConversation, Unsupported
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering import strategies
from toolshift_adapters.lowering.renderer import Prompt, Renderer
from toolshift_adapters.lowering.strategies import Preference
from toolshift_adapters.transcript.events import AttachmentsRefused, Event, ToolsChanged
from toolshift_adapters.transcript.log import Log, difference
from toolshift_adapters.transcript.steps import Change, Reason
from toolshift_adapters.transcript.values import Usage
from toolshift_adapters.wire import Request, RequestSettings, Wire


@dataclass(frozen=True, slots=True)
class Attempt:
    route: Route
    wire: Wire
    renderer: Renderer
    staged: list[Event]
    """What is logged together with the answer."""
    prompt: Prompt
    request: Request
    factors: Json
    changes: tuple[Change, ...]
    reasons: list[Reason]
    expected_read: int
    failed_routes: tuple[str, ...] = ()
    """The routes that were tried for this request first."""
    is_fallback: bool = False
    is_retry: bool = False
    """This route has just rejected the request in another form."""

    @property
    def breaks(self) -> list[Reason]:
        return [reason for reason in self.reasons if reason.cause not in verdict.UNAVOIDABLE]

    @property
    def cache_kept(self) -> bool:
        return all(reason.lost in ("nothing", "part") for reason in self.reasons)

    def estimated_usage(self) -> Usage:
        """Of the request's input."""
        tokens = max(verdict.prompt_tokens(self.prompt), self.expected_read)
        return verdict.as_usage(self.route, tokens - self.expected_read, self.expected_read)

    def preview(self) -> Preview:
        usage = self.estimated_usage()
        tokens, cost = usage.prompt, self.route.cost(usage)
        body, changes = own_copy(self.request.body), list(self.changes)
        betas = {name: value for name, value in self.request.headers.items() if name.endswith("-beta")}
        kept, read = self.cache_kept, self.expected_read
        return Preview(self.route.model, body, betas, changes, kept, self.reasons, tokens, read, cost)


class _Rendering(NamedTuple):
    renderer: Renderer
    staged: list[Event]
    prompt: Prompt
    changes: tuple[Change, ...]
    rebased: Reason | None


def prepare(
    given: PlanInput, route: Route, step_down: StepDown | None = None, refused: frozenset[str] = frozenset()
) -> Attempt:
    """`refused` has the digests of the attachments to leave out."""
    check_strategy(route, given.strategy)
    log, wire, settings, choice = given.log, given.wire(route), _settings(route, given), given.tool_choice
    following = NextBaseline(given, route, wire, settings, step_down, refused)
    offer, profile = following.offer, following.baseline.profile
    if profile.tools == "no" and offer.definitions:
        raise _takes_no_tools(route)
    tool_choice.check(route, profile, offer.definitions, choice)
    offer.warn()
    with _as_damage(given, following, settings):
        renderer, staged, prompt, changes, rebased = _render(given, following)
        request = wire.request(prompt, replace(settings, tool_choice=tool_choice.on_the_wire(prompt, choice)))
        request = replace(request, secrets=offer.secrets(prompt.table) or {})
        factors, now = wire.cache_factors(request, prompt), given.clock()
        reasons = verdict.reasons_for(
            log, route, wire, prompt, factors, rebased, now=now, new_message=bool(given.message)
        )
        expected = verdict.expected_read(log, route, prompt, reasons)
    return Attempt(route, wire, renderer, staged, prompt, request, factors, changes, reasons, expected)


def check_strategy(route: Route, named: Preference) -> None:
    possible = strategies.available(route.capabilities.profile)
    if named != "auto" and named not in possible:
        raise Unsupported(f"{route} has no {named!r} strategy. Use 'auto' or one of: {', '.join(possible)}.")


def _render(given: PlanInput, following: NextBaseline) -> _Rendering:
    log, offer, route, wire = given.log, following.offer, following.route, following.wire
    change = difference(log.offered, offer.definitions)
    refusal = AttachmentsRefused(route.key, tuple(sorted(following.refused))) if following.refused else None
    staged: list[Event] = [event for event in (given.message, change, refusal) if event]
    if renderer := current_renderer(given, route, wire):
        prompt = renderer.render(log.events, staged)
        rebased = following.why_take(renderer, prompt, staged, given.tool_choice)
        changes = tuple(replace(item, strategy="resend") for item in prompt.changes) if rebased else prompt.changes
    else:
        rebased, changes = following.stepped_down, _first_changes(log, change)
    if not renderer or rebased:
        staged.append(following.event())
        events = [*log.events, *staged]
        renderer = renderer_at(events, len(events) - 1, wire)
        prompt = renderer.render(events)
        changes += prompt.changes
    lost = offer.left_out.keys() & set(change.withdrawn if change else ()) - {item.tool for item in changes}
    changes += tuple(Change(name, "remove", "resend") for name in sorted(lost))
    return _Rendering(renderer, staged, prompt, changes, rebased)


@contextmanager
def _as_damage(given: PlanInput, following: NextBaseline, settings: RequestSettings) -> Iterator[None]:
    """Stored schemas and provider content are free-form JSON, so damage to them shows only as they are rendered."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, StopIteration) as error:
        if not given.is_restored:
            raise
        # If today's tools with no history fail too, the fault is ours, and that error is the one to see.
        blank: list[Event] = [ToolsChanged(tuple(following.offer.definitions.values())), following.event()]
        following.wire.request(renderer_at(blank, 1, following.wire).render(blank), settings)
        raise DamagedConversation(
            f"Cannot build a request for {following.route} from the stored history "
            f"({type(error).__name__}: {error!s:.100}). If it was edited, restore it from an intact copy. If not, this "
            "is a fault in toolshift."
        ) from error


def _settings(route: Route, given: PlanInput) -> RequestSettings:
    output = given.output
    return RequestSettings(
        route.name,
        given.max_tokens,
        given.effort,
        parallel_calls=given.parallel_calls,
        output=output_schema(output, route) if output else None,
        cache_ttl=route.cache_ttl,
        options=route.options,
    )


def _takes_no_tools(route: Route) -> Unsupported:
    can_stop_reasoning = route.capabilities.profile.tools == "without_reasoning"
    why, other = (" while it reasons", ", or set effort='none'") if can_stop_reasoning else ("", "")
    way_out = f"Use 'openai:{route.name}'{other}" if route.capabilities.known else "Use another model"
    return Unsupported(f"Cannot offer tools on {route}: the model takes none on this API{why}. {way_out}.")


def _first_changes(log: Log, change: ToolsChanged | None) -> tuple[Change, ...]:
    """The changes of a request that is its route's first, and so declares everything anew."""
    if change is None or log.last_turn is None:
        return ()
    before = {name for name, definition in log.offered.items() if not definition.deferred}
    offered = (it.name for it in change.offered if not it.deferred)
    return (
        *(Change(name, "redefine" if name in before else "add", "resend") for name in offered),
        *(Change(name, "remove", "resend") for name in change.withdrawn if name in before),
    )
