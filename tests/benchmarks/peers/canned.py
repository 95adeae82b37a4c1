"""An upstream that answers at once, without reading the request."""

import json

from toolshift.testing.simulator.delivery import Delivery

from .scenario import prose

ANSWER = prose(150)
MARK = "canned"
"""In every id, so that copies of a history can be given ids of their own."""


def reply(url, model, number, tokens, call=None):
    """A call to that tool, or else an answer, from a provider that had all but the end of the prompt in its cache."""
    write = next(write for ending, write in _WRITERS.items() if url.partition("?")[0].endswith(ending))
    return Delivery.json(200, write(f"{MARK}{number}", call, tokens, max(0, tokens - 300)) | {"model": model})


def _messages(id, call, tokens, cached):
    block = {"type": "text", "text": ANSWER}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{id}", "name": call.name, "input": call.arguments}
    usage = {"input_tokens": tokens - cached, "cache_read_input_tokens": cached, "output_tokens": 20}
    head = {"id": f"msg_{id}", "type": "message", "role": "assistant", "stop_sequence": None}
    return head | {"content": [block], "stop_reason": "tool_use" if call else "end_turn", "usage": usage}


def _responses(id, call, tokens, cached):
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    item = {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": [text]}
    if call:
        item = {"type": "function_call", "id": f"fc_{id}", "call_id": f"call_{id}", **_named(call)}
    usage = {
        "input_tokens": tokens,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": tokens + 20,
    }
    head = {"id": f"resp_{id}", "object": "response", "created_at": 1, "status": "completed"}
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return head | settings | {"output": [item | {"status": "completed"}], "usage": usage}


def _generate(id, call, tokens, cached):
    part = {"text": ANSWER}
    if call:
        called = {"id": f"call_{id}", "name": call.name, "args": call.arguments}
        part = {"functionCall": called, "thoughtSignature": "c2lnbmVk"}
    usage = {"promptTokenCount": tokens, "cachedContentTokenCount": cached, "candidatesTokenCount": 20}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}
    return {"responseId": id, "candidates": [candidate], "usageMetadata": usage | {"totalTokenCount": tokens + 20}}


def _interactions(id, call, tokens, cached):
    step = {"type": "model_output", "content": [{"type": "text", "text": ANSWER}]}
    if call:
        step = {"type": "function_call", "id": f"call_{id}", "name": call.name, "arguments": call.arguments}
    usage = {"total_input_tokens": tokens, "total_cached_tokens": cached, "total_output_tokens": 20}
    status = "requires_action" if call else "completed"
    return {"id": id, "status": status, "steps": [step], "usage": usage | {"total_tokens": tokens + 20}}


def _named(call):
    return {"name": call.name, "arguments": json.dumps(call.arguments)}


_WRITERS = {
    "/messages": _messages,
    "/responses": _responses,
    ":generateContent": _generate,
    "/interactions": _interactions,
}
