"""The same rules through `toolshift serve`, over real sockets on loopback."""

import httpx2
import pytest

from tests.harness.gateway.raw import tool, user
from tests.harness.gateway.serving import serve
from toolshift.testing import Simulator, Turn, Use

FILE = """
[routes.long]
model = "gemini:gemini-4-hydrogen"
base_url = "{url}"
transparent = true
timeout = 5

[routes.claude]
model = "anthropic:claude-opus-5"
base_url = "{url}"
transparent = true
"""
STORY = "word " * 200


@pytest.mark.slow
def test_long_replies_reach_a_caller_that_does_not_stream(tmp_path):
    sim = Simulator(output_per_request=100)
    with sim.serve() as url:
        (file := tmp_path / "toolshift.toml").write_text(FILE.format(url=url))
        with serve("--config", file) as served:

            def ask(model):
                body = {"model": model, "max_tokens": 64_000, "tools": [tool("read")], "messages": [user("Write.")]}
                return httpx2.post(f"{served.url}/v1/messages", json=body, trust_env=False).json()

            sim.queue(STORY, Turn("Reading.", Use("read", {"path": "a long name"}), stop="max_tokens"))
            joined, folded = ask("long"), ask("claude")

    *requests, last = sim.requests
    assert ("".join(block["text"] for block in joined["content"]), joined["stop_reason"]) == (STORY, "end_turn")
    assert joined["usage"]["output_tokens"] == sum(it.usage.output for it in requests)
    assert last.body["stream"] and folded == last.response
