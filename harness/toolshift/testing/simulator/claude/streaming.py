"""Claude's streams and errors, as server-sent events or in Bedrock's binary frames."""

import base64
import json
import struct
import zlib
from collections.abc import Iterator

from ..answer import Answer
from ..prompt import compact, without
from ..wire import Json, Rejection, Request, fragments, named_event

ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
BEDROCK_EXCEPTIONS = {400: "validationException", 429: "throttlingException", 503: "serviceUnavailableException"}
STRING_HEADER = 7


def error_body(request: Request, rejection: Rejection) -> Json:
    if request.platform == "bedrock":
        return {"message": rejection.message}
    kind = ERROR_TYPES.get(rejection.status, "api_error" if rejection.status >= 500 else "invalid_request_error")
    details = {"details": {"error_code": rejection.code}} if rejection.code else {}
    return {
        "type": "error",
        "error": {"type": kind, "message": rejection.message, **details},
        "request_id": "req_simulated",
    }


def error_event(request: Request, rejection: Rejection) -> bytes:
    body = error_body(request, rejection)
    if request.platform != "bedrock":
        return named_event(body)
    exception = BEDROCK_EXCEPTIONS.get(rejection.status, "internalServerException")
    return _frame({":message-type": "exception", ":exception-type": exception}, body)


def stream(request: Request, message: Json, answer: Answer) -> Iterator[bytes]:
    for event in _events(message, answer):
        if request.platform != "bedrock":
            yield named_event(event)
        elif event["type"] != "ping":
            chunk = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
            yield _frame({":message-type": "event", ":event-type": "chunk"}, chunk)


def _events(message: Json, answer: Answer) -> Iterator[Json]:
    ending = {
        key: message[key] for key in ("stop_reason", "stop_sequence", "stop_details", "container") if key in message
    }
    opening_usage = without(message["usage"], "iterations") | {"output_tokens": 1, "output_tokens_details": None}
    started = message | dict.fromkeys(ending) | {"content": [], "usage": opening_usage}
    yield {"type": "message_start", "message": started}
    written = {call.id: call.text for call in answer.calls}
    for index, block in enumerate(message["content"]):
        opening, deltas = _split(block, written)
        yield {"type": "content_block_start", "index": index, "content_block": block | opening}
        if index == 0:
            yield {"type": "ping"}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    usage = without(message["usage"], "cache_creation", "service_tier")
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _split(block: Json, written: dict[str, str]) -> tuple[Json, list[Json]]:
    """The fields that start out empty, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in fragments(block["text"])]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in fragments(block["thinking"])]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        return {"thinking": "", "signature": ""}, deltas
    if "input" in block:
        text = written.get(block["id"].partition("_01")[2], compact(block["input"]))
        pieces = ["", *fragments("" if text == "{}" else text)]
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return {}, []


def _frame(headers: dict[str, str], payload: Json) -> bytes:
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", STRING_HEADER, len(value)) + value.encode()
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(head) + len(body) + 16, len(head))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return frame + struct.pack(">I", zlib.crc32(frame))
