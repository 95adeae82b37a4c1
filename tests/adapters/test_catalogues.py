"""Real tool catalogues on every wire API, against the simulator's checks."""

import json
from dataclasses import replace
from functools import cache

import pytest

from tests.support.rig import extends
from tests.support.routes import WIRES
from tests.support.shared import CATALOGS, needs_shared
from toolshift import Conversation, load_tools
from toolshift.testing import Simulator, Use

pytestmark = needs_shared

OURS = ("call_tool", "available_tools")


@cache
def servers():
    tools = [tool for path in sorted(CATALOGS.glob("*.json")) for tool in load_tools(path, prefix=path.stem)]
    assert len(tools) == 424
    return tools


@cache
def dotted():
    tools = load_tools(json.loads((CATALOGS / "retrieval" / "bfcl-tools.json").read_text()))
    return [tool for tool in tools if "." in tool.name]


def call_each(sim, chat, tools):
    """The model calls every tool as it was shown it, and each call must come back under the author's name."""
    sim.queue(lambda view: [Use(name) for name in view.tools if name not in OURS])
    reply = chat.send("Call them all.", max_steps=1, max_tokens=60_000)
    assert sorted(call.name for call in reply.calls) == sorted(tool.name for tool in tools)
    # With no arguments, a call is either invalid by the author's own schema or waits for a result.
    assert {call.status for call in reply.calls} <= {"invalid", "pending"}
    for call in chat.pending:
        chat.resolve(call.id, "Done.")
    chat.send()
    assert [it.error for it in sim.requests if it.status != 200] == []


@pytest.mark.parametrize("model", [*WIRES[:4], "vertex:gemini-4-hydrogen"])
@pytest.mark.slow
def test_every_tool_works_when_declared_from_the_start(model):
    sim, tools = Simulator(), [*servers(), *dotted()]
    assert len(tools) > 512
    call_each(sim, Conversation(sim.route(model), tools, on_cache_break="allow"), tools)
    assert extends(*sim.requests[::-1])


@pytest.mark.parametrize("model", [*WIRES, "anthropic:claude-sonnet-5"])
@pytest.mark.slow
def test_every_tool_works_when_added_late(model):
    sim, tools = Simulator(), [*servers(), *dotted()]
    # On so short a history, "auto" would declare them all anew. Naming any strategy keeps the prefix.
    chat = Conversation(sim.route(model), tools[:1], strategy="notice", on_cache_break="allow")
    chat.send("Start.")
    chat.tools.add(tools)
    call_each(sim, chat, tools)
    assert all(map(extends, sim.requests[1:], sim.requests))


@pytest.mark.parametrize("model", ["anthropic:claude-opus-5", "openai:gpt-5.6-sol", "openai-chat:gpt-5.2"])
def test_every_tool_works_when_strict(model):
    sim, tools = Simulator(), [replace(tool, strict=True) for tool in servers()]
    call_each(sim, Conversation(sim.route(model), tools, on_cache_break="allow"), tools)
    assert '"strict": true' in json.dumps(sim.requests[0].body)
