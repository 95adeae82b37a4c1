"""A tool's credentials stay out of the log, which holds stand-ins. They are filled in as a request leaves."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from toolshift_adapters.jsons import Json

_SECRET_FIELD = re.compile(r"authorization|headers|secret|api_?key|password|credential|token$", re.IGNORECASE)
_TOOL_LISTS = ("tools", "mcp_servers", "added_tools", "removed_tools")
_CHANGES = ("additional_tools", "system_input")
_FUNCTION_FIELDS = frozenset({"parameters", "input_schema", "functionDeclarations"})
_SHORTEST_SECRET = 6


def stand_in(tool: str, field: str) -> str:
    return f"[withheld: {tool} {field}]"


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


def filled_in(body: Json, history_field: str, secrets: Mapping[str, Any]) -> Json:
    """Only entries for provider tools are touched, so text that imitates a stand-in gains nothing."""
    history = [_in_lists(item, secrets) if item.get("type") in _CHANGES else item for item in body[history_field]]
    return {**_in_lists(body, secrets), history_field: history}


def texts_of(secret: Any) -> Iterator[str]:
    """The pieces of a secret that a provider's error might quote, the longest first."""
    if isinstance(secret, dict | list):
        for item in secret.values() if isinstance(secret, dict) else secret:
            yield from texts_of(item)
    elif isinstance(secret, str):
        pieces = (secret, *re.split(r"[\s?&=]", secret))
        yield from (piece for piece in pieces if len(piece) >= _SHORTEST_SECRET and piece != "Bearer")


def scrubbed(value: Any, secrets: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return {key: scrubbed(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [scrubbed(item, secrets) for item in value]
    for secret in secrets if isinstance(value, str) else ():
        value = value.replace(secret, "[withheld]")
    return value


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
