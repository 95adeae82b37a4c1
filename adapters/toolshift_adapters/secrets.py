"""Keeps credentials out of the log and out of errors.

The log holds a placeholder for each secret of a provider's tool, and the connection fills it in as it sends.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from toolshift_adapters.jsons import Json, dumps

_SECRET_FIELD = re.compile(
    r"authorization|headers|cookies?$|secret|(api|access|private).?key|password|credential|token$", re.IGNORECASE
)
_TOOL_LISTS = ("tools", "mcp_servers", "added_tools", "removed_tools")
_CHANGES = ("additional_tools", "system_input")
_FUNCTION_FIELDS = frozenset({"parameters", "input_schema", "functionDeclarations"})
_FUNCTION_WRAPPERS = frozenset({"function", "function_declarations", "tools", "format"})
_SHORTEST_SECRET = 6
# A URL's user, password and query, and the value of an Authorization header.
_CREDENTIALS = re.compile(r"(?<=://)[^\s/@]{1,500}(?=@)|(?<=\w\?)[^\s'\"]{1,4000}|(?<=Bearer )[^\s'\"]+")


def placeholder(tool: str, field: str) -> str:
    return f"[withheld: {tool} {field}]"


def has_placeholders(entry: Json) -> bool:
    return '"[withheld: ' in dumps(entry)


def withheld(tool: str, value: Any, secrets: Json, path: str = "") -> Any:
    """The value with a placeholder for each secret field. Each placeholder is added to `secrets`, with its secret."""
    if isinstance(value, list):
        return [withheld(tool, item, secrets, f"{path}{index}.") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    public = {}
    for key, item in value.items():
        if _SECRET_FIELD.search(key):
            public[key] = placeholder(tool, path + key)
            secrets[public[key]] = item
        else:
            public[key] = withheld(tool, item, secrets, f"{path}{key}.")
    return public


def without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: without_secrets(item) for name, item in value.items() if not _SECRET_FIELD.search(name)}
    return [without_secrets(item) for item in value] if isinstance(value, list) else value


def without_tool_secrets(holder: Json) -> Json:
    """A client's request without the keys and addresses of its MCP servers and of the provider's other tools."""

    def public(entry: Any) -> Any:
        if not isinstance(entry, dict) or (_FUNCTION_FIELDS | _FUNCTION_WRAPPERS) & entry.keys():
            return entry
        # An address may hold a key anywhere. Its digest still shows when it changes.
        urls = {key: hashlib.sha256(dumps(it).encode()).hexdigest() for key, it in entry.items() if key.endswith("url")}
        return without_secrets(entry) | {key: f"https://withheld.invalid/{it}" for key, it in urls.items()}

    lists = {key: [*map(public, holder[key])] for key in _TOOL_LISTS if isinstance(holder.get(key), list)}
    if isinstance(items := holder.get("input"), list):
        lists["input"] = [without_tool_secrets(item) if isinstance(item, dict) else item for item in items]
    return holder | lists


def secrets_in(value: Any, *, is_secret: bool = False) -> Iterator[str]:
    """The texts that `without_secrets` leaves out. Beta headers are not among them, since errors must name those."""
    if isinstance(value, dict):
        for name, item in value.items():
            if not name.lower().endswith("-beta"):
                yield from secrets_in(item, is_secret=is_secret or bool(_SECRET_FIELD.search(name)))
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, is_secret=is_secret)
    elif is_secret and isinstance(value, str):
        yield value


def filled_in(body: Json, secrets: Mapping[str, Any]) -> Json:
    """The body with its secrets. Only the entries of provider tools are filled in, so other text cannot obtain one."""
    filled = _in_lists(body, secrets)
    if "input" in body:
        filled["input"] = [_in_lists(item, secrets) if item.get("type") in _CHANGES else item for item in body["input"]]
    return filled


def redact(value: Any, secrets: Mapping[str, Any], *, is_error: bool = False) -> Any:
    """A response or an event, with every secret taken out of the errors in it."""
    if isinstance(value, dict):
        is_error = is_error or value.get("type") == "error" or value.get("is_error") is True
        return {key: redact(it, secrets, is_error=is_error or key == "error") for key, it in value.items()}
    if isinstance(value, list):
        return [redact(item, secrets, is_error=is_error) for item in value]
    if is_error and isinstance(value, str):
        for text in _quotable(secrets):
            value = value.replace(text, "[withheld]")
    return value


def redact_text(text: str, secrets: Iterable[str]) -> str:
    """The text without the secrets, and without any URL's password or query or any bearer token."""
    for piece in _quotable({"known": list(secrets)}):
        text = text.replace(piece, "[withheld]")
    return _CREDENTIALS.sub("[withheld]", text)


def _quotable(secrets: Mapping[str, Any]) -> list[str]:
    """The pieces of the secrets that a provider's error might quote, the longest first."""
    texts = secrets_in(list(secrets.values()), is_secret=True)
    pieces = (piece for text in texts for piece in (text, *re.split(r"[\s?&=]", text)))
    return sorted((it for it in pieces if len(it) >= _SHORTEST_SECRET and it != "Bearer"), key=len, reverse=True)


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
