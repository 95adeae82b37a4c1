"""What the caller has asked for, by name and pattern. The latest choice that matches a tool holds."""

import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from functools import cache, lru_cache
from operator import itemgetter
from typing import Generic, Self, TypeVar

from toolshift_adapters.transcript.events import Choice, Visibility

T = TypeVar("T")


def is_pattern(text: str) -> bool:
    return "*" in text or "?" in text


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(translate(pattern.replace("[", "[[]")))


def matches(pattern: str, name: str, compiled: Callable[[str], re.Pattern[str]] = _compiled) -> bool:
    if not is_pattern(pattern):
        return pattern == name
    prefix = literal_prefix(pattern)
    return name.startswith(prefix) and (pattern == f"{prefix}*" or bool(compiled(pattern).match(name)))


def literal_prefix(pattern: str) -> str:
    return pattern.partition("*")[0].partition("?")[0]


class _Patterns:
    """Patterns by their literal prefix, so that a name is tried only against those that begin as it does."""

    def __init__(self) -> None:
        self._by_length: dict[int, dict[str, set[str]]] = {}
        # With more patterns than the shared cache holds, each name would have them all compiled anew.
        self._compiled = cache(_compiled)

    def add(self, pattern: str) -> None:
        prefix = literal_prefix(pattern)
        self._by_length.setdefault(len(prefix), {}).setdefault(prefix, set()).add(pattern)

    def matching(self, name: str) -> list[str]:
        near = (it for length, known in self._by_length.items() for it in known.get(name[:length], ()))
        return [pattern for pattern in near if matches(pattern, name, self._compiled)]


class _Rules(Generic[T]):
    def __init__(self) -> None:
        self._names: dict[str, tuple[int, T]] = {}
        self._patterns: dict[str, tuple[int, T]] = {}
        self._index, self._count = _Patterns(), 0

    def set(self, pattern: str, value: T) -> None:
        if pattern == "*":
            self._names, self._patterns, self._index = {}, {}, _Patterns()
        self._count += 1
        (self._patterns if is_pattern(pattern) else self._names)[pattern] = (self._count, value)
        if is_pattern(pattern):
            self._index.add(pattern)

    def get(self, name: str, default: T) -> T:
        latest = self._names.get(name, (0, default))
        for pattern in self._index.matching(name) if self._patterns else ():
            latest = max(latest, self._patterns[pattern], key=itemgetter(0))
        return latest[1]

    def by_name(self, name: str) -> T | None:
        """The latest value that was set for exactly this name, unless a later `*` has cleared it."""
        return self._names.get(name, (0, None))[1]

    def set_to(self, value: T) -> list[str]:
        return [key for rules in (self._names, self._patterns) for key, (_, other) in rules.items() if other == value]


class Choices:
    def __init__(self, made: Iterable[Choice] = ()) -> None:
        self.made: list[Choice] = []
        self._visibilities: _Rules[Visibility] = _Rules()
        self._suspensions: dict[str, list[tuple[int, float]]] = {}
        """The order and end time of each, by name or pattern. An end of 0 is a `resume`, which lifts earlier ones."""
        self._suspended_patterns = _Patterns()
        self._child_scope: _Rules[bool] = _Rules()
        self.served: set[str] = set()
        """The servers, as `name.*`, whose tools are offered unless a choice says otherwise."""
        self.search_version = 0
        """Counts the choices that may make a tool searchable, so that `SearchableCache` knows when it is stale."""
        self._searchable: set[str] = set()
        self._frozen: frozenset[str] = frozenset()
        self.extend(made)

    def copy(self) -> Self:
        return type(self)(self.made)

    def extend(self, choices: Iterable[Choice]) -> None:
        for choice in choices:
            self.made.append(choice)
            self.search_version += choice.standing in ("searchable", "permitted")
            if choice.standing == "searchable":
                self._searchable.add(choice.pattern)
            match choice.standing:
                case "served":
                    self.served.add(choice.pattern)
                case "suspended":
                    self._suspend(choice.pattern, float("inf") if choice.until is None else choice.until)
                case "forbidden" | "permitted":
                    self._child_scope.set(choice.pattern, choice.standing == "permitted")
                case visibility:
                    self._visibilities.set(choice.pattern, visibility)

    def visibility(self, name: str, default: Visibility) -> Visibility:
        return self._visibilities.get(name, default) if self._child_scope.get(name, True) else "hidden"

    def offering(self) -> list[str]:
        """The names and patterns through which a choice may offer a tool."""
        return [*sorted(self.served), *self._visibilities.set_to("offered")]

    def ever_searchable(self) -> frozenset[str]:
        if len(self._frozen) != len(self._searchable):
            self._frozen = frozenset(self._searchable)
        return self._frozen

    def withholds_by_name(self, name: str, now: float) -> bool:
        """Whether a choice withholds exactly this name. Patterns are for the caller's tools, and never match ours."""
        removed = self._visibilities.by_name(name) == "hidden" or self._child_scope.by_name(name) is False
        return removed or any(now < until for _, until in self._suspensions.get(name, ()))

    def is_suspended(self, name: str, now: float) -> bool:
        """A short suspension never cuts a longer one short. Only `resume` does."""
        if not self._suspensions:
            return False
        keys = [name, *self._suspended_patterns.matching(name)]
        in_force = (it for key in keys for it in self._suspensions.get(key, ()) if it[1] == 0 or now < it[1])
        return max(in_force, default=(0, 0))[1] != 0

    def _suspend(self, pattern: str, until: float) -> None:
        earlier = self._suspensions.get(pattern, [])
        kept = (it for it in earlier if not (until == 0 or 0 < it[1] <= until))
        self._suspensions[pattern] = [*kept, (len(self.made), until)]
        if is_pattern(pattern):
            self._suspended_patterns.add(pattern)
