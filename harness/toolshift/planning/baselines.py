"""The baseline that a route would take now, and every reason to take it in place of the one that it has."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from msgspec import structs

from toolshift.messages import own_copy
from toolshift.planning import attachments, outlook, sharing, tool_choice, verdict
from toolshift.planning.cache_key import cache_key
from toolshift.planning.inputs import PlanInput
from toolshift.planning.opening import Opening, Ways
from toolshift.planning.sharing import Choice
from toolshift.routing.route import Route
from toolshift.routing.step_down import StepDown, learnt
from toolshift.text import listed
from toolshift_adapters.jsons import Json, present
from toolshift_adapters.lowering.renderer import Prompt, Renderer
from toolshift_adapters.planning_wire import PlanningWire
from toolshift_adapters.transcript.events import Baseline, ModelTurn, SystemPlace, UserMessage
from toolshift_adapters.transcript.history import History
from toolshift_adapters.transcript.steps import Reason
from toolshift_adapters.wire import RequestSettings
from toolshift_capabilities import Profile

_COMPACTED = Reason("compaction", "The history was summarised", "Compact less often.", "messages")
_SUMMARY_DROPPED = Reason("compaction", "The history is sent in place of a summary", "It happens once.", "messages")
_ATTACHMENT = Reason(
    "attachment", "An earlier attachment that the route refuses is left out", "It happens once.", "messages"
)
_UNMARKED = Reason("no_hits", "Earlier requests lacked the markers that this host needs to cache", "It happens once.")
_OUTPUT_RULE = Reason("output", "This host is now known to need the output type in words", "It happens once.")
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


_OVERFLOW = Reason(
    "overflow",
    "The prompt is sent anew, since old tools and system prompts filled the context",
    "Keep what changes in every request out of the tools' definitions.",
)
_SYSTEM = Reason(
    "system",
    "The system prompt changed, and this route gives full weight only to the one at the top",
    "Keep what changes out of the system prompt.",
)
_EFFORT = Reason(
    "effort",
    "The history holds a change of effort, and the effort that is wanted now cannot be written there",
    "Name a level other than 'none' for every request.",
)
_MOST_RENDERERS = 6


class Retry(NamedTuple):
    """How a request differs from one that its route has just rejected."""

    step_down: StepDown | None = None
    refused: frozenset[str] = frozenset()
    """The digests of the attachments to leave out."""
    overflowed: bool = False


class NextBaseline:
    def __init__(
        self,
        given: PlanInput,
        route: Route,
        wire: PlanningWire,
        settings: RequestSettings,
        retry: Retry,
    ) -> None:
        self._given, self._log, self._step_down = given, given.log, retry.step_down
        self.route, self.wire, self.refused, self._overflowed = route, wire, retry.refused, retry.overflowed
        plain = _baseline(given, route, wire.facts_for(route.capabilities.profile, settings), retry.step_down)
        self.offer = given.offer(route, plain.profile)
        self.baseline = _with_search(plain, route, self.offer.search)
        self._settings = settings

    @cached_property
    def choice(self) -> Choice:
        """How much of its opening the baseline starts from."""
        given, route, offered, baseline = self._given, self.route, self.offer.definitions, self.baseline
        ways = Ways.of(baseline.profile, len(offered), takes_late=self._takes_late_tools())
        settings = (baseline.strategy, baseline.terms, self.offer.betas(), self.wire.cache_settings(self._settings))
        opening = Opening(offered, self._log.system or "", ways, self.wire.dialect, settings)
        if given.strategy != "auto" or self._step_down or not given.can_rebase:
            return sharing.whole(opening)
        if outlook.may_go_on_by_id(given, route):
            return sharing.whole(opening)
        chooser = sharing.Chooser(opening, given.openings.table(route), route, given.clock())
        return chooser.choose(is_first=route.key not in self._log.baselines)

    def _takes_late_tools(self) -> bool:
        given = self._given
        # On some routes, a tool choice can name only the tools that are in the list.
        if given.names_tools or tool_choice.is_named(given.tool_choice):
            return False
        # Where tools are added after the user's words, a history that begins with a reply has no place for them.
        events = (entry.event for entry in given.history().entries)
        first = next((it for it in events if isinstance(it, UserMessage | ModelTurn)), None)
        return not (self.wire.dialect.system_last and isinstance(first, ModelTurn))

    def event(self) -> Baseline:
        start = self.choice.start
        keys = [self._log.baseline_at(position).cache_key for position in self._log.baselines.values()]
        first = next((it.event for it in self._given.history().entries if isinstance(it.event, UserMessage)), None)
        key = None if start.is_shared else next(filter(None, keys), None)
        key = key or cache_key(self.offer.definitions, self._log.system, first, start)
        place = self._system_place()
        # With its system prompt late, the prefix is not the opening that other conversations know it by.
        recorded = None if place == "late" else start
        return structs.replace(
            self.baseline, betas=self.offer.betas(), cache_key=key, start=recorded, system_place=place
        )

    def _system_place(self) -> SystemPlace:
        """A late system prompt is moved to the top where it is likely to be read from the cache, as it is now."""
        given, route, choice, profile = self._given, self.route, self.choice, self.baseline.profile
        if not self.wire.late_system(profile):
            return "top"
        if choice.start.is_shared:
            return "moved"
        # A stored reply would keep the message, and a later process could not take it back.
        if not given.can_rebase or outlook.may_go_on_by_id(given, route):
            return "late"
        if choice.start.tokens < sharing.least_tokens(route) or outlook.has_varying_system(given, route, choice):
            return "late"
        # This does not go by the history, so that a process which meets the conversation later makes the same choice.
        return "moved" if choice.opening.has_tools and outlook.pays_to_write(given, route, choice) else "late"

    @property
    def stepped_down(self) -> Reason | None:
        if (step_down := self._step_down) is None:
            return None
        once, always = "It happens once.", "Say so in the route's overrides, and no request is wasted on it."
        return Reason("step_down", step_down.what, once if step_down.forget else always)

    def why_take(self, renderer: Renderer, prompt: Prompt) -> Reason | None:
        """Why the request cannot go under the renderer's baseline. `prompt` is what that makes of it."""
        current, choice = renderer.baseline, self._given.tool_choice
        if self._step_down:
            return self.stepped_down
        if self.refused and attachments.is_in_prefix(self._given.history(), self.refused):
            return _ATTACHMENT
        history = self._log.history.after(self._given.ahead)
        if history.compacted_at > renderer.position:
            return _COMPACTED if history.compacted_at == history.summarised_at else _SUMMARY_DROPPED
        if self._overflowed:
            return _OVERFLOW
        if (current.strategy, current.terms) != (self.baseline.strategy, self.baseline.terms):
            return _OTHER_TERMS
        if self._given.output and _misjudges_output(current.profile, self.baseline.profile):
            return _OUTPUT_RULE
        if prompt.efforts.is_stuck:
            return _EFFORT
        gains_markers = (current.profile.cache, self.baseline.profile.cache) == ("unknown", "markers")
        if gains_markers and not self._log.cache.reads[self.route.key].hits:
            return _UNMARKED
        if prompt.needs_resend:
            return self._why_resend(prompt)
        if tool_choice.is_out_of_reach(prompt, choice):
            what = f"The tool list is sent again, since this route can force only a tool that is in it, unlike {choice}"
            if choice in prompt.table.late:
                return Reason("shared", what, "Nothing needs changing.")
            return Reason("tools", what, "Ask for the tool in words, or offer it from the first message.")
        if not self._given.can_rebase and self._leaves_out_own_part(renderer):
            return Reason(
                "shared", "The provider's stored history lacks this conversation's own tools", "It happens once."
            )
        if self.offer.secrets(prompt.table) is None:
            return _SECRETS_GONE
        if self._given.system_on_top and prompt.replaces_system and not current.profile.system_messages:
            return _SYSTEM if self._given.can_rebase else None
        return None

    def _leaves_out_own_part(self, renderer: Renderer) -> bool:
        """Whether what goes with the first message is missing from a history that was stored under another baseline."""
        start, last = renderer.baseline.start, self._log.last_turn
        return bool(start and (start.is_late or start.is_instruction) and last and last.baseline != renderer.position)

    def _why_resend(self, prompt: Prompt) -> Reason:
        names = [change.tool for change in prompt.changes if change.strategy == "resend"]
        what = f"The tool list is sent again to change {listed(names, 5)}"
        if self.baseline.strategy == "resend":
            return Reason("tools", what, "Use strategy='auto'.")
        if all(self._is_web(prompt, name) for name in names):
            return verdict.WEB
        if not self.baseline.profile.dispatch:
            return Reason("tools", what, "To keep the cache, at the risk of missed calls, use strategy='dispatch'.")
        return Reason("tools", what, "Settle these tools before the first message.")

    def _is_web(self, prompt: Prompt, name: str) -> bool:
        row = prompt.table.rows.get(name)
        definition = self.offer.definitions.get(name) or (row.definition if row else None)
        return bool(definition and definition.provided and definition.provided.family in verdict.WEB_TOOLS)


def _misjudges_output(stored: Profile, today: Profile) -> bool:
    """Whether a stored baseline would send a schema that the host ignores, or that turns its tools off."""
    if not stored.structured_output or stored.schema_with_tools != "yes":
        return False
    return not today.structured_output or today.schema_with_tools != "yes"


def kept_renderer(renderers: dict[int, Renderer], history: History, position: int, wire: PlanningWire) -> Renderer:
    """The renderer of a baseline that is in the log."""
    renderer = renderers.get(position)
    if renderer is None or not renderer.can_render(history):
        renderer = renderer_at(history, position, wire)
    keep(renderers, renderer)
    return renderer


def keep(renderers: dict[int, Renderer], renderer: Renderer) -> None:
    """Each holds a whole encoded history, so only the latest few stay."""
    renderers.pop(renderer.position, None)
    renderers[renderer.position] = renderer
    if len(renderers) > _MOST_RENDERERS:
        del renderers[next(iter(renderers))]


def renderer_at(history: History, position: int, wire: PlanningWire) -> Renderer:
    return Renderer(history, position, wire.dialect, wire.message_encoder)


def _baseline(given: PlanInput, route: Route, narrowed: Json, step_down: StepDown | None) -> Baseline:
    log, profile = given.log, route.capabilities.profile
    facts = narrowed | learnt(route) | (step_down.facts if step_down else {})
    terms = present(overrides=own_copy(route.overrides), narrowed=narrowed)
    earlier = (log.baseline_at(position) for position in log.baselines.values())
    replay_from = max((it.replay_from for it in earlier if it.issuer == route.issuer), default=0)
    return Baseline(
        route.key,
        route.issuer,
        route.host.api,
        replace(profile, **facts) if facts else profile,
        given.strategy,
        terms,
        len(log) if step_down and step_down.forget else replay_from,
    )


def _with_search(baseline: Baseline, route: Route, style: str | None) -> Baseline:
    if style is None:
        return baseline
    # Only Claude takes search results of ours beside its own search tool.
    ours = baseline.profile.search_results and route.wire.dialect.declares_loaded
    profile = replace(baseline.profile, search_results=ours)
    return structs.replace(baseline, profile=profile, terms={**baseline.terms, "hosted_search": style})
