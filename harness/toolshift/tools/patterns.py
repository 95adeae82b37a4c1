"""Puts a time limit on the patterns that pydantic would run in Python's `re`, where one can backtrack for years.

pydantic does that for a compiled pattern, and under `regex_engine="python-re"`. Its own engine takes linear time.
"""

import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticKnownError, SchemaValidator, core_schema

from toolshift.limits import MAX_PATTERN_SECONDS
from toolshift_adapters.jsons import without

# These keys of a core schema hold the application's values, or nothing that validates.
_NOT_SCHEMAS = ("default", "metadata", "serialization", "expected", "members")
_CASES = ("to_lower", "to_upper")

_seconds_left = ContextVar[float]("seconds_left")


class PatternTooSlow(Exception):
    """It is no `ValueError`, so that pydantic does not go on to the next value."""


def json_validator(model: type[BaseModel]) -> Callable[[str], Any]:
    """Validates JSON text as the model does. All the matching for one text shares one time limit."""
    schema = _limited(model.__pydantic_core_schema__, is_python=False)
    if schema == model.__pydantic_core_schema__:
        return model.model_validate_json
    # A nested model would otherwise be checked by the validator of its class, which has the patterns as they were.
    validator = SchemaValidator(schema, _use_prebuilt=False)

    def validate(text: str) -> Any:
        _seconds_left.set(MAX_PATTERN_SECONDS)
        return validator.validate_json(text)

    return validate


def _limited(node: Any, *, is_python: bool) -> Any:
    if type(node) in (list, tuple):
        return type(node)(_limited(item, is_python=is_python) for item in node)
    if not isinstance(node, dict):
        return node
    is_schema = isinstance(node.get("type"), str)
    if is_schema and (engine := node.get("config", node).get("regex_engine")):
        is_python = engine == "python-re"
    pattern = node.get("pattern") if node.get("type") == "str" else None
    if isinstance(pattern, re.Pattern) or (pattern and is_python):
        return _limited_string(node, re.compile(pattern))
    return {
        key: value if is_schema and key in _NOT_SCHEMAS else _limited(value, is_python=is_python)
        for key, value in node.items()
    }


def _limited_string(schema: Any, pattern: re.Pattern[str]) -> core_schema.CoreSchema:
    import regex

    # The two modules give their flags the same names, but not the same numbers.
    flags = sum(getattr(regex, str(flag.name)) for flag in re.RegexFlag(pattern.flags))
    # pydantic matches a string before it changes its case.
    steps: list[Any] = [
        without(schema, "pattern", "ref") | dict.fromkeys(_CASES, False),
        core_schema.no_info_plain_validator_function(partial(_matching, regex.compile(pattern.pattern, flags))),
        core_schema.str_schema(**{key: schema[key] for key in _CASES if key in schema}),
    ]
    return core_schema.chain_schema(steps, ref=schema.get("ref"))


def _matching(pattern: Any, text: str) -> str:
    seconds, began = _seconds_left.get(), time.thread_time()
    try:
        found = pattern.search(text, timeout=max(0, seconds))
    except TimeoutError:
        raise PatternTooSlow(f"{text!r:.80} takes too long to match against {pattern.pattern!r:.200}") from None
    _seconds_left.set(seconds - (time.thread_time() - began))
    if not found:
        raise PydanticKnownError("string_pattern_mismatch", {"pattern": pattern.pattern})
    return text
