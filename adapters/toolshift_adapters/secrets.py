"""A tool's credentials stay out of the log, which holds stand-ins. They are filled in as a request leaves."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from toolshift_adapters.jsons import Json, dumps

_SECRET_FIELD = re.compile(r"authorization|headers|secret|api_?key|password|credential|token$", re.IGNORECASE)
_TOOL_LISTS = ("tools", "mcp_servers", "added_tools", "removed_tools")
_CHANGES = ("additional_tools", "system_input")
_FUNCTION_FIELDS = frozenset({"parameters", "input_schema", "functionDeclarations"})
_SHORTEST_SECRET = 6


def stand_in(tool: str, field: str) -> str:
    return f"[withheld: {tool} {field}]"


def has_stand_ins(entry: Json) -> bool:
    return '"[withheld: ' in dumps(entry)


def withheld(tool: str, value: Any, secrets: Json, path: str = "") -> Any:
    """The value with a stand-in for each secret field. `secrets` gains what each stands for."""
    if isinstance(value, list):
        return [withheld(tool, item, secrets, f"{path}{index}.") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    public = {}
    for key, item in value.items():
        if _SECRET_FIELD.search(key):
            public[key] = stand_in(tool, path + key)
            secrets[public[key]] = item
        else:
            public[key] = withheld(tool, item, secrets, f"{path}{key}.")
    return public


def filled_in(body: Json, secrets: Mapping[str, Any]) -> Json:
    """Only entries for provider tools are touched, so text that imitates a stand-in gains nothing."""
    filled = _in_lists(body, secrets)
    if "input" in body:
        filled["input"] = [_in_lists(item, secrets) if item.get("type") in _CHANGES else item for item in body["input"]]
    return filled


def without_echoes(value: Any, secrets: Mapping[str, Any], *, is_error: bool = False) -> Any:
    """A response or an event, with every secret taken out of the errors in it."""
    if isinstance(value, dict):
        is_error = is_error or value.get("type") == "error" or value.get("is_error") is True
        return {key: without_echoes(it, secrets, is_error=is_error or key == "error") for key, it in value.items()}
    if isinstance(value, list):
        return [without_echoes(item, secrets, is_error=is_error) for item in value]
    if is_error and isinstance(value, str):
        for text in sorted(_texts(list(secrets.values())), key=len, reverse=True):
            value = value.replace(text, "[withheld]")
    return value


def _texts(secret: Any) -> Iterator[str]:
    """The pieces of a secret that a provider's error might quote."""
    if isinstance(secret, dict | list):
        for item in secret.values() if isinstance(secret, dict) else secret:
            yield from _texts(item)
    elif isinstance(secret, str):
        pieces = (secret, *re.split(r"[\s?&=]", secret))
        yield from (piece for piece in pieces if len(piece) >= _SHORTEST_SECRET and piece != "Bearer")


def _in_lists(holder: Json, secrets: Mapping[str, Any]) -> Json:
    lists = {
        key: [entry if _FUNCTION_FIELDS & entry.keys() else _restored(entry, secrets) for entry in holder[key]]
        for key in _TOOL_LISTS
        if key in holder
    }
    return {**holder, **lists}


def _restored(value: Any, secrets: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _restored(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_restored(item, secrets) for item in value]
    return secrets.get(value, value) if isinstance(value, str) else value
