"""MCP servers that the provider connects to. The simulator never fetches their address."""

import json
import traceback

import pytest

from tests.support.rig import SYSTEM, extends
from toolshift import Conversation, InvalidTool, MCPServer, RequestRejected, Tool, ToolSet, ToolshiftWarning
from toolshift.testing import Fail, Simulator, Use
from toolshift.tools.hosted_mcp import HostedServer

CLAUDE, GPT = "anthropic:claude-opus-5-6", "openai:gpt-5.6-sol"
URL, TOKEN = "https://mcp.example.com/s/hunter2-path/mcp", "hunter2-token"
GIT = HostedServer("git", URL, {"Authorization": f"Bearer {TOKEN}"})
READ = Tool("read", "Read.", {"type": "object"}, lambda: "text")
ALL = {"git.push", "git.status", "git.log"}


@pytest.fixture
def sim():
    listing = [{"name": name[4:], "description": name, "input_schema": {"type": "object"}} for name in sorted(ALL)]
    simulator = Simulator(mcp_servers={URL: listing})
    yield simulator
    assert not simulator.errors


def open_chat(sim, model, tools, **options):
    options = {"on_cache_break": "raise", **options}
    return Conversation(sim.route(model), tools, system=SYSTEM, clock=sim.clock, **options)


def step(sim, chat, **options):
    """The changes of one more request, and the server's tools that the model then has."""
    reply = chat.send("Go on.", **options)
    seen = {name for name in sim.requests[-1].view.tools if name.startswith("git.")}
    return [(change.tool, change.kind, change.strategy) for change in reply.steps[0].changes], seen


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(("model", "way"), [(CLAUDE, "native"), (GPT, "mask")])
def test_a_server_and_its_tools_come_and_go_with_the_prefix_intact(sim, model, way, late):
    tools = ToolSet([READ], hidden=[GIT]) if late else ToolSet([READ, GIT])
    chat = open_chat(sim, model, tools)
    if late:
        assert step(sim, chat) == ([], set())
        assert "example.com" not in json.dumps(sim.requests[0].body)
        chat.tools.add("git.*")
    sim.queue([Use("git.status"), "Clean."])
    assert step(sim, chat) == ([("git.*", "add", "native")] if late else [], ALL)
    assert TOKEN in json.dumps(sim.requests[-1].body)

    chat.tools.remove("git.push")
    assert step(sim, chat) == ([("git.push", "remove", way)], ALL - {"git.push"})
    chat = Conversation.from_json(chat.to_json(), tools, route=sim.route(model), clock=sim.clock)
    chat.tools.remove(GIT)
    assert step(sim, chat) == ([("git.*", "remove", way)], set())
    chat.tools.add("git.log")
    assert step(sim, chat) == ([("git.log", "restore", way)], {"git.log"})
    chat.tools.add("git.*")
    assert step(sim, chat)[1] == ALL
    chat.tools.only("read", "git.status")
    assert step(sim, chat)[1] == {"git.status"}
    chat.tools.remove("git.*")
    step(sim, chat)
    chat.tools.add("git.*")
    assert step(sim, chat)[1] == ALL
    assert all(map(extends, sim.requests[1:], sim.requests))
    assert {it.status for it in sim.requests} == {200}


def test_openai_is_masked_as_well_as_told(sim):
    chat = open_chat(sim, GPT, [GIT])
    step(sim, chat)
    chat.tools.remove("git.push")
    step(sim, chat)
    assert [tool["name"] for tool in sim.requests[-1].body["tool_choice"]["tools"]] == ["log", "status"]


@pytest.mark.parametrize("model", [CLAUDE, GPT])
def test_a_name_that_the_server_does_not_list_poisons_nothing(sim, model):
    chat = open_chat(sim, model, [GIT])
    step(sim, chat)
    chat.tools.remove("git.psuh")
    assert step(sim, chat)[1] == ALL
    assert {it.status for it in sim.requests} == {200}


@pytest.mark.parametrize("model", [CLAUDE, GPT, "anthropic:claude-sonnet-5"])
def test_a_tool_left_out_of_the_declaration_comes_back_by_a_new_list(sim, model):
    chat = open_chat(sim, model, [GIT], on_cache_break="allow")
    chat.tools.only("git.status")
    assert step(sim, chat)[1] == {"git.status"}
    chat.tools.add("git.log")
    assert step(sim, chat) == ([("git.log", "restore", "resend")], {"git.status", "git.log"})


def test_without_native_or_mask_a_removal_takes_a_new_list(sim):
    chat = open_chat(sim, "anthropic:claude-sonnet-5", [READ, GIT], on_cache_break="allow")
    step(sim, chat)
    chat.tools.remove("git.push")
    assert step(sim, chat) == ([("git.push", "remove", "resend")], ALL - {"git.push"})
    chat.tools.remove(GIT)
    step(sim, chat)
    assert "mcp_servers" not in sim.requests[-1].body


@pytest.mark.parametrize(
    ("model", "removed", "options"),
    [
        (CLAUDE, "git.p*", {}),
        (CLAUDE, "*ea*", {}),
        (CLAUDE, None, {"allow": lambda tool: tool.name != "git.push"}),
        (GPT, "git.push", {}),
    ],
)
def test_a_rule_that_cannot_be_enforced_withholds_all_but_the_tools_added_by_name(sim, model, removed, options):
    chat = open_chat(sim, model, [READ, GIT], on_cache_break="allow", **options)
    if removed:
        chat.tools.remove(removed)
    with pytest.warns(ToolshiftWarning, match=r"git\.\* is left out.*added by name"):
        assert step(sim, chat)[1] == set()
    chat.tools.add("git.status")
    assert step(sim, chat)[1] == {"git.status"}


def test_a_pattern_that_picks_some_of_a_servers_tools_is_not_ignored_in_silence(sim):
    chat = open_chat(sim, CLAUDE, [READ, GIT])
    chat.tools.only("read", "git.s*")
    with pytest.warns(ToolshiftWarning, match="a pattern cannot be matched"):
        assert step(sim, chat)[1] == set()


@pytest.mark.parametrize("model", [CLAUDE, GPT])
def test_an_mcp_server_is_hosted_on_request(sim, model):
    chat = open_chat(sim, model, [MCPServer("git", url=URL, headers={"Authorization": f"Bearer {TOKEN}"}, hosted=True)])
    assert step(sim, chat)[1] == ALL
    chat.tools.remove("git.push")
    assert step(sim, chat)[1] == ALL - {"git.push"}


def test_a_child_loses_what_its_parent_loses(sim):
    parent = open_chat(sim, CLAUDE, [READ, GIT])
    step(sim, parent)
    child = parent.child(remove=["git.log"])
    parent.tools.remove("git.push")
    assert step(sim, child)[1] == {"git.status"}


@pytest.mark.parametrize(
    ("model", "server"),
    [
        ("gemini:gemini-4-hydrogen", GIT),
        ("openai-chat:gpt-5.2", GIT),
        ("bedrock:us.anthropic.claude-opus-5-5", GIT),
        (CLAUDE, HostedServer("git", URL, {"X-Api-Key": TOKEN})),
    ],
)
def test_a_route_that_cannot_reach_the_server_goes_without_it(sim, model, server):
    chat = open_chat(sim, model, [READ, server])
    sim.queue(Use("read"), "Done.")
    with pytest.warns(ToolshiftWarning, match=r"git\.\* is left out"):
        assert chat.send("Go.").calls[0].status == "ok"
    assert "hunter2" not in json.dumps(sim.requests[-1].body)


@pytest.mark.parametrize("model", [CLAUDE, GPT])
def test_a_conversation_goes_on_when_it_is_restored_without_its_server(sim, model):
    chat = open_chat(sim, model, [READ, GIT], on_cache_break="allow")
    sim.queue([Use("git.status"), "Clean."])
    step(sim, chat)
    chat = Conversation.from_json(chat.to_json(), [READ], route=sim.route(model), clock=sim.clock)
    assert step(sim, chat) == ([("git.*", "remove", "resend")], set())
    assert "withheld" not in json.dumps(sim.requests[-1].body)


@pytest.mark.parametrize("model", [CLAUDE, GPT])
def test_the_address_and_key_reach_the_provider_alone(sim, model, caplog):
    caplog.set_level("DEBUG", "toolshift")
    imitation = "[withheld: git url]"
    chat = open_chat(sim, model, [Tool("read", imitation, {"type": "object"}), GIT])
    preview = chat.preview(imitation)
    chat.send(imitation)
    assert json.dumps(sim.requests[0].body).count(URL) == 1
    sim.queue(*[Fail(404, f"Could not reach {URL} with {TOKEN}.")])
    with pytest.raises(RequestRejected, match="Could not reach") as raised:
        chat.send("Again.")
    shown = [preview, preview.body, chat.to_json(), GIT, raised.value.body, traceback.format_exception(raised.value)]
    assert "hunter2" not in f"{shown}{caplog.text}"


@pytest.mark.parametrize("arguments", [("a:b", URL), ("git", "hunter2"), ("git", URL, {"A": "hunter2\n"})])
def test_a_server_that_cannot_work_is_refused(arguments):
    with pytest.raises(InvalidTool) as raised:
        HostedServer(*arguments)
    assert "hunter2" not in str(raised.value)
