"""The tools that were ever searchable, with their index.

Conversations differ in what they have found, removed or may use. They filter the ranking, and so share the index.
"""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Generic, TypeVar

from toolshift.tools.catalogue import Catalogue
from toolshift.tools.index import ToolIndex
from toolshift.tools.search.ranking import Index, Ranker, keywords
from toolshift.tools.sources import ToolSource
from toolshift.tools.tool import Tool
from toolshift_capabilities import ConfigError

T = TypeVar("T")
Group = tuple[ToolSource | None, Sequence[str]]
Selection = tuple[ToolSource | None, ToolIndex, Iterable[str]]

LONGEST_QUERY = 2_000
_KEPT = 8
_WORD = re.compile(r"\w+(?:[./-]\w+)*")


class _LruCache(Generic[T]):
    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
            self._values.move_to_end(key)
            if len(self._values) > _KEPT:
                self._values.popitem(last=False)
            return self._values[key]


class _LazyIndex:
    """An index that the first search builds. Searches that come meanwhile wait for it."""

    def __init__(self, ranker: Ranker, tools: Sequence[Tool]) -> None:
        self._ranker, self._tools = ranker, tools
        self._index: Index | None = None
        self._lock = threading.Lock()

    def built(self) -> Index:
        with self._lock:
            if self._index is None:
                self._index = self._ranker(self._tools)
            return self._index


# Indexes are keyed by their tools, so that sets that are made separately from one list share an index too.
_indexes: _LruCache[_LazyIndex] = _LruCache()


class SearchPool:
    def __init__(self, key: Hashable, indexes: Iterable[Selection]) -> None:
        self.key = key
        self.groups: list[Group] = []
        self.tools: dict[str, Tool] = {}
        self._indexes: dict[int, _LazyIndex] = {}
        for source, index, patterns in indexes:
            if names := index.select(patterns):
                self.groups.append((source, names))
                self.tools |= {name: index.tools[name] for name in names if not source or name not in self.tools}

    def ranked(self, query: str, ranker: Ranker | None) -> Iterator[str]:
        """Each match once, best first. Tools that the query names come ahead of the ranker's."""
        query = query[:LONGEST_QUERY].encode(errors="replace").decode().strip()
        if not self.tools or not any(map(str.isalnum, query)):
            return
        words = (query, *(word for word in _WORD.findall(query) if not word.isalnum()))
        seen = dict.fromkeys(name for word in words if (name := self._folded_names.get(word.casefold())))
        yield from seen
        for name in self._index(keywords if ranker is None else ranker)(query):
            if not isinstance(name, str):
                raise ConfigError(f"Cannot search: the ranker gave a {type(name).__name__}. Have it give tool names.")
            if name in self.tools and name not in seen:
                seen[name] = None
                yield name

    @cached_property
    def _folded_names(self) -> dict[str, str]:
        return {name.casefold(): name for name in self.tools}

    def _index(self, ranker: Ranker) -> Index:
        if id(ranker) not in self._indexes:
            tools = tuple(self.tools.values())
            self._indexes[id(ranker)] = _indexes.get((id(ranker), tools), lambda: _LazyIndex(ranker, tools))
        return self._indexes[id(ranker)].built()


class SearchPools:
    """A set's recent pools. Its copies share them."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._recent: _LruCache[SearchPool] = _LruCache()

    def get(
        self, chosen: frozenset[str], late: ToolIndex, sources: Iterable[ToolSource], last: SearchPool | None
    ) -> SearchPool:
        listed = tuple((source, source.index()) for source in sources)
        key = (chosen, late, *(index for _, index in listed))
        if last and last.key == key:
            return last
        return self._recent.get(key, lambda: SearchPool(key, self._indexes(chosen, late, listed)))

    def _indexes(
        self, chosen: frozenset[str], late: ToolIndex, listed: Iterable[tuple[ToolSource, ToolIndex]]
    ) -> Iterator[Selection]:
        catalogue = self._catalogue
        given = (key for key in catalogue.given["searchable"] if key in catalogue.tools)
        yield None, catalogue.index, [*given, *chosen]
        yield None, late, chosen
        for source, index in listed:
            is_searchable = catalogue.visibilities.get(f"{source.name}.*") == "searchable"
            yield source, index, ["*"] if is_searchable else chosen


class SearchableCache:
    """Answers whether a conversation has anything left to find. Each request asks, so it avoids a full scan."""

    def __init__(self, pool: SearchPool, search_version: int) -> None:
        self.pool, self.search_version = pool, search_version
        self._groups = list(pool.groups)
        self._last_findable: str | None = None

    def any(self, is_searchable: Callable[[str], bool], is_findable: Callable[[str], bool]) -> bool:
        if self._last_findable is not None and is_findable(self._last_findable):
            return True
        for position, (source, names) in enumerate(self._groups):
            if source is None or source.available:
                self._last_findable = next(filter(is_findable, names), None)
                if self._last_findable is not None:
                    return True
                # Tools that are no longer searchable are dropped. A choice that could undo that replaces this cache.
                self._groups[position] = (source, list(filter(is_searchable, names)))
        return False
