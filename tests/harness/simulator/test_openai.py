import openai
import pytest

from tests.harness.simulator.agents import LONG, Chat, Responses, extends, http, rejection
from toolshift.testing.simulator import Search, Simulator, Use

tool = Responses.tool


def allow(*names):
    return {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": name} for name in names]}


def after_a_call(**options):
    agent = Responses(Simulator(), **options)
    agent.sim.queue(Use("read"))
    agent.answer(agent.say(LONG)[1])
    return agent


def test_added_tools_and_masks_keep_the_cache():
    agent = after_a_call()
    agent.add(tool("lint"))
    agent.options["tool_choice"] = allow("lint")
    agent.send()
    first, second = agent.sim.requests
    assert second.usage.cache_read == first.usage.cache_write > 8000
    assert list(second.view.tools) == ["lint"]


def test_a_call_to_an_added_tool_needs_its_namespace_back():
    agent = after_a_call()
    agent.add(tool("lint"))
    agent.sim.queue(Use("lint"))
    agent.answer(agent.send()[1])
    assert agent.history[-2].pop("namespace") == "lint"
    assert "Missing namespace for function_call 'lint'" in rejection(agent)


@pytest.mark.parametrize(("model", "lint"), [("gpt-5.6-sol", "Newer."), ("gpt-5.5", "The lint tool.")])
def test_only_newer_models_redefine_an_added_tool(model, lint):
    agent = after_a_call(model=model)
    agent.add(tool("lint"))
    agent.add(tool("lint") | {"description": "Newer."})
    agent.send()
    assert agent.last.view.tools["lint"].description == lint


def test_an_item_never_replaces_a_top_level_tool():
    agent = after_a_call()
    agent.add(tool("read") | {"description": "Newer."})
    agent.send()
    assert agent.last.view.tools["read"].description == "The read tool."


def test_older_models_cannot_name_an_added_tool_in_a_mask():
    agent = after_a_call(model="gpt-5.5")
    agent.add(tool("lint"))
    agent.options["tool_choice"] = allow("lint")
    assert rejection(agent) == "Tool choice 'lint' not found in 'tools' parameter."


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda items: items.pop(1), "without its required 'reasoning' item"),
        (lambda items: items.insert(2, {"role": "user", "content": "Hi."}), "without its required following item"),
        (lambda items: items[1].update(encrypted_content="bad"), "could not be verified"),
        (lambda items: items[1].pop("encrypted_content"), "Items are not persisted"),
        (lambda items: items[2].update(created_by="x"), "Unknown parameter: 'input[2].created_by'"),
        (lambda items: items[2].update(id="toolu_1"), "begins with 'fc'"),
        (lambda items: items[3].update(call_id="other"), "No tool call found"),
        (lambda items: items.insert(2, items[2]), "Duplicate item"),
        (
            lambda items: items.insert(3, {"type": "additional_tools", "role": "developer", "tools": []}),
            "No tool output",
        ),
        (lambda items: items.append({"type": "configuration_update", "tools": {"replace": []}}), "not supported"),
    ],
)
def test_a_damaged_history_is_rejected(damage, message):
    agent = after_a_call()
    damage(agent.history)
    assert message in rejection(agent)


@pytest.mark.parametrize(("context", "kept"), [("auto", False), ("all_turns", True)])
def test_before_5_6_a_new_turn_drops_earlier_reasoning(context, kept):
    agent = after_a_call(model="gpt-5.5", reasoning={"context": context})
    agent.send()
    agent.say("Next.")
    assert extends(agent.last, agent.sim.requests[1]) == kept
    assert agent.last.usage.cache_read == 8192


@pytest.mark.parametrize(("model", "cached"), [("gpt-6.1-sol", True), ("gpt-6.2-sol", False)])
def test_late_instructions_are_never_cached(model, cached):
    agent = Responses(Simulator(), model=model, instructions=LONG)
    agent.say("Go.")
    agent.say("More.")
    assert bool(agent.last.usage.cache_read) == cached


@pytest.mark.parametrize("marked", [False, True])
def test_conversations_share_a_prefix_only_where_one_wrote_it(marked):
    sim = Simulator()
    part = {"type": "input_text", "text": LONG} | ({"prompt_cache_breakpoint": {"mode": "explicit"}} if marked else {})
    for question in ("One?", "Two?"):
        agent = Responses(sim)
        agent.history.append({"role": "developer", "content": [part]})
        agent.say(question)
    assert bool(agent.last.usage.cache_read) == marked


@pytest.mark.parametrize(
    "change", [{"parallel_tool_calls": False}, {"reasoning": {"effort": "low"}}, {"prompt_cache_key": "k"}]
)
def test_settings_are_part_of_the_prefix(change):
    agent = after_a_call()
    agent.options |= change
    agent.send()
    assert agent.last.usage.cache_read == 0


@pytest.mark.parametrize("stream", [False, True])
def test_hosted_search_loads_a_namespace_member(stream):
    namespace = {"type": "namespace", "name": "git", "description": "Git.", "tools": [tool("push", defer_loading=True)]}
    agent = Responses(Simulator(), [{"type": "tool_search"}, namespace], stream=stream)
    agent.sim.queue([Search("push"), Use("git.push")])
    agent.answer(agent.say("Go.")[1])
    agent.send()
    assert agent.history[4]["namespace"] == "git" and list(agent.last.view.tools) == ["git.push"]


def test_mcp_calls_wait_for_approval():
    url = "https://mcp.example.com/git"
    sim = Simulator(mcp_servers={url: [{"name": "push"}]})
    agent = Responses(sim, [{"type": "mcp", "server_label": "git", "server_url": url}], model="gpt-5.4")
    sim.queue(Use("git.push"))
    agent.say("Go.")
    agent.history.append(
        {"type": "mcp_approval_response", "approval_request_id": agent.history[-1]["id"], "approve": True}
    )
    agent.send()
    kinds = [item["type"] for exchange in sim.requests for item in exchange.response["output"]]
    assert kinds == ["mcp_list_tools", "mcp_approval_request", "mcp_call", "message"]


@pytest.mark.parametrize(
    ("Agent", "tools", "options", "message"),
    [
        (Responses, [tool("a", defer_loading=True)], {}, "Deferred tools require tools.tool_search"),
        (Responses, [{"type": "tool_search"}], {"model": "gpt-5.4-nano"}, "not supported"),
        (Responses, [tool("a", strict=True)], {}, "'additionalProperties' is required"),
        (Responses, ["a"], {"tool_choice": allow()}, "empty array"),
        (Responses, ["a"], {"model": "gpt-5.4", "prompt_cache_options": {"mode": "implicit"}}, "prompt_cache_options"),
        (Chat, ["a"], {"model": "gpt-5.6-sol"}, "Function tools with reasoning_effort are not supported"),
        (Chat, ["a"], {"model": "gpt-6.2-sol", "reasoning_effort": "none"}, "'none' is not supported"),
        (Chat, ["a"], {"model": "gpt-5.5", "reasoning_effort": "low"}, "Function tools with reasoning_effort"),
        (Chat, ["a"], {"max_tokens": 50}, "max_completion_tokens"),
        (Chat, [f"t{n}" for n in range(129)], {}, "array too long"),
        (Chat, [], {}, "empty array"),
    ],
)
def test_bad_tools_and_settings_are_rejected(Agent, tools, options, message):
    agent = Agent(Simulator(), tools, **options)
    agent.user("Go.")
    assert message in rejection(agent)


@pytest.mark.parametrize(("lax", "callable"), [(False, ["b"]), (True, ["a", "b"])])
def test_a_chat_mask_holds_except_on_a_lax_server(lax, callable):
    subset = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "b"}}]}
    agent = Chat(Simulator(lax=lax), ["a", "b"], tool_choice={"type": "allowed_tools", "allowed_tools": subset})
    agent.say("Go.")
    assert list(agent.last.view.tools) == callable


@pytest.mark.parametrize("Agent", [Responses, Chat])
def test_azure_finds_the_model_behind_a_deployment(Agent):
    sim = Simulator(deployments={"prod": "gpt-5.2"})
    client = openai.AzureOpenAI(
        api_key="dummy", api_version="2026-01-01", azure_endpoint="https://r.openai.azure.com", http_client=http(sim)
    )
    assert Agent(sim, model="prod", client=client).say("Go.") == ("OK.", [])
    assert (sim.requests[0].platform, sim.requests[0].model) == ("azure", "gpt-5.2")
    with pytest.raises(openai.NotFoundError):
        Agent(sim, model="staging", client=client).say("Go.")
