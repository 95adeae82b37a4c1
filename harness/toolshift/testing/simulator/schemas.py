"""Walking JSON Schemas, for the providers' strict modes."""

import re
from collections.abc import Iterator
from typing import Any

from .wire import Json

LOOKAROUND = re.compile(r"\(\?<?[=!]")
NAMED_CHILDREN = ("properties", "$defs", "definitions", "patternProperties")
OTHER_CHILDREN = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties", "not")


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
