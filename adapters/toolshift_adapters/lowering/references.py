"""Walks a schema, and brings its references to the one form that every provider follows."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from toolshift_adapters.jsons import Json, dumps, without

_ONE_SCHEMA = (
    *("items", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "not", "if", "then", "else"),
)
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_NAMING = {"$anchor": "#", "$dynamicAnchor": "#", "$id": ""}
_PLAIN = re.compile(r"#/(\$defs|definitions)/[^/]+")
_MOST_INLINED_CHARACTERS = 100_000


def rewrite(schema: Any, change: Callable[[Json], Json], *, outermost_first: bool = False) -> Any:
    """The schema with `change` applied to every subschema. Property names and data are left alone."""
    if not isinstance(schema, dict):
        return schema
    schema = change(dict(schema)) if outermost_first else schema
    result = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            result[key] = {name: rewrite(item, change, outermost_first=outermost_first) for name, item in value.items()}
        elif key in _SCHEMA_LISTS and isinstance(value, list):
            result[key] = [rewrite(item, change, outermost_first=outermost_first) for item in value]
        elif key in _ONE_SCHEMA:
            result[key] = rewrite(value, change, outermost_first=outermost_first)
    return result if outermost_first else change(result)


def objects_in(value: Any) -> Iterator[Json]:
    """Every object at any depth, without recursion."""
    waiting = [value]
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            yield node
        waiting += (it for it in (node.values() if isinstance(node, dict) else node) if isinstance(it, dict | list))


def named_parts(root: Json) -> dict[str, list[Json]]:
    """The parts that a reference can name: an anchor as `#name`, and an `$id` by the end of its path."""
    named: dict[str, list[Json]] = {}
    for node in objects_in(root):
        for key, mark in _NAMING.items():
            if isinstance(name := node.get(key), str):
                named.setdefault(mark + name.removesuffix("#").rpartition("/")[2], []).append(node)
    return named


def target_of(reference: object, root: Json) -> Json:
    """What a `$ref` with a JSON pointer points at, or an empty schema."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return {}
    node: Any = root
    for key in reference.split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(unquote(key).replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def with_root_inlined(schema: Json) -> Json:
    """A root that is a reference is replaced by its target. That stays a definition only if something else uses it."""
    seen = set()
    while isinstance(reference := schema.get("$ref"), str) and _PLAIN.fullmatch(reference) and reference not in seen:
        seen.add(reference)
        if not (target := target_of(reference, schema)):
            break
        schema = {**target, **without(schema, "$ref")}
        _, section, name = reference.split("/")
        if f'"{reference}' not in dumps(schema):
            others = without(schema.pop(section), name)
            schema |= {section: others} if others else {}
    return schema


def with_plain_references(schema: Json, original: Json, *, keep_root: bool) -> Json:
    """Makes every reference name a top-level definition, since one into the body would break when we reshape that."""
    names: dict[str, str] = {}
    waiting: list[str] = []

    def redirect(node: Json) -> Json:
        reference = node.get("$ref")
        if not isinstance(reference, str) or _PLAIN.fullmatch(reference) or (keep_root and reference == "#"):
            return node
        if reference not in names:
            name = f"shared{len(names) + 1}"
            while name in original.get("$defs", {}):
                name += "_"
            names[reference] = name
            waiting.append(reference)
        return {**node, "$ref": f"#/$defs/{names[reference]}"}

    result: Json = rewrite(schema, redirect)
    moved, named = {}, named_parts(original) if waiting else {}
    while waiting:
        reference = waiting.pop()
        found = target_of(reference, original) or named.get(reference.rpartition("/")[2], [{}])[0]
        target = without(found, "$defs", "definitions", "$schema", *_NAMING)
        moved[names[reference]] = rewrite(target, redirect)
    return {**result, "$defs": {**result.get("$defs", {}), **moved}} if moved else result


def inlined_in_unions(schema: Json) -> Json:
    """Each alternative that is a reference is written out, unless it is recursive or the schema would grow too much."""
    room = _MOST_INLINED_CHARACTERS

    def written_out(branch: Any, inside: tuple[str, ...]) -> Any:
        nonlocal room
        reference = branch.get("$ref") if isinstance(branch, dict) else None
        if not isinstance(reference, str) or reference in inside or len(inside) > 8 or room <= 0:
            return branch
        target = target_of(reference, schema)
        text = dumps(target)
        if dumps(reference) in text:
            return branch
        room -= len(text)
        merged = rewrite({**target, **without(branch, "$ref")}, lambda node: inline(node, (*inside, reference)))
        return written_out(merged, (*inside, reference))

    def inline(node: Json, inside: tuple[str, ...] = ("#",)) -> Json:
        unions: Json = {key: [written_out(it, inside) for it in node[key]] for key in ("anyOf", "oneOf") if key in node}
        return {**node, **unions}

    result: Json = rewrite(schema, inline)
    return result
