"""Sends the client's own body to a route with the same API, and changes only the tools and the history."""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import to_json

from toolshift_adapters.failures import Failure
from toolshift_adapters.inbound import fitting, lost_chains
from toolshift_adapters.inbound.splice import Splicer
from toolshift_adapters.inbound.values import ATTRIBUTION, is_sent_as_written
from toolshift_adapters.inbound.wires import GatewayWire, RequestContext, refuse
from toolshift_adapters.jsons import Json, merged, present, without
from toolshift_adapters.lowering.items import Assistant, Item
from toolshift_adapters.lowering.notices import DISPATCHER
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.paths import at, put, without_paths
from toolshift_adapters.wire import Factors, Request, RequestSettings, Wire, with_headers
from toolshift_capabilities import Profile

_TEMPLATE_TOOLS = "chat_template_kwargs.tools"

LoweredGap = list[Item]
"""What lowering made of one turn and all that follows it. This wire's prompts hold one of these for each gap."""


class _Spliced(NamedTuple):
    body: Json
    """The client's body, with the system prompt and the history that are to be sent."""
    opening: int
    """How many of its messages come before the history."""
    answered: int
    """How many of them the previous request held."""
    stored_turn: list[Json]
    """The turn that they follow, where the provider holds that."""


class PassthroughWire(GatewayWire):
    def __init__(self, inner: Wire, context: RequestContext, *, is_clients_provider: bool, has_state: bool) -> None:
        """`has_state` says that the provider stores replies."""
        super().__init__(inner, context)
        self._is_clients_provider, self._has_state = is_clients_provider, has_state
        self.factors: Factors = {**inner.factors, "provider_tools": ("everything", ()), "system": ("messages", ())}

    @staticmethod
    def message_encoder(items: list[Item], profile: Profile) -> list[LoweredGap]:
        """A gap is kept as it is. It is encoded for each request, when the client's messages are at hand."""
        return [items]

    def response_from_failure(self, failure: Failure) -> Json | None:
        """The client is given its own API's error, and makes of it what it will."""
        return None

    def effort(self, profile: Profile, settings: RequestSettings) -> str:
        return self._inner.effort(profile, self._as_sent(profile, settings))

    def facts_for(self, profile: Profile, settings: RequestSettings) -> Json:
        facts = self._inner.facts_for(profile, self._as_sent(profile, settings))
        if self._is_clients_provider:
            # The registry does not restrict what a client asks of its own provider, which can refuse for itself.
            facts |= {"tools": "yes", "forced_choice": True, "refused_choice": "no"}
        if self._inbound.unmanaged:
            facts["mask"] = "no"
        if self._has_state and self._codec.previous_field and self._inbound.body.get("store") is not False:
            # A process that has no log of this reply could neither undo a stored removal nor declare what it names.
            facts["native_removal"] = False
        return {name: value for name, value in (facts | self._tool_facts()).items() if getattr(profile, name) != value}

    def cache_settings(self, settings: RequestSettings) -> object:
        asked = replace(settings, options=merged(self._inbound.body, settings.options))
        betas = self._codec.beta_headers(self._context.headers, self._inbound)
        return self._inner.cache_settings(asked), self._unmanaged_tools(), betas

    def late_system(self, profile: Profile) -> str:
        field = self._codec.system_field
        return (self._inbound.body.get(field) or "") if field and profile.late_instructions else ""

    def cache_factors(self, request: Request, prompt: Prompt[LoweredGap]) -> Json:
        factors = self._inner.cache_factors(request, _without_history(prompt)) | self._unmanaged_tools()
        if prompt.table.baseline.system_place == "late":
            # The whole system prompt then goes as written, and any messages of it are still at the top.
            _, opening = self._with_system(prompt, {})
            factors["system"] = _digest(opening)
        return factors

    def _unmanaged_tools(self) -> Json:
        # Deferred tools do not count on Claude, which keeps them out of the prefix.
        hides = self.dialect.declares_loaded
        shown = [
            without(it, "cache_control") for it in self._inbound.unmanaged if not (hides and it.get("defer_loading"))
        ]
        return {"provider_tools": _digest(shown)} if shown else {}

    def request(self, prompt: Prompt[LoweredGap], settings: RequestSettings) -> Request:
        """The route's wire encodes the tools and settings, and we take from that what the client's body needs."""
        codec, inbound, table, profile = self._codec, self._inbound, prompt.table, prompt.table.profile
        declared_forms = codec.declared_forms(table)
        # A mask can name only what is directly in the list. Removed tools still get their notice, and are refused.
        omits_mask = bool(declared_forms or self._context.stored_tools)
        masked = table.masked(None) if omits_mask else self._with_allow_list(table)
        bare = replace(_without_history(prompt), table=masked)
        if not self._is_clients_provider:
            settings = fitting.fitted(settings, inbound, profile)
        with_system = replace(bare, system=prompt.system)
        ours = self._inner.encode(with_system if self._writes_system(prompt) else bare, replace(settings, options={}))

        spliced = self._spliced(prompt, ours.body)
        body = self._with_tools(spliced.body, ours.body, table)
        if forms := inbound.forms | declared_forms:
            body = codec.with_own_forms(body, forms, spliced.stored_turn)
        # The route's wire leaves these out, except that it gives a limit another name.
        ignored = set(profile.refused_fields).intersection(inbound.body).difference(codec.limit_paths)
        self._check_tools_left(ignored.intersection(inbound.provider_run), table)
        if not self._is_clients_provider:
            body, left_out = self._for_route(body, ours.body, profile, settings)
            ignored |= left_out
        marking = profile if settings.writes == "all" else replace(profile, cache="unknown")
        body = codec.with_markers(body, inbound, spliced.opening, spliced.answered, marking, settings.cache_ttl)
        body = self._inner.for_host(body, marking, {spliced.opening, spliced.answered}, settings.cache_ttl)

        headers = with_headers(ours.headers, self._clients_headers(profile))
        request = Request(settings.model, body, headers, omits_mask=omits_mask, ignored=frozenset(ignored))
        if self._is_clients_provider and profile.affinity_field:
            # A key in the body would part this request from the cache that the client's other requests use.
            settings = replace(settings, cache_key=None)
        request = self._inner.with_route_settings(request, with_system, settings)
        if inbound.attribution and self._is_clients_provider:
            return replace(request, body=codec.with_attribution(request.body, inbound))
        return request

    def _for_route(self, body: Json, ours: Json, profile: Profile, sent: RequestSettings) -> tuple[Json, set[str]]:
        """The body for a route that the client did not choose, and the paths of what it goes without."""
        codec, inbound = self._codec, self._inbound
        left_out = {*fitting.sampling_not_taken(codec, inbound, profile, sent)}
        left_out |= self._in_other_dialect(profile) & codec.hint_paths
        if profile.thinking == "no":
            left_out.update(fitting.paths_set(inbound, codec.reasoning_only_paths))
        body = without_paths(body, left_out)
        if not self._keeps_thinking(profile, sent):
            body = without_paths(body, codec.thinking_paths)
            for path in codec.thinking_paths:
                body = body if at(ours, path) is None else put(body, path, at(ours, path))
            left_out.update(fitting.thinking_not_taken(codec, inbound, profile, sent))
        if isinstance(inbound.settings.max_tokens, int) and (sent.max_tokens or not codec.needs_limit):
            for path in fitting.paths_set(inbound, codec.limit_paths):
                body = put(body, path, sent.max_tokens)
        if inbound.attribution:
            left_out.add(ATTRIBUTION)
        own = present(**{name: ours.get(name) for name in ("model", *codec.host_fields)})
        return {**codec.for_other_host(without(body, "stream"), profile), **own}, left_out

    def _in_other_dialect(self, profile: Profile) -> set[str]:
        """The paths that the client sets, and that only other hosts of this API are known to read."""
        if profile.extra_fields is None:
            return set()
        given = fitting.paths_set(self._inbound, self._codec.dialect_paths)
        return {path for path in given if path.partition(".")[0] not in profile.extra_fields}

    def _keeps_thinking(self, profile: Profile, settings: RequestSettings) -> bool:
        """Whether the client's settings for thinking go as written. If not, the route's wire writes them anew."""
        codec, inbound = self._codec, self._inbound
        if self._is_clients_provider:
            return True
        if profile.thinking == "no" or fitting.must_not_think(inbound, profile):
            return False
        if not self._in_other_dialect(profile).isdisjoint(codec.thinking_paths):
            return False
        # A client that names the route's model may know more of it than the registry does.
        return inbound.body.get("model") == settings.model or codec.takes_thinking(inbound, profile)

    def _as_sent(self, profile: Profile, settings: RequestSettings) -> RequestSettings:
        """The settings with the client's fields as their options, from which the route's wire reads its effort."""
        body = self._inbound.body
        if not self._keeps_thinking(profile, settings):
            settings = fitting.fitted(settings, self._inbound, profile)
            body = without_paths(body, self._codec.thinking_paths)
        return replace(settings, options=merged(body, settings.options))

    def _clients_headers(self, profile: Profile) -> dict[str, str]:
        headers = self._context.headers
        affinity = {name: value for name, value in headers.items() if name == profile.affinity_header}
        return present(**self._codec.beta_headers(headers, self._inbound), **affinity)

    def _with_tools(self, body: Json, ours: Json, table: ToolTable) -> Json:
        """The body with the tools and the tool choice that the route's wire wrote in `ours`."""
        if table.profile.tools == "no":
            return body
        codec = self._codec
        tools = ours.get("tools", [])
        if stored := self._context.stored_tools:
            tools = [tool for tool in tools if tool.get("name") not in stored]
        body = codec.with_tools(body, tools, self._inbound)
        if table.uses_template:
            body = put(body, _TEMPLATE_TOOLS, [*at(ours, _TEMPLATE_TOOLS), *self._inbound.unmanaged])
        if not self._choice_is_valid(table):
            body = put(body, codec.choice_path, self._choice(at(ours, codec.choice_path)))
        return body

    def _writes_system(self, prompt: Prompt[LoweredGap]) -> bool:
        """Whether the system prompt goes as the route's wire writes it, since the client's form cannot be cached."""
        if prompt.table.baseline.system_place == "moved":
            return True
        start = prompt.table.baseline.start
        if not (start and start.is_shared):
            return False
        # A breakpoint can only stand in a message.
        needs_message = prompt.table.profile.cache == "breakpoints" and self._codec.system_field is not None
        return start.is_instruction or needs_message

    def _with_system(self, prompt: Prompt[LoweredGap], ours: Json) -> tuple[Json, list[Json]]:
        """The body with the baseline's system prompt, and the client's messages that are part of that."""
        body, field = self._inbound.body, self._codec.system_field
        if self._writes_system(prompt):
            return put(body, field, ours.get(field)) if field else body, []
        written = self._context.openings.get(prompt.system)
        if not written:
            return body, self._inbound.opening
        return put(body, field, written["field"]) if field else body, written["messages"]

    def _spliced(self, prompt: Prompt[LoweredGap], ours: Json) -> _Spliced:
        """The messages of `ours` declare the baseline's tools, where those are not in a list."""
        context, codec, inbound = self._context, self._codec, self._inbound
        inline_tools = ours[codec.history_field]
        body, opening = self._with_system(prompt, ours)
        messages, start = [*inline_tools, *opening], 0
        late: list[Json] = []
        if follows_stored := self._follows_stored_reply(prompt):
            # Only what follows the stored reply is sent. A new baseline's inline tools go after the awaited results.
            messages, start = [], context.follows
            late = [] if self._stored_under_baseline(prompt) else inline_tools
        elif inbound.previous:
            refuse(context.only_at_provider, prompt.table.baseline.route)
        if codec.previous_field and inbound.previous:
            body = put(body, codec.previous_field, context.previous if follows_stored else None)

        needs_filler = self._needs_filler(prompt.table.profile)
        splicer = Splicer(codec, self._inner, prompt.table, inbound.unmanaged_names, needs_filler=needs_filler)
        stored_turn: list[Json] = []
        before = answered = len(messages)
        for index, items in enumerate(prompt.messages):
            if index < start:
                splicer.note_declarations(items)
                continue
            aligned = context.aligned_turns[index]
            if follows_stored and aligned.gap and (index == 0 or context.stored_tools):
                items = lost_chains.amended(items, aligned.gap, prompt.table, context.stored_tools, is_first=index == 0)
            turn, gap = splicer.messages(items, aligned)
            if follows_stored and index == start:
                stored_turn, turn, gap = turn, [], [*gap, *late]
            elif inbound.referenced and not self._has_state:
                # The references that are left are to items, such as reasoning, that this host has not kept.
                turn = [it for it in turn if codec.reference_id(it) is None]
            messages += turn + gap
            if index < prompt.answered:
                answered = len(messages)
        if inbound.tail:
            is_stale = prompt.table.baseline.replay_from >= context.logged > 0
            messages += (codec.without_thinking(inbound.tail.raw) if is_stale else None) or inbound.tail.raw
        return _Spliced({**body, codec.history_field: messages}, before, answered, stored_turn)

    def _needs_filler(self, profile: Profile) -> bool:
        """Where nothing is known, a client is taken to know its own provider, but not a route that it never chose."""
        if profile.user_after_result == "unknown":
            return not self._is_clients_provider
        return profile.user_after_result == "no"

    def _follows_stored_reply(self, prompt: Prompt[LoweredGap]) -> bool:
        """Whether the request names the provider's stored reply, and leaves out the history up to it."""
        context = self._context
        if not (self._inbound.previous and self._has_state):
            return False
        if context.aligned_turns[context.follows].issuer not in (None, prompt.table.baseline.issuer):
            return False
        # After a new baseline the whole history is sent if the log has it, since stored tools may clash with new ones.
        return self._stored_under_baseline(prompt) or bool(context.only_at_provider)

    def _stored_under_baseline(self, prompt: Prompt[LoweredGap]) -> bool:
        """Whether the stored reply was made under this baseline."""
        turn = next(iter(prompt.messages[self._context.follows]), None)
        return isinstance(turn, Assistant) and turn.own

    def _choice_is_valid(self, table: ToolTable) -> bool:
        """Whether the client's tool choice can be sent as written, given how its tools were declared."""
        inbound = self._inbound
        if inbound.forces or inbound.allowed is not None:
            names = [inbound.choice] if inbound.allowed is None else inbound.allowed
            rows = (row for name in names if (row := table.rows.get(name)))
            return all(table.can_name(row) and is_sent_as_written(row) for row in rows)
        return inbound.choice in ("", "none") or table.mask() is None

    def _choice(self, ours: Any) -> Any:
        codec = self._codec
        theirs = at(self._inbound.body, codec.choice_path)
        kept = {name: theirs[name] for name in codec.choice_settings if isinstance(theirs, dict) and name in theirs}
        return {**ours, **kept} if kept and ours else ours

    def _with_allow_list(self, table: ToolTable) -> ToolTable:
        """The table, with the client's own allow-list as its mask."""
        allowed = self._inbound.allowed
        if allowed is None or self._choice_is_valid(table):
            return table
        rows = [row for name in allowed if (row := table.rows.get(name)) and not row.withdrawn]
        tools = {it.wire.name: it.wire for it in rows if it.is_declared}
        if any(row.via == "dispatch" for row in rows):
            tools[DISPATCHER] = table.own_tools[DISPATCHER]
        # No list is sent if it cannot name every allowed tool. The gateway then refuses other calls as they come.
        mask = tuple(tools.values()) if all(row.via == "dispatch" or table.can_name(row) for row in rows) else None
        return table.masked(mask)


def _digest(value: Any) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:16]


def _without_history(prompt: Prompt[Any]) -> Prompt:
    """The prompt's tools and facts alone. Its state is left out too, since the client sends back what it needs."""
    return replace(prompt, system="", messages=[], answered=0, state={})
