"""Timers on any clock. One thread watches them all, and a bounded pool runs those that come due."""

import heapq
import itertools
import logging
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable

logger = logging.getLogger("toolshift")

Clock = Callable[[], float]

MOST_THREADS = 64
# The system's clock is read again this often, since it can jump. An application's own clock may run at any speed.
_SYSTEM_POLL, _CUSTOM_POLL = 1.0, 0.005
_POLLING_SHARE = 0.05


class Timer:
    """Calls a method once. Dropping the timer, or the method's object, cancels it.

    A clock that has a method `call_at(when, callback)` runs its own timers, as the simulator's does.
    """

    def __init__(self, clock: Clock, when: float, method: Callable[[], None]) -> None:
        self._method, timer = weakref.WeakMethod(method), weakref.ref(self)
        if call_at := getattr(clock, "call_at", None):
            call_at(when, lambda: _run(timer))
        else:
            _scheduler.add(clock, when, timer)


def _run(reference: "weakref.ref[Timer]") -> None:
    if (timer := reference()) and (method := timer._method()):
        try:
            method()
        except Exception:
            logger.exception("A timer failed.")


class _Scheduler:
    """Its threads end when they have nothing to do, and never keep the process from exiting."""

    def __init__(self) -> None:
        self._changed, self._order = threading.Condition(), itertools.count()
        self._waiting: dict[int, tuple[Clock, list[tuple[float, int, weakref.ref[Timer]]]]] = {}
        self._due: deque[weakref.ref[Timer]] = deque()
        self._is_watching, self._workers = False, 0

    def add(self, clock: Clock, when: float, timer: "weakref.ref[Timer]") -> None:
        with self._changed:
            heapq.heappush(self._waiting.setdefault(id(clock), (clock, []))[1], (when, next(self._order), timer))
            if not self._is_watching:
                threading.Thread(target=self._watch, name="toolshift-timers", daemon=True).start()
                self._is_watching = True
            elif clock is not time.time and len(self._waiting) <= 2:
                self._changed.notify()

    def _watch(self) -> None:
        while True:
            began = time.perf_counter()
            with self._changed:
                clocks = list(self._waiting.values())
            # Clocks are read without the lock, since an application's own may take locks too.
            times = {id(clock): _read(clock) for clock, _ in clocks}
            with self._changed:
                self._collect(times)
                if not self._waiting:
                    self._is_watching = False
                    return
                pause = _SYSTEM_POLL if self._waiting.keys() == {id(time.time)} else _CUSTOM_POLL
                self._changed.wait(max(pause, min((time.perf_counter() - began) / _POLLING_SHARE, _SYSTEM_POLL)))

    def _collect(self, times: dict[int, float]) -> None:
        for key, now in times.items():
            heap = self._waiting[key][1]
            while heap and (heap[0][0] <= now or heap[0][2]() is None):
                if (timer := heapq.heappop(heap)[2])():
                    self._due.append(timer)
            if not heap:
                del self._waiting[key]
        for _ in range(min(len(self._due), MOST_THREADS - self._workers)):
            threading.Thread(target=self._work, name="toolshift-timer", daemon=True).start()
            self._workers += 1

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._due:
                    self._workers -= 1
                    return
                timer = self._due.popleft()
            _run(timer)


def _read(clock: Clock) -> float:
    """A clock that fails has all its timers run, so that their owners meet the error and the other clocks go on."""
    try:
        return float(clock())
    except Exception:
        return float("inf")


def _start_afresh() -> None:
    """A forked process leaves the timers that it inherited to its parent."""
    global _scheduler
    _scheduler = _Scheduler()


_scheduler = _Scheduler()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
