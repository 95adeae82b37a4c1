"""Prepares one request for one route, under its baseline or a new one. It logs nothing and does no I/O."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from toolshift.messages import own_copy
from toolshift.planning import costs, outlook, output, tool_choice, verdict
from toolshift.planning.baselines import NextBaseline, Retry, kept_renderer, renderer_at
from toolshift.planning.inputs import PlanInput
from toolshift.planning.preview import Preview
from toolshift.planning.sharing import Choice
from toolshift.routing.route import Route
from toolshift_adapters.errors import DamagedConversation, Unsupported
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering import strategies
from toolshift_adapters.lowering.renderer import Prompt, Renderer
from toolshift_adapters.lowering.strategies import Preference
from toolshift_adapters.planning_wire import PlanningWire
from toolshift_adapters.transcript.events import AttachmentsRefused, Event, Excluded, ToolsChanged
from toolshift_adapters.transcript.history import History
from toolshift_adapters.transcript.log import Log, difference
from toolshift_adapters.transcript.steps import BaselineChoice, Candidate, Change, Reason
from toolshift_adapters.transcript.values import Usage
from toolshift_adapters.wire import Request, RequestSettings, Writes

_ROOM_FOR_A_REPLY = 8_000


@dataclass(frozen=True, slots=True)
class Attempt:
    route: Route
    wire: PlanningWire
    renderer: Renderer
    staged: list[Event]
    """What is logged together with the answer."""
    prompt: Prompt
    request: Request
    factors: Json
    changes: tuple[Change, ...]
    reasons: list[Reason]
    expected_read: int
    baseline: BaselineChoice = "extend"
    why: str = ""
    candidates: tuple[Candidate, ...] = ()
    failed_routes: tuple[str, ...] = ()
    """The routes that were tried for this request first."""
    is_fallback: bool = False
    is_retry: bool = False
    """This route has just rejected the request in another form."""
    choice: Choice | None = None
    """For a new prefix, how much of the opening it starts from."""
    writes: Writes = "all"
    drops_summary: bool = False

    @property
    def breaks(self) -> list[Reason]:
        return [reason for reason in self.reasons if reason.cause not in verdict.UNAVOIDABLE]

    @property
    def cache_kept(self) -> bool:
        return verdict.is_kept(self.reasons)

    def estimated_usage(self) -> Usage:
        """Of the request's input."""
        tokens = max(verdict.prompt_tokens(self.prompt), self.expected_read)
        return verdict.as_usage(self.route, tokens - self.expected_read, self.expected_read)

    def preview(self) -> Preview:
        usage = self.estimated_usage()
        estimated = Candidate(self.baseline, usage.prompt, self.expected_read, self.route.cost(usage))
        # A candidate's price goes by reported usage, which includes what the provider adds to a prompt.
        taken = next((it for it in self.candidates if it.baseline == self.baseline), estimated)
        return Preview(
            self.route.model,
            own_copy(self.request.body),
            {name: value for name, value in self.request.headers.items() if name.endswith("-beta")},
            list(self.changes),
            self.cache_kept,
            self.reasons,
            taken.tokens,
            taken.cached_tokens,
            taken.cost,
            self.baseline,
            self.why,
            list(self.candidates or [taken]),
        )


def prepare(
    given: PlanInput, route: Route, retry: Retry | None = None, *, is_fallback: bool = False, explain: bool = False
) -> Attempt:
    """With `explain`, the candidates are priced even where the choice is plain.

    A first choice gets the whole history, if that fits, in place of summaries that only a fallback needed.
    """
    retry = retry or Retry()
    summaries = () if is_fallback or retry.overflowed else given.log.history.fallback_summaries()
    if summaries:
        whole = _prepared(replace(given, ahead=(*given.ahead, Excluded(summaries, "replaced"))), route, retry, explain)
        tokens, window = verdict.prompt_tokens(whole.prompt), route.capabilities.profile.context_window
        fits = not window or tokens + room_for_reply(window, given.max_tokens) <= window
        if fits and (given.compact_at is None or tokens < given.compact_at):
            return replace(whole, drops_summary=True)
    return _prepared(given, route, retry, explain)


def room_for_reply(window: int, max_tokens: int | None) -> int:
    """A request fits a window if it leaves this many tokens. It is also the room for a summary."""
    return min(max(max_tokens or 0, _ROOM_FOR_A_REPLY), window // 4)


def _prepared(given: PlanInput, route: Route, retry: Retry, explain: bool) -> Attempt:
    check_strategy(route, given.strategy)
    wire, settings = given.wire(route), _settings(route, given)
    following = NextBaseline(given, route, wire, settings, retry)
    offer, profile = following.offer, following.baseline.profile
    if profile.tools == "no" and offer.definitions:
        raise _takes_no_tools(route)
    tool_choice.check(route, profile, offer.definitions, given.tool_choice)
    offer.warn()
    with _as_damage(given, following, settings):
        return _Planner(given, following, settings).best(explain=explain)


def check_strategy(route: Route, named: Preference) -> None:
    possible = strategies.available(route.capabilities.profile)
    if named != "auto" and named not in possible:
        raise Unsupported(f"{route} has no {named!r} strategy. Use 'auto' or one of: {', '.join(possible)}.")


class _Planner:
    """Builds the request under each baseline that is in question, and takes one."""

    def __init__(self, given: PlanInput, following: NextBaseline, settings: RequestSettings) -> None:
        self._given, self._following, self._settings = given, following, settings
        self._log, self._route, self._wire = given.log, following.route, following.wire
        self._effort = self._wire.effort(self._route.capabilities.profile, settings)
        self._present = given.log.baselines.get(self._route.key)
        self._change = difference(given.log.offered, following.offer.definitions)
        refusal = AttachmentsRefused(self._route.key, tuple(sorted(following.refused))) if following.refused else None
        told = output.instruction(given, following.baseline.profile)
        self._staged: list[Event] = [it for it in (*given.ahead, told, given.message, self._change, refusal) if it]
        self._history = given.log.history.after(self._staged)

    def best(self, *, explain: bool) -> Attempt:
        given, log = self._given, self._log
        if self._present is None:
            changes = _first_changes(log, self._change)
            return self._new(self._following.stepped_down, changes, "It is the first request on this route.")
        renderer, prompt = self._render(self._present)
        resent = tuple(replace(change, strategy="resend") for change in prompt.changes)
        if forced := self._following.why_take(renderer, prompt):
            earlier = (
                self._earlier() if given.strategy == "auto" and forced.cause in ("tools", "web", "system") else None
            )
            return earlier or self._new(forced, resent, f"{forced.what}.")
        extended = self._finish(renderer, self._staged, prompt, prompt.changes, None)
        expired = any(reason.cause == "expired" for reason in extended.reasons)
        if given.strategy != "auto":
            settled = f"The strategy {given.strategy!r} was named."
        elif not (costs.is_worth_pricing(prompt, expired=expired) or (expired and self._has_warmer_opening(extended))):
            settled = "A new prefix would save little or nothing."
        elif not self._may_move(prompt):
            settled = "A new prefix would leave out thinking, or results that only the provider holds."
        else:
            settled = ""
        if settled and not explain:
            return replace(extended, why=settled)

        pricing = costs.Pricing(log, self._route, prompt, self._change, given.clock())
        earlier = self._earlier() if prompt.preamble.total > prompt.preamble.answered and not expired else None
        kept = (it for it in (extended, earlier) if it)
        candidates = pricing.candidates(
            ((it.baseline, it.renderer.position, it.prompt, it.expected_read, it.cache_kept) for it in kept),
            # Tools past the route's limit would be announced again, so a new prefix is not as small as it seems.
            0 if prompt.table.overflow else self._following.choice.cached_tokens,
        )
        taken, why = (candidates[0], settled) if settled else pricing.choose(candidates, expired=expired)
        if taken.baseline == "new":
            chosen = self._new(Reason("cheaper", why.rstrip("."), "Nothing needs changing."), resent, why)
            return replace(chosen, candidates=(*candidates[:-1], replace(taken, baseline=chosen.baseline)))
        chosen = earlier if earlier and taken.baseline == "return" else extended
        return replace(chosen, why=why, candidates=candidates)

    def _may_move(self, prompt: Prompt) -> bool:
        given = self._given
        # A client that changes the top of its prompt, as in a handoff, has itself given up the thinking bound to it.
        is_on_top = given.system_on_top and not self._wire.late_system(prompt.table.profile)
        gives_up_thinking = is_on_top and prompt.changes_system
        return given.can_rebase and prompt.is_movable and (gives_up_thinking or not prompt.needs_thinking)

    def _has_warmer_opening(self, extended: Attempt) -> bool:
        return not extended.expected_read and self._following.choice.cached_tokens > 0

    def _render(self, position: int) -> tuple[Renderer, Prompt]:
        renderer = kept_renderer(self._given.renderers, self._history, position, self._wire)
        return renderer, renderer.render(self._history, self._effort)

    def _earlier(self) -> Attempt | None:
        """The request under an earlier baseline of the route that is still cached."""
        position = costs.earlier_baseline(self._given, self._route, self._following.offer.definitions)
        if position is None:
            return None
        renderer, prompt = self._render(position)
        if self._following.why_take(renderer, prompt):
            return None
        # The model sees these as they were before, so the prompt has no change for them.
        appended = {change.tool for change in prompt.changes}
        others = (change for change in _first_changes(self._log, self._change) if change.tool not in appended)
        attempt = self._finish(renderer, self._staged, prompt, (*prompt.changes, *others), None)
        return replace(attempt, baseline="return", why=costs.WHY_RETURN) if attempt.expected_read else None

    def _new(self, reason: Reason | None, changes: tuple[Change, ...], why: str) -> Attempt:
        staged = [*self._staged, self._following.event()]
        history = self._log.history.after(staged)
        renderer = renderer_at(history, len(history.events) - 1, self._wire)
        prompt = renderer.render(history, self._effort)
        choice, cached = self._following.choice, self._cached_opening()
        if reason and reason.lost in ("everything", "messages"):
            reason = replace(reason, lost="messages" if cached else "everything")
        writes = outlook.writes(self._given, self._route, choice) if self._present is None else "all"
        attempt = self._finish(renderer, staged, prompt, changes + prompt.changes, reason, writes)
        attempt = replace(attempt, baseline="new", why=why, expected_read=cached, choice=choice)
        return replace(attempt, baseline="shared", why=f"{why} {choice.describe()}") if self._is_shared() else attempt

    def _cached_opening(self) -> int:
        """How many tokens of a new prefix are cached already, by this conversation or by others."""
        choice, present = self._following.choice, self._present
        if choice.cached_tokens or present is None or present not in self._log.cache.turns:
            return choice.cached_tokens
        start = self._log.baseline_at(present).start
        if not start or start.key != choice.start.key or verdict.has_expired(self._given, self._route, present):
            return 0
        return start.tokens if start.tokens >= self._following.baseline.profile.cache_min else 0

    def _is_shared(self) -> bool:
        """A start that only this conversation has used before is not."""
        choice = self._following.choice
        own = (self._log.baseline_at(position).start for position in self._log.cache.turns)
        return choice.is_common and not any(it and it.key == choice.start.key and not it.is_shared for it in own)

    def _finish(
        self,
        renderer: Renderer,
        staged: list[Event],
        prompt: Prompt,
        changes: tuple[Change, ...],
        lost: Reason | None,
        writes: Writes = "all",
    ) -> Attempt:
        """`lost` says why the present baseline is given up for a new one."""
        given, route, wire, offer = self._given, self._route, self._wire, self._following.offer
        gone = offer.left_out.keys() & set(self._change.withdrawn if self._change else ())
        changes += tuple(Change(name, "remove", "resend") for name in sorted(gone - {it.tool for it in changes}))
        choice = tool_choice.on_the_wire(prompt, given.tool_choice)
        previous, key = self._log.cache.turns.get(renderer.position), renderer.baseline.cache_key
        if given.is_last and writes == "all":
            is_cached = previous and not verdict.has_expired(given, route, renderer.position)
            writes = "all" if is_cached else "opening"
        previous_id = previous.response_id if previous else None
        settings = replace(self._settings, tool_choice=choice, cache_key=key, previous_id=previous_id, writes=writes)
        request = wire.request(prompt, settings)
        if secrets := offer.secrets(prompt.table):
            request = replace(request, secrets=secrets)
        if request.omits_mask:
            changes = tuple(replace(it, strategy="notice") if it.strategy == "mask" else it for it in changes)
        factors = wire.cache_factors(request, prompt)
        cached = self._present if lost and self._present is not None else renderer.position
        reasons = verdict.reasons_for(given, route, wire, cached, prompt, factors, lost)
        expected = verdict.expected_read(self._log.cache.turns.get(cached), prompt, reasons)
        if not previous and cached < len(self._log) and verdict.has_opening(given, route, cached):
            expected = renderer.opening_tokens if renderer.opening_tokens >= prompt.table.profile.cache_min else 0
        return Attempt(
            route, wire, renderer, staged, prompt, request, factors, changes, reasons, expected, writes=writes
        )


@contextmanager
def _as_damage(given: PlanInput, following: NextBaseline, settings: RequestSettings) -> Iterator[None]:
    """Stored schemas and provider content are free-form JSON, so damage to them shows only as they are rendered."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, StopIteration) as error:
        if not given.is_restored:
            raise
        # If today's tools with no history fail too, the fault is ours, and that error is the one to see.
        blank = History([ToolsChanged(tuple(following.offer.definitions.values())), following.event()])
        following.wire.request(renderer_at(blank, 1, following.wire).render(blank), settings)
        raise DamagedConversation(
            f"Cannot build a request for {following.route} from the stored history "
            f"({type(error).__name__}: {error!s:.100}). If it was edited, restore it from an intact copy. If not, this "
            "is a fault in toolshift."
        ) from error


def _settings(route: Route, given: PlanInput) -> RequestSettings:
    return RequestSettings(
        route.name,
        given.max_tokens,
        given.effort,
        parallel_calls=given.parallel_calls,
        output=output.output_schema(given.output, route) if given.output else None,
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
    if change is None or log.last_answer is None:
        return ()
    before = {name for name, definition in log.offered.items() if not definition.deferred}
    offered = (it.name for it in change.offered if not it.deferred)
    return (
        *(Change(name, "redefine" if name in before else "add", "resend") for name in offered),
        *(Change(name, "remove", "resend") for name in change.withdrawn if name in before),
    )
