"""Finds a recorded response in the request that followed it, and brings both sides to one spelling."""

import json
from itertools import takewhile

HISTORY = {
    "messages": "messages",
    "responses": "input",
    "chat": "messages",
    "generate": "contents",
    "interactions": "input",
}
# Fields that the recorded clients send or leave out as they like, and that say nothing of the content.
OPTIONAL = {"cache_control", "caller", "status", "annotations", "logprobs", "role", "index", "phase"}
# Where Gemini gave a call no id, pydantic-ai adds one.
CLIENT_MADE_ID = "pyd_ai_"


def history(api, body):
    items = body.get(HISTORY[api]) or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def is_from_model(item):
    if item.get("role"):
        return item["role"] in ("assistant", "model")
    return not item.get("type", "").endswith(("_output", "_response")) or item.get("execution") == "server"


def model_turn(api, body, start):
    """The model's items that stand at `start` in a request's history."""
    return list(takewhile(is_from_model, history(api, body)[start:]))


def sent_back(exchange):
    """The response as the next accepted request to the same API holds it, if that request continues this one."""
    following = next((it for it in exchange.later if it.api is not None), None)
    if following is None or following.api != exchange.api or following.response["status"] != 200:
        return None
    before, after = (history(it.api, it.request) for it in (exchange, following))
    if normalised(after[: len(before)]) != normalised(before):
        return None
    return model_turn(exchange.api, following.request, len(before)) or None


def normalised(value):
    if isinstance(value, list):
        return [item for item in map(normalised, value) if item != {}]
    if not isinstance(value, dict):
        return value
    fields = {key: _field(key, item) for key, item in value.items() if key not in OPTIONAL}
    if fields.get("type") in ("message", "function_call") or str(fields.get("id")).startswith(CLIENT_MADE_ID):
        fields.pop("id", None)
    if fields.get("type") in ("message", "text", "output_text", "input_text"):
        del fields["type"]
    return {key: item for key, item in fields.items() if item not in (None, "", [], {}) and item is not False}


def _field(key, value):
    if key in ("input", "args") and isinstance(value, dict):
        return value
    if key == "arguments" and isinstance(value, str):
        return json.loads(value)
    if key == "content" and isinstance(value, str):
        return normalised([{"text": value}])
    if key == "thoughtSignature" and value:
        return value.replace("-", "+").replace("_", "/")
    return normalised(value)
