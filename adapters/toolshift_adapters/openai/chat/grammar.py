"""Declarations for a self-hosted server's grammar, which under the `template` strategy are not in the prompt."""

from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from toolshift_adapters.jsons import Json, dumps, without
from toolshift_adapters.lowering.references import rewrite, with_plain_references

_ANY_VALUE = {"type": ["string", "number", "boolean", "null", "array", "object"]}


def for_grammar(declaration: Json) -> Json:
    """Widens what llama.cpp would refuse or misread. The model still reads the schema as its author wrote it."""
    return _for_grammar(dumps(declaration))


@lru_cache(maxsize=4096)
def _for_grammar(text: str) -> Json:
    declaration: Json = from_json(text)
    if isinstance(schema := declaration["function"].get("parameters"), dict):
        declaration["function"]["parameters"] = rewrite(
            with_plain_references(schema, schema, keep_root=False), _widened
        )
    return declaration


def _widened(node: Json) -> Json:
    pattern = str(node.get("pattern"))
    node = dict(node) if pattern.startswith("^") and pattern.endswith("$") else without(node, "pattern")
    if "prefixItems" in node and node.get("items") in ({}, False):
        # llama.cpp would hold every member of the tuple to `items`.
        del node["items"]
    for key, value in node.items():
        if key == "items":
            node[key] = _spelled_out(value)
        elif key in ("anyOf", "oneOf", "prefixItems") and isinstance(value, list):
            node[key] = list(map(_spelled_out, value))
        elif key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            node[key] = {name: _spelled_out(it) for name, it in value.items()}
    return node


def _spelled_out(schema: Any) -> Any:
    """llama.cpp refuses `true` and `false`, and takes an empty schema to mean an object."""
    return _ANY_VALUE if schema in ({}, True, False) else schema
