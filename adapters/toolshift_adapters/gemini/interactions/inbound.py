"""The gateway's reader, stream writer and codec for the Interactions API."""

from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from toolshift_adapters.decoding import read_call
from toolshift_adapters.inbound.codec import InboundCodec, by_status, effort_named, own_id
from toolshift_adapters.inbound.reader import Reader, StatefulReader, media, text_parts
from toolshift_adapters.inbound.stream_writer import IndexedStreamWriter
from toolshift_adapters.inbound.values import ClientRequest, ClientResult, ClientSettings, Unreadable
from toolshift_adapters.jsons import Json, dumps, present, without
from toolshift_adapters.lowering.schemas import from_openapi
from toolshift_adapters.paths import at
from toolshift_adapters.transcript.values import Content, Definition, ModelPart, Stop, Text, Thought, Usage

MODES = {"auto": "auto", "validated": "auto", "any": "required", "none": "none"}
_CONTENT = ("text", "image", "document", "audio", "video")
_MEDIA_FIELDS = frozenset({"type", "mime_type", "data", "uri"})
_LARGEST_CACHED = 8_000
_STATUSES = {
    "calls": "requires_action",
    "max_tokens": "incomplete",
    "refusal": "incomplete",
    "incomplete": "incomplete",
}
_ERRORS = {
    400: "invalid_request",
    401: "authentication",
    403: "permission_denied",
    404: "not_found",
    429: "rate_limit_exceeded",
    500: "api_error",
    503: "service_unavailable",
}


def json_schema(schema: Any) -> Any:
    """Gemini takes OpenAPI's upper-case types in every schema, and other APIs do not."""
    text = to_json(schema)
    # Schemas of a usual size are cached, since every request repeats them.
    return (_converted if len(text) <= _LARGEST_CACHED else _converted.__wrapped__)(text)


@lru_cache(maxsize=1_024)
def _converted(text: bytes) -> Any:
    return from_openapi(from_json(text))


class GeminiReader(Reader):
    # generateContent takes each of these names in camelCase too.
    provider_run = ("google", "url", "code", "file", "mcp", "retrieval", "enterprise")

    def definition(self, fields: Json, schema: Any, written: Json) -> Definition:
        return super().definition(fields, json_schema(schema), written)

    def read_mode(self, mode: str | None, names: list[str] | None) -> None:
        self.inbound.choice, self.inbound.allowed = MODES.get((mode or "auto").lower(), ""), names or None


class InteractionsReader(GeminiReader, StatefulReader):
    api = "interactions"
    tool_fields = frozenset({"type", "name", "description", "parameters", "defer_loading"})
    deferral_fields = ("defer_loading", "short_description")

    def read_settings(self, body: Json) -> None:
        held = ("agent", "background", "cached_content")
        self.read_state(body, held, "system_instruction", "previous_interaction_id")
        self.read_tools(body.get("tools") or [])
        choice = at(body, "generation_config.tool_choice")
        subset = choice["allowed_tools"] if isinstance(choice, dict) else {"mode": choice}
        self.read_mode(subset.get("mode"), subset.get("tools"))

    def read_tools(self, tools: list[Json]) -> None:
        search = next((entry for entry in tools if entry["type"] == "tool_search"), None)
        kept = search is not None and (self.passthrough.hosted_search or search.get("execution") == "client")
        for entry in tools:
            # Where the route cannot run the provider's search, every tool that it could have found is offered.
            if entry["type"] == "function" and not (entry.get("defer_loading") and (kept or not search)):
                self.declare(self.function(entry))
            elif entry is search and not kept:
                self.inbound.ignored.add("tool_search")
            else:
                self.leave_to_provider(entry, entry["type"])

    def history_in(self, body: Json) -> list[Json]:
        steps = body["input"]
        steps = [{"type": "text", "text": steps}] if isinstance(steps, str) else steps
        steps = [steps] if isinstance(steps, dict) else steps
        if steps and all(step["type"] in _CONTENT for step in steps):
            steps = [{"type": "user_input", "content": steps}]
        return list(steps)

    def read_message(self, message: Json) -> None:
        match kind := message["type"]:
            case "user_input":
                self.add_to_gap(message).said += self._contents(message["content"])
            case "function_result":
                gap, result = self.add_to_gap(message), message.get("result")
                parts = self._contents(result if isinstance(result, str | list) else dumps(result))
                name, failed = message.get("name") or "", bool(message.get("is_error"))
                gap.results.append(ClientResult(message["call_id"], name, tuple(parts), failed))
            case "system_input":
                self._read_system(message)
            case "model_output":
                contents = message.get("content") or []
                self.add_to_turn(message).parts += [Text(content["text"]) for content in contents if "text" in content]
                self.inbound.foreign += [f"{it['type']} from the model" for it in contents if "text" not in it]
            case "function_call":
                call = read_call(message.get("id"), message["name"], message.get("arguments"))
                self.add_to_turn(message).parts.append(call)
            case _:
                self.add_to_turn(message)
                if kind != "thought" and not kind.startswith("tool_search"):
                    self.inbound.foreign.append(f"a {kind} step")

    def _read_system(self, step: Json) -> None:
        added, removed = step.get("added_tools") or [], step.get("removed_tools") or []
        if any(
            entry["type"] != "function" or entry["name"] in self.inbound.unmanaged_names for entry in added + removed
        ):
            raise Unreadable("a system_input step changes one of the provider's own tools")
        self.inbound.changes |= {entry["name"]: None for entry in removed}
        self.inbound.changes |= {entry["name"]: self.function(entry) for entry in added}
        self.add_to_gap().instructions += [it["text"] for it in step.get("content") or [] if it["text"].strip()]

    def _contents(self, contents: Any) -> list[Content]:
        parts: list[Content] = []
        for content in [{"text": contents}] if isinstance(contents, str) else contents:
            if "text" in content:
                parts += text_parts(content["text"])
            elif found := media(content.get("mime_type"), content.get("data"), content.get("uri")):
                parts.append(found)
                self.note_ignored(content, _MEDIA_FIELDS)
            else:
                self.add_opaque(content, f"{content.get('mime_type') or content['type']} content")
        return parts


class InteractionsStreamWriter(IndexedStreamWriter):
    type_field, start_type, item_field = "event_type", "step.start", "step"
    opening_types, closing_types = ("interaction.created", "interaction.status_update"), ("interaction.completed",)

    def opening_events(self) -> list[Json]:
        return [{"event_type": "interaction.created", "interaction": without(self.empty_reply, "steps")}]

    def item_start(self, item: Json) -> list[Json]:
        return [self.event("step.start", step={"type": item["type"]})]

    def item_text(self, item: Json, text: str) -> list[Json]:
        piece = {"type": "text", "text": text}
        is_thought = item["type"] == "thought"
        return [self.event("step.delta", delta={"type": "thought_summary", "content": piece} if is_thought else piece)]

    def item_end(self, item: Json) -> list[Json]:
        return [self.event("step.stop")]

    def whole_item(self, item: Json) -> list[Json]:
        events = [self.event("step.start", step=item)]
        if item["type"] == "function_call":
            piece = {"type": "arguments_delta", "arguments": dumps(item["arguments"])}
            events = [self.event("step.start", step={**item, "arguments": {}}), self.event("step.delta", delta=piece)]
        elif item["type"] == "model_output":
            events = self.item_start(item) + [self.event("step.delta", delta=it) for it in item.get("content") or []]
        return events + self.item_end(item)

    def close(self, response: Json) -> list[Json]:
        return [{"event_type": "interaction.completed", "interaction": without(response, "steps")}]


class InteractionsCodec(InboundCodec):
    api, reader, stream_writer = "interactions", InteractionsReader, InteractionsStreamWriter
    history_field, system_field, previous_field = "input", "system_instruction", "previous_interaction_id"
    choice_path, result_id_paths = "generation_config.tool_choice", ("call_id", "name")
    items_field, event_name_field, can_report_incomplete = "steps", "event_type", True
    call_type, result_type = "function_call", "function_result"
    translated_paths = frozenset(
        {"model", "input", "system_instruction", "tools", "stream", "previous_interaction_id"}
        | {"response_format.type", "response_format.mime_type", "response_format.schema"}
        | {f"generation_config.{name}" for name in ("tool_choice", "max_output_tokens", "thinking_level")}
        | {"generation_config.thinking_summaries"}
    )
    hint_paths = frozenset({"store", "service_tier", "labels"})
    # The API takes one system step before a user's message.
    merges_system_messages = True
    trailer = b"event: done\ndata: [DONE]\n\n"

    def settings(self, body: Json) -> ClientSettings:
        return ClientSettings(
            at(body, "generation_config.max_output_tokens"),
            effort_named(at(body, "generation_config.thinking_level") or ""),
            schema=json_schema(at(body, "response_format.schema")),
            any_json=at(body, "response_format.mime_type") == "application/json",
            shows_thoughts=at(body, "generation_config.thinking_summaries") == "auto",
        )

    def is_user(self, message: Json) -> bool:
        return message.get("type") == "user_input"

    def item(self, part: ModelPart) -> Json:
        if isinstance(part, Text):
            return {"type": "model_output", "content": [{"type": "text", "text": part.text}]}
        if isinstance(part, Thought):
            return {"type": "thought", "summary": [{"type": "text", "text": part.text}]}
        return {"type": "function_call", "id": part.id, "name": part.name, "arguments": part.arguments}

    def reply(self, reply_id: str, model: str, stop: Stop | None, inbound: ClientRequest) -> Json:
        status = _STATUSES.get(stop, "completed") if stop else "in_progress"
        previous = present(previous_interaction_id=inbound.previous)
        return {"id": reply_id, "object": "interaction", "model": model, "status": status, **previous, "steps": []}

    def usage(self, usage: Usage) -> Json:
        counts = {"input_": usage.prompt, "cached_": usage.cache_read, "output_": usage.output, "": usage.total}
        return {f"total_{name}tokens": count for name, count in counts.items()}

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return {"error": {"code": by_status(_ERRORS, status), "message": message}}

    def error_event(self, status: int, message: str, code: str | None = None) -> Json:
        return {"event_type": "error", **self.error(status, message)}

    def new_id(self) -> str:
        return own_id("v1_")
