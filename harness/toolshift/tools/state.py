"""What stands behind a `ToolSet`: the known tools, the choices made among them, and what is offered as a result."""

import inspect
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import chain
from typing import NamedTuple, Self

from toolshift.arguments import is_seconds
from toolshift.errors import InvalidTool, UnknownTool, UsageError
from toolshift.tools.catalogue import Catalogue, Member, flattened
from toolshift.tools.choices import Choices, is_pattern, matches
from toolshift.tools.index import EMPTY, ToolIndex
from toolshift.tools.search.pool import SearchableCache, SearchPool, SearchPools
from toolshift.tools.search.ranking import Ranker, check_ranker
from toolshift.tools.search.tool import SEARCH_TOOLS, Found, search_tool
from toolshift.tools.sources import ToolSource
from toolshift.tools.tool import Tool, as_tool
from toolshift_adapters.transcript.events import Choice, Visibility
from toolshift_capabilities import ConfigError, nearest

Selector = str | Member | Iterable[str]
"""A name, a pattern with `*` or `?`, a tool, a server, or a list of those."""


class _Entry(NamedTuple):
    tool: Tool
    visibility: Visibility
    source: ToolSource | None


class ToolState:
    """A conversation works on this directly. Users reach it through `ToolSet`, which documents the shared methods."""

    def __init__(self, catalogue: Catalogue, ranker: Ranker | None, search_results: int) -> None:
        self.catalogue = catalogue
        if not isinstance(search_results, int) or search_results < 1:
            raise ConfigError(f"Cannot use search_results={search_results!r:.40}. Give a whole number above 0.")
        self.ranker, self.search_results = ranker, search_results
        if ranker is not None or self.catalogue.given["searchable"]:
            self._check_searchable(self.catalogue)
        self.choices = Choices()
        self.lock = threading.RLock()
        self.allow: Callable[[Tool], bool] | None = None
        self.clock: Callable[[], float] = time.time
        self.recorder: Callable[[Sequence[Choice]], None] | None = None
        """A conversation sets this, so that each choice is logged before it is applied."""
        self.last_offered: Callable[[], Iterable[str]] = tuple
        """A conversation sets this too. It gives the names that the model was last offered."""
        self._late: dict[str, Tool] = {}
        self._sources = dict(self.catalogue.sources)
        self._offers_by_default = True
        self._late_index: ToolIndex | None = EMPTY
        self._wanted: tuple[list[object], list[_Entry]] = ([], [])
        self._pools = SearchPools(self.catalogue)
        self._searchable_cache: SearchableCache | None = None

    def __repr__(self) -> str:
        return f"ToolSet(offered={list(self._on_offer())})"

    @property
    def offered(self) -> list[str]:
        return list(self.on_offer())

    def add(self, *tools: Selector, searchable: bool = False) -> None:
        self._choose(tools, "searchable" if searchable else "offered")

    def remove(self, *tools: Selector) -> None:
        self._commit([Choice(pattern, "hidden") for pattern in self.patterns(tools)])

    def only(self, *tools: Selector) -> None:
        self._choose(tools, "offered", first=[Choice("*", "hidden")])

    def suspend(self, *tools: Selector, seconds: float | None = None) -> None:
        if seconds is not None and not is_seconds(seconds, or_zero=True):
            raise UsageError(f"Cannot suspend tools for {seconds!r} seconds. Give 0 or more, or leave it out.")
        until = None if seconds is None else self.clock() + seconds
        self._commit([Choice(pattern, "suspended", until) for pattern in self.patterns(tools)])

    def resume(self, *tools: Selector) -> None:
        self._commit([Choice(pattern, "suspended", 0) for pattern in self.patterns(tools)])

    def copy(self) -> Self:
        with self.lock:
            clone = copy(self)
            clone.choices, clone.lock, clone.recorder = self.choices.copy(), threading.RLock(), None
            clone.last_offered, clone._late_index = tuple, self._index_of_late()
            clone._late, clone._sources, clone._searchable_cache = dict(self._late), dict(self._sources), None
            return clone

    def for_log(self) -> tuple[Self, list[Choice]]:
        """A copy for a conversation, and the choices that make it offer what this set does.

        The copy offers nothing by default. A conversation's log alone must say what is offered, so that it can be
        restored.
        """
        clone = self.copy()
        clone._offers_by_default = False
        clone.forget_choices()
        given = (Choice(key, "served" if is_pattern(key) else "offered") for key in self._offered_as_given())
        return clone, [*given, *self.choices.made]

    def forget_choices(self) -> None:
        self.choices, self._wanted, self._searchable_cache = Choices(), ([], []), None

    def on_offer(self) -> dict[str, Tool]:
        """The tools that the model may call now. Raises if a server that is needed was never opened."""
        self._check_started()
        return self._on_offer()

    def select(self, predicate: Callable[[Tool], object]) -> list[str]:
        if not callable(predicate) or inspect.iscoroutinefunction(predicate):
            raise UsageError(
                f"Cannot select tools by {predicate!r:.80}. Give a plain function, such as lambda tool: tool.read_only."
            )
        self._check_started()
        with self.lock:
            names = dict.fromkeys(name for index in self._indexes() for name in index.tools)
            known = [entry.tool for name in names if (entry := self._entry(name))]
        return [tool.name for tool in known if predicate(tool)]

    def _check_started(self) -> None:
        with self.lock:
            sources = [(source, self._visibility(f"{name}.*", f"{name}.*")) for name, source in self._sources.items()]
        for source, visibility in sources:
            if visibility != "hidden":
                source.check_started()

    def findable(self) -> dict[str, Tool]:
        """The tools that a search may turn up now."""
        return {name: tool for name in self._pool().tools if (tool := self.usable(name, "searchable"))}

    def search(self, query: str) -> Found:
        if not isinstance(query, str):
            raise UsageError(f"Cannot search for {query!r:.80}. Give a string.")
        added: list[str] = []
        offered: list[str] = []
        for name in self._pool().ranked(query, self.ranker):
            if self.usable(name, "searchable"):
                added.append(name)
            elif len(offered) < self.search_results and self.usable(name):
                offered.append(name)
            if len(added) == self.search_results:
                break
        with self.lock:
            # The matches are checked again, so that a tool that another thread has just removed stays removed.
            added = [name for name in added if self._has_visibility(name, "searchable", "offered")]
            self._commit([Choice(name, "offered") for name in added])
        return Found(added, offered)

    def usable(self, name: str, visibility: Visibility = "offered") -> Tool | None:
        """The tool, if it has that visibility now, is not suspended, is allowed, and its server is up."""
        with self.lock:
            entry = self._entry(name)
        if entry is None and (name, visibility) == (SEARCH_TOOLS, "offered"):
            return search_tool() if self._can_search() else None
        return entry.tool if entry and entry.visibility == visibility and self._is_usable(entry) else None

    def has_any(self) -> bool:
        return bool(self.catalogue.visibilities or self._late or self._sources)

    def knows(self, name: str) -> bool:
        return self._entry(name) is not None

    def patterns(self, selectors: Iterable[Selector]) -> list[str]:
        """A pattern for each selector. Raises `UnknownTool` for one that matches nothing."""
        found = []
        for selector in flattened(selectors):
            if isinstance(selector, ToolSource):
                found.append(f"{selector.name}.*")
            else:
                found.append(self._known_or_logged(selector if isinstance(selector, str) else as_tool(selector).name))
        return found

    def _known_or_logged(self, pattern: str) -> str:
        """Taking a tool away needs no handler, so a worker that lacks the tool goes by the conversation's log."""
        try:
            return self._known(pattern)
        except UnknownTool:
            with self.lock:
                logged = {*self.last_offered(), *(choice.pattern for choice in self.choices.made)} - {"*"}
            is_bare = not self.has_any()
            if any(matches(pattern, it) or (is_bare and matches(it, pattern)) for it in logged):
                return pattern
            if not (is_bare and logged):
                raise
        raise UnknownTool(
            f"No tool that this conversation has offered matches {pattern!r}.{nearest(pattern, sorted(logged))} "
            "For a hidden or searchable tool, restore the conversation with its tools."
        )

    def _choose(self, selectors: Iterable[Selector], visibility: Visibility, first: Sequence[Choice] = ()) -> None:
        given = list(flattened(selectors))
        new = Catalogue.of({visibility: [selector for selector in given if not isinstance(selector, str)]})
        named = [self._known(name) for name in given if isinstance(name, str) and name not in new.tools]
        if visibility == "searchable":
            self._check_searchable(new)
        with self.lock:
            self._commit([*first, *(Choice(pattern, visibility) for pattern in (*named, *new.visibilities))])
            self._late |= new.tools
            self._sources |= new.sources
            self._late_index = None if new.tools else self._late_index
            self._wanted = ([], [])

    def _check_searchable(self, catalogue: Catalogue) -> None:
        check_ranker(self.ranker)
        if catalogue.visibilities.get(SEARCH_TOOLS) == "searchable":
            raise InvalidTool(
                f"Cannot make {SEARCH_TOOLS!r} searchable: it is the name of the tool that searches. "
                "Rename it, or load it with a prefix."
            )

    def _commit(self, choices: Sequence[Choice]) -> None:
        with self.lock:
            (self.recorder or self.choices.extend)(choices)

    def _known(self, pattern: str) -> str:
        with self.lock:
            if pattern == "*" or (not is_pattern(pattern) and self.knows(pattern)):
                return pattern
            indexes = self._indexes()
            sources = [source for name, source in self._sources.items() if pattern.startswith(f"{name}.")]
        # A server's name or pattern passes unmatched, because the server may be down or may list a match later.
        if any(is_pattern(pattern) or not source.available for source in sources):
            return pattern
        if any(index.select([pattern]) for index in indexes) or (pattern == SEARCH_TOOLS and self._pool().groups):
            return pattern
        hint = f" For all of that server's tools, write '{pattern}.*'." if pattern in self._sources else ""
        names = chain.from_iterable(index.tools for index in indexes)
        raise UnknownTool(
            f"No tool matches {pattern!r}.{hint or nearest(pattern, names)} To add a new tool, pass the tool itself."
        )

    def _on_offer(self) -> dict[str, Tool]:
        with self.lock:
            indexes = self._indexes()
            stamp = [len(self.choices.made), *indexes]
            if stamp != self._wanted[0]:
                self._wanted = (stamp, [entry for entry in self._candidates(indexes) if entry.visibility == "offered"])
            wanted = self._wanted[1]
        tools = {entry.tool.name: entry.tool for entry in wanted if self._is_usable(entry)}
        if not self.knows(SEARCH_TOOLS) and self._can_search():
            tools[SEARCH_TOOLS] = search_tool()
        return tools

    def _candidates(self, indexes: Iterable[ToolIndex]) -> Iterator[_Entry]:
        """The tools that may be on offer. The rest of the catalogue is not read, since it can be very large."""
        patterns = [*self._offered_as_given(), *self.choices.offering()]
        names = dict.fromkeys(name for index in indexes for name in index.select(patterns))
        return (entry for name in names if (entry := self._entry(name)))

    def _offered_as_given(self) -> list[str]:
        return self.catalogue.given["offered"] if self._offers_by_default else []

    def _indexes(self) -> list[ToolIndex]:
        return [self.catalogue.index, self._index_of_late(), *(source.index() for source in self._sources.values())]

    def _index_of_late(self) -> ToolIndex:
        self._late_index = self._late_index or ToolIndex(dict(self._late))
        return self._late_index

    def _pool(self) -> SearchPool:
        with self.lock:
            chosen = self.choices.ever_searchable()
            last = self._searchable_cache.pool if self._searchable_cache else None
            return self._pools.get(chosen, self._index_of_late() if chosen else EMPTY, self._sources.values(), last)

    def _can_search(self) -> bool:
        """Whether to offer the search tool. `allow` is asked about the tools that it could find, and not about it."""
        with self.lock:
            if self.choices.withholds_by_name(SEARCH_TOOLS, self.clock()):
                return False
            pool, cached = self._pool(), self._searchable_cache
            if cached is None or (cached.pool, cached.search_version) != (pool, self.choices.search_version):
                cached = self._searchable_cache = SearchableCache(pool, self.choices.search_version)
        return cached.any(
            lambda name: self._has_visibility(name, "searchable"), lambda name: bool(self.usable(name, "searchable"))
        )

    def _has_visibility(self, name: str, *visibilities: Visibility) -> bool:
        with self.lock:
            entry = self._entry(name)
        return entry is not None and entry.visibility in visibilities

    def _entry(self, name: str) -> _Entry | None:
        tool, source, key = self._late.get(name) or self.catalogue.tools.get(name), None, name
        if tool is None:
            listed = ((it, it.tools()) for it in self._sources.values())
            source, tool = next(((it, tools[name]) for it, tools in listed if name in tools), (None, None))
            if source is None or tool is None:
                return None
            key = f"{source.name}.*"
        return _Entry(tool, self._visibility(name, key), source)

    def _visibility(self, name: str, key: str) -> Visibility:
        default = self.catalogue.visibilities.get(key, "hidden")
        if key in self.choices.served:
            default = "offered"
        elif default == "offered" and not self._offers_by_default:
            default = "hidden"
        return self.choices.visibility(name, default)

    def _is_usable(self, entry: _Entry) -> bool:
        if (entry.source and not entry.source.available) or self.choices.is_suspended(entry.tool.name, self.clock()):
            return False
        return self.is_allowed(entry.tool)

    def is_allowed(self, tool: Tool) -> bool:
        if self.allow is None:
            return True
        verdict = self.allow(tool)
        if inspect.iscoroutine(verdict):
            verdict.close()
            raise UsageError("Cannot use an async function as `allow`. Load permissions first, and test them here.")
        return bool(verdict)
