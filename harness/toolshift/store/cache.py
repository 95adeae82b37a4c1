"""The logs that this worker has lately written, parsed and rendered, so that opening one reads only what is new."""

import threading
import time
from collections.abc import Mapping
from typing import NamedTuple

from toolshift.timers import Timer
from toolshift_adapters.lowering.renderer import Renderer
from toolshift_adapters.transcript.events import Event

# This is also how long a conversation can stay in memory here after another worker has deleted it.
KEPT_SECONDS = 600
# Parsed events take about this many bytes for each character of their JSON, and each rendering takes one more.
_BYTES_PER_CHARACTER = 3


class CachedLog(NamedTuple):
    """Events never change. The renderers are never used, only copied."""

    number: int
    events: tuple[Event, ...]
    renderers: Mapping[int, Renderer]
    characters: int

    @property
    def size(self) -> int:
        return self.characters * (_BYTES_PER_CHARACTER + len(self.renderers))


class RecentLogs:
    def __init__(self, limit: int) -> None:
        self._limit, self._size = limit, 0
        self._logs: dict[str, tuple[float, CachedLog]] = {}
        """Each with the time when it goes, the soonest first."""
        # The lock is reentrant, because the garbage collector can end an abandoned stream's reply at any point.
        self._lock = threading.RLock()
        self._next_sweep = 0.0

    def get(self, id: str) -> CachedLog | None:
        return self._logs.get(id, (0, None))[1]

    def put(self, id: str, log: CachedLog) -> None:
        with self._lock:
            self.drop(id)
            if log.size <= self._limit:
                self._logs[id] = time.time() + KEPT_SECONDS, log
                self._size += log.size
                self._sweep()

    def drop(self, id: str) -> None:
        with self._lock:
            if gone := self._logs.pop(id, None):
                self._size -= gone[1].size

    def clear(self) -> None:
        with self._lock:
            self._logs, self._size = {}, 0

    def _sweep(self) -> None:
        with self._lock:
            now = time.time()
            while self._logs:
                id, (until, _) = next(iter(self._logs.items()))
                if until > now and self._size <= self._limit:
                    if self._next_sweep <= now:
                        self._next_sweep, self._timer = until, Timer(time.time, until, self._sweep)
                    return
                self.drop(id)
