"""Wraps a route's wire to carry a client's request: as written on the same API, and translated on another."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import to_json

from toolshift_adapters.api import api_spec
from toolshift_adapters.errors import Unsupported
from toolshift_adapters.failures import Failure
from toolshift_adapters.inbound.codec import InboundCodec
from toolshift_adapters.inbound.splice import AlignedTurn, Splicer
from toolshift_adapters.inbound.values import ClientRequest, is_sent_as_written
from toolshift_adapters.jsons import Json, merged, present, without
from toolshift_adapters.lowering.drafts import in_latest_draft
from toolshift_adapters.lowering.items import Item, WireTool
from toolshift_adapters.lowering.notices import DISPATCHER
from toolshift_adapters.lowering.renderer import MessageEncoder, Prompt
from toolshift_adapters.lowering.strict import strict_schema
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.paths import at, put, unknown_paths
from toolshift_adapters.wire import DecodedResponse, Request, RequestSettings, StreamAccumulator, Wire, with_headers
from toolshift_capabilities import Api, Profile

_MOST_NAMED = 5
_TEMPLATE_TOOLS = "chat_template_kwargs.tools"
_SAMPLER_SETTINGS = ("temperature", "top_p", "top_k")


@dataclass(slots=True)
class RequestContext:
    """A client's request, and how its history corresponds to the log."""

    codec: InboundCodec
    inbound: ClientRequest
    headers: Mapping[str, str]
    declares_tools: bool = True
    aligned_turns: Sequence[AlignedTurn] = ()
    """One for the messages before the first turn, and one for each logged turn."""
    openings: Mapping[str, Json] = field(default_factory=dict)
    """The client's JSON for each system prompt, by its text. The baseline's prompt may be older than the request's."""
    previous: str | None = None
    """The provider's id of the stored reply that the request follows."""
    follows: int = 0
    """The index in `aligned_turns` of that reply."""
    only_at_provider: Sequence[str] = ()
    """A description of what the provider's stored replies hold and the log does not."""
    logged: int = 0
    """How many events the log holds."""
    ignored: set[str] = field(default_factory=set)
    """The hints that the latest request went without."""


class _GatewayWire(Wire):
    def __init__(self, inner: Wire, context: RequestContext) -> None:
        self.inner, self.context = inner, context
        vars(self).update(dialect=inner.dialect, history_field=inner.history_field, factors=inner.factors)
        vars(self)["effort_path"] = inner.effort_path

    @property
    def message_encoder(self) -> MessageEncoder:
        # A renderer outlives the request, so it must not hold this wire, which holds the client's key and body.
        return self.inner.encode_messages

    def encode_messages(self, items: list[Item], profile: Profile) -> list[Json]:
        return self.message_encoder(items, profile)

    def decode(self, response: Json) -> DecodedResponse:
        return self.inner.decode(response)

    def accumulator(self) -> StreamAccumulator:
        return self.inner.accumulator()

    def cache_factors(self, request: Request, prompt: Prompt) -> Json:
        return self.inner.cache_factors(request, prompt)

    def _tool_facts(self) -> Json:
        return {} if self.context.declares_tools else {"tools": "no"}

    def _sampling_not_taken(self, profile: Profile, settings: RequestSettings) -> list[str]:
        """The paths of the client's sampling settings that the route's model does not take."""
        client_settings, paths = self.context.inbound.settings, api_spec(self.context.codec.api).sampling
        reasons = replace(settings, effort=client_settings.effort).reasons(profile)
        if profile.sampling == "yes" or (profile.sampling == "without_reasoning" and not reasons):
            return []
        given = (paths[name] for name in _SAMPLER_SETTINGS if name in paths)
        return [path for path in given if at(self.context.inbound.body, path) is not None]


def _unencoded(items: list[Item], profile: Profile) -> list[Json]:
    """Keeps the items as they are. They are encoded for each request, when the client's messages are at hand."""
    return [{"items": items}]


class PassthroughWire(_GatewayWire):
    """Sends the client's own body to a route with the same API, and changes only the tools and the history."""

    def __init__(self, inner: Wire, context: RequestContext, *, is_clients_provider: bool, has_state: bool) -> None:
        """`has_state` says that the provider stores replies."""
        super().__init__(inner, context)
        self._is_clients_provider, self._has_state = is_clients_provider, has_state
        vars(self)["factors"] = {**inner.factors, "provider_tools": ("everything", ())}

    @property
    def message_encoder(self) -> MessageEncoder:
        return _unencoded

    def response_from_failure(self, failure: Failure) -> Json | None:
        return None

    def request(self, prompt: Prompt, settings: RequestSettings) -> Request:
        # A key in the body would part this request from the cache that the client's other requests use.
        is_theirs = self._is_clients_provider and prompt.table.profile.affinity_field
        return super().request(prompt, replace(settings, cache_key=None) if is_theirs else settings)

    def effort(self, profile: Profile, settings: RequestSettings) -> str:
        return self.inner.effort(
            profile, replace(settings, options=merged(self.context.inbound.body, settings.options))
        )

    def facts_for(self, profile: Profile, settings: RequestSettings) -> Json:
        inbound = self.context.inbound
        facts = self.inner.facts_for(profile, replace(settings, options={**inbound.body, **settings.options}))
        if self._is_clients_provider:
            # The registry does not restrict what a client asks of its own provider, which can refuse for itself.
            facts |= {"tools": "yes", "forced_choice": True}
        if inbound.unmanaged:
            facts["mask"] = "no"
        return {name: value for name, value in (facts | self._tool_facts()).items() if getattr(profile, name) != value}

    def cache_factors(self, request: Request, prompt: Prompt) -> Json:
        # Deferred tools do not count on Claude, which keeps them out of the prefix.
        hides = self.dialect.declares_loaded
        shown = [
            without(it, "cache_control")
            for it in self.context.inbound.unmanaged
            if not (hides and it.get("defer_loading"))
        ]
        tools = {"provider_tools": hashlib.sha256(to_json(shown)).hexdigest()[:16]} if shown else {}
        return super().cache_factors(request, prompt) | tools

    def encode(self, prompt: Prompt, settings: RequestSettings) -> Request:
        context, table = self.context, prompt.table
        codec, inbound, context.ignored = context.codec, context.inbound, set()
        # A mask cannot name the members of a namespace. Removed tools still get their notice, and are refused.
        masked = table.masked(None) if (declared_forms := codec.declared_forms(table)) else self._with_allow_list(table)
        without_history = replace(prompt, system="", messages=[], answered=0, table=masked)
        encoded = self.inner.encode(without_history, replace(settings, options={}))
        body, opening, answered, stored_turn = self._with_history(prompt, encoded.body[codec.history_field])
        if table.profile.tools != "no":
            body = codec.with_tools(body, encoded.body.get("tools", []), inbound)
            if table.uses_template:
                body = put(body, _TEMPLATE_TOOLS, [*at(encoded.body, _TEMPLATE_TOOLS), *inbound.unmanaged])
            if not self._choice_is_valid(table):
                body = put(body, codec.choice_path, self._choice(at(encoded.body, codec.choice_path)))
        if forms := inbound.forms | declared_forms:
            body = codec.with_own_forms(body, forms, stored_turn)
        if not self._is_clients_provider:
            own = present(**{name: encoded.body.get(name) for name in ("model", *codec.host_fields)})
            body = {**codec.for_other_host(without(body, "stream")), **own}
            context.ignored.update(self._sampling_not_taken(table.profile, settings))
            for path in context.ignored:
                body = put(body, path, None)
        body = codec.with_markers(body, inbound, opening, answered, table.profile, settings.cache_ttl)
        body = self.inner.for_host(body, table.profile, {opening, answered}, settings.cache_ttl)
        hints = {*codec.hint_paths, *api_spec(codec.api).sampling.values()}
        context.ignored.update(hints.intersection(inbound.body, table.profile.refused_fields))
        affinity = {
            name: value for name, value in self.context.headers.items() if name == table.profile.affinity_header
        }
        theirs = present(**codec.beta_headers(self.context.headers, inbound), **affinity)
        return Request(settings.model, body, with_headers(encoded.headers, theirs), omits_mask=bool(declared_forms))

    def _with_history(self, prompt: Prompt, head: list[Json]) -> tuple[Json, int, int, list[Json]]:
        """The body with its history, the two counts that `with_markers` takes, and the stored turn that it follows."""
        context, baseline = self.context, prompt.table.baseline
        codec, inbound = context.codec, context.inbound
        body, opening, start = inbound.body, inbound.opening, 0
        if written := context.openings.get(prompt.system):
            opening = written["messages"]
            body = put(body, codec.system_field, written["field"]) if codec.system_field else body
        late: list[Json] = []
        stored = bool(inbound.previous) and self._has_state
        stored = stored and context.aligned_turns[context.follows].issuer in (None, baseline.issuer)
        # After a new baseline the whole history is sent if the log has it, since stored tools may clash with new ones.
        stored = stored and (self._stored_under_baseline(prompt) or bool(context.only_at_provider))
        if stored:
            # Only what follows the stored reply is sent. A new baseline's inline tools go after the awaited results.
            opening, start, head, late = [], context.follows, [], [] if self._stored_under_baseline(prompt) else head
        elif inbound.previous:
            _refuse(list(context.only_at_provider), baseline.route)
        if codec.previous_field and inbound.previous:
            body = put(body, codec.previous_field, context.previous if stored else None)

        splicer, messages = Splicer(codec, self.inner, prompt.table, inbound.unmanaged_names), [*head, *opening]
        stored_turn: list[Json] = []
        before = answered = len(messages)
        for index, message in enumerate(prompt.messages):
            if index < start:
                splicer.note_declarations(message["items"])
                continue
            turn, gap = splicer.messages(message["items"], context.aligned_turns[index])
            if stored and index == start:
                stored_turn, turn = turn, []
            elif inbound.referenced and not self._has_state:
                # The references that are left are to items, such as reasoning, that this host has not kept.
                turn = [it for it in turn if codec.reference_id(it) is None]
            messages += turn + gap
            messages += late if index == start else ()
            answered = len(messages) if index < prompt.answered else answered
        if inbound.tail:
            is_stale = baseline.replay_from >= context.logged > 0
            messages += (codec.without_thinking(inbound.tail.raw) if is_stale else None) or inbound.tail.raw
        return {**body, codec.history_field: messages}, before, answered, stored_turn

    def _stored_under_baseline(self, prompt: Prompt) -> bool:
        """Whether the stored reply was made under this baseline."""
        turn = prompt.messages[self.context.follows]["items"][:1]
        return self.context.follows > 0 and bool(turn and turn[0].own)

    def _choice_is_valid(self, table: ToolTable) -> bool:
        """Whether the client's tool choice can be sent as written, given how its tools were declared."""
        inbound = self.context.inbound
        if inbound.forces or inbound.allowed is not None:
            names = [inbound.choice] if inbound.allowed is None else inbound.allowed
            rows = (row for name in names if (row := table.rows.get(name)))
            return all(table.can_name(row) and is_sent_as_written(row) for row in rows)
        return inbound.choice in ("", "none") or table.mask() is None

    def _choice(self, ours: Any) -> Any:
        codec = self.context.codec
        theirs = at(self.context.inbound.body, codec.choice_path)
        kept = {name: theirs[name] for name in codec.choice_settings if isinstance(theirs, dict) and name in theirs}
        return {**ours, **kept} if kept and ours else ours

    def _with_allow_list(self, table: ToolTable) -> ToolTable:
        """The table, with the client's own allow-list as its mask."""
        allowed = self.context.inbound.allowed
        if allowed is None or self._choice_is_valid(table):
            return table
        rows = [row for name in allowed if (row := table.rows.get(name)) and not row.withdrawn]
        tools = {it.wire.name: it.wire for it in rows if it.is_declared}
        if any(row.via == "dispatch" for row in rows):
            tools[DISPATCHER] = table.own_tools[DISPATCHER]
        # No list is sent if it cannot name every allowed tool. The gateway then refuses other calls as they come.
        mask = tuple(tools.values()) if all(row.via == "dispatch" or table.can_name(row) for row in rows) else None
        return table.masked(mask)


class TranslatingWire(_GatewayWire):
    """Renders the log for a route with another API, and refuses a request that would lose something on the way."""

    def __init__(self, inner: Wire, context: RequestContext, api: Api) -> None:
        super().__init__(inner, context)
        self._source, self._target = api_spec(context.codec.api), api_spec(api)
        self._client_settings = context.inbound.settings

    def response_from_failure(self, failure: Failure) -> Json | None:
        return self.inner.response_from_failure(failure)

    def effort(self, profile: Profile, settings: RequestSettings) -> str:
        return self.inner.effort(profile, replace(settings, effort=self._client_settings.effort))

    def facts_for(self, profile: Profile, settings: RequestSettings) -> Json:
        return (
            self.inner.facts_for(profile, replace(settings, effort=self._client_settings.effort)) | self._tool_facts()
        )

    def encode(self, prompt: Prompt, settings: RequestSettings) -> Request:
        codec, inbound, wanted = self.context.codec, self.context.inbound, self._client_settings
        known = {*codec.translated_paths, *self._source.sampling.values()}
        unknown = [f"the field {path}" for path in unknown_paths(inbound.body, known | codec.hint_paths)]
        problems = [
            *unknown,
            *self.context.only_at_provider,
            *inbound.foreign,
            *(["this tool_choice"] * (not inbound.choice)),
        ]
        settings = replace(settings, effort=wanted.effort, parallel_calls=wanted.parallel_calls)
        self.context.ignored = inbound.ignored | set(unknown_paths(inbound.body, known))
        self.context.ignored.update(self._sampling_not_taken(prompt.table.profile, settings))
        options = self._options(prompt.table.profile, problems)
        output = self._output(prompt.table, problems)
        _refuse(problems, prompt.table.baseline.route)
        limit = wanted.max_tokens and min(wanted.max_tokens, prompt.table.profile.max_output or wanted.max_tokens)
        request = self.inner.encode(prompt, replace(settings, max_tokens=limit, output=output))
        return replace(request, body=merged(request.body, options))

    def _options(self, profile: Profile, problems: list[str]) -> Json:
        """The client's sampling settings and request for JSON, in the route's API."""
        options: Json = {}
        for name, path in self._source.sampling.items():
            value = at(self.context.inbound.body, path)
            if path in self.context.ignored or value in (None, []) or (name.endswith("penalty") and not value):
                continue
            if name in self._target.sampling and self._target.sampling[name] not in profile.refused_fields:
                is_one_stop = name == "stop" and isinstance(value, str)
                options = put(options, self._target.sampling[name], [value] if is_one_stop else value)
            elif name == "stop":
                # Code may rely on where the reply ends, whereas the other settings are only hints.
                problems.append(f"the field {path}")
            else:
                self.context.ignored.add(path)
        if not isinstance(self._client_settings.max_tokens, int | None):
            problems.append("a token limit that is not a whole number")
        if self._client_settings.any_json and not self._client_settings.schema:
            options = merged(options, self._target.json_mode or {})
            problems += [] if self._target.json_mode else ["JSON output without a schema"]
        return options

    def _output(self, table: ToolTable, problems: list[str]) -> WireTool | None:
        """A schema that the route would not enforce is a problem, since nothing checks the reply on its way back."""
        if not (schema := self._client_settings.schema):
            return None
        closed = strict_schema(schema, self.dialect.schemas)
        # OpenAI's strict mode needs an object at the root. It also writes null for an optional field, which the
        # client's schema may not allow, so it is used only where closing the schema makes no field required.
        is_openai = self.dialect.schemas == "openai"
        if closed and is_openai and (closed.get("type") != "object" or closed != strict_schema(schema, "anthropic")):
            closed = None
        output = WireTool("output", "", closed or in_latest_draft(schema), strict=closed is not None)
        if not table.profile.structured_output:
            problems.append("an output schema, which this model does not take")
        elif not table.takes_output(output):
            fault = "too many optional fields or unions" if closed else "recursion, open objects or untyped fields"
            problems.append(f"an output schema with {fault}")
        return output


def _refuse(problems: list[str], route: str) -> None:
    if named := list(dict.fromkeys(problems)):
        more = f"; and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
        listed = "; ".join(problem[:200] for problem in named[:_MOST_NAMED])
        raise Unsupported(f"Cannot carry this to {route}: {listed}{more}. Leave it out, or stay on the same API.")
