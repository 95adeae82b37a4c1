"""An upper bound on the work of validating against a schema, which references can make grow exponentially."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, starmap
from typing import Any

from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.references import named_parts, objects_in, target_of

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_LISTS = ("allOf", "anyOf", "oneOf")
_SINGLE = ("not", "if", "then", "else")
_MAPS = ("dependentSchemas", "dependencies")
_UNEVALUATED = frozenset({"unevaluatedProperties", "unevaluatedItems"})
_OF_EACH_ITEM = ("items", "additionalItems", "contains", "unevaluatedItems")


class _OverLimit(Exception):
    pass


def has_references(text: str) -> bool:
    return any(f'"{keyword}"' in text for keyword in _REFERENCES)


class SchemaCost:
    """Counts pairs of a subschema and a value, as if no check ever ended early."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._found: dict[int, list[Json]] = {}

    def is_over(self, limit: int, value: Any, *, verdict_only: bool = False) -> bool:
        """Whether validating `value` could take more than `limit` checks.

        `verdict_only` means that no errors are listed. The validator then checks each array or object only once against
        a reference's target.
        """
        # The validator remembers nothing if the schema uses `unevaluatedProperties` or `unevaluatedItems`.
        remembers = verdict_only and not any(it.keys() & _UNEVALUATED for it in objects_in(self._root))
        return self._any_over(limit, [self._root], value, remembers=remembers)

    def is_always_over(self, limit: int) -> bool:
        """Whether some part of the schema is over the limit even for an empty value."""
        return self._any_over(limit, list(objects_in(self._root)), None)

    def _any_over(self, limit: int, schemas: list[Json], value: Any, *, remembers: bool = False) -> bool:
        counts: dict[tuple[int, int], int] = {}
        remembered = 0

        def count(schema: Any, value: Any) -> int:
            if not isinstance(schema, dict):
                return int(schema is False)
            if (key := (id(schema), id(value))) not in counts:
                counts[key] = total = _own_checks(schema)
                parts = (*((it, value) for it in _in_place(schema)), *_inside(schema, value))
                is_remembered = remembers and isinstance(value, dict | list)
                referred = ((it, value) for it in self._referred(schema))
                for more in chain(starmap(count, parts), starmap(count_once if is_remembered else count, referred)):
                    if (total := total + more) + remembered > limit:
                        raise _OverLimit
                # To know what was left unevaluated, everything is checked a second time.
                counts[key] = total * (2 if schema.keys() & _UNEVALUATED else 1)
            return counts[key]

        def count_once(schema: Json, value: Any) -> int:
            nonlocal remembered
            if (id(schema), id(value)) not in counts:
                checks = count(schema, value)
                remembered += checks
            return 1

        try:
            return any(count(schema, value) + remembered > limit for schema in schemas)
        except (_OverLimit, RecursionError):
            return True

    def _referred(self, schema: Json) -> list[Json]:
        if id(schema) not in self._found:
            references = (schema[key] for key in _REFERENCES if isinstance(schema.get(key), str))
            self._found[id(schema)] = [it for reference in references for it in self._targets(reference)]
        return self._found[id(schema)]

    def _targets(self, reference: str) -> list[Json]:
        """Every subschema that the reference might mean, since the true one depends on the `$id`s around it."""
        address, _, fragment = reference.partition("#")
        if fragment and not fragment.startswith("/"):
            return self._named.get(f"#{fragment}", [])
        name = address.rpartition("/")[2]
        resources = self._named.get(name, [self._root]) if address else self._resources
        return [target for resource in resources if (target := target_of(f"#{fragment}", resource))]

    @cached_property
    def _named(self) -> dict[str, list[Json]]:
        return named_parts(self._root)

    @cached_property
    def _resources(self) -> list[Json]:
        inner = (part for name, parts in self._named.items() if not name.startswith("#") for part in parts)
        return [self._root, *(part for part in inner if part is not self._root)]


def _own_checks(schema: Json) -> int:
    """Each missing name is an error of its own, and an error about an `enum` holds a copy of it."""
    required, options = (len(it) if isinstance(it, list) else 0 for it in map(schema.get, ("required", "enum")))
    return 1 + required + options // 10


def _in_place(schema: Json) -> list[Any]:
    """The subschemas that the same value is checked against, apart from references."""
    found = [schema[key] for key in _SINGLE if key in schema]
    found += (it for key in _LISTS if isinstance(schema.get(key), list) for it in schema[key])
    found += (it for key in _MAPS for it in _map(schema, key).values())
    return found


def _inside(schema: Json, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each member of the value, with each subschema that may be applied to it."""
    if isinstance(value, dict):
        listed, by_pattern = (_map(schema, key) for key in ("properties", "patternProperties"))
        for name, member in value.items():
            yield listed.get(name, schema.get("additionalProperties")), member
            yield from ((it, member) for it in (*by_pattern.values(), schema.get("unevaluatedProperties")))
            yield schema.get("propertyNames"), name
    elif isinstance(value, list):
        for key in ("prefixItems", "items"):
            yield from zip(schema[key], value, strict=False) if isinstance(schema.get(key), list) else ()
        yield from ((schema[key], item) for key in _OF_EACH_ITEM if key in schema for item in value)


def _map(schema: Json, key: str) -> Json:
    return found if isinstance(found := schema.get(key), dict) else {}
