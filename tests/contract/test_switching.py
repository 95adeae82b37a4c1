"""Any history moves to any route, in the middle of a tool loop too."""

from itertools import permutations

import pytest

from tests.support.rig import STYLES, Rig
from tests.support.routes import WIRES
from toolshift.testing import Turn, Use

PAIRS = [
    *permutations([*WIRES, "litellm:gemini/gemini-3.6-flash"], 2),
    *permutations(["anthropic:claude-opus-5-6", "anthropic:claude-sonnet-5", "bedrock:anthropic.claude-opus-5"], 2),
    *permutations(["openai:gpt-5.6-sol", "openai:gpt-6.2-sol"]),
    *permutations(["gemini:gemini-4-hydrogen", "gemini:gemini-3.8-flash"]),
    *(("anthropic:claude-opus-5-6", host) for host in ("mistral:mistral-small-latest", "deepseek:deepseek-v4-pro")),
    ("openrouter:anthropic/claude-opus-5.5", "moonshot:kimi-k3"),
    ("deepseek:deepseek-v4-pro", "groq:openai/gpt-oss-120b"),
]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_history_goes_there_and_back_inside_one_tool_loop(first, second):
    with Rig(first, STYLES[PAIRS.index((first, second)) % 4], on_cache_break="allow") as rig:
        other = rig.route_to(second)

        def there(tools):
            tools.add(rig.tool("lint"), rig.tool("read", 2))
            rig.chat.switch(other)

        def back(tools):
            tools.remove("files.write")
            rig.chat.switch(rig.route)

        rig.in_handler += [lambda tools: tools.add("delete"), there, back]
        rig.sim.queue(
            Turn("Looking.", Use("read", {"v1": "x"}), Use("files.write", {"v1": "x"}), Use("act"), thinking="Hmm."),
            Use("delete", {"v1": "x"}),
            Use("act"),
            [Use("lint", {"v1": "x"}), Use("read", {"v2": "x"})],
            Use("act"),
            [Use("read", {"v2": "x"}), Use("lint", {"v1": "x"}), Use("files_write", force=True)],
            "Done.",
        )
        reply = rig.send("Go.")
        assert [step.route for step in reply.steps] == [first] * 3 + [second] * 2 + [first] * 2
        assert [call.status for call in reply.calls] == ["ok"] * 10 + ["refused"]
        assert not rig.sim.requests[-1].view.find("files.write")
        rig.save_and_restore(other)
        assert rig.send("And there again.").text == "OK."
        rig.check()
