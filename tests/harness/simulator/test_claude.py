import anthropic
import pytest

from tests.harness.simulator.agents import LONG, Claude, claude_client, extends, http, rejection
from toolshift.testing.simulator import Fail, Search, Simulator, Turn, Use

INLINE = "inline-tools-2026-09-15"
JULY = "mid-conversation-tool-changes-2026-07-01"
MARK = {"type": "ephemeral"}
SEARCH = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
WEB = {"type": "web_search_20250305", "name": "web_search"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def text(words, **extra):
    return {"type": "text", "text": words, **extra}


def define(name, **extra):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": Claude.tool(name) | extra}}


def refer(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


def deferred(name):
    return Claude.tool(name, defer_loading=True)


def warmed(*tools, **options):
    agent = Claude(Simulator(), tools or ["read"], **options)
    agent.say(LONG)
    agent.user("Go on.")
    return agent


@pytest.mark.parametrize("model", ["claude-opus-5", "claude-opus-5-6"])
def test_inline_changes_keep_the_cache_and_bound_thinking(model):
    agent = warmed(model=model, betas=[INLINE])
    agent.system(define("lint"), refer("removal", "read"), define("lint", description="Newer."))
    agent.send()
    first, second = agent.sim.requests
    assert second.usage.cache_read == first.usage.prompt_tokens
    assert {name: tool.description for name, tool in second.view.tools.items()} == {"lint": "Newer."}


@pytest.mark.parametrize("placeholder", [False, True])
def test_only_the_first_deferred_tool_costs_the_cache(placeholder):
    agent = warmed("read", *[deferred("spare")] * placeholder, betas=[JULY])
    agent.tools.append(deferred("lint"))
    agent.system(refer("addition", "lint"))
    agent.send()
    assert bool(agent.last.usage.cache_read) == placeholder
    assert list(agent.last.view.tools) == ["read", "lint"]


@pytest.mark.parametrize(
    ("model", "betas", "block", "message"),
    [
        ("claude-opus-5", [], refer("removal", "read"), f"require anthropic-beta: {INLINE}"),
        ("claude-opus-5", [JULY], define("lint"), f"require anthropic-beta: {INLINE}"),
        ("claude-opus-5", ["made-up"], text("Hi."), "Unexpected value(s) `made-up`"),
        ("claude-opus-5", [JULY], refer("addition", "gone"), "references unknown tool 'gone'"),
        ("claude-opus-5", [JULY], refer("addition", "read"), "already available"),
        ("claude-opus-5", [], IMAGE, "supports text, tool_addition, and tool_removal blocks only"),
        ("claude-sonnet-5", [JULY], refer("removal", "read"), "is not supported on this model"),
        ("claude-haiku-4-5", [JULY], refer("removal", "read"), "requires a model that supports"),
        ("claude-haiku-4-5", [], text("Hi."), "role 'system' is not supported on this model"),
    ],
)
def test_a_change_that_the_route_lacks_is_rejected(model, betas, block, message):
    agent = Claude(Simulator(), model=model, betas=betas)
    agent.user("Go.")
    agent.system(block)
    assert message in rejection(agent)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ("system user", "use the top-level 'system' parameter"),
        ("user assistant system", "must follow a 'user' message"),
        ("user system user", "must precede an 'assistant' message"),
        ("user assistant", "does not support assistant message prefill"),
    ],
)
def test_placement_rules(roles, message):
    agent = Claude(Simulator())
    agent.history = [{"role": role, "content": "Words."} for role in roles.split()]
    assert message in rejection(agent)


@pytest.mark.parametrize(
    ("tools", "options", "message"),
    [
        (["a", "a"], {}, "Tool names must be unique"),
        ([deferred("a")], {}, "All tools cannot be deferred"),
        (["a", deferred("b") | {"cache_control": MARK}], {}, "cannot have both defer_loading=true"),
        ([Claude.tool("a", {"type": "object", "oneOf": []})], {}, "at the top level"),
        ([Claude.tool("a", {"type": "object", "properties": {"$x": {}}})], {}, "Property keys"),
        ([Claude.tool("a", strict=True)], {}, "additionalProperties"),
        (["a"], {"system": [text("A", cache_control=MARK)] * 4}, "A maximum of 4 blocks"),
        (["a"], {"system": [text("A", cache_control=MARK)], "cache_control": MARK | {"ttl": "1h"}}, "must not come"),
        (["a"], {"model": "claude-opus-5-5", "tool_choice": {"type": "any"}}, "are not supported for this model"),
        (["a"], {"tool_choice": {"type": "tool", "name": "b"}}, "Tool 'b' not found"),
        (["a"], {"model": "claude-fable-5", "thinking": {"type": "disabled"}}, "thinking.type.disabled"),
        (["a"], {"extra_body": {"temperature": 0}}, "temperature"),
    ],
)
def test_bad_tools_and_settings_are_rejected(tools, options, message):
    agent = Claude(Simulator(), tools, **options)
    agent.user("Go.")
    assert message in rejection(agent)


def test_a_dangling_reference_has_the_sdks_coded_error():
    agent = warmed(betas=[JULY])
    agent.system(refer("removal", "gone"))
    with pytest.raises(anthropic.types.ToolReferenceUnresolvedError):
        agent.send()


def test_sonnet_5_ignores_system_text_and_loads_tools_from_a_result():
    agent = Claude(Simulator(), ["find", deferred("lint")], model="claude-sonnet-5")
    agent.sim.queue(Use("find"), Use("lint"))
    _, calls = agent.say(LONG)
    reference = {"type": "tool_reference", "tool_name": "lint"}
    agent.answer(calls, [reference, text("Found.")])
    assert "cannot be mixed" in rejection(agent)
    agent.history.pop()
    agent.answer(calls, [reference])
    agent.system(text("Be brief."))
    assert agent.send()[1][0][1] == "lint"
    assert agent.last.usage.cache_read > 8000
    assert agent.last.view.instructions == ()


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"max_tokens": 50}, "messages"),
        ({"tool_choice": {"type": "none"}}, "system"),
        ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, "system"),
        ({"image": True}, "system"),
        ({"system": [text("Other.")]}, "tools"),
        ({"speed": "fast"}, "tools"),
        ({"web": True}, "tools"),
        ({"output_config": {"effort": "low"}}, "nothing"),
        ({"betas": [JULY]}, "nothing"),
    ],
)
def test_each_change_loses_its_share_of_the_cache(change, kept):
    tool = Claude.tool("read", cache_control=MARK) | {"description": "tool" * 1000}
    agent = warmed(tool, system=[text("word" * 2000, cache_control=MARK)])
    agent.options |= {name: value for name, value in change.items() if name not in ("image", "web")}
    agent.tools += [WEB] * ("web" in change)
    agent.history += [{"role": "user", "content": [IMAGE]}] * ("image" in change)
    agent.send()
    assert agent.last.usage.cache_read // 1000 == {"nothing": 0, "tools": 1, "system": 3, "messages": 11}[kept]


@pytest.mark.parametrize(("blocks", "hit"), [(16, True), (17, False)])
def test_the_lookback_is_twenty_positions(blocks, hit):
    agent = warmed()
    agent.user([text("More.")] * blocks)
    agent.send()
    assert bool(agent.last.usage.cache_read) == hit


def test_a_run_of_calls_or_results_is_one_position():
    agent = Claude(Simulator())
    agent.sim.queue([Use("read")] * 30)
    agent.answer(agent.say(LONG)[1])
    agent.send()
    assert agent.last.usage.cache_read > 8000


def test_lifetimes_are_renewed_by_a_hit_and_billed_apart():
    agent = warmed(system=[text("word" * 2000, cache_control=MARK | {"ttl": "1h"})])
    first = agent.last.usage
    assert (first.cache_write_1h // 1000, first.cache_write // 1000) == (2, 10)
    reads = []
    for seconds in (290, 290, 310, 3500, 3700):
        agent.sim.advance(seconds)
        agent.say("Again.")
        reads.append(agent.last.usage.cache_read // 1000)
    assert reads == [10, 10, 2, 2, 0]


def test_thinking_is_bound_to_its_prefix_in_any_simulator():
    agent = warmed(model="claude-opus-5-6")
    agent.sim = Simulator()
    agent.client = claude_client(agent.sim)
    agent.send()
    agent.user("With another tool.")
    agent.tools.append(agent.tool("write"))
    assert "The block is bound to a different conversation" in rejection(agent)
    binding = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    agent.options = {"thinking": binding, "betas": ["thinking-binding-controls-2026-08-01"]}
    agent.send()
    assert [change["reason"] for change in agent.last.response["input_transformations"]] == [
        "prefix_binding_mismatch"
    ] * 2


@pytest.mark.parametrize(("dropped", "accepted"), [(1, True), (3, False), (5, True)])
def test_only_the_oldest_or_newest_thinking_may_be_left_out(dropped, accepted):
    agent = Claude(Simulator(), model="claude-opus-5-6")
    for _ in range(3):
        agent.say("Go.")
    agent.history[dropped]["content"] = agent.history[dropped]["content"][1:]
    agent.user("Go.")
    assert agent.send()[0] == "OK." if accepted else "bound to a different" in rejection(agent)


@pytest.mark.parametrize(
    ("field", "message"), [("thinking", "cannot be modified"), ("signature", "Invalid `signature`")]
)
def test_altered_thinking_is_rejected(field, message):
    agent = warmed()
    agent.history[1]["content"][0][field] = "altered"
    assert message in rejection(agent)


def test_haiku_4_5_strips_old_thinking_at_a_new_user_turn():
    agent = Claude(Simulator(), model="claude-haiku-4-5", thinking={"type": "enabled", "budget_tokens": 1024})
    agent.sim.queue(Use("read"))
    agent.answer(agent.say(LONG)[1])
    agent.send()
    agent.say("Next.")
    first, second, third = agent.sim.requests
    assert extends(second, first) and not extends(third, second)


@pytest.mark.parametrize("stream", [False, True])
def test_hosted_search_loads_a_tool_for_good(stream):
    agent = Claude(Simulator(), [SEARCH, deferred("deploy"), deferred("lint")], stream=stream)
    agent.sim.queue([Search("^dep"), Use("deploy")])
    agent.answer(agent.say("Go.")[1])
    agent.send()
    assert agent.last.view.tools["deploy"].via == "loaded" and "lint" not in agent.last.view.tools


def test_a_paused_turn_takes_no_change_and_resumes_with_its_result():
    agent = Claude(Simulator(), [WEB], betas=[INLINE])
    agent.sim.queue(
        Turn(Use("web_search", {"query": "a"}), stop="pause_turn"),
        Turn(Use("web_search", wait=True), stop="pause_turn"),
    )
    agent.say("Go.")
    agent.system(define("lint"))
    assert "paused" in rejection(agent)
    agent.history.pop()
    agent.send()
    agent.send()
    assert [block["type"] for block in agent.last.response["content"]] == ["web_search_tool_result", "text"]


def test_the_mcp_connector_runs_and_removes_remote_tools():
    url = "https://mcp.example.com/git"
    sim = Simulator(mcp_servers={url: [{"name": "push"}, {"name": "log"}, {"name": "gc"}]})
    toolset = {"type": "mcp_toolset", "mcp_server_name": "git", "configs": {"gc": {"enabled": False}}}
    servers = [{"type": "url", "name": "git", "url": url}]
    agent = Claude(
        sim, [toolset], model="claude-opus-5-6", mcp_servers=servers, betas=[INLINE, "mcp-client-2026-09-15"]
    )
    sim.queue([Use("git.push", result="Pushed."), "Done."])
    agent.say("Go.")
    assert agent.last.response["content"][-3]["content"] == [text("Pushed.")]
    agent.user("No more.")
    agent.system({"type": "tool_removal", "tool": {"type": "mcp_tool_reference", "server_name": "git", "name": "push"}})
    agent.send()
    assert list(agent.last.view.tools) == ["git.log"] and extends(agent.last, sim.requests[0])


def test_a_toolsets_call_is_named_for_its_member():
    agent = Claude(Simulator(), [{"type": "computer_toolset_20260801"}], stream=True)
    agent.sim.queue(Use("computer", {"action": "type", "text": "hi"}))
    assert agent.say("Go.")[1][0][1:] == ("type", {"text": "hi"})


def test_counting_tokens_leaves_the_cache_cold():
    agent = Claude(Simulator())
    agent.user(LONG)
    count = agent.client.messages.count_tokens(model=agent.model, messages=agent.history, tools=agent.tools)
    agent.send()
    assert agent.last.usage.cache_write == count.input_tokens


def cloud(platform, sim):
    if platform == "bedrock":
        pytest.importorskip("botocore")
        return anthropic.AnthropicBedrock(
            aws_region="us-east-1", aws_access_key="a", aws_secret_key="b", http_client=http(sim)
        )
    if platform == "vertex":
        return anthropic.AnthropicVertex(region="global", project_id="p", access_token="dummy", http_client=http(sim))
    return anthropic.AnthropicFoundry(api_key="dummy", resource="r", http_client=http(sim))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("platform", "model"), [("bedrock", "us.anthropic.claude-opus-5"), ("vertex", "claude-opus-5"), ("foundry", "mine")]
)
def test_cloud_platforms_take_changes_by_reference(platform, model, stream):
    sim = Simulator(deployments={"mine": "claude-opus-5"})
    agent = Claude(
        sim, ["read", deferred("lint")], model=model, client=cloud(platform, sim), stream=stream, betas=[JULY]
    )
    sim.queue(Use("lint", {"path": "x"}))
    agent.user("Go.")
    agent.system(refer("addition", "lint"))
    assert agent.send()[1][0][1:] == ("lint", {"path": "x"})
    assert (agent.last.platform, agent.last.model) == (platform, "claude-opus-5")


@pytest.mark.parametrize(
    ("platform", "model", "options", "message"),
    [
        ("bedrock", "claude-opus-5", {}, "model identifier is invalid"),
        ("bedrock", "anthropic.claude-opus-5", {"betas": [INLINE]}, "Unexpected value"),
        ("bedrock", "anthropic.claude-opus-4-6-v1", {}, "cache_control: Extra inputs"),
        ("bedrock", "anthropic.claude-haiku-4-5-20251001-v1:0", {"cache_control": None}, "bedrock-2023-05-31"),
        ("vertex", "claude-haiku-4-5-20251001", {}, "model: "),
        ("vertex", "claude-haiku-4-5@20251001", {"betas": [INLINE]}, "Unexpected value"),
    ],
)
def test_cloud_platforms_have_their_own_limits(platform, model, options, message):
    sim = Simulator()
    agent = Claude(sim, model=model, client=cloud(platform, sim), **options)
    agent.user("Go.")
    assert message in rejection(agent)


def test_bedrock_streams_an_error_as_an_exception_frame():
    sim = Simulator()
    sim.queue(Fail(429, "Slow down.", after=3))
    with pytest.raises(anthropic.APIStatusError, match="Slow down"):
        Claude(sim, model="anthropic.claude-opus-5", client=cloud("bedrock", sim), stream=True).say("Go.")


@pytest.mark.parametrize(
    ("proxy", "message"), [("strips_betas", "require anthropic-beta"), ("rejects_changes", "Input tag")]
)
def test_a_faulty_proxy_breaks_changes(proxy, message):
    agent = Claude(Simulator(proxy=proxy), betas=[INLINE])
    agent.say("Go.")
    agent.user("More.")
    agent.system(define("lint"))
    assert message in rejection(agent)


def test_a_lax_server_ignores_changes_and_deferral():
    agent = Claude(Simulator(lax=True), ["read", deferred("hidden")], model="granite")
    agent.user("Go.")
    agent.system(define("lint"), refer("removal", "read"))
    agent.send()
    assert list(agent.last.view.tools) == ["read", "hidden"]
