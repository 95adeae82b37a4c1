"""Fields of a request body, named by dotted paths."""

from collections.abc import Collection, Iterator
from typing import Any

from toolshift_adapters.jsons import Json, without


def at(body: Any, path: str) -> Any:
    for key in path.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body


def put(body: Json, path: str, value: Any) -> Json:
    """A copy with `value` at `path`, or without that field if it is None."""
    key, _, rest = path.partition(".")
    if rest:
        # A client's value that is not an object stays as it is, for the provider to refuse.
        inner = body.get(key) or {}
        changes = isinstance(inner, dict) and (inner or value is not None)
        return {**body, key: put(inner, rest, value)} if changes else body
    return without(body, key) if value is None else {**body, key: value}


def unknown_paths(body: Json, known: Collection[str], prefix: str = "") -> Iterator[str]:
    """The paths that are not among those `known` and that hold more than an empty or false value."""
    for key, value in body.items():
        path = prefix + key
        if path in known or value is None or value is False or value in ("", [], {}):
            continue
        if isinstance(value, dict) and any(name.startswith(f"{path}.") for name in known):
            yield from unknown_paths(value, known, f"{path}.")
        else:
            yield path
