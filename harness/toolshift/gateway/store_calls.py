"""Calls a store from other threads, so that a request never waits long for one that is locked or unreachable."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from toolshift.store.errors import StoreUnavailable

T = TypeVar("T")

PATIENCE_SECONDS = 0.7
_MOST_OVERDUE = 64


class StoreCalls:
    """The calls of one kind, reads or writes, that are running on one store."""

    def __init__(self) -> None:
        self._began: dict[threading.Thread, float] = {}
        self._last_success = 0.0

    @property
    def is_stalled(self) -> bool:
        """Whether a call is overdue and none has succeeded lately, so that waiting for another would be in vain."""
        return time.monotonic() - self._last_success > PATIENCE_SECONDS and self._overdue() > 0

    def start(self, work: Callable[[], T], *, patient: bool = True) -> Future[T]:
        """Starts the work and waits a little. If the future is not done by then, the work goes on behind it."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                result = work()
                self._last_success = time.monotonic()
                future.set_result(result)
            except Exception as error:
                future.set_exception(error)
            finally:
                del self._began[thread]

        if self._overdue() >= _MOST_OVERDUE:
            future.set_exception(StoreUnavailable(f"{_MOST_OVERDUE} calls are already waiting for the store."))
            return future
        patient = patient and not self.is_stalled
        # The thread is no daemon, so that a short script's last write is finished before the process ends.
        thread = threading.Thread(target=run, name="toolshift-store", daemon=False)
        self._began[thread] = time.monotonic()
        thread.start()
        wait([future], PATIENCE_SECONDS if patient else 0)
        return future

    def _overdue(self) -> int:
        # A forked process inherits the entries but not their threads.
        limit = time.monotonic() - PATIENCE_SECONDS
        return sum(began <= limit and thread.is_alive() for thread, began in self._began.copy().items())
