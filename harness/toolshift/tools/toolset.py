"""Which tools a conversation offers, and the ways to change that."""

import inspect
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self

from toolshift.errors import UnknownTool, UsageError
from toolshift.tools.catalogue import Catalogue, Member, flattened
from toolshift.tools.choices import Choices, is_pattern, matches
from toolshift.tools.sources import ToolSource
from toolshift.tools.tool import Tool, as_tool
from toolshift_adapters.transcript.events import Choice, Standing
from toolshift_capabilities import nearest

Selector = str | Member | Iterable[str]
"""A name, a pattern with `*` or `?`, a tool, a server, or a list of those."""


class _Entry(NamedTuple):
    tool: Tool
    standing: Standing
    source: ToolSource | None


class ToolSet:
    """`tools` are offered, `hidden` ones wait for `add`, and `searchable` ones wait for the model to find them."""

    def __init__(self, tools: Member = (), *, hidden: Member = (), searchable: Member = ()) -> None:
        self.catalogue = Catalogue.of({"offered": tools, "hidden": hidden, "searchable": searchable})
        self.choices = Choices()
        self.lock = threading.RLock()
        self.allow: Callable[[Tool], bool] | None = None
        self.clock: Callable[[], float] = time.time
        self.recorder: Callable[[Sequence[Choice]], None] | None = None
        """Set by a conversation, which logs each choice and then applies it."""
        self._late: dict[str, Tool] = {}
        self._sources = dict(self.catalogue.sources)
        self._offers_by_default = True
        self._wanted: tuple[list[object], list[_Entry]] = ([], [])

    def __repr__(self) -> str:
        return f"ToolSet(offered={self.offered})"

    @property
    def offered(self) -> list[str]:
        """The names that the model may call now."""
        return list(self.on_offer())

    def add(self, *tools: Selector, searchable: bool = False) -> None:
        """Offers known tools, by name or pattern, and new ones. A new definition of a name redefines it."""
        self._choose(tools, "searchable" if searchable else "offered")

    def remove(self, *tools: Selector) -> None:
        """Withdraws tools, from search too, until they are added again."""
        self._commit([Choice(pattern, "hidden") for pattern in self.patterns(tools)])

    def only(self, *tools: Selector) -> None:
        """Offers exactly these."""
        self._choose(tools, "offered", first=[Choice("*", "hidden")])

    def suspend(self, *tools: Selector, seconds: float | None = None) -> None:
        """Withdraws tools for a while, or until `resume`. Then only those that are still wanted come back."""
        if seconds is not None and not 0 <= seconds < float("inf"):
            raise UsageError(f"Cannot suspend tools for {seconds} seconds. Give 0 or more, or leave it out.")
        until = None if seconds is None else self.clock() + seconds
        self._commit([Choice(pattern, "suspended", until) for pattern in self.patterns(tools)])

    def resume(self, *tools: Selector) -> None:
        """Ends a suspension."""
        self.suspend(*tools, seconds=0)

    def copy(self) -> Self:
        with self.lock:
            twin = copy(self)
            twin.choices, twin.lock, twin.recorder = self.choices.copy(), threading.RLock(), None
            twin._late, twin._sources = dict(self._late), dict(self._sources)
            return twin

    def for_log(self) -> tuple[Self, list[Choice]]:
        """A copy in which only choices offer tools, so that a log of them can; and the choices that match this set."""
        twin = self.copy()
        twin._offers_by_default = False
        twin.forget_choices()
        given = self.catalogue.standings.items() if self._offers_by_default else ()
        return twin, [*(Choice(key, "offered") for key, standing in given if standing == "offered"), *self.choices.made]

    def forget_choices(self) -> None:
        self.choices, self._wanted = Choices(), ([], [])

    def on_offer(self) -> dict[str, Tool]:
        with self.lock:
            # Working out what is wanted reads the whole catalogue, so it is done only after a change.
            stamp = [len(self.choices.made), *(source.tools() for source in self._sources.values())]
            if stamp != self._wanted[0]:
                self._wanted = (stamp, [entry for entry in self._entries() if entry.standing == "offered"])
            wanted = self._wanted[1]
        return {entry.tool.name: entry.tool for entry in wanted if self._is_usable(entry)}

    def findable(self) -> dict[str, Tool]:
        """The tools that a search may turn up now."""
        with self.lock:
            entries = [entry for entry in self._entries() if entry.standing == "searchable"]
        return {entry.tool.name: entry.tool for entry in entries if self._is_usable(entry)}

    def usable(self, name: str, standing: Standing = "offered") -> Tool | None:
        """The tool, if at this moment it has that standing and nothing keeps it back."""
        with self.lock:
            entry = self._entry(name)
        return entry.tool if entry and entry.standing == standing and self._is_usable(entry) else None

    def knows(self, name: str) -> bool:
        return self._entry(name) is not None

    def patterns(self, selectors: Iterable[Selector]) -> list[str]:
        """A pattern for each selector. Raises `UnknownTool` for one that matches nothing."""
        found = []
        for selector in flattened(selectors):
            if isinstance(selector, ToolSource):
                found.append(f"{selector.name}.*")
            else:
                found.append(self._known(selector if isinstance(selector, str) else as_tool(selector).name))
        return found

    def _choose(self, selectors: Iterable[Selector], standing: Standing, first: Sequence[Choice] = ()) -> None:
        given = list(flattened(selectors))
        new = Catalogue.of({standing: [selector for selector in given if not isinstance(selector, str)]})
        named = [self._known(name) for name in given if isinstance(name, str) and name not in new.tools]
        with self.lock:
            self._commit([*first, *(Choice(pattern, standing) for pattern in (*named, *new.standings))])
            self._late |= new.tools
            self._sources |= new.sources
            self._wanted = ([], [])

    def _commit(self, choices: Sequence[Choice]) -> None:
        with self.lock:
            (self.recorder or self.choices.extend)(choices)

    def _known(self, pattern: str) -> str:
        with self.lock:
            if not is_pattern(pattern) and self.knows(pattern):
                return pattern
            names = list(self._names())
            # A server may list a match later, or be down just now.
            source = self._sources.get(pattern.partition(".")[0])
        if pattern == "*" or (source and (is_pattern(pattern) or not source.available)):
            return pattern
        if any(matches(pattern, name) for name in names):
            return pattern
        hint = f" For all of that server's tools, write '{pattern}.*'." if pattern in self._sources else ""
        raise UnknownTool(
            f"No tool matches {pattern!r}.{hint or nearest(pattern, names)} To add a new tool, pass the tool itself."
        )

    def _names(self) -> Iterator[str]:
        listed = (name for source in self._sources.values() for name in source.tools())
        return iter(dict.fromkeys([*self.catalogue.tools, *self._late, *listed]))

    def _entries(self) -> Iterator[_Entry]:
        return (entry for name in self._names() if (entry := self._entry(name)))

    def _entry(self, name: str) -> _Entry | None:
        tool, source, key = self._late.get(name) or self.catalogue.tools.get(name), None, name
        if tool is None:
            listed: Iterable[tuple[ToolSource, Mapping[str, Tool]]] = (
                (it, it.tools()) for it in self._sources.values()
            )
            source, tool = next(((it, tools[name]) for it, tools in listed if name in tools), (None, None))
            if source is None or tool is None:
                return None
            key = f"{source.name}.*"
        default = self.catalogue.standings.get(key, "hidden")
        if default == "offered" and not self._offers_by_default:
            default = "hidden"
        return _Entry(tool, self.choices.standing(name, default), source)

    def _is_usable(self, entry: _Entry) -> bool:
        if (entry.source and not entry.source.available) or self.choices.is_suspended(entry.tool.name, self.clock()):
            return False
        return self.is_allowed(entry.tool)

    def is_allowed(self, tool: Tool) -> bool:
        verdict = self.allow is None or self.allow(tool)
        if inspect.iscoroutine(verdict):
            verdict.close()
            raise UsageError("Cannot use an async function as `allow`. Load permissions first, and test them here.")
        return bool(verdict)
