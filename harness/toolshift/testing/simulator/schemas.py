"""Walking and checking JSON Schemas, as the providers do."""

import re
from collections.abc import Iterator
from typing import Any

import jsonschema_rs

from .wire import Json

LOOKAROUND = re.compile(r"\(\?<?[=!]")
NAMED_CHILDREN = ("properties", "$defs", "definitions", "patternProperties")
OTHER_CHILDREN = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties", "not")
_DRAFT_2020 = jsonschema_rs.validator_for({"$ref": "https://json-schema.org/draft/2020-12/schema"}, offline=True)


def is_draft_2020(schema: Json) -> bool:
    """Whether it is valid in that draft, whichever draft it names."""
    return _DRAFT_2020.is_valid(schema)


def dangling_reference(schema: Json) -> str | None:
    """A reference to a definition that is not there, if there is one."""
    known = {f"#/{key}/{name}" for key in ("$defs", "definitions") for name in schema.get(key, ())}
    references = (str(node.get("$ref")) for _, node in subschemas(schema))
    return next((it for it in references if re.fullmatch(r"#/(\$defs|definitions)/\w+", it) and it not in known), None)


def subschemas(schema: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Json]]:
    if not isinstance(schema, dict):
        return
    yield path, schema
    for keyword in NAMED_CHILDREN:
        for name, child in (schema.get(keyword) or {}).items():
            yield from subschemas(child, (*path, keyword, name))
    for keyword in OTHER_CHILDREN:
        children = schema.get(keyword)
        if isinstance(children, list):
            for index, child in enumerate(children):
                yield from subschemas(child, (*path, keyword, str(index)))
        elif children:
            yield from subschemas(children, (*path, keyword))


def has_type(schema: Json, name: str) -> bool:
    declared = schema.get("type")
    return declared == name or (isinstance(declared, list) and name in declared)


def reference_cycle(schema: Json) -> list[str] | None:
    """A chain of definitions that leads back to its start, if there is one."""
    definitions = {"#": {key: schema[key] for key in schema if key not in ("$defs", "definitions")}}
    definitions |= {**schema.get("definitions", {}), **schema.get("$defs", {})}
    cleared: set[str] = set()

    def follow(chain: list[str]) -> list[str] | None:
        for _, node in subschemas(definitions.get(chain[-1])):
            target = str(node.get("$ref", "")).rpartition("/")[2]
            if target in chain:
                return [*chain[chain.index(target) :], target]
            if target and target not in cleared and (cycle := follow([*chain, target])):
                return cycle
        cleared.add(chain[-1])
        return None

    return follow(["#"])
