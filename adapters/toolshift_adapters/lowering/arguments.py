"""Brings what a model wrote to the form that the author's schema describes, before anything checks or logs it."""

from functools import cache, lru_cache
from typing import Any

import jsonschema_rs
from pydantic_core import from_json

from toolshift_adapters.jsons import Json, dumps
from toolshift_adapters.lowering.drafts import in_latest_draft
from toolshift_adapters.lowering.references import target_of, with_plain_references

Path = tuple[tuple[Any, str | int], ...]
"""Each array or object on the way to a value, with the index or key that leads on from it."""

_TYPES = {str: "string", list: "array", dict: "object", type(None): "null"}
# Depth is limited because decoding text adds levels, and a log that is too deep cannot be loaded again.
_DEEPEST = 64
_MOST_CHECKS = 1_000_000


def decoded(arguments: Json, schema: Json) -> Json:
    """Decodes each array or object that came as JSON text, where the schema allows it and allows no string."""
    rules = cache(lambda: _Rules(schema))

    def walk(value: Any, path: Path) -> Any:
        if len(path) > _DEEPEST:
            return value
        parsed = _container_in(value) if isinstance(value, str) else None
        if parsed is not None and not rules().allow(value, path) and rules().allow(parsed, path):
            value = parsed
        if isinstance(value, dict):
            return {key: walk(item, (*path, (value, key))) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item, (*path, (value, index))) for index, item in enumerate(value)]
        return value

    result: Json = walk(arguments, ())
    return result


def without_filler_nulls(value: Any, schema: Json) -> Any:
    """Drops the nulls that strict mode makes a model write for optional fields that it means to leave out."""
    rules = _Rules(schema)

    def walk(value: Any, schema: Any) -> Any:
        shapes = _shapes(schema, rules.root)
        if isinstance(value, list):
            items = {"anyOf": [shape.get("items") for shape in shapes]}
            return [walk(item, items) for item in value]
        if not isinstance(value, dict):
            return value
        result = {}
        for name, item in value.items():
            holders = [shape for shape in shapes if name in shape.get("properties", {})]
            forms = {"anyOf": [shape["properties"][name] for shape in holders]}
            optional = any(name not in shape.get("required", []) for shape in holders)
            if item is not None or not optional or rules.allow(None, (), forms):
                result[name] = walk(item, forms)
        return result

    return walk(value, rules.root)


class _Rules:
    """What a schema says of the type of a value at some place. In doubt, a value is allowed."""

    def __init__(self, schema: Json) -> None:
        self.root = _readable(dumps(schema))
        self._checks = 0

    def allow(self, value: Any, path: Path, schema: Json | None = None) -> bool:
        known: dict[tuple[int, int], bool] = {}

        def check(node: Any, depth: int) -> bool:
            self._checks += 1
            if not isinstance(node, dict) or not node or self._checks > _MOST_CHECKS:
                return node is not False
            if (key := (id(node), depth)) not in known:
                known[key] = True
                unions = (node[word] for word in ("anyOf", "oneOf") if word in node)
                known[key] = (
                    check_own(node, depth)
                    and all(check(it, depth) for it in (target_of(node.get("$ref"), self.root), *node.get("allOf", ())))
                    and all(any(check(it, depth) for it in union) for union in unions)
                )
            return known[key]

        def check_own(node: Json, depth: int) -> bool:
            if depth == len(path):
                return _has_type(value, node) and _is_listed(value, node)
            holder, step = path[depth]
            fits = _has_type(holder, node) and _is_the_alternative(holder, step, node)
            return fits and all(check(it, depth + 1) for it in _member_schemas(node, step))

        try:
            return self._checks > _MOST_CHECKS or check(schema or self.root, 0)
        except (RecursionError, ValueError):
            return True


@lru_cache(maxsize=256)
def _readable(text: str) -> Json:
    """The schema in the form that `_Rules` reads. An invalid one, which the gateway may pass on, allows everything."""
    schema = in_latest_draft(from_json(text))
    return with_plain_references(schema, schema, keep_root=True) if jsonschema_rs.meta.is_valid(schema) else {}


def _container_in(text: str) -> Any:
    """The array or object that the text holds as JSON, or None."""
    try:
        parsed = from_json(text, allow_inf_nan=False) if text.lstrip().startswith(("[", "{")) else None
    except ValueError:
        return None
    level = [parsed]
    for _ in range(_DEEPEST):
        members = (it.values() if isinstance(it, dict) else it for it in level if isinstance(it, dict | list))
        if not (level := [item for items in members for item in items]):
            return parsed
    return None


def _has_type(value: Any, node: Json) -> bool:
    return "type" not in node or _TYPES[type(value)] in node["type"]


def _is_listed(value: Any, node: Any) -> bool:
    return not isinstance(node, dict) or (value == node.get("const", value) and value in node.get("enum", [value]))


def _is_the_alternative(holder: Any, step: str | int, node: Json) -> bool:
    """Whether an object has the keys and the tags that set this alternative of a union apart."""
    if not isinstance(holder, dict):
        return True
    others = ((holder[name], it) for name, it in node.get("properties", {}).items() if name in holder and name != step)
    return all(name in holder for name in node.get("required", ())) and all(_is_listed(*pair) for pair in others)


def _member_schemas(node: Json, step: str | int) -> list[Any]:
    if isinstance(step, int):
        return node.get("prefixItems", [])[step : step + 1] or [node.get("items")]
    # Patterns are matched by the validator, since Python's regex engine never gives up on runaway backtracking.
    found = [
        it for key, it in node.get("patternProperties", {}).items() if jsonschema_rs.is_valid({"pattern": key}, step)
    ]
    found += [node["properties"][step]] if step in node.get("properties", {}) else []
    return found or [node.get("additionalProperties")]


def _shapes(schema: Any, root: Json) -> list[Json]:
    """The schema, and all that it refers to or allows as an alternative."""
    found: dict[int, Json] = {}
    waiting = [schema]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict) and node and id(node) not in found:
            found[id(node)] = node
            waiting += [target_of(node.get("$ref"), root), *node.get("anyOf", []), *node.get("oneOf", [])]
    return list(found.values())
