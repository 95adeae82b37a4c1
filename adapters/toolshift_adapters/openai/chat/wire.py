"""Chat Completions requests and responses."""

from dataclasses import replace

from msgspec import structs

from toolshift_adapters.decoding import count, read_call, stop_for, tool_passes, with_passes
from toolshift_adapters.failures import Failure, error_fields
from toolshift_adapters.jsons import Json, dumps, parse_object, present, without
from toolshift_adapters.lowering.dialect import Dialect
from toolshift_adapters.lowering.items import Item, WireTool
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.openai import common
from toolshift_adapters.openai.chat import history, host_rules
from toolshift_adapters.openai.chat.grammar import for_grammar, widened
from toolshift_adapters.openai.chat.stream import ChatAccumulator, deltas_in
from toolshift_adapters.paths import at
from toolshift_adapters.transcript.values import ModelPart, Stop, Text, Thought
from toolshift_adapters.wire import DecodedResponse, Pass, Request, RequestSettings, StreamAccumulator, Wire
from toolshift_capabilities import Profile

# These include other APIs' reasons, since compatible hosts pass on those of the API that is behind them.
_REASONS: dict[Stop, str] = {
    "end": "stop tool_calls function_call tool_call tool_use end_turn stop_sequence eos eos_token complete completed",
    "max_tokens": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "refusal": "content_filter refusal sensitive safety recitation prohibited_content guardrail_intervened",
    "malformed": "tool_use_failed schema_enforcement_failed malformed_function_call malformed_response "
    "unexpected_tool_call too_many_tool_calls",
    "incomplete": "error other abort network_error pause_turn missing_thought_signature",
}
_STOPS = {reason: stop for stop, reasons in _REASONS.items() for reason in reasons.split()}
# LiteLLM reports a reason that it has no word for as "stop", and keeps the provider's own in one of these.
_KEPT_BY_LITELLM = ("provider_specific_fields.native_finish_reason", "message.provider_specific_fields.stop_reason")
# Where LiteLLM and OpenRouter count the searches of the provider behind them.
_SEARCH_COUNTS = ("server_tool_use", "server_tool_use_details", "prompt_tokens_details")


class Chat(Wire):
    dialect = Dialect(
        "openai",
        expresses=("inline_tools", "mask", "search_results", "template_tools", "system_messages"),
        declares_loaded=True,
    )
    history_field = "messages"
    factors = common.FACTORS

    def encode_messages(self, items: list[Item], profile: Profile) -> list[Json]:
        return history.encode_messages(items, profile)

    def accumulator(self) -> StreamAccumulator:
        return ChatAccumulator()

    def facts_for(self, profile: Profile, settings: RequestSettings) -> Json:
        return {"tools": "no"} if profile.tools == "without_reasoning" and settings.reasons(profile) else {}

    def encode(self, prompt: Prompt, settings: RequestSettings) -> Request:
        profile, output = prompt.table.profile, settings.output
        tools = [history.declaration(tool) for tool in prompt.table.declared]
        has_tools = bool(tools) or "inline_tools" in prompt.features
        printed = {"tools": tools} if prompt.table.uses_template else None
        if output and profile.compiles_schemas:
            output = structs.replace(output, parameters=widened(output.parameters))
        if printed or profile.compiles_schemas:
            tools = [for_grammar(history.declaration(tool)) for tool in prompt.table.callable_tools()]
        fields = present(
            **{profile.max_tokens_field: settings.max_tokens},
            **_reasoning(profile, settings),
            response_format=output and {"type": "json_schema", "json_schema": common.output_format(output)},
            prompt_cache_options=common.cache_options(prompt, settings),
            parallel_tool_calls=False if has_tools and not settings.parallel_calls else None,
            tool_choice=common.tool_choice(prompt, settings, _named, _subset) if has_tools else None,
            tools=tools,
            chat_template_kwargs=printed,
        )
        opening = [{"role": "system", "content": prompt.system}] if prompt.system.strip() else []
        messages = common.with_breakpoints(prompt, opening, "text")
        body = {"model": settings.model, **fields, "messages": messages}
        # A top-level marker in the route's options leaves the placing to the host.
        if "cache_control" in settings.options or settings.writes != "all":
            profile = replace(profile, cache="unknown")
        ends = {len(opening), len(opening) + prompt.answered}
        return Request(settings.model, self.for_host(body, profile, ends, settings.cache_ttl), {})

    def for_host(self, body: Json, profile: Profile, ends: set[int], ttl: str | None) -> Json:
        body = host_rules.as_host_takes(body, profile)
        if profile.cache != "markers":
            return body
        marker = {"type": "ephemeral", **present(ttl=ttl)}
        return host_rules.with_markers(body, {*ends, len(body["messages"])}, marker, self.with_marker)

    def with_shared_start(self, body: Json, prompt: Prompt, ttl: str | None) -> Json:
        if prompt.table.profile.cache == "markers":
            return host_rules.with_opening_marked(body, prompt, ttl)
        return {**body, "messages": common.with_shared_start(body["messages"], prompt, "text")}

    def with_marker(self, message: Json, marker: Json) -> Json:
        return host_rules.with_marked_part(message, marker)

    def without_reply(self, body: Json, profile: Profile) -> Json | None:
        # A reasoning model fails a request that leaves it a single token.
        return {**without(body, "max_tokens", "max_completion_tokens", "n", "store"), profile.max_tokens_field: 16}

    def response_from_failure(self, failure: Failure) -> Json | None:
        """Groq checks calls itself, and answers a bad one with an error that quotes it."""
        error = error_fields(failure.body)
        if error.get("code") != "tool_use_failed":
            return None
        written = parse_object(str(error.get("failed_generation"))) or {}
        function = {"name": written.get("name"), "arguments": dumps(written.get("arguments", {}))}
        calls = [{"type": "function", "function": function}] if isinstance(function["name"], str) else []
        message = {"role": "assistant", "content": None, **present(tool_calls=calls)}
        return {"choices": [{"message": message, "finish_reason": "tool_use_failed"}]}

    def decode(self, response: Json) -> DecodedResponse:
        if response.get("error"):
            raise Failure(response)
        choice = (response["choices"] or [{}])[0]
        if choice.get("finish_reason") == "error":
            raise Failure(choice.get("error") or "the server ended the reply with an error")
        message = choice.get("message") or {}
        deltas = list(deltas_in(message))
        thought, text = ("".join(it.text for it in deltas if it.type == kind) for kind in ("thinking", "text"))
        parts: list[ModelPart] = [*([Thought(thought)] if thought else []), *([Text(text)] if text else [])]
        for call in message.get("tool_calls") or []:
            function = call.get("function") or {}
            parts.append(read_call(call.get("id"), function.get("name"), function.get("arguments")))
        stop = "refusal" if message.get("refusal") else _stop(choice, parts)
        decoded = with_passes(parts, (message,), stop, _passes(response.get("usage") or {}, message))
        return replace(decoded, cost=common.reported_cost(response))


def _passes(usage: Json, message: Json) -> list[Pass]:
    searches = max(count(usage.get(name), "web_search_requests") for name in _SEARCH_COUNTS)
    # OpenAI's search models bill a search and report none, so a citation is the only sign of it.
    is_cited = any(at(note, "type") == "url_citation" for note in message.get("annotations") or ())
    searches = max(searches, int(is_cited))
    return [Pass(common.usage_of(usage, "prompt_tokens", "completion_tokens")), *tool_passes(web_searches=searches)]


def _reasoning(profile: Profile, settings: RequestSettings) -> Json:
    level = settings.level(profile)
    # These hosts think by default, and force no call while they do.
    is_off = level == "none" or (level is None and settings.tool_choice not in ("auto", "none"))
    thinking: Json = {"clear_thinking": False} if profile.clears_thinking else {}
    if is_off and profile.thinking == "switch":
        return {"thinking": {"type": "disabled", **thinking}}
    return {"thinking": thinking, "reasoning_effort": level}


def _stop(choice: Json, parts: list[ModelPart]) -> Stop:
    # Snowflake gives no reason in a whole response.
    reason = choice.get("finish_reason") or "stop"
    # OpenRouter reports "tool_calls" for a call that was cut off, with the true reason beside it.
    native = str(choice.get("native_finish_reason")).lower()
    upstream_reasons = (native if native in _STOPS else None, *(at(choice, path) for path in _KEPT_BY_LITELLM))
    stops = [stop_for(it, _STOPS, parts) for it in (reason, *upstream_reasons) if it]
    return next((stop for stop in stops if stop not in ("end", "calls", "empty")), stops[0])


def _named(tool: WireTool) -> Json:
    return {"type": "function", "function": {"name": tool.name}}


def _subset(allowed: Json) -> Json:
    return {"allowed_tools": allowed}
