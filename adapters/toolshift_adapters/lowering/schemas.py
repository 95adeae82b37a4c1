"""Schemas in the form that a provider takes. Arguments are still validated against the author's own."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from pydantic_core import from_json

from toolshift_adapters.jsons import Json, dumps, without
from toolshift_adapters.lowering.names import legal_name
from toolshift_adapters.lowering.notices import defused

_ONE_SCHEMA = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_NOT_AT_ROOT = ("anyOf", "oneOf", "allOf", "enum", "const", "not", "$ref", "$schema")
_NOT_FOR_GEMINI = ("$schema", "$id", "$comment", "examples", "discriminator")

_PARAMETER_NAMES = {
    "anthropic": re.compile(r"[a-zA-Z0-9_.-]{1,64}"),
    "gemini": re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}"),
    "openai": re.compile(r".*", re.DOTALL),
}


class Adapted(NamedTuple):
    schema: Json
    renamed: dict[str, str]


def adapt(schema: Json, dialect: str) -> Adapted:
    return _adapt(dumps(schema), dialect)


# Keyed by text, so that conversations restored from storage share one copy too.
@lru_cache(maxsize=4096)
def _adapt(text: str, dialect: str) -> Adapted:
    schema = _object_root(from_json(defused(text)))
    if dialect != "anthropic":
        schema = rewrite(schema, _with_items)
    if dialect == "gemini":
        schema = rewrite(schema, _for_gemini)
    return _with_legal_parameters(schema, _PARAMETER_NAMES[dialect])


def rewrite(schema: Any, change: Callable[[Json], Json]) -> Any:
    """The schema with `change` applied to every subschema, innermost first. Property names and data are left alone."""
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            result[key] = {name: rewrite(item, change) for name, item in value.items()}
        elif key in _SCHEMA_LISTS and isinstance(value, list):
            result[key] = [rewrite(item, change) for item in value]
        elif key in _ONE_SCHEMA:
            result[key] = rewrite(value, change)
    return change(result)


def target_of(reference: object, root: Json) -> Json:
    """What a local `$ref` points at, or an empty schema."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return {}
    node: Any = root
    for key in reference.split("/")[1:]:
        node = node.get(unquote(key).replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _object_root(schema: Json) -> Json:
    """One plain object, wide enough for every alternative that the root allows."""
    properties, required = _members(schema, schema, {})
    root = {**without(schema, *_NOT_AT_ROOT), "type": "object", "properties": properties}
    return {**root, "required": required} if required else root


def _members(node: Any, root: Json, known: dict[int, tuple[Json, list[str]]]) -> tuple[Json, list[str]]:
    if not isinstance(node, dict) or not node:
        return {}, []
    if id(node) in known:
        return known[id(node)]
    known[id(node)] = ({}, [])
    properties, required = dict(node.get("properties", {})), list(node.get("required", []))
    for part in (target_of(node.get("$ref"), root), *node.get("allOf", [])):
        more, more_required = _members(part, root, known)
        properties |= without(more, *properties)
        required += more_required
    for keyword in ("anyOf", "oneOf"):
        branches = [_members(branch, root, known) for branch in node.get(keyword, [])]
        properties |= without(_either([members for members, _ in branches]), *properties)
        if branches:
            required += [name for name in branches[0][1] if all(name in names for _, names in branches)]
    known[id(node)] = (properties, list(dict.fromkeys(required)))
    return known[id(node)]


def _either(branches: list[Json]) -> Json:
    forms: dict[str, dict[str, Any]] = {}
    for branch in branches:
        for name, schema in branch.items():
            is_union = isinstance(schema, dict) and list(schema) == ["anyOf"]
            for form in schema["anyOf"] if is_union else [schema]:
                forms.setdefault(name, {})[dumps(form)] = form
    listed = {name: list(found.values()) for name, found in forms.items()}
    return {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in listed.items()}


def _with_items(node: Json) -> Json:
    kinds = node.get("type")
    is_array = kinds == "array" or (isinstance(kinds, list) and "array" in kinds)
    return {**node, "items": {}} if is_array and "items" not in node else node


def _for_gemini(node: Json) -> Json:
    node = without(node, *_NOT_FOR_GEMINI)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    return node


def _with_legal_parameters(schema: Json, legal: re.Pattern[str]) -> Adapted:
    spellings = {name: name for name in schema["properties"]}
    for name in schema["properties"]:
        if not legal.fullmatch(name):
            spellings[name] = legal_name(name.replace("-", "_"), 64, spellings.values())
    renamed = {wire: name for name, wire in spellings.items() if wire != name}
    if renamed:
        schema = {**schema, "properties": {spellings[name]: item for name, item in schema["properties"].items()}}
        if "required" in schema:
            schema["required"] = [spellings.get(name, name) for name in schema["required"]]
    return Adapted(schema, renamed)
