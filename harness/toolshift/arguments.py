"""Checks of what a program passes in, for the mistakes that would otherwise show late or not at all."""

import math
from types import UnionType

from toolshift_capabilities import ConfigError


def expect(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    """The value stays out of the message, since it may be a key."""
    if not isinstance(value, kind):
        raise ConfigError(f"Cannot use a {type(value).__name__} as {name}. Give {wanted}.")


def expect_flag(name: str, value: object) -> None:
    """Settings often come from text, and "false" is true."""
    expect(name, value, bool, "True or False")


def is_seconds(value: object, *, or_zero: bool = False) -> bool:
    return isinstance(value, int | float) and value < math.inf and (value >= 0 if or_zero else value > 0)
