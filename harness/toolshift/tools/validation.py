"""Checks a tool's schema, and a call's arguments against it."""

import json
import re
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs
from pydantic_core import from_json

from toolshift.errors import InvalidTool
from toolshift.limits import MAX_CHECKS_PER_CALL, MAX_CHECKS_PER_VALUE, MAX_SCHEMA_BYTES, MAX_SCHEMA_DEPTH
from toolshift.tools.schema_cost import SchemaCost, has_references
from toolshift_adapters.jsons import Json, dumps, well_formed, without
from toolshift_adapters.lowering.drafts import in_latest_draft, is_draft_3

_KNOWN_DRAFT = re.compile(r"https?://json-schema\.org/draft(-0[67]|/20)")
# Above this, errors are not listed, because the validator copies the value into each failed check's error.
_MOST_CHECKS_EXPLAINED = 25_000
_MOST_PROBLEMS = 5
_LONGEST_PROBLEM = 400


def checked_schema(tool: str, schema: object) -> Json:
    """A private copy of the schema, or `InvalidTool`."""

    def invalid(fault: str) -> InvalidTool:
        return InvalidTool(f"Cannot use the tool {tool!r}: {fault}. Correct its `parameters`.")

    def compiled(form: Json) -> str:
        text = well_formed(json.dumps(form, ensure_ascii=False, allow_nan=False, separators=(",", ":")))
        if len(text) > MAX_SCHEMA_BYTES:
            raise invalid(f"its schema is over {MAX_SCHEMA_BYTES:,} bytes")
        if has_references(text) and SchemaCost(form).is_always_over(MAX_CHECKS_PER_VALUE):
            raise invalid("its references multiply so fast that no call could be checked against it")
        _validator(text)
        return text

    if not isinstance(schema, dict):
        raise invalid(f"its schema must be a JSON Schema object, not {type(schema).__name__}")
    check_size(tool, schema)
    # `$schema` is dropped for draft 4 and for dialects that would have to be fetched, so the latest draft applies.
    as_written = schema if _KNOWN_DRAFT.match(str(schema.get("$schema"))) else without(schema, "$schema")
    try:
        try:
            # A draft 3 schema is converted first, because its rules would be ignored as unknown keywords.
            text = compiled(in_latest_draft(schema) if is_draft_3(schema) else as_written)
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError):
            # Many schemas use an older form than the draft that they name.
            text = compiled(in_latest_draft(schema))
    except jsonschema_rs.ValidationError as error:
        where = f" at {_path(error)}" if error.instance_path else ""
        raise invalid(f"its schema is invalid{where}: {_clipped(error.message)}") from None
    except (TypeError, ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
        raise invalid(f"its schema is invalid: {_clipped(str(error))}") from None
    kinds = schema.get("type", "object")
    if "object" not in (kinds if isinstance(kinds, list) else [kinds]):
        raise invalid(f"arguments come as an object, but its schema has type {kinds!r}")
    copy: Json = from_json(text)
    return copy


def check_size(tool: str, schema: object) -> None:
    """Refuses a schema that is not safe to walk."""
    if isinstance(schema, dict) and _is_too_deep(schema):
        raise InvalidTool(
            f"Cannot use the tool {tool!r:.80}: its schema nests more than {MAX_SCHEMA_DEPTH} levels, or has too many "
            "parts. Simplify it."
        )


def problems_with(arguments: Json, schema: Json) -> list[str]:
    """What is wrong with the arguments, field by field."""
    text, cost = dumps(schema), SchemaCost(schema)
    if has_references(text) and cost.is_over(MAX_CHECKS_PER_CALL, arguments, verdict_only=True):
        return ["arguments: they nest too deeply, or are too many, to be checked against this schema"]
    try:
        validator = _validator(text)
        if validator.is_valid(arguments):
            return []
        if not cost.is_over(_MOST_CHECKS_EXPLAINED, arguments):
            errors = list(islice(validator.iter_errors(arguments), _MOST_PROBLEMS))
        else:
            errors = [] if has_references(text) else _first_error(validator, arguments)
    except ValueError as error:
        return [_clipped(str(error))]
    if not errors:
        return ["arguments: they do not fit the schema, and are too many or too deep to say where"]
    return [f"{_path(error) or 'arguments'}: {_clipped(_explained(error))}" for error in errors]


def _first_error(validator: jsonschema_rs.Validator, arguments: Json) -> list[jsonschema_rs.ValidationError]:
    try:
        validator.validate(arguments)
    except jsonschema_rs.ValidationError as error:
        return [error]
    return []


@lru_cache(maxsize=4096)
def _validator(text: str) -> jsonschema_rs.Validator:
    # The validator is offline, so a `$ref` never causes a fetch. Its regex engine gives up on runaway backtracking.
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


def _clipped(text: str) -> str:
    half = _LONGEST_PROBLEM // 2
    return text if len(text) <= _LONGEST_PROBLEM else f"{text[:half]} … {text[-half:]}"
