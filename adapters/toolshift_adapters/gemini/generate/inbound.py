"""The gateway's stream writer and codec for generateContent."""

import uuid
from collections.abc import Mapping
from typing import ClassVar

from toolshift_adapters.gemini.common import FAILURES, PLACEHOLDER_SIGNATURE
from toolshift_adapters.gemini.generate.reader import GenerateReader
from toolshift_adapters.gemini.generate.wire import candidate_of, parts_of
from toolshift_adapters.gemini.inbound import OVERFLOW, has_google_search, json_schema
from toolshift_adapters.inbound.codec import (
    ErrorForm,
    ErrorKind,
    InboundCodec,
    StopCause,
    by_status,
    effort_for,
    effort_named,
    is_own_signature,
    own_signature,
)
from toolshift_adapters.inbound.stream_writer import StreamWriter
from toolshift_adapters.inbound.values import (
    ClientRequest,
    ClientSettings,
    WebSearch,
)
from toolshift_adapters.jsons import Json, present
from toolshift_adapters.paths import at, put
from toolshift_adapters.transcript.values import ModelPart, Stop, Text, Thought, Usage
from toolshift_capabilities import Profile

# Interactions' other codes for a blocked or malformed reply are finish reasons here too.
_NOT_FINISH_REASONS = ("content_blocked", "malformed_tool_call")
_ERRORS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class GenerateStreamWriter(StreamWriter):
    _id: str | None = None

    def finished(self, event: Json) -> Json:
        # Every event gets the first id, since clients take a new id for the start of another reply.
        self._id = self._id or event.get("responseId")
        return {**event, "responseId": self._id} if event.get("responseId") else event

    def relay(self, event: Json) -> list[Json]:
        self.opened = True
        parts = self.codec.items(event)
        kept = [part for part in parts if self._is_relayed(part)]
        event = event if len(kept) == len(parts) else self.codec.with_items(event, kept)
        if candidate_of(event).get("finishReason") or self.closing or at(event, "promptFeedback.blockReason"):
            self.closing.append(event)
            return []
        self.has_content = self.has_content or bool(kept)
        return [event] if kept or not parts else []

    def _is_relayed(self, part: Json) -> bool:
        return self.may_relay(part["functionCall"].get("name")) if self.codec.is_call(part) else not self.holding

    def item_text(self, item: Json, text: str) -> list[Json]:
        return self.whole_item({**item, "text": text})

    def whole_item(self, item: Json) -> list[Json]:
        return [self.codec.with_items(self.empty_reply, [item])]

    def unfinished(self) -> list[Json]:
        parts = [part for event in self.closing for part in self.codec.items(event)]
        return [self.codec.with_items(self.empty_reply, parts)] if parts else []

    def close(self, response: Json) -> list[Json]:
        # The last chunk has an empty text, since the SDK's chat drops a turn if any of its chunks has no part.
        return [self.codec.with_items(response, [{"text": ""}])]


class GenerateCodec(InboundCodec):
    api, reader, stream_writer = "generate", GenerateReader, GenerateStreamWriter
    history_field, system_field, usage_field = "contents", "systemInstruction", "usageMetadata"
    choice_path, calls_field, results_field = "toolConfig.functionCallingConfig", "parts", "parts"
    calls_have_ids = False
    result_id_paths = ("functionResponse.id", "functionResponse.name")
    translated_paths = frozenset(
        {"contents", "systemInstruction", "tools", "toolConfig.functionCallingConfig"}
        | {f"generationConfig.{name}" for name in ("maxOutputTokens", "candidateCount", "thinkingConfig")}
        | {f"generationConfig.response{name}" for name in ("MimeType", "Schema", "JsonSchema")}
    )
    hint_paths = frozenset({"labels", "serviceTier", "generationConfig.responseModalities"})
    limit_paths = ("generationConfig.maxOutputTokens",)
    thinking_paths = tuple(f"generationConfig.thinkingConfig.thinking{name}" for name in ("Level", "Budget"))
    stops: ClassVar[Mapping[Stop, str]] = {
        "end": "STOP",
        "calls": "STOP",
        "max_tokens": "MAX_TOKENS",
        "incomplete": "OTHER",
        "refusal": "SAFETY",
        "malformed": "MALFORMED_FUNCTION_CALL",
    }
    errors: ClassVar[Mapping[ErrorKind, ErrorForm]] = {
        "overflow": ErrorForm(400, words=OVERFLOW),
        "bad_key": ErrorForm(401, words="API key not valid."),
        "no_model": ErrorForm(404),
        "rate_limit": ErrorForm(429),
        "quota": ErrorForm(429, words="You exceeded your current quota."),
        "overloaded": ErrorForm(503, words="The model is overloaded."),
    }

    def settings(self, body: Json) -> ClientSettings:
        config = body.get("generationConfig") or {}
        thinking = config.get("thinkingConfig") or {}
        return ClientSettings(
            config.get("maxOutputTokens"),
            effort_named(thinking.get("thinkingLevel") or "") or effort_for(thinking.get("thinkingBudget")),
            schema=json_schema(config.get("responseJsonSchema") or config.get("responseSchema")),
            any_json=config.get("responseMimeType") == "application/json",
            shows_thoughts=bool(thinking.get("includeThoughts")),
            thinks=thinking.get("thinkingBudget") == -1,
        )

    def takes_thinking(self, inbound: ClientRequest, profile: Profile) -> bool:
        if at(inbound.body, "generationConfig.thinkingConfig.thinkingLevel"):
            return profile.thinking != "manual" and super().takes_thinking(inbound, profile)
        # A model with levels takes a budget too.
        return inbound.settings.effort != "none" or profile.thinking == "manual"

    def without_own_signatures(self, messages: list[Json]) -> list[Json]:
        def vouched(part: Json) -> Json:
            is_own = is_own_signature(part.get("thoughtSignature"))
            return {**part, "thoughtSignature": PLACEHOLDER_SIGNATURE} if is_own else part

        return [{**message, "parts": [*map(vouched, message["parts"])]} for message in messages]

    def with_search(self, body: Json, search: WebSearch, profile: Profile) -> Json | None:
        if not has_google_search(search, profile):
            return None
        if not body.get("tools"):
            return {**body, "tools": [{"googleSearch": {}}]}
        if not profile.circulates_server_calls:
            return None
        body = put(body, "toolConfig.includeServerSideToolInvocations", True)
        return {**body, "tools": [*body["tools"], {"googleSearch": {}}]}

    def is_call(self, block: Json) -> bool:
        return bool(block.get("functionCall"))

    def is_result(self, block: Json) -> bool:
        return bool(block.get("functionResponse"))

    def renamed(self, call: Json, name: str, arguments: Json) -> Json:
        return {**call, "functionCall": {**call["functionCall"], "name": name, "args": arguments}}

    def items(self, response: Json) -> list[Json]:
        return list(parts_of(candidate_of(response)))

    def with_items(self, response: Json, items: list[Json]) -> Json:
        return {**response, "candidates": [{**candidate_of(response), "content": {"role": "model", "parts": items}}]}

    def as_history(self, items: list[Json]) -> list[Json]:
        return [{"role": "model", "parts": items}]

    def item(self, part: ModelPart) -> Json:
        if isinstance(part, Text | Thought):
            return {"text": part.text, **({"thought": True} if isinstance(part, Thought) else {})}
        call = {"id": part.id, "name": part.name, "args": part.arguments}
        return {"functionCall": call, "thoughtSignature": own_signature()}

    def reply(self, reply_id: str, model: str, stop: Stop | None, inbound: ClientRequest) -> Json:
        candidate = {"index": 0, **present(finishReason=stop and self.stops[stop])}
        return {"candidates": [candidate], "modelVersion": model, "responseId": reply_id}

    def stop_cause(self, response: Json) -> StopCause | None:
        reason = str(candidate_of(response).get("finishReason") or at(response, "promptFeedback.blockReason")).lower()
        return StopCause(reason) if reason in FAILURES else None

    def with_stop_cause(self, reply: Json, cause: StopCause, inbound: ClientRequest) -> Json:
        if cause.name not in FAILURES or cause.name in _NOT_FINISH_REASONS:
            return reply
        return {**reply, "candidates": [{**candidate_of(reply), "finishReason": cause.name.upper()}]}

    def usage(self, usage: Usage) -> Json:
        counts = {"prompt": usage.prompt, "candidates": usage.output, "total": usage.total}
        counts |= {"cachedContent": usage.cache_read} if usage.cache_read else {}
        return {f"{name}TokenCount": count for name, count in counts.items()}

    def request_to_count(self, body: Json) -> Json:
        request: Json = body.get("generateContentRequest") or body.get("generate_content_request") or body
        return request

    def token_count(self, tokens: int) -> Json:
        return {"totalTokens": tokens}

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return {"error": {"code": status, "message": message, "status": by_status(_ERRORS, status)}}

    def new_id(self) -> str:
        return uuid.uuid4().hex
