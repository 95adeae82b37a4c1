"""Wire names."""

import pytest

from tests.support.routes import WIRES
from toolshift import Conversation, Tool
from toolshift.testing import Simulator, Use


@pytest.mark.parametrize("model", WIRES)
def test_names_in_another_script_are_told_apart_and_pass_for_no_newer_version(model):
    sim, names = Simulator(), ["查询", "删除", "café"]
    chat = Conversation(sim.route(model), [Tool(name, "", {}, lambda name=name: name) for name in names])
    sim.queue([Use(name) for name in names])
    assert [call.result for call in chat.send("Go.").calls] == names
    assert not any("_v2" in name for name in sim.requests[0].view.tools)
