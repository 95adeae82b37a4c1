import json
import sys
import time
from pathlib import Path

import psutil

from toolshift import Conversation, MCPServer
from toolshift.testing import Simulator, Use

FAKE = ["-S", "-E", str(Path(__file__).with_name("fake.py"))]


def fake(name="fake", **options):
    return MCPServer(name, command=sys.executable, args=FAKE, **{"backoff": 0.02, **options})


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Agent:
    """A conversation whose model makes the calls that the test names."""

    def __init__(self, tools, model="anthropic:claude-opus-5", *, padded=True, **options):
        self.sim = Simulator()
        self.route = self.sim.route(model)
        self.chat = Conversation(self.route, tools, **{"on_cache_break": "raise", "clock": self.sim.clock, **options})
        if padded:
            # On a short history, a new tool list would be cheaper than keeping the prefix.
            self.chat.instruct("Work with care. " * 6_000)

    def call(self, name, /, **arguments):
        self.sim.queue(Use(name, arguments), "Done.")
        return self.chat.send("Go on.").calls[0]

    def get_back(self, result, server="fake"):
        """Has the server return exactly this. It travels in hex, so that the arguments do not hold its words."""
        return self.call(f"{server}.reply", hex=json.dumps(result).encode().hex())

    @property
    def view(self):
        return self.sim.requests[-1].view

    def check_prefix(self):
        requests = self.sim.requests
        assert [request.error for request in requests if request.error] == []
        for earlier, later in zip(requests, requests[1:], strict=False):  # noqa: RUF007
            assert later.prompt[: len(earlier.prompt)] == earlier.prompt
