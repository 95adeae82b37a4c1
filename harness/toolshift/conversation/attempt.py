"""Prepares one request for one route, under its baseline or a new one. It logs nothing and does no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import cast

from pydantic import BaseModel

from toolshift.conversation import verdict
from toolshift.conversation.offer import Offer
from toolshift.conversation.reply import Preview, own_copy
from toolshift.conversation.session import Session
from toolshift.conversation.settings import Options
from toolshift.errors import UnknownTool
from toolshift.routing.route import Route
from toolshift.routing.step_down import StepDown, learnt
from toolshift_adapters.errors import DamagedConversation, Unsupported
from toolshift_adapters.jsons import Json, present
from toolshift_adapters.lowering.items import WireTool
from toolshift_adapters.lowering.names import legal_name
from toolshift_adapters.lowering.renderer import Prompt, Renderer
from toolshift_adapters.lowering.strict import strict_schema
from toolshift_adapters.transcript.events import Baseline, Event, ToolsChanged, UserMessage
from toolshift_adapters.transcript.log import Log, difference
from toolshift_adapters.transcript.steps import Change, Reason
from toolshift_adapters.transcript.values import Definition
from toolshift_adapters.wire import Ask, Request, ToolChoice
from toolshift_capabilities import Profile, nearest

MODES = ("auto", "none", "required")


class Rebasing(Route):
    """A route with reasons of its own to take a new baseline."""

    def why_rebase(self, events: list[Event], position: int) -> Reason | None:
        """`events` ends with what the request adds, and `position` is that of the present baseline."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Attempt:
    route: Route
    renderer: Renderer
    staged: list[Event]
    """What is logged together with the answer."""
    prompt: Prompt
    request: Request
    factors: Json
    changes: tuple[Change, ...]
    reasons: list[Reason]
    expected_read: int

    @property
    def breaks(self) -> list[Reason]:
        return [reason for reason in self.reasons if reason.cause not in verdict.UNAVOIDABLE]

    @property
    def cache_kept(self) -> bool:
        return all(reason.lost in ("nothing", "part") for reason in self.reasons)

    def preview(self) -> Preview:
        tokens = max(verdict.prompt_tokens(self.prompt), self.expected_read)
        cost = self.route.cost(verdict.as_usage(self.route, tokens - self.expected_read, self.expected_read))
        body, betas = (
            own_copy(self.request.body),
            {k: v for k, v in self.request.headers.items() if k.endswith("-beta")},
        )
        changes, kept = list(self.changes), self.cache_kept
        return Preview(self.route.model, body, betas, changes, kept, self.reasons, tokens, self.expected_read, cost)


def prepare(
    session: Session, route: Route, message: UserMessage | None, options: Options, step: StepDown | None = None
) -> Attempt:
    session.check_strategy(route)
    ask = _ask(route, options)
    baseline = _baseline(session, route, ask, step)
    offer = Offer(session, route, baseline.profile)
    baseline = _with_search(baseline, route, offer.search)
    _check(route, baseline.profile, offer.definitions, options["tool_choice"])
    offer.warn()
    try:
        return _rendered(session, route, message, options, step, ask, baseline, offer)
    except (LookupError, TypeError, AttributeError, ValueError, StopIteration) as error:
        # Stored schemas and provider content are free-form JSON, so damage to them shows only here.
        raise DamagedConversation(
            f"Cannot build a request for {route} from this conversation ({type(error).__name__}: {error!s:.100}). "
            "Restore it from an intact copy."
        ) from error


def _rendered(
    session: Session,
    route: Route,
    message: UserMessage | None,
    options: Options,
    step: StepDown | None,
    ask: Ask,
    baseline: Baseline,
    offer: Offer,
) -> Attempt:
    log, wire = session.log, route.wire
    change = difference(log.offered, offer.definitions)
    staged: list[Event] = [event for event in (message, change) if event]
    renderer, rebased = _current(session, route), None
    changes = _first_changes(log, change)
    if renderer:
        prompt = renderer.render(log.events, staged)
        rebased = _why_rebase(log, offer, renderer, baseline, prompt, options["tool_choice"], step)
        if not rebased and offer.secrets(prompt.board) is None:
            what = "The tool list is sent again, without a removed tool whose address or key is no longer at hand"
            rebased = Reason("tools", what, "Pass it as hidden when you restore the conversation.")
        if not rebased and isinstance(route, Rebasing):
            rebased = route.why_rebase([*log.events, *staged], renderer.position)
        changes = tuple(replace(item, strategy="resend") for item in prompt.changes) if rebased else prompt.changes
    elif step:
        rebased = _stepped_down(step)
    if not renderer or rebased:
        staged.append(replace(baseline, betas=offer.betas()))
        events = [*log.events, *staged]
        renderer = Renderer(events, len(events) - 1, wire.dialect, partial(wire.spell, profile=baseline.profile))
        prompt = renderer.render(events)
        changes += prompt.changes
    lost = offer.left_out.keys() & set(change.withdrawn if change else ()) - {item.tool for item in changes}
    changes += tuple(Change(name, "remove", "resend") for name in sorted(lost))

    request = wire.request(prompt, replace(ask, tool_choice=_choice(prompt, options["tool_choice"])))
    request = replace(request, secrets=offer.secrets(prompt.board) or {})
    factors = wire.cache_factors(request, prompt)
    reasons = verdict.reasons_for(log, route, prompt, factors, rebased, now=session.clock(), new_message=bool(message))
    expected = verdict.expected_read(log, route, prompt, reasons)
    return Attempt(route, renderer, staged, prompt, request, factors, changes, reasons, expected)


def _ask(route: Route, options: Options) -> Ask:
    output = options["output"]
    return Ask(
        route.name,
        options["max_tokens"],
        options["effort"],
        parallel_calls=options["parallel_calls"],
        output=_output_schema(output, route.wire.dialect.schemas) if output else None,
        cache_ttl=route.cache_ttl,
        options=route.options,
    )


@lru_cache(maxsize=256)
def _output_schema(model: type[BaseModel], dialect: str) -> WireTool:
    schema = model.model_json_schema()
    closed = strict_schema(schema, dialect)
    if closed is None and dialect == "anthropic":
        raise Unsupported(
            f"Cannot use {model.__name__} as the output type here: Claude takes no recursive types, open dicts or "
            "untyped fields. Use lists and models with fixed fields."
        )
    return WireTool(legal_name(model.__name__, 64), "", closed or schema, strict=closed is not None)


def _baseline(session: Session, route: Route, ask: Ask, step: StepDown | None) -> Baseline:
    """The baseline that the route would take now."""
    log, profile = session.log, route.capabilities.profile
    narrowed = route.wire.narrow(profile, ask)
    facts = narrowed | learnt(route) | (step.facts if step else {})
    terms = present(overrides=own_copy(route.overrides), narrowed=narrowed)
    earlier = (log.baseline_at(position) for position in log.baselines.values())
    replay_from = max((it.replay_from for it in earlier if it.issuer == route.issuer), default=0)
    return Baseline(
        route.key,
        route.issuer,
        route.host.api,
        replace(profile, **facts) if facts else profile,
        session.options["strategy"],
        terms,
        len(log) if step and step.forget else replay_from,
    )


def _with_search(baseline: Baseline, route: Route, style: str | None) -> Baseline:
    if style is None:
        return baseline
    # Only Claude takes search results of ours beside its own search tool.
    ours = baseline.profile.search_results and route.wire.dialect.declares_loaded
    profile = replace(baseline.profile, search_results=ours)
    return replace(baseline, profile=profile, terms={**baseline.terms, "hosted_search": style})


def _current(session: Session, route: Route) -> Renderer | None:
    position = session.log.baselines.get(route.key)
    if position is None:
        return None
    renderer = session.renderers.get(route.key)
    if renderer is None or renderer.position != position:
        spell = partial(route.wire.spell, profile=session.log.baseline_at(position).profile)
        renderer = session.renderers[route.key] = Renderer(session.log.events, position, route.wire.dialect, spell)
    return renderer


def _why_rebase(
    log: Log, offer: Offer, renderer: Renderer, wanted: Baseline, prompt: Prompt, choice: str, step: StepDown | None
) -> Reason | None:
    current = renderer.baseline
    if step:
        return _stepped_down(step)
    if log.compacted_at > renderer.position:
        return Reason("compaction", "The history was summarised", "Compact less often.", "messages")
    if (current.strategy, current.terms) != (wanted.strategy, wanted.terms):
        what = "The strategy, the kind of tool search, the route's overrides or a setting that limits tools changed"
        return Reason("settings", what, "Choose them once for the conversation.")
    if prompt.needs_resend:
        names = [change.tool for change in prompt.changes if change.strategy == "resend"]
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        remedy = (
            "Use strategy='auto'." if current.strategy == "resend" else "Settle these tools before the first message."
        )
        if current.strategy != "resend" and all(_is_web(offer, prompt, name) for name in names):
            return verdict.WEB
        return Reason("tools", f"The tool list is sent again to change {listed}", remedy)
    if choice not in MODES and not _can_force(prompt, choice):
        what = f"The tool list is sent again, since this route can force only a tool that is in it, unlike {choice}"
        return Reason("tools", what, "Ask for the tool in words, or offer it from the first message.")
    return None


def _is_web(offer: Offer, prompt: Prompt, name: str) -> bool:
    slot = prompt.board.slots.get(name)
    definition = offer.definitions.get(name) or (slot.definition if slot else None)
    return bool(definition and definition.provided and definition.provided.family in verdict.WEB_TOOLS)


def _stepped_down(step: StepDown) -> Reason:
    remedy = "It happens once." if step.forget else "Say so in the route's overrides, and no request is wasted on it."
    return Reason("step_down", step.what, remedy)


def _can_force(prompt: Prompt, name: str) -> bool:
    slot = prompt.board.slots.get(name)
    return slot is not None and prompt.board.can_name(slot) and not slot.withdrawn


def _choice(prompt: Prompt, choice: str) -> ToolChoice:
    if choice in MODES:
        return cast(ToolChoice, choice)
    if not _can_force(prompt, choice):
        raise Unsupported(f"Cannot force {choice!r}: the route has room for too few tools. Offer fewer.")
    return prompt.board.slots[choice].wire


def _check(route: Route, profile: Profile, offered: Mapping[str, Definition], choice: str) -> None:
    if profile.tools == "no" and offered:
        can_stop_reasoning = route.capabilities.profile.tools == "without_reasoning"
        why, other = (" while it reasons", ", or set effort='none'") if can_stop_reasoning else ("", "")
        way_out = f"Use 'openai:{route.name}'{other}" if route.capabilities.known else "Use another model"
        raise Unsupported(f"Cannot offer tools on {route}: the model takes none on this API{why}. {way_out}.")
    tool = offered[choice].provided if choice in offered and choice not in MODES else None
    if tool and (tool.is_server or tool.form == "toolset" or not route.wire.dialect.hosting.can_force):
        raise Unsupported(f"Cannot force {choice!r} on {route}: the request has no name for it. Ask for it in words.")
    if choice not in MODES and (choice not in offered or offered[choice].deferred):
        raise UnknownTool(
            f"Cannot force {choice!r}: it is not offered.{nearest(choice, [*(offered.keys() - {choice}), *MODES])}"
        )
    if choice == "required" and not offered:
        raise Unsupported("Cannot require a call: no tool is offered. Add one, or leave tool_choice out.")
    if choice not in ("auto", "none") and not profile.forced_choice:
        raise Unsupported(f"Cannot force a call on {route} with these settings. Ask for the tool in words.")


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
