"""What a worker inherits when a server forks it."""

import os
import threading

import httpcore2
import pytest

from toolshift import Conversation, Route
from toolshift.testing import Simulator
from toolshift_adapters.forking import fork_safe_lock

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def holds_in_a_child(check):
    if (pid := os.fork()) == 0:
        status = 1
        try:
            status = int(not check())
        finally:
            os._exit(status)
    return os.waitpid(pid, 0)[1] == 0


@pytest.mark.parametrize("model", ["anthropic:claude-opus-5", "openai:gpt-5.6-sol", "gemini:gemini-3.8-flash"])
def test_a_child_makes_its_own_connection(model, monkeypatch):
    opened, connect = [], httpcore2.SyncBackend.connect_tcp
    monkeypatch.setattr(
        httpcore2.SyncBackend, "connect_tcp", lambda *it, **how: opened.append(1) or connect(*it, **how)
    )
    with Simulator().serve() as url:
        route = Route(model, base_url=url + "/v1" * model.startswith("openai"), api_key="dummy", timeout=10)

        def connections_after_a_request():
            assert Conversation(route).send("Hello.").text == "OK."
            return len(opened)

        assert [connections_after_a_request() for _ in range(2)] == [1, 1]
        assert holds_in_a_child(lambda: connections_after_a_request() == 2)
        assert connections_after_a_request() == 1


def test_a_fork_waits_for_the_work_under_a_lock():
    lock, entered, done = fork_safe_lock(), threading.Event(), threading.Event()

    def work():
        with lock:
            entered.set()
            done.wait(0.1)
            done.set()

    threading.Thread(target=work).start()
    entered.wait()
    assert holds_in_a_child(lambda: done.is_set() and lock.acquire(blocking=False))
