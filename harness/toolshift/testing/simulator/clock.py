"""The simulator's time, which moves only when a test moves it."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable

_STARTED = time.time()


class Clock:
    """Pass it as `Conversation(clock=...)`. It gives seconds since the epoch, and runs timers as it passes them."""

    def __init__(self) -> None:
        self.elapsed = 0.0
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._lock, self._advancing = threading.Lock(), threading.RLock()

    def __call__(self) -> float:
        return _STARTED + self.elapsed

    def call_at(self, when: float, callback: Callable[[], object]) -> None:
        with self._lock:
            heapq.heappush(self._timers, (when - _STARTED, next(self._order), callback))

    def advance(self, seconds: float) -> None:
        with self._advancing:
            end = self.elapsed + seconds
            while self._timers and self._timers[0][0] <= end:
                with self._lock:
                    when, _, callback = heapq.heappop(self._timers)
                self.elapsed = max(self.elapsed, when)
                callback()
            self.elapsed = end
