"""Node's SDKs, unchanged but for their base URL, keep the prefix through two workers of `toolshift serve`."""

import itertools
import json
import subprocess
from pathlib import Path

import pytest

from tests.harness.gateway.serving import serve
from tests.support.environments import npm_install
from tests.support.rig import extends
from toolshift.testing import Simulator, Use

PATH = {"path": "a.py"}
MODELS = {"messages": "claude-opus-5-6", "responses": "gpt-5.6-sol", "chat": "gpt-5.2"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    sim, config = Simulator(), tmp_path_factory.mktemp("serve") / "toolshift.toml"
    with sim.serve() as url:
        config.write_text(
            f'workers = 2\nstore = "shim.db"\ntransparent = true\n[upstreams]\nanthropic = "{url}"\nopenai = "{url}"\n'
            f'[routes.elsewhere]\nmodel = "gemini:gemini-3.8-flash"\nbase_url = "{url}"\ntransparent = true\n'
        )
        with serve("--config", config) as served:
            yield sim, served.url


@pytest.mark.parametrize("rerouted", [False, True])
@pytest.mark.parametrize("style", ["plain", "stream"])
@pytest.mark.parametrize("api", MODELS)
def test_a_node_agent_that_changes_its_tools_keeps_the_prefix(gateway, api, style, rerouted):
    sim, url = gateway
    sim.requests.clear()
    sim.queue(Use("read", PATH), "It is unused.", ["Deleting.", Use("delete", PATH)], "It is gone.")
    sim.queue(["One moment.", Use("write", PATH, force=True)], Use("read", PATH), "I cannot write.")
    packages = npm_install("openai@7.82.1", "@anthropic-ai/sdk@1.25.0")
    arguments = [packages, url, api, "elsewhere" if rerouted else MODELS[api], style]
    ran = subprocess.run(
        ["node", Path(__file__).with_name("shim_agent.mjs"), *arguments], capture_output=True, timeout=120
    )
    assert ran.returncode == 0, ran.stderr.decode()
    texts = ["It is unused.", "It is gone.", "I cannot write."]
    assert json.loads(ran.stdout) == {"texts": texts, "ran": ["read", "delete", "read"]}
    assert [extends(after, before) for before, after in itertools.pairwise(sim.requests)] == [True] * 6
    assert sim.requests[-1].usage.cache_read > 0
