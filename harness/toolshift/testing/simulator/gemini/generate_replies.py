"""Writes a generateContent response, whole or in chunks."""

from collections.abc import Iterator

from ..answer import Answer, Call
from ..prompt import Usage, without
from ..script import Unknown
from ..wire import Json, Rejection, Request, bare_event, fragments
from .generate import GenerateRequest

FINISH_REASONS = {
    "max_tokens": "MAX_TOKENS",
    "refusal": "SAFETY",
    "malformed_call": "MALFORMED_FUNCTION_CALL",
    "pause_turn": "STOP",
}
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def error_body(request: Request, rejection: Rejection) -> Json:
    error: Json = {
        "code": rejection.status,
        "message": rejection.message,
        "status": STATUSES.get(rejection.status, "INTERNAL"),
    }
    if rejection.code == "authentication":
        error["details"] = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"}]
    return {"error": error}


def respond(parsed: GenerateRequest, answer: Answer, usage: Usage) -> Json:
    candidate = _ending(parsed, answer)
    parts = [] if candidate["finishReason"] in ("SAFETY", "MALFORMED_FUNCTION_CALL") else _parts(parsed, answer)
    candidate |= {"content": {"role": "model", "parts": parts} if parts else {"role": "model"}, "index": 0}
    if queries := [call.arguments.get("query", "") for call in answer.calls if call.tool.name == "google_search"]:
        candidate["groundingMetadata"] = {"webSearchQueries": queries}
    counts = {
        "promptTokenCount": usage.prompt_tokens,
        "cachedContentTokenCount": usage.cache_read,
        "candidatesTokenCount": usage.output - answer.thinking_tokens,
        "thoughtsTokenCount": answer.thinking_tokens,
        "totalTokenCount": usage.prompt_tokens + usage.output,
    }
    return {
        "candidates": [candidate],
        "usageMetadata": {name: count for name, count in counts.items() if count},
        "modelVersion": parsed.model.id,
        "responseId": answer.id,
    }


def _ending(parsed: GenerateRequest, answer: Answer) -> Json:
    broken = [call.text for call in answer.calls if call.broken]
    if answer.stop == "malformed_call" or (broken and answer.stop is None):
        return {
            "finishReason": "MALFORMED_FUNCTION_CALL",
            "finishMessage": f"Malformed function call: {''.join(broken)}",
        }
    if answer.continuation:
        return {"finishReason": "CONTINUATION", "continuationToken": answer.continuation}
    if answer.stop:
        return {"finishReason": FINISH_REASONS.get(answer.stop, answer.stop)}
    undeclared = [call.tool.name for call in answer.calls if call.tool.name not in parsed.context.offered]
    if undeclared and parsed.request.platform == "vertex":
        message = f"Unexpected tool call: Model tried to call an undeclared function: {undeclared[0]}"
        return {"finishReason": "UNEXPECTED_TOOL_CALL", "finishMessage": message}
    return {"finishReason": "STOP"}


def _parts(parsed: GenerateRequest, answer: Answer) -> list[Json]:
    parts: list[Json] = []
    for part in answer.parts:
        if isinstance(part, str):
            parts.append({"text": part})
        elif isinstance(part, Unknown):
            parts.append({part.type: {"payload": "opaque"}})
        elif isinstance(part, Call) and not part.broken:
            parts += _call(part, with_id=parsed.model.generation >= 3 and parsed.request.platform != "vertex")
    calls = [part for part in parts if "functionCall" in part]
    signed = calls[:1] or (parts[-1:] if parsed.model.generation >= 3 else [])
    if signed and (answer.thinking is not None or parsed.model.generation >= 3):
        signed[0]["thoughtSignature"] = parsed.signature(answer.id)
    if answer.thinking or (answer.thinking is not None and parsed.thinking.get("includeThoughts")):
        parts.insert(0, {"text": answer.thinking or "Thinking it over.", "thought": True})
    return parts


def _call(call: Call, *, with_id: bool) -> list[Json]:
    if not call.hosted:
        id = {"id": call.id[:8]} if with_id else {}
        return [{"functionCall": {"name": call.tool.name, "args": call.arguments, **id}}]
    if call.tool.name != "code_execution":
        return []
    return [
        {"executableCode": {"language": "PYTHON", "code": call.arguments.get("code", "")}},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": call.result}},
    ]


def stream(request: Request, response: Json, answer: Answer) -> Iterator[bytes]:
    candidate = response["candidates"][0]
    pieces = [piece for part in candidate["content"].get("parts", []) for piece in _pieces(part)]
    so_far = {"usageMetadata": {"promptTokenCount": response["usageMetadata"].get("promptTokenCount", 0)}}
    for piece in pieces[:-1]:
        yield bare_event(
            response | so_far | {"candidates": [{"content": {"role": "model", "parts": [piece]}, "index": 0}]}
        )
    last = {"content": {"role": "model", "parts": pieces[-1:]}} if pieces else {}
    yield bare_event(response | {"candidates": [candidate | last]})


def _pieces(part: Json) -> Iterator[Json]:
    """Calls arrive whole. The signature of a text comes after it, on a part with no text."""
    if "text" not in part:
        yield part
        return
    yield from (without(part, "thoughtSignature") | {"text": piece} for piece in fragments(part["text"]))
    if "thoughtSignature" in part:
        yield part | {"text": ""}
