"""Messages API requests and responses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from msgspec import structs

from toolshift_adapters.anthropic import breakpoints, containers, history, hosting, thinking
from toolshift_adapters.anthropic.stream import MessagesAccumulator
from toolshift_adapters.anthropic.usage import passes_in
from toolshift_adapters.decoding import read_call, stop_for, with_passes
from toolshift_adapters.jsons import Json, present
from toolshift_adapters.lowering import strategies
from toolshift_adapters.lowering.dialect import Dialect, StrictLoad, all_but
from toolshift_adapters.lowering.items import Item, WireTool
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.paths import at
from toolshift_adapters.transcript.values import ModelPart, Stop, Text, Thought, ToolCall
from toolshift_adapters.wire import DecodedResponse, Factors, Request, RequestSettings, StreamAccumulator, Wire
from toolshift_capabilities import Profile

INLINE_BETA = "inline-tools-2026-09-15"
REFERENCE_BETA = "mid-conversation-tool-changes-2026-07-01"
EFFORT_BETA = "mid-conversation-output-config-2026-07-01"

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "end"),
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
    "pause_turn": "paused",
    "schema_enforcement_failed": "malformed",
}


class Messages(Wire):
    dialect = Dialect(
        "anthropic",
        expresses=all_but("mask"),
        system_last=True,
        declares_loaded=True,
        needs_declared_tool=True,
        marks_tools=True,
        max_strict=StrictLoad(tools=20, optional=24, unions=15),
        hosting=hosting.ClaudeHosting(),
    )
    history_field, effort_path = "messages", "output_config.effort"
    factors: ClassVar[Factors] = {
        "tool_choice": ("messages", ()),
        "parallel_calls": ("messages", ("tool_choice.disable_parallel_tool_use",)),
        # These two count as losing everything. Some models lose only the messages, but which is not documented.
        "thinking": ("everything", ("thinking.type", "thinking.budget_tokens")),
        "effort": ("everything", ("output_config.effort",)),
        "output": ("system and messages", ("output_config.format",)),
        "speed": ("system and messages", ("speed",)),
        "images": ("messages", ()),
        "citations": ("system and messages", ()),
        "betas": ("everything", ()),
    }

    def encode_messages(self, items: list[Item], profile: Profile) -> list[Json]:
        return history.encode_messages(items)

    def accumulator(self) -> StreamAccumulator:
        return MessagesAccumulator()

    def facts_for(self, profile: Profile, settings: RequestSettings) -> Json:
        asked = settings.options.get("thinking") or thinking.thinking(profile, settings).get("thinking", {})
        facts: Json = {}
        if asked.get("type") == "enabled":
            # With a thinking budget no call can be forced, and Claude may refuse our search turns, which lack thinking.
            facts |= {"search_results": False, "forced_choice": False}
        if profile.drops_old_thinking and thinking.is_all_kept(settings.options):
            facts["drops_old_thinking"] = False
        return facts

    def pins_effort(self, fields: Mapping[str, Any]) -> bool:
        has_own = any("output_config" in message for message in fields.get("messages", ()))
        return has_own or at(fields, "thinking.type") not in (None, "adaptive")

    def encode(self, prompt: Prompt, settings: RequestSettings) -> Request:
        table, profile = prompt.table, prompt.table.profile
        tools = [history.declaration(tool) for tool in table.declared]
        system = [{"type": "text", "text": prompt.system}] if prompt.system.strip() else []
        messages = list(prompt.messages)
        if profile.cache == "markers" and settings.writes == "all":
            # A top-level marker in the route's options sets the lifetime, since Claude refuses two on one block.
            theirs = settings.options.get("cache_control")
            marker = theirs or {"type": "ephemeral", **present(ttl=settings.cache_ttl)}
            spare = breakpoints.MOST_MARKERS - bool(theirs)
            spare -= breakpoints.fit_user_markers(tools, marker, spare)
            breakpoints.mark(tools, system, messages, prompt.answered, marker, spare)

        fields = thinking.limits(profile, settings)
        if settings.output:
            output_format = {"type": "json_schema", "schema": settings.output.parameters}
            fields["output_config"] = {**fields.get("output_config", {}), "format": output_format}
        provided = (row.wire.provided for row in table.rows.values())
        servers = [hosting.address(tool) for tool in provided if tool and tool.is_server]
        body = {
            **present(anthropic_version=profile.api_version),
            "model": settings.model,
            **fields,
            **present(mcp_servers=servers),
            **({"diagnostics": {"previous_message_id": settings.previous_id}} if profile.cache_diagnostics else {}),
            **present(tool_choice=_tool_choice(settings) if tools else None, tools=tools, system=system),
            "messages": messages,
        }
        native = table.preferred != "resend" and "native" in strategies.available(profile)
        changes = [INLINE_BETA if profile.inline_tools else REFERENCE_BETA] if native else []
        # The betas are part of the cache key, so this one is sent before it is needed.
        changes += [EFFORT_BETA] if profile.effort_in_place else []
        return Request(settings.model, body, present(**{"anthropic-beta": ",".join([*changes, *table.betas])}))

    def with_shared_start(self, body: Json, prompt: Prompt, ttl: str | None) -> Json:
        if prompt.table.profile.cache != "markers":
            return body
        return breakpoints.with_opening_marked(body, prompt.own_system, ttl, prompt.messages)

    def with_state(self, body: Json, prompt: Prompt) -> Json:
        return containers.with_container(body, prompt)

    def without_reply(self, body: Json, profile: Profile) -> Json | None:
        # `max_tokens` must exceed a thinking budget, and the request after a forced call has another cache key.
        if at(body, "thinking.type") == "enabled" or at(body, "tool_choice.type") in ("any", "tool"):
            return None
        # The request would have the history summarised, and it cannot be limited to no output.
        if body.get("compaction"):
            return None
        # With a limit of 0 the request only warms the cache. That is refused beside an output format.
        return {**body, "max_tokens": 1 if at(body, "output_config.format") or "output_format" in body else 0}

    def cache_factors(self, request: Request, prompt: Prompt) -> Json:
        choice = request.body.get("tool_choice", {})
        forced = choice.get("type", "auto") != "auto" and [choice["type"], choice.get("name")]
        betas = sorted(filter(None, request.headers.get("anthropic-beta", "").split(",")))
        content = dict.fromkeys({"images", "citations"} & prompt.features, True)
        return super().cache_factors(request, prompt) | content | present(tool_choice=forced or None, betas=betas)

    def decode(self, response: Json) -> DecodedResponse:
        raw = tuple(response["content"])
        parts: list[ModelPart] = []
        for block in raw:
            match block.get("type"):
                case "text":
                    parts.append(Text(block["text"]))
                case "thinking" if block.get("thinking"):
                    parts.append(Thought(block["thinking"]))
                case "tool_use":
                    parts.append(_call(block))
        stop = stop_for(response.get("stop_reason"), _STOPS, parts)
        decoded = with_passes(parts, raw, stop, passes_in(response.get("usage") or {}))
        return replace(
            decoded,
            waiting=bool(history.unanswered_server_calls(raw)),
            state=containers.state_of(response),
            id=response.get("id"),
            diagnosis=str(at(response, "diagnostics.cache_miss_reason.type") or ""),
        )


def _call(block: Json) -> ToolCall:
    """Reads a call. We treat a toolset as one tool, so the member that was called becomes its `action` argument."""
    toolset = block.get("toolset_name")
    call = read_call(block.get("id"), toolset or block.get("name"), block.get("input"))
    if not toolset or call.malformed:
        return call
    return structs.replace(call, arguments={**call.arguments, "action": block["name"]}, form=hosting.TOOLSET)


def _tool_choice(settings: RequestSettings) -> Json | None:
    if settings.tool_choice == "none":
        return {"type": "none"}
    choice: Json
    if isinstance(settings.tool_choice, WireTool):
        choice = {"type": "tool", "name": settings.tool_choice.name}
    else:
        choice = {"type": "any" if settings.tool_choice == "required" else "auto"}
    if not settings.parallel_calls:
        choice["disable_parallel_tool_use"] = True
    return None if choice == {"type": "auto"} else choice
