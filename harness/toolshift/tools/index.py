"""A fixed group of tools, with cached pattern matches, so that a request need not scan them all."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache, partial

from toolshift.tools.choices import is_pattern, matches
from toolshift.tools.tool import Tool


class ToolIndex:
    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self.tools = tools
        self.matching = lru_cache(maxsize=256)(partial(_matching, tools))

    def select(self, patterns: Iterable[str]) -> list[str]:
        """The names that match any of these names and patterns, in the order they were given."""
        positions = self._positions
        names: set[str] = set()
        for pattern in patterns:
            if is_pattern(pattern):
                names.update(self.matching(pattern))
            elif pattern in positions:
                names.add(pattern)
        return sorted(names, key=positions.__getitem__)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.tools)}


def _matching(tools: Mapping[str, Tool], pattern: str) -> tuple[str, ...]:
    return tuple(name for name in tools if matches(pattern, name))


EMPTY = ToolIndex({})
