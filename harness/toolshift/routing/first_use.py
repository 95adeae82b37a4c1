"""Loads all that a route's first request needs. Async callers run this on another thread."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from toolshift.routing.route import Route
from toolshift_adapters.forking import fork_safe_lock
from toolshift_adapters.transcript.values import Usage

_loaded: set[str] = set()
_lock = fork_safe_lock()


def connect(route: Route) -> None:
    if route.host.api not in _loaded:
        with _lock:
            if route.host.api not in _loaded:
                _load(route)
    route.connection.check()


def _load(route: Route) -> None:
    try:
        with _collector_paused():
            # The HTTP library's async backend and the prices would otherwise be imported in the middle of a request.
            with suppress(ImportError):
                import_module("anyio._backends._asyncio")
            route.cost(Usage())
            route.connection.check()
    finally:
        _loaded.add(route.host.api)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Importing an SDK sets off full garbage collections, and each stops every thread for 100 ms or more."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():
                # This moves the new objects to the oldest generation, where they would end up, without a scan.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
