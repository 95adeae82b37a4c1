"""Real agent clients do a task in which their tools change, through `toolshift serve` and without it.

`make test-local` runs each client in its default setup. `make test-clients` adds the others, and prints the costs.
"""

import itertools
import os
from functools import cache

import pytest

from tests.local.clients.launch import CLIENTS
from tests.local.clients.sealed import TARGETS, run
from tests.local.clients.task import ANSWER, CALLS
from tests.support.rig import extends
from toolshift import Route, Usage

DEFAULT_SETUPS = ("codex", "codex-gpt-5.2", "opencode-openai", "gemini-cli", "ai-sdk-openai", "openai-agents")
# Codex on these models keeps its own prefix. A handoff replaces the system prompt, which is nearly all of the prefix.
NOTHING_TO_SAVE = ("codex", "codex-built-in-provider", "codex-gpt-5.5", "openai-agents-handoff")
PROVIDERS = {"messages": "anthropic", "responses": "openai", "generate": "gemini-generate"}


@cache
def finished(client, mode):
    done = run(client, mode)
    assert (done.status, done.calls) == (0, CALLS), done.output[-3000:]
    assert ANSWER in done.output
    assert [it.error for it in done.requests if it.status != 200] == []
    return done


def cost(requests, direct):
    """The simulated cost of the task at the prices of the direct run's model, whichever model answered."""
    route = Route(f"{PROVIDERS[direct[-1].api]}:{direct[-1].model}")
    usages = (it.usage for it in requests)
    return sum(route.cost(Usage(it.input, it.cache_read, it.cache_write, it.output)) for it in usages)


@pytest.mark.parametrize("mode", ["same", *TARGETS])
@pytest.mark.parametrize("client", CLIENTS if os.environ.get("EVERY_CLIENT_SETUP") else DEFAULT_SETUPS)
def test_the_task_is_done_and_costs_no_more_than_without_the_gateway(client, mode):
    direct, served = finished(client, "direct").requests, finished(client, mode).requests
    assert len(served) == len(direct)
    ratio = float(cost(served, direct) / cost(direct, direct))
    print(f"\n{client}, {mode}: {ratio:.2f} times the simulated cost of the direct run")
    assert ratio <= 1.05 if client in NOTHING_TO_SAVE else ratio < 1
    if client != "openai-agents-handoff":
        # A request without tools is for a title or for the choice of a model, and is a conversation of its own.
        task = [it for it in served if it.view.tools]
        assert all(extends(after, before) for before, after in itertools.pairwise(task))


def test_codex_gives_up_its_websocket_at_once():
    assert "Reconnecting" not in finished("codex-built-in-provider", "claude").output
