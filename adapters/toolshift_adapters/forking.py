"""Locks that a forked process can still use."""

import os
import threading
from contextlib import AbstractContextManager, suppress


def fork_safe_lock() -> AbstractContextManager[bool]:
    """A fork waits until no other thread holds it, so the child never inherits it held, or its work half done."""
    lock = threading.RLock()

    def release() -> None:
        # A lock that was made while the fork waited for another one was never acquired.
        with suppress(RuntimeError):
            lock.release()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)
    return lock
