"""The provider's own tool search, in the place of ours."""

import json
import random

import pytest

from tests.support.rig import SYSTEM, extends
from toolshift import Conversation, Tool, ToolSet
from toolshift.testing import Search, Simulator, Use
from toolshift.tools.toolset import state_of

CLAUDE, SONNET, GPT = "anthropic:claude-opus-5-6", "anthropic:claude-sonnet-5", "openai:gpt-5.6-sol"
GEMINI = "gemini:gemini-4-hydrogen"
MODELS = [CLAUDE, SONNET, "bedrock:us.anthropic.claude-opus-5-5", GPT, "openai:gpt-5.4", GEMINI]
FINDABLE = ["git.push", "weather", "translate"]


class Desk:
    def __init__(self, model, **options):
        self.sim, self.ran, self.model = Simulator(), [], model
        self.tools = ToolSet([self.tool("read")], hidden=[self.tool("missiles")], searchable=map(self.tool, FINDABLE))
        options = {"hosted_search": True, "on_cache_break": "raise", **options}
        self.chat = Conversation(self.sim.route(model), self.tools, system=SYSTEM, clock=self.sim.clock, **options)

    def tool(self, name):
        return Tool(name, f"Does {name}.", {"type": "object"}, lambda: self.ran.append(name))

    def play(self, *turns, **options):
        self.sim.queue(*turns)
        return self.chat.send("Go on.", **options)

    def restore(self):
        route = self.sim.route(self.model)
        self.chat = Conversation.from_json(self.chat.to_json(), self.tools, route=route, clock=self.sim.clock)

    def check(self):
        assert not self.sim.errors
        assert [it.error for it in self.sim.requests if it.status != 200] == []
        assert not any("missiles" in json.dumps(it.body.get("tools")) for it in self.sim.requests)
        at_home = [it for it in self.sim.requests if it.model == self.sim.requests[0].model]
        assert all(map(extends, at_home[1:], at_home))


@pytest.mark.parametrize("model", MODELS)
def test_what_the_provider_finds_runs_until_it_is_removed(model):
    desk = Desk(model)
    reply = desk.play([Search("push"), Use("git.push")], "Pushed.")
    assert (reply.calls[0].name, reply.calls[0].status) == ("git.push", "ok")
    assert not {"git_push", "weather", "search_tools"} & desk.sim.requests[0].view.tools.keys()
    assert [step.changes for step in reply.steps] == [(), ()]

    desk.restore()
    assert desk.play(Use("git.push"), "Again.").calls[0].status == "ok"
    desk.chat.tools.remove("git.push", "weather")
    desk.play([Search("push"), "Searched."])
    reply = desk.play([Use("git_push", force=True), Use("missiles", force=True)], "No.")
    assert [call.status for call in reply.calls] == ["refused"] * 2

    desk.chat.tools.add("git.push", "translate")
    desk.play([Use("git.push"), Use("translate")], "Done.")
    assert sorted(desk.ran) == ["git.push"] * 3 + ["translate"]
    desk.check()


@pytest.mark.parametrize("model", [CLAUDE, GPT, GEMINI])
def test_a_removed_tool_that_the_provider_finds_does_not_run(model):
    desk = Desk(model)
    desk.play("Ready.")
    desk.chat.tools.remove("weather")
    assert desk.play([Search("weather"), Use("weather", force=True)], "No.").calls[0].status == "refused"
    assert ("weather" in json.dumps(desk.sim.requests[-1].body["tools"])) == (model != CLAUDE)
    assert desk.ran == []
    desk.check()


@pytest.mark.parametrize(("model", "strategy"), [(CLAUDE, "search"), (GPT, "resend"), (GEMINI, "resend")])
def test_a_tool_can_join_the_search_later(model, strategy):
    desk = Desk(model, on_cache_break="allow")
    desk.play("Ready.")
    desk.chat.tools.add(desk.tool("calendar"), searchable=True)
    reply = desk.play([Search("calendar"), Use("calendar")], "Done.")
    assert [change.strategy for change in reply.steps[0].changes] == [strategy]
    assert (desk.ran, reply.steps[0].cache_kept) == (["calendar"], strategy != "resend")


@pytest.mark.parametrize("elsewhere", [GPT, GEMINI, SONNET, "openai-chat:gpt-5.2"])
def test_found_tools_survive_a_detour(elsewhere):
    desk = Desk(CLAUDE)
    desk.play([Search("weather"), Use("weather")], "Sunny.")
    desk.chat.switch(desk.sim.route(elsewhere))
    desk.play(Use("weather"), "Still sunny.", on_cache_break="allow")
    assert ("search_tools" in desk.sim.requests[-1].view.tools) == ("chat" in elsewhere)
    desk.chat.switch(desk.sim.route(CLAUDE))
    desk.play([Search("translate"), Use("translate")], "Done.")
    assert desk.ran == ["weather", "weather", "translate"]
    desk.check()


def test_gemini_takes_a_history_that_called_a_tool_which_is_now_deferred():
    desk = Desk(GPT, on_cache_break="allow")
    desk.play(Use("read"), "Read.")
    desk.chat.tools.add("read", searchable=True)
    desk.chat.switch(desk.sim.route(GEMINI))
    desk.play([Search("read"), Use("read")], "Read.")
    assert desk.ran == ["read", "read"]


@pytest.mark.parametrize(("wish", "name"), [(True, "regex"), ("regex", "regex"), ("bm25", "bm25")])
def test_claude_searches_in_the_style_asked_for(wish, name):
    tools = Desk(CLAUDE, hosted_search=wish).chat.preview("Go.").body["tools"]
    assert [tool["name"] for tool in tools if "type" in tool] == [f"tool_search_tool_{name}"]


def test_a_callers_own_search_tools_stays():
    desk = Desk(GPT)
    desk.chat.tools.add(desk.tool("search_tools"))
    assert desk.play(Use("search_tools"), "Done.").calls[0].status == "ok"


def test_removing_search_tools_ends_the_providers_search_too():
    desk = Desk(CLAUDE)
    desk.play("Ready.")
    desk.chat.tools.remove("search_tools")
    desk.play("Done.")
    assert "weather" not in json.dumps(desk.sim.requests[-1].body)
    desk.check()


def test_a_forbidden_tool_is_not_sent_to_be_searched():
    preview = Desk(GPT, allow=lambda tool: tool.name != "weather").chat.preview("Go.")
    assert [tool["name"] for tool in preview.body["tools"] if tool.get("defer_loading")] == ["translate", "git_push"]


def test_past_the_providers_limit_the_search_is_ours():
    desk = Desk(GEMINI)
    desk.chat.tools.add([desk.tool(f"tool{number}") for number in range(510)], searchable=True)
    desk.play("Ready.")
    assert "defer_loading" not in json.dumps(desk.sim.requests[0].body)
    assert "search_tools" in desk.sim.requests[0].view.tools


@pytest.mark.parametrize("model", MODELS)
def test_any_run_of_changes_keeps_requests_legal_and_runs_only_what_is_offered(model):
    desk, dice = Desk(model, on_cache_break="allow"), random.Random(7)
    desk.play("Ready.")
    for _ in range(25):
        name, tools = dice.choice([*FINDABLE, "read"]), desk.chat.tools
        dice.choice([tools.add, tools.remove, lambda it, tools=tools: tools.add(it, searchable=True)])(name)
        name = dice.choice([*FINDABLE, "read"])
        desk.ran.clear()
        before = len(desk.sim.requests)
        if state_of(tools).usable(name) or state_of(tools).usable(name, "searchable"):
            searches = [] if state_of(tools).usable(name) else [Search(name.replace(".", "_"))]
            reply = desk.play([*searches, Use(name)], "Done.")
            assert desk.ran == [name]
        else:
            reply = desk.play("Nothing to do.")
        earlier = desk.sim.requests[0 if reply.steps[0].baseline == "return" else before - 1 : before]
        assert any(extends(desk.sim.requests[before], it) for it in earlier) or not reply.steps[0].cache_kept
    assert [it.error for it in desk.sim.requests if it.status != 200] == []
