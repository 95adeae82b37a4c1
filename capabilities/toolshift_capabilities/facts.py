"""Facts are values of `Profile` fields. This module checks them and ties them to their evidence."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin

from .errors import ConfigError, nearest
from .profile import Profile

EvidenceKind = Literal["docs", "sdk", "recorded", "reported", "unverified", "probe", "override"]

FACT_TYPES: Mapping[str, Any] = {field.name: field.type for field in fields(Profile)}


@dataclass(frozen=True, slots=True)
class Evidence:
    """How a fact is known, and when that was last checked."""

    kind: EvidenceKind
    date: datetime.date
    note: str | None = None


def check_fact(name: object, value: object) -> Any:
    """The value as `Profile` holds it. Raises `ConfigError` if the name or the value is not one that it takes."""
    if not isinstance(name, str) or name not in FACT_TYPES:
        hint = nearest(str(name), [*FACT_TYPES, "model"]) or f" The facts are: {', '.join(FACT_TYPES)}."
        raise ConfigError(f"There is no capability fact named {name!r}.{hint}")
    if isinstance(value, list):
        value = tuple(value)
    fits, expected = _compare(value, FACT_TYPES[name])
    if not fits:
        raise ConfigError(f"The fact {name!r} must be {expected}, not {value!r}.")
    return value


def _compare(value: object, kind: Any) -> tuple[bool, str]:
    """Whether the value is of the annotated type, and that type in words."""
    if kind is bool:
        return isinstance(value, bool), "true or false"
    if kind is int:
        return type(value) is int and value >= 0, "a whole number, 0 or more"
    if kind is str:
        return isinstance(value, str) and bool(value), "a name"
    if get_origin(kind) is Literal:
        return value in get_args(kind), "one of " + ", ".join(map(repr, get_args(kind)))
    if get_origin(kind) is tuple:
        return isinstance(value, tuple) and all(isinstance(item, str) for item in value), "a list of strings"
    present, _ = get_args(kind)  # The one remaining form is `X | None`.
    fits, expected = _compare(value, present)
    return fits or value is None, expected
