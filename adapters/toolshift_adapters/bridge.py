"""Sync code from async code, and the reverse."""

import asyncio
import contextvars
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_loops: dict[tuple[int, int], asyncio.AbstractEventLoop] = {}
_depth = contextvars.ContextVar("depth", default=0)
_loops_lock = threading.Lock()
_END: Any = object()


def background_loop() -> asyncio.AbstractEventLoop:
    """An event loop that lasts as long as the process, since an async client is tied to the loop that first used it."""
    # Work that starts on a background loop gets another loop, since the first may be blocked while it waits.
    key = (os.getpid(), _depth.get())
    with _loops_lock:
        if key not in _loops:
            _loops[key] = asyncio.new_event_loop()
            threading.Thread(target=_loops[key].run_forever, name="toolshift-loop", daemon=True).start()
        return _loops[key]


def in_background(awaitable: Awaitable[T]) -> Future[T]:
    async def run() -> T:
        _depth.set(_depth.get() + 1)
        return await awaitable

    return asyncio.run_coroutine_threadsafe(run(), background_loop())


def wait_for(awaitable: Awaitable[T]) -> T:
    future = in_background(awaitable)
    try:
        return future.result()
    finally:
        future.cancel()


def wait_on(loop: asyncio.AbstractEventLoop | None, work: Coroutine[Any, Any, T], seconds: float | None) -> T:
    """Runs the work on that loop if it is running on another thread, and otherwise in the background."""
    if loop is None or not loop.is_running() or loop is asyncio._get_running_loop():
        return wait_for(work)
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result(seconds)
    finally:
        future.cancel()


class Worker:
    """Runs calls in turn on one daemon thread, so that a call that never returns does not block the exit."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None] | None] | None = None

    def submit(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

        if self._calls is None:
            self._calls = SimpleQueue()
            threading.Thread(target=_run_all, args=(self._calls,), name="toolshift-call", daemon=True).start()
        self._calls.put(partial(contextvars.copy_context().run, run))
        return future

    def close(self) -> None:
        """The thread ends after its last call."""
        if self._calls:
            self._calls.put(None)


def _run_all(calls: SimpleQueue[Callable[[], None] | None]) -> None:
    while call := calls.get():
        call()


def in_thread(function: Callable[[], T]) -> Future[T]:
    with closing(Worker()) as worker:
        return worker.submit(function)


def iterate(events: AsyncGenerator[T]) -> Generator[T]:
    try:
        while (event := wait_for(anext(events, _END))) is not _END:
            yield event
    finally:
        wait_for(_closed(events))


async def _closed(events: AsyncGenerator[Any]) -> None:
    # A generator that was cancelled while it ran is already being closed, and closing it again would raise.
    if not getattr(events, "ag_running", False):
        await events.aclose()


async def aiterate(events: Generator[T]) -> AsyncGenerator[T]:
    thread = ThreadPoolExecutor(1)
    try:
        while (event := await asyncio.wrap_future(thread.submit(next, events, _END))) is not _END:
            yield event
    finally:
        thread.submit(events.close)
        thread.shutdown(wait=False)
