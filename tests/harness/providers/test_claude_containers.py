"""Claude's container comes back with each request that can use it, and its loss never stops a conversation."""

import json
import time

import pytest

from tests.harness.gateway.raw import Caller, tool
from tests.support.rig import STYLES, extends, speak
from toolshift import Conversation, ProviderTool, ProviderUnavailable, ToolSet
from toolshift.testing import Fail, Turn, Use

WEB = {"type": "web_search_20260318", "name": "web_search"}
CODE = {"type": "code_execution_20260120", "name": "code_execution"}
SEARCHING = Use("web_search", {"query": "rates"}, wait=True)
RUNNING = Use("code_execution", {"code": "x = 1"})
DAY = 24 * 3600


def note() -> str:
    """Take a note."""
    return "Noted."


def tools(*entries):
    return [note, *(ProviderTool("anthropic", entry) for entry in entries)]


def containers(sim):
    return [it.body.get("container") for it in sim.requests]


def issued(sim):
    return sim.requests[0].response["container"]["id"]


def statuses(sim):
    return [it.status for it in sim.requests]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("turn", [[SEARCHING, Use("note")], Turn(SEARCHING, stop="pause_turn")], ids=["call", "pause"])
def test_a_pending_search_goes_on_in_its_container(sim, start, style, turn):
    sim.queue(turn, "Found it.")
    assert speak(start(tools(WEB)), style, "Look it up.").text == "Found it."
    assert containers(sim) == [None, issued(sim)]
    assert extends(sim.requests[1], sim.requests[0])


def test_a_restored_conversation_goes_on_in_its_container(sim, start):
    chat = start(tools(WEB), max_steps=1)
    sim.queue([SEARCHING, Use("note")], "Found it.")
    chat.send("Look it up.")
    assert (
        Conversation.from_json(chat.to_json(), tools(WEB), route=sim.route("anthropic:claude-opus-5")).send().text
        == "Found it."
    )
    assert containers(sim) == [None, issued(sim)]


def test_a_conversation_that_was_saved_without_its_container_drops_the_pending_work(sim, start):
    chat = start(tools(WEB), max_steps=1)
    sim.queue([SEARCHING, Use("note")], "Going on.")
    chat.send("Look it up.")
    saved = json.loads(chat.to_json())
    for event in saved["events"]:
        event.pop("state", None)
    restored = Conversation.from_json(json.dumps(saved), tools(WEB), route=sim.route("anthropic:claude-opus-5"))
    assert restored.send(on_cache_break="allow").text == "Going on."
    assert statuses(sim) == [200, 400, 200]


def test_the_container_lasts_across_messages_and_goes_only_beside_a_tool_that_runs_code(sim, start):
    chat = start(ToolSet(tools(CODE)))
    sim.queue([RUNNING, "Set."])
    chat.send("Set x.")
    chat.send("And now?")
    chat.tools.remove("code_execution")
    chat.send("Without code.")
    chat.tools.add("code_execution")
    chat.send("With code.")
    assert containers(sim) == [None, issued(sim), None, issued(sim)]


def test_a_web_tool_that_is_called_directly_gets_no_container(sim, start):
    chat = start(tools(CODE, {**WEB, "allowed_callers": ["direct"]}))
    sim.queue([RUNNING, "Set."])
    chat.send("Set x.")
    chat.tools.remove("code_execution")
    chat.send("Search.")
    assert containers(sim) == [None, None]


def test_the_id_joins_the_skills_in_a_routes_options(sim, start):
    skills = {"skills": [{"type": "anthropic", "skill_id": "xlsx"}]}
    chat = start(tools(CODE), route={"options": {"container": skills}})
    sim.queue([RUNNING, "Set."])
    chat.send("Set x.")
    chat.send("And now?")
    assert containers(sim) == [skills, {**skills, "id": issued(sim)}]


def test_a_host_that_takes_no_container_is_sent_none(sim, start):
    sim.queue([SEARCHING, Use("note")], "Found it.")
    assert start(tools(WEB), "foundry:claude-opus-5").send("Look it up.").text == "Found it."
    assert issued(sim) and containers(sim) == [None, None]


@pytest.mark.parametrize("turn", [[SEARCHING, Use("note")], [RUNNING, Use("note")]], ids=["pending", "finished"])
def test_an_expired_container_is_given_up_once(sim, start, turn):
    chat = start(tools(WEB, CODE), max_steps=1, on_cache_break="allow")
    sim.queue(turn, "Going on.")
    chat.send("Work.")
    sim.advance(31 * DAY)
    assert chat.send().text == "Going on."
    chat.send("More.")
    assert statuses(sim) == [200, 404, 200, 200]
    assert containers(sim) == [None, issued(sim), None, None]


def test_a_server_error_costs_the_container_only_once_it_is_past_its_date(sim, start, monkeypatch):
    chat = start(tools(CODE), on_cache_break="allow")
    sim.queue([RUNNING, "Set."], Fail(500), Fail(500), "Going on.")
    chat.send("Set x.")
    with pytest.raises(ProviderUnavailable):
        chat.send("And now?")
    later = time.time() + 31 * DAY
    monkeypatch.setattr(time, "time", lambda: later)
    assert chat.send().text == "Going on."
    assert containers(sim) == [None, issued(sim), issued(sim), None]


@pytest.mark.parametrize("streams", [False, True])
def test_the_shim_names_the_container_in_a_round_that_its_caller_never_sees(sim, streams):
    caller = Caller(sim)
    caller.headers["toolshift-conversation"] = "42"
    caller.body["tools"] = [tool("read"), tool("write"), WEB]
    caller.say("Hello.")
    caller.body["tools"] = [tool("read"), WEB]
    caller.messages.append({"role": "user", "content": "Look it up."})
    sim.queue([SEARCHING, Use("write", {"path": "a"}, force=True)], "Found it.")
    response = caller.post(stream=streams)
    container = sim.requests[1].response["container"]["id"]
    assert statuses(sim) == [200, 200, 200]
    assert containers(sim) == [None, None, container]
    assert container in response.text
