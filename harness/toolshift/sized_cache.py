"""A cache that is bounded by size. It holds a store's and the gateway's recent logs, and the tables of openings."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Generic, NamedTuple, TypeVar

from toolshift.timers import Timer

K = TypeVar("K")
V = TypeVar("V")


class _Slot(NamedTuple, Generic[V]):
    value: V
    size: int
    expires: float


class SizedCache(Generic[K, V]):
    """Drops the value that was put longest ago when it is full, and any value `seconds` after it was put.

    The newest value stays even if it alone is over `max_bytes`. `on_drop` is called, under `lock`, for each value
    that leaves, except for one that `put` replaces.
    """

    def __init__(
        self,
        max_bytes: int,
        max_entries: int | None = None,
        seconds: float | None = None,
        on_drop: Callable[[K, V], None] | None = None,
        lock: AbstractContextManager[bool] | None = None,
    ) -> None:
        self.max_bytes = max_bytes
        self._max_entries = math.inf if max_entries is None else max_entries
        self._seconds = math.inf if seconds is None else seconds
        self._on_drop = on_drop
        self._slots: OrderedDict[K, _Slot[V]] = OrderedDict()
        self._bytes = 0
        self._next_sweep = 0.0
        # The lock must be reentrant, since the garbage collector can end an abandoned stream's reply at any point.
        self.lock: AbstractContextManager[bool] = lock or threading.RLock()

    def __len__(self) -> int:
        return len(self._slots)

    def get(self, key: K) -> V | None:
        slot = self._slots.get(key)
        return slot.value if slot else None

    def size_of(self, key: K) -> int:
        slot = self._slots.get(key)
        return slot.size if slot else 0

    def items(self) -> list[tuple[K, V]]:
        """Gives the oldest first."""
        with self.lock:
            return [(key, slot.value) for key, slot in self._slots.items()]

    def put(self, key: K, value: V, size: int) -> None:
        with self.lock:
            self._bytes += size - self.size_of(key)
            self._slots[key] = _Slot(value, size, time.time() + self._seconds)
            self._slots.move_to_end(key)
            self._sweep()

    def drop(self, key: K) -> None:
        with self.lock:
            if slot := self._slots.pop(key, None):
                self._bytes -= slot.size
                if self._on_drop:
                    self._on_drop(key, slot.value)

    def clear(self) -> None:
        with self.lock:
            for key in list(self._slots):
                self.drop(key)

    def _is_over_full(self) -> bool:
        return len(self) > self._max_entries or (len(self) > 1 and self._bytes > self.max_bytes)

    def _sweep(self) -> None:
        with self.lock:
            now = time.time()
            while self._slots:
                key, oldest = next(iter(self._slots.items()))
                if oldest.expires <= now or self._is_over_full():
                    self.drop(key)
                    continue
                if self._next_sweep <= now and oldest.expires < math.inf:
                    self._next_sweep = oldest.expires
                    self._timer = Timer(time.time, oldest.expires, self._sweep)
                return
