"""The root of every error that toolshift raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class ToolshiftError(Exception):
    """Something that toolshift was asked to do cannot be done."""


class ConfigError(ToolshiftError):
    """A provider, model, option or settings file is wrong."""


def nearest(name: str, candidates: Iterable[str]) -> str:
    """A sentence to append to an error, " Did you mean 'x'?", or "" if no candidate is close."""
    by_folded_name = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name.casefold(), by_folded_name, n=1)
    return f" Did you mean {by_folded_name[matches[0]]!r}?" if matches else ""
