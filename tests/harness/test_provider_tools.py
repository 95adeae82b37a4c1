"""Tools that a provider defines: added, removed and carried across routes like any other."""

import json

import pytest

from tests.support.rig import SYSTEM, extends
from toolshift import (
    CacheWouldBreak,
    Context,
    Conversation,
    InvalidTool,
    ProviderTool,
    ToolSet,
    ToolshiftWarning,
    Unsupported,
)
from toolshift.testing import Simulator, Turn, Use

CLAUDE, SONNET, GPT = "anthropic:claude-opus-5-6", "anthropic:claude-sonnet-5", "openai:gpt-5.6-sol"
GEMINI, GENERATE = "gemini:gemini-4-hydrogen", "gemini-generate:gemini-3.8-flash"
CLAUDE_SEARCH = ProviderTool("anthropic", {"type": "web_search_20260318", "name": "web_search"})
CLAUDE_FETCH = ProviderTool("anthropic", {"type": "web_fetch_20260318", "name": "web_fetch"})
CLAUDE_CODE = ProviderTool("anthropic", {"type": "code_execution_20260521", "name": "code_execution"})
GPT_SEARCH = ProviderTool("openai", {"type": "web_search"})
GPT_CODE = ProviderTool("openai", {"type": "code_interpreter", "container": {"type": "auto"}})
GOOGLE_SEARCH = ProviderTool("gemini", {"type": "google_search"})
GOOGLE_FETCH = ProviderTool("gemini", {"urlContext": {}})
BASH = {"type": "bash_20250124", "name": "bash"}


def read(path: str = "") -> str:
    """Read a file."""
    return "text"


def lint() -> str:
    """Lint."""
    return "clean"


@pytest.fixture
def sim():
    simulator = Simulator()
    yield simulator
    assert not simulator.errors
    assert [it.error for it in simulator.requests if it.status != 200] == []


def open_chat(sim, model, tools, **options):
    options = {"on_cache_break": "raise", **options}
    return Conversation(sim.route(model), tools, system=SYSTEM, clock=sim.clock, **options)


def changes(reply):
    return [(change.tool, change.kind, change.strategy) for step in reply.steps for change in step.changes]


@pytest.mark.parametrize(
    ("model", "tool", "removal"),
    [
        (CLAUDE, CLAUDE_SEARCH, "native"),
        (CLAUDE, CLAUDE_FETCH, "native"),
        (CLAUDE, CLAUDE_CODE, "native"),
        (GPT, GPT_SEARCH, "mask"),
        (GPT, GPT_CODE, "mask"),
        (GEMINI, GOOGLE_SEARCH, "native"),
        (GEMINI, GOOGLE_FETCH, "native"),
    ],
)
def test_a_provider_run_tool_comes_and_goes_with_the_prefix_intact(sim, model, tool, removal):
    tools = ToolSet([read], hidden=[tool])
    chat = open_chat(sim, model, tools)
    chat.send("Start.")
    assert tool.name not in json.dumps(sim.requests[0].body)

    chat.tools.add(tool.name)
    sim.queue([Use(tool.name, {"query": "x"}), "Found."])
    reply = chat.send("Look.")
    assert (reply.text, changes(reply)) == ("Found.", [(tool.name, "add", "native")])

    chat = Conversation.from_json(chat.to_json(), tools, route=sim.route(model), clock=sim.clock)
    chat.tools.remove(tool)
    assert changes(chat.send("Stop.")) == [(tool.name, "remove", removal)]
    assert tool.name not in sim.requests[-1].view.tools

    chat.tools.add(tool.name)
    assert changes(chat.send("Again.")) == [(tool.name, "restore", removal)]
    assert tool.name in sim.requests[-1].view.tools
    assert all(map(extends, sim.requests[1:], sim.requests))


@pytest.mark.parametrize(
    ("model", "tool", "cause"),
    [(SONNET, CLAUDE_SEARCH, "web"), (SONNET, CLAUDE_CODE, "tools"), (GENERATE, GOOGLE_SEARCH, "web")],
)
def test_without_native_or_mask_a_provider_run_tool_takes_a_new_list(sim, model, tool, cause):
    chat = open_chat(sim, model, [read, tool])
    sim.queue([Use(tool.name, {"query": "x"}), "Found."])
    chat.send("Look.")
    chat.tools.remove(tool.name)
    with pytest.raises(CacheWouldBreak) as raised:
        chat.send("Go on.")
    assert [reason.cause for reason in raised.value.reasons] == [cause]
    assert changes(chat.send("Go on.", on_cache_break="allow")) == [(tool.name, "remove", "resend")]
    assert tool.name not in sim.requests[-1].view.tools

    # The first list is still cached, so going back to it loses nothing.
    chat.tools.add(tool.name)
    reply = chat.send("Go on.")
    assert (changes(reply), reply.steps[0].baseline) == ([(tool.name, "add", "resend")], "return")
    assert tool.name in sim.requests[-1].view.tools and extends(sim.requests[-1], sim.requests[0])


def test_a_mask_that_can_no_longer_be_kept_gives_way_to_a_new_list(sim):
    chat = open_chat(sim, "openai:gpt-5.4", [read, GPT_SEARCH], on_cache_break="allow")
    chat.send("Start.")
    chat.tools.remove("web_search")
    assert changes(chat.send("No web.")) == [("web_search", "remove", "mask")]
    chat.tools.add(lint)
    assert ("web_search", "remove", "resend") in changes(chat.send("Lint."))
    assert [tool["name"] for tool in sim.requests[-1].body["tools"]] == ["lint", "read"]


def test_a_removal_inside_a_gemini_tool_loop_is_enforced(sim):
    def go_offline(context: Context) -> str:
        """Go offline."""
        context.tools.remove("google_search")
        return "Offline."

    sim.queue(Use("go_offline"), "Done.")
    reply = open_chat(sim, GEMINI, [go_offline, GOOGLE_SEARCH], on_cache_break="allow").send("Go.")
    assert changes(reply) == [("google_search", "remove", "resend")]
    assert "google_search" not in json.dumps(sim.requests[-1].body)


@pytest.mark.parametrize("elsewhere", [GPT, GEMINI, "openai-chat:gpt-5.2", "bedrock:us.anthropic.claude-opus-5-5"])
def test_a_route_that_lacks_a_tool_goes_without_it_and_says_so_once(sim, elsewhere):
    chat = open_chat(sim, CLAUDE, [read, CLAUDE_SEARCH], on_cache_break="allow")
    for _ in range(2):
        sim.queue([Use("web_search", {"query": "x"}), "Found."])
        reply = chat.send("Look.")
        at_home = [it for it in sim.requests if it.platform == "anthropic"]
        assert all(map(extends, at_home[1:], at_home))
        assert changes(reply) == []
        chat.switch(sim.route(elsewhere))
        sim.queue(Use("read"), "Read.")
        if len(at_home) == 1:
            with pytest.warns(ToolshiftWarning, match="web_search is left out") as warned:
                reply = chat.send("Read.")
            assert len(warned) == 1
        else:
            reply = chat.send("Read.")
        assert (changes(reply), reply.calls[0].status) == ([("web_search", "remove", "resend")], "ok")
        assert "web_search" not in sim.requests[-1].view.tools
        chat.switch(sim.route(CLAUDE))


@pytest.mark.parametrize(
    ("model", "provider", "definition", "use", "arguments"),
    [
        (CLAUDE, "anthropic", BASH, {"command": "ls"}, None),
        (SONNET, "anthropic", {"type": "memory_20250818", "name": "memory"}, {"command": "view"}, None),
        (CLAUDE, "anthropic", {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}, {}, None),
        (CLAUDE, "anthropic", {"type": "computer_20251124", "name": "computer"}, {"action": "screenshot"}, None),
        (CLAUDE, "anthropic", {"type": "computer_toolset_20260801"}, {"action": "type", "text": "hi"}, None),
        (CLAUDE, "anthropic", {"type": "browser_toolset_20260801"}, {"action": "navigate", "url": "u"}, None),
        (GPT, "openai", {"type": "shell"}, {"action": {"commands": ["ls"]}}, {"commands": ["ls"]}),
        (GPT, "openai", {"type": "apply_patch"}, {"operation": {"path": "a"}}, {"path": "a"}),
    ],
)
def test_a_client_run_tool_runs_only_while_it_is_offered(sim, model, provider, definition, use, arguments):
    ran = []
    tool = ProviderTool(provider, definition, lambda **given: ran.append(given) or "done")
    chat = open_chat(sim, model, [read, tool])
    sim.queue(Use(tool.name, use), "Done.")
    [call] = chat.send("Go.").calls
    assert (call.name, call.status, ran) == (tool.name, "ok", [arguments or use])

    chat.tools.remove(tool)
    sim.queue(Use(tool.name, use, force=True), "Done.")
    assert (chat.send("Again.").calls[0].status, len(ran)) == ("refused", 1)
    assert all(map(extends, sim.requests[1:], sim.requests))

    # The history stays legal under a new baseline, and on another API.
    chat.tools.add(tool)
    chat.switch(sim.route("anthropic:claude-opus-5" if provider == "anthropic" else "openai:gpt-6.2-sol"))
    chat.send("Elsewhere.", on_cache_break="allow")
    chat.tools.remove(tool)
    chat.switch(sim.route(GEMINI))
    chat.send("Elsewhere.", on_cache_break="allow")


def test_a_toolset_result_names_its_toolset_and_its_entry_takes_the_marker(sim):
    browser = ProviderTool("anthropic", {"type": "browser_toolset_20260801"}, lambda **_: "page")
    sim.queue(Use("browser", {"action": "read_page"}), "Done.")
    Conversation(sim.route(CLAUDE), [browser]).send("Go.")
    body = sim.requests[-1].body
    call, result = (message["content"][-1] for message in body["messages"][1:])
    assert (call["name"], call["toolset_name"], result["toolset_name"]) == ("read_page", "browser", "browser")
    assert body["tools"] == [{"type": "browser_toolset_20260801", "cache_control": {"type": "ephemeral"}}]


def test_confirm_sees_the_arguments_of_a_client_run_tool(sim):
    bash = ProviderTool("anthropic", BASH, lambda command: "ran", confirm=lambda command: "rm" in command)
    sim.queue([Use("bash", {"command": "ls"}), Use("bash", {"command": "rm x"})])
    assert [call.status for call in open_chat(sim, CLAUDE, [bash]).send("Go.").calls] == ["ok", "pending"]


def test_the_baseline_fixes_the_beta_headers(sim):
    old_code = ProviderTool("anthropic", {"type": "code_execution_20250522", "name": "code_execution"})
    known, surprised = open_chat(sim, CLAUDE, ToolSet([read], hidden=[old_code])), open_chat(sim, CLAUDE, [read])
    for chat, strategy in ((known, "native"), (surprised, "resend")):
        chat.send("Start.")
        chat.tools.add(old_code)
        assert changes(chat.send("Run.", on_cache_break="allow")) == [("code_execution", "add", strategy)]
        chat.tools.remove(old_code)
        chat.send("Stop.")
        assert "code-execution-2025-05-22" in sim.requests[-1].headers["anthropic-beta"]


@pytest.mark.parametrize("ttl", [None, "1h"])
@pytest.mark.parametrize("given", [1, 2, 4, 5])
def test_the_callers_cache_markers_count_toward_the_four(sim, given, ttl):
    kinds = ["bash_20250124", "memory_20250818", "text_editor_20250728", "web_fetch_20260318", "web_search_20260318"]
    marked = [{"type": kind, "name": kind[:-9], "cache_control": {"type": "ephemeral"}} for kind in kinds[:given]]
    chat = Conversation(sim.route(CLAUDE, cache_ttl=ttl), [ProviderTool("anthropic", it) for it in marked], system="S")
    chat.send("One.")
    chat.send("Two.")
    assert json.dumps(sim.requests[-1].body).count("cache_control") == 4


@pytest.mark.parametrize("turn", [Turn("Looking.", stop="pause_turn"), [Use("web_search", wait=True), Use("lint")]])
def test_changes_wait_for_an_unfinished_turn_but_are_enforced_at_once(sim, turn):
    chat = open_chat(sim, CLAUDE, [read, lint, CLAUDE_SEARCH])
    sim.queue(turn)
    chat.send("Look.", max_steps=1)
    chat.tools.remove("read")
    sim.queue(Use("read"), "Done.")
    reply = chat.send()
    assert "tool_removal" not in json.dumps(sim.requests[1].body)
    assert reply.calls[-1].status == "refused"
    assert "read" not in sim.requests[-1].view.tools
    assert all(map(extends, sim.requests[1:], sim.requests))


def test_a_provider_run_tool_that_is_removed_during_a_pause_cannot_go_on(sim):
    chat = open_chat(sim, CLAUDE, [read, CLAUDE_SEARCH], on_cache_break="allow")
    sim.queue(Turn("Looking.", stop="pause_turn"))
    chat.send("Look.", max_steps=1)
    chat.tools.remove("web_search")
    assert changes(chat.send()) == [("web_search", "remove", "resend")]
    assert "web_search" not in json.dumps(sim.requests[-1].body)


def test_a_function_of_the_same_name_gives_way_on_the_wire(sim):
    def web_search(query: str) -> str:
        """Search the intranet."""
        return "ours"

    theirs = ProviderTool("anthropic", {"type": "web_search_20260318", "name": "web_search"}, name="internet")
    sim.queue(Use("web_search_v2", {"query": "x"}), "Done.")
    [call] = open_chat(sim, CLAUDE, [web_search, theirs]).send("Go.").calls
    assert (call.name, call.result) == ("web_search", "ours")


def test_a_provider_tool_is_forced_only_where_a_request_can_name_it(sim):
    open_chat(sim, GPT, [read, GPT_SEARCH]).send("Go.", tool_choice="web_search")
    assert sim.requests[-1].body["tool_choice"] == {"type": "web_search"}
    with pytest.raises(Unsupported, match="Cannot force 'google_search'"):
        open_chat(sim, GEMINI, [GOOGLE_SEARCH]).send("Go.", tool_choice="google_search")


def test_a_key_in_a_definition_reaches_the_provider_alone(sim):
    tool = ProviderTool("gemini", {"type": "retrieval", "exa_ai_search_config": {"api_key": "hunter2-key"}})
    chat = open_chat(sim, GEMINI, [tool])
    preview = chat.preview("Go.")
    chat.send("Go.")
    assert sim.requests[0].body["tools"][-1]["exa_ai_search_config"] == {"api_key": "hunter2-key"}
    assert "hunter2" not in f"{preview.body}{preview}{chat.to_json()}{tool!r}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("claude", BASH), "Name one of"),
        (("anthropic", "bash"), "not a JSON object"),
        (("anthropic", {"name": "bash"}), 'no "type"'),
        (("anthropic", {"type": "bash_20250124"}), 'needs a "name"'),
        (("anthropic", {**BASH, "defer_loading": True}), "deferred"),
        (("openai", {"type": "web_search"}, print), "the provider runs it"),
        (("openai", {"type": "computer"}, print), "screenshot"),
        (("gemini", {"type": "computer_use"}, print), "screenshot"),
        (("openai", {"type": "mcp", "authorization": "hunter2"}), "hosted=True"),
        (("openai", {"type": "tool_search"}), "hosted_search"),
    ],
)
def test_a_definition_that_cannot_work_is_refused_with_the_way_out(arguments, message):
    with pytest.raises(InvalidTool, match=message) as raised:
        ProviderTool(*arguments)
    assert "hunter2" not in str(raised.value)
