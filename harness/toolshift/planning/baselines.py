"""The baseline that a route would take now, and every reason to take it in place of the one that it has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from toolshift.conversation.state.offer import Offer
from toolshift.conversation.state.reply import own_copy
from toolshift.conversation.state.session import Session
from toolshift.planning import attachments, tool_choice, verdict
from toolshift.routing.route import Route
from toolshift.routing.step_down import StepDown, learnt
from toolshift.text import listed
from toolshift_adapters.jsons import present
from toolshift_adapters.lowering.renderer import Prompt, Renderer
from toolshift_adapters.transcript.events import Baseline, Event
from toolshift_adapters.transcript.steps import Reason
from toolshift_adapters.wire import RequestSettings

_COMPACTED = Reason("compaction", "The history was summarised", "Compact less often.", "messages")
_ATTACHMENT = Reason(
    "attachment", "An earlier attachment that the route refuses is left out", "It happens once.", "messages"
)
_OTHER_TERMS = Reason(
    "settings",
    "The strategy, the kind of tool search, the route's overrides or a setting that limits tools changed",
    "Choose them once for the conversation.",
)
_SECRETS_GONE = Reason(
    "tools",
    "The tool list is sent again, without a removed tool whose address or key is no longer at hand",
    "Pass it as hidden when you restore the conversation.",
)


class Rebasing(Route, ABC):
    """A route with reasons of its own to take a new baseline."""

    @abstractmethod
    def why_rebase(self, events: list[Event], position: int) -> Reason | None:
        """`events` ends with what the request adds, and `position` is that of the present baseline."""


class NextBaseline:
    def __init__(
        self, session: Session, route: Route, settings: RequestSettings, step: StepDown | None, refused: frozenset[str]
    ) -> None:
        self._log, self._route, self._step, self.refused = session.log, route, step, refused
        plain = _baseline(session, route, settings, step)
        self.offer = Offer(session, route, plain.profile)
        self.baseline = _with_search(plain, route, self.offer.search)

    def event(self) -> Baseline:
        return replace(self.baseline, betas=self.offer.betas())

    @property
    def stepped_down(self) -> Reason | None:
        if (step := self._step) is None:
            return None
        once, always = "It happens once.", "Say so in the route's overrides, and no request is wasted on it."
        return Reason("step_down", step.what, once if step.forget else always)

    def why_take(self, renderer: Renderer, prompt: Prompt, staged: Sequence[Event], choice: str) -> Reason | None:
        """`prompt` is what the route's present baseline makes of the log and `staged`."""
        current, route = renderer.baseline, self._route
        if self._step:
            return self.stepped_down
        if self.refused and attachments.is_in_prefix(self._log, self.refused):
            return _ATTACHMENT
        if self._log.compacted_at > renderer.position:
            return _COMPACTED
        if (current.strategy, current.terms) != (self.baseline.strategy, self.baseline.terms):
            return _OTHER_TERMS
        if prompt.needs_resend:
            return self._why_resend(prompt)
        if tool_choice.is_out_of_reach(prompt, choice):
            what = f"The tool list is sent again, since this route can force only a tool that is in it, unlike {choice}"
            return Reason("tools", what, "Ask for the tool in words, or offer it from the first message.")
        if self.offer.secrets(prompt.table) is None:
            return _SECRETS_GONE
        if isinstance(route, Rebasing):
            return route.why_rebase([*self._log.events, *staged], renderer.position)
        return None

    def _why_resend(self, prompt: Prompt) -> Reason:
        names = [change.tool for change in prompt.changes if change.strategy == "resend"]
        what = f"The tool list is sent again to change {listed(names, 5)}"
        if self.baseline.strategy == "resend":
            return Reason("tools", what, "Use strategy='auto'.")
        if all(self._is_web(prompt, name) for name in names):
            return verdict.WEB
        return Reason("tools", what, "Settle these tools before the first message.")

    def _is_web(self, prompt: Prompt, name: str) -> bool:
        slot = prompt.table.slots.get(name)
        definition = self.offer.definitions.get(name) or (slot.definition if slot else None)
        return bool(definition and definition.provided and definition.provided.family in verdict.WEB_TOOLS)


def current_renderer(session: Session, route: Route) -> Renderer | None:
    """The renderer of the route's present baseline, if it has one."""
    position = session.log.baselines.get(route.key)
    if position is None:
        return None
    renderer = session.renderers.get(route.key)
    if renderer is None or renderer.position != position:
        renderer = session.renderers[route.key] = renderer_at(session.log.events, position, route)
    return renderer


def renderer_at(events: Sequence[Event], position: int, route: Route) -> Renderer:
    return Renderer(events, position, route.wire.dialect, route.wire.message_encoder)


def _baseline(session: Session, route: Route, settings: RequestSettings, step: StepDown | None) -> Baseline:
    log, profile = session.log, route.capabilities.profile
    narrowed = route.wire.narrow(profile, settings)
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
