"""A dict that keeps its values sorted into groups, so that a change to one tool need not read all the others."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class GroupedRows(dict[str, T], Generic[T]):
    """Change it only through `put` and `drop`. Each group is in the order of the dict."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[int, tuple[str, ...]]] = {}
        self._groups: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        self._added = 0

    def put(self, key: str, row: T, groups: Iterable[str]) -> None:
        self._added += 1
        place = self._ungroup(key) if key in self else self._added
        self[key], self._places[key] = row, (place, groups := tuple(groups))
        for group in groups:
            insort(self._groups[group], (place, key))

    def drop(self, key: str) -> None:
        self._ungroup(key)
        del self[key]

    def has(self, group: str) -> bool:
        return bool(self._groups.get(group))

    def last_first(self, group: str) -> Iterator[T]:
        return (self[key] for _, key in reversed(self._groups.get(group, ())))

    def copy(self) -> "GroupedRows[T]":
        clone: GroupedRows[T] = GroupedRows()
        clone.update(self)
        clone._places, clone._added = dict(self._places), self._added
        clone._groups.update((group, [*members]) for group, members in self._groups.items())
        return clone

    def _ungroup(self, key: str) -> int:
        place, groups = self._places.pop(key)
        for group in groups:
            del self._groups[group][bisect_left(self._groups[group], (place, key))]
        return place
