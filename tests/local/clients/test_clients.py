"""Real clients and frameworks do a task in which their tools change, through toolshift and without it.

`make test-local` runs a sample. `make test-clients` runs every client in every mode, and prints the costs.
"""

import itertools
import json
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from typer.testing import CliRunner

from tests.local.clients.frameworks import FRAMEWORKS
from tests.local.clients.launch import PROGRAMS
from tests.local.clients.sealed import MODES, run
from tests.local.clients.task import ANSWER, CALLS
from tests.support.rig import extends
from toolshift import Route, Usage
from toolshift.cli import application

EVERY_SETUP = dict.fromkeys([*FRAMEWORKS, *PROGRAMS], MODES)
SAMPLE = {
    **dict.fromkeys(FRAMEWORKS, ("same", "smaller")),
    "codex": ("same", "claude"),
    "codex-gpt-5.2": ("same", "gemini", "compatible"),
    "opencode-openai": ("same", "claude"),
    "gemini-cli": ("same", "claude", "compatible"),
    "ai-sdk-openai": ("same", "claude", "gemini"),
    "claude-code": ("same", "smaller", "openai"),
}
SETUPS = EVERY_SETUP if os.environ.get("EVERY_CLIENT_SETUP") else SAMPLE
KEEP_THEIR_PREFIX = (
    *("codex", "codex-built-in-provider", "codex-gpt-5.5", "claude-code"),
    *("pi-anthropic", "pi-openai", "qwen-code-openai", "qwen-code-anthropic"),
)
# A handoff replaces the system prompt, which is nearly all of the prefix.
HANDOFF = "openai-agents-handoff"
# It sets no cache markers, so it has no cache to lose.
UNCACHED = "ai-sdk-anthropic"
OVER_THE_BAR = {
    ("claude-code", "smaller"): "Haiku 4.5 has no native tool changes, and `dispatch` takes more tokens.",
    ("pi-anthropic", "smaller"): "Haiku 4.5 drops a tool loop's thinking at the notice, so the loop is billed again.",
    (
        "qwen-code-openai",
        "claude",
    ): "It keeps its own prefix, and Claude bills for writing what Chat wrote for nothing.",
}
PROVIDERS = {"messages": "anthropic", "responses": "openai", "chat": "openai-chat", "generate": "gemini-generate"}


class Runs(NamedTuple):
    by_mode: dict
    folder: Path

    def answered(self, mode):
        return [it for it in self.by_mode[mode].requests if it.status == 200]

    def cost(self, mode):
        """The simulated cost of the task at the prices of the direct run's model, whichever model answered."""
        last = self.answered("direct")[-1]
        route = Route(f"{PROVIDERS[last.api]}:{last.model}")
        usages = (it.usage for it in self.answered(mode))
        return float(sum(route.cost(Usage(it.input, it.cache_read, it.cache_write, it.output)) for it in usages))

    def keeps_prefix(self, mode):
        # A request without tools is for a title or for the choice of a model, and is a conversation of its own.
        task = [it for it in self.answered(mode) if it.view.tools]
        return all(extends(after, before) for before, after in itertools.pairwise(task))


@pytest.fixture(scope="module")
def runs_of(tmp_path_factory):
    @cache
    def runs_of(client):
        folder = tmp_path_factory.mktemp(client)
        return Runs(run(client, SETUPS[client], folder), folder)

    return runs_of


def command_json(*arguments):
    done = CliRunner().invoke(application(), [*map(str, arguments), "--json"])
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def assert_finished(done):
    assert (done.succeeded, done.calls) == (True, CALLS), done.output[-3000:]
    assert ANSWER in done.output


@pytest.mark.parametrize(("client", "mode"), [(client, mode) for client, modes in SETUPS.items() for mode in modes])
def test_the_task_is_done_and_costs_no_more_than_without_toolshift(runs_of, cost_table, client, mode):
    runs = runs_of(client)
    assert_finished(runs.by_mode["direct"])
    assert_finished(runs.by_mode[mode])
    ratio = cost_table.setdefault(client, {})[mode] = runs.cost(mode) / runs.cost("direct")

    assert [it.error for it in runs.by_mode[mode].requests if it.status != 200] == []
    assert len(runs.answered(mode)) == len(runs.answered("direct"))
    assert runs.keeps_prefix("direct") == (client in KEEP_THEIR_PREFIX)
    if ratio > 1.03 and (client, mode) in OVER_THE_BAR:
        assert ratio < 1.1
        pytest.xfail(OVER_THE_BAR[client, mode])
    assert ratio <= (1.03 if client in (*KEEP_THEIR_PREFIX, HANDOFF) else 0.8)
    assert runs.keeps_prefix(mode) or client == HANDOFF


@pytest.mark.parametrize("client", SETUPS)
def test_the_audit_of_the_direct_run_names_the_tool_change_if_it_cost_a_miss(runs_of, client):
    runs = runs_of(client)
    entries = (
        {"time": second, "url": it.path, "headers": it.headers, "request": it.body, "response": it.response}
        for second, it in enumerate(runs.answered("direct"), start=1_800_000_000)
    )
    log = runs.folder / "direct.jsonl"
    log.write_text("\n".join(map(json.dumps, entries)))

    changes = [miss["what"] for miss in command_json("audit", log)["misses"] if miss["cause"] == "tools"]
    assert ["deploy" in change or "unlock" in change for change in changes] == (
        [] if client in (*KEEP_THEIR_PREFIX, UNCACHED) else [True]
    )


@pytest.mark.parametrize("client", SETUPS)
def test_the_report_gives_the_true_saving_to_within_a_tenth(runs_of, client):
    runs = runs_of(client)
    reported = command_json("report", runs.folder / "same/store.db")["shim"]["saved"]

    # Where next to nothing is saved, a tenth of it is less than the client's own variation between two runs.
    noise = 0.005 * runs.cost("direct")
    assert reported == pytest.approx(runs.cost("direct") - runs.cost("same"), rel=0.1, abs=noise)


@pytest.mark.skipif(SETUPS is SAMPLE, reason="`make test-clients` runs this")
def test_codex_gives_up_its_websocket_at_once(runs_of):
    assert "Reconnecting" not in runs_of("codex-built-in-provider").by_mode["claude"].output
