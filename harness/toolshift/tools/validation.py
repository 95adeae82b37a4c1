"""Checks a tool's schema, and a call's arguments against it."""

import json
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs
from pydantic_core import from_json

from toolshift.errors import InvalidTool
from toolshift.limits import MAX_SCHEMA_BYTES, MAX_SCHEMA_DEPTH
from toolshift_adapters.jsons import Json, dumps, well_formed

_MOST_PROBLEMS = 5
_LONGEST_PROBLEM = 400


def checked_schema(tool: str, schema: object) -> Json:
    """A private copy of the schema, or `InvalidTool`."""

    def invalid(fault: str) -> InvalidTool:
        return InvalidTool(f"Cannot use the tool {tool!r}: {fault}. Correct its `parameters`.")

    if not isinstance(schema, dict):
        raise invalid(f"its schema must be a JSON Schema object, not {type(schema).__name__}")
    if _is_too_deep(schema):
        raise invalid(f"its schema nests more than {MAX_SCHEMA_DEPTH} levels or has too many parts")
    try:
        text = well_formed(json.dumps(schema, ensure_ascii=False, allow_nan=False, separators=(",", ":")))
        if len(text) > MAX_SCHEMA_BYTES:
            raise invalid(f"its schema is over {MAX_SCHEMA_BYTES:,} bytes")
        _validator(text)
    except jsonschema_rs.ValidationError as error:
        raise invalid(f"its schema is invalid{_where(error)}: {_clipped(error.message)}") from None
    except (TypeError, ValueError, jsonschema_rs.ReferencingError) as error:
        raise invalid(f"its schema is invalid: {_clipped(str(error))}") from None
    kinds = schema.get("type", "object")
    if "object" not in (kinds if isinstance(kinds, list) else [kinds]):
        raise invalid(f"arguments come as an object, but its schema has type {kinds!r}")
    copy: Json = from_json(text)
    return copy


def problems_with(arguments: Json, schema: Json) -> list[str]:
    """What is wrong with the arguments, field by field."""
    try:
        errors = list(islice(_validator(dumps(schema)).iter_errors(arguments), _MOST_PROBLEMS))
    except ValueError as error:
        return [_clipped(str(error))]
    return [f"{_path(error) or 'arguments'}: {_clipped(_explained(error))}" for error in errors]


@lru_cache(maxsize=4096)
def _validator(text: str) -> jsonschema_rs.Validator:
    # Offline, so a `$ref` never causes a fetch. The regex engine gives up on runaway backtracking.
    return jsonschema_rs.validator_for(from_json(text), offline=True, validate_formats=False)


def _is_too_deep(value: Any) -> bool:
    level, seen = [value], 0
    for _ in range(MAX_SCHEMA_DEPTH):
        children = (item for node in level for item in (node.values() if isinstance(node, dict) else node))
        level = [item for item in islice(children, MAX_SCHEMA_BYTES) if isinstance(item, dict | list | tuple)]
        seen += len(level)
        if not level or seen > MAX_SCHEMA_BYTES // 2:
            break
    return bool(level)


def _explained(error: jsonschema_rs.ValidationError) -> str:
    """The library's message, with the allowed values in full and each alternative's own fault."""
    if (options := getattr(error.kind, "options", None)) is not None:
        return f"{dumps(error.instance)[:80]} is not one of {dumps(options)}"
    if (branches := getattr(error.kind, "context", None)) and all(branches):
        return "; or ".join(_explained(branch[0]) for branch in branches[:_MOST_PROBLEMS])
    return error.message


def _path(error: jsonschema_rs.ValidationError) -> str:
    return ".".join(map(str, error.instance_path))


def _where(error: jsonschema_rs.ValidationError) -> str:
    return f" at {_path(error)}" if error.instance_path else ""


def _clipped(text: str) -> str:
    half = _LONGEST_PROBLEM // 2
    return text if len(text) <= _LONGEST_PROBLEM else f"{text[:half]} … {text[-half:]}"
