"""A fixed group of tools, with cached pattern matches, so that a request need not scan them all."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, lru_cache, partial

from toolshift.tools.choices import is_pattern, literal_prefix, matches
from toolshift.tools.tool import Tool


class ToolIndex:
    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self.tools = tools
        self._matching = lru_cache(maxsize=256)(partial(_matching, cache(partial(sorted, tools))))

    def select(self, patterns: Iterable[str]) -> list[str]:
        """The names that match any of these names and patterns, in the order they were given."""
        positions = self._positions
        names: set[str] = set()
        for pattern in patterns:
            if is_pattern(pattern):
                names.update(self._matching(pattern))
            elif pattern in positions:
                names.add(pattern)
        return sorted(names, key=positions.__getitem__)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.tools)}


def _matching(sorted_names: Callable[[], list[str]], pattern: str) -> tuple[str, ...]:
    names, prefix = sorted_names(), literal_prefix(pattern)
    start, stop = (find(names, prefix, key=lambda name: name[: len(prefix)]) for find in (bisect_left, bisect_right))
    return tuple(name for name in names[start:stop] if matches(pattern, name))


EMPTY = ToolIndex({})
