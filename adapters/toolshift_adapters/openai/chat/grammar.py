"""Schemas for a self-hosted server, which compiles them into a grammar.

What the grammar cannot hold is said in words, since the model may read this copy too.
"""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from pydantic_core import from_json

from toolshift_adapters.jsons import Json, dumps, without
from toolshift_adapters.lowering.references import rewrite, with_plain_references

_ANY_VALUE = {"type": ["string", "number", "boolean", "null", "array", "object"]}
# llama.cpp needs one pair of anchors around the whole pattern, and misreads most escapes and special groups.
_PLAIN_PATTERN = re.compile(r"\^(?!.*\(\?)(?:\[\^|\\\.|[^\\^$])*\$")


def for_grammar(declaration: Json) -> Json:
    """Widens what the server would refuse or misread."""
    return _for_grammar(dumps(declaration))


@lru_cache(maxsize=4096)
def _for_grammar(text: str) -> Json:
    declaration: Json = from_json(text)
    if isinstance(schema := declaration["function"].get("parameters"), dict):
        declaration["function"]["parameters"] = _with_own_definitions(widened(schema), declaration["function"]["name"])
    return declaration


def widened(schema: Json) -> Json:
    wider: Json = rewrite(with_plain_references(schema, schema, keep_root=False), _widened)
    return wider


def _with_own_definitions(schema: Json, tool: str) -> Json:
    """For a forced call vLLM pools the `$defs` of all tools, so each needs names that no other tool has."""
    sections = ("$defs", "definitions")
    names: dict[str, str] = {}
    for section in sections:
        for name in schema.get(section, ()):
            names[f"#/{section}/{name}"] = f"{tool}_{len(names)}"
    if not names:
        return schema

    def redirected(node: Json) -> Json:
        reference = unquote(str(node.get("$ref"))).replace("~1", "/").replace("~0", "~")
        return {**node, "$ref": f"#/$defs/{names[reference]}"} if reference in names else node

    schema = rewrite(schema, redirected)
    definitions = (it for section in sections for it in schema.get(section, {}).values())
    return {**without(schema, *sections), "$defs": dict(zip(names.values(), definitions, strict=True))}


def _widened(node: Json) -> Json:
    rules = []
    if node.pop("uniqueItems", False):
        rules.append("The items must all differ.")
    if "pattern" in node and not _PLAIN_PATTERN.fullmatch(str(node["pattern"])):
        rules.append(f"Must match the regular expression {node.pop('pattern')}")
    if rules:
        node["description"] = " ".join([str(node.get("description", "")), *rules]).lstrip()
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
    if schema is False:
        return {**_ANY_VALUE, "description": "No value is allowed here."}
    return _ANY_VALUE if schema in ({}, True) else schema
