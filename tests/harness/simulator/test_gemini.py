import pytest

from tests.harness.simulator.agents import LONG, Generate, Interactions, extends, gemini_client, rejection
from toolshift.testing.simulator import Search, Simulator, Use

tool = Interactions.tool
both = pytest.mark.parametrize("Agent", [Interactions, Generate])


def change(add=(), remove=()):
    removed = [{"type": "function", "name": name} for name in remove]
    return {"type": "system_input", "added_tools": [tool(name) for name in add], "removed_tools": removed}


def after_a_call(Agent, **options):
    agent = Agent(Simulator(), **options)
    agent.sim.queue(Use("read"))
    agent.answer(agent.say("Go.")[1])
    return agent


@pytest.mark.parametrize(("added", "rebilled"), [(10, 2050), (2100, 0)])
def test_system_input_keeps_the_cache_short_of_the_tail(added, rebilled):
    agent = Interactions(Simulator())
    agent.say(LONG)
    agent.history.append(change(["lint"], ["read"]))
    agent.say("word" * added)
    first, second = agent.sim.requests
    assert extends(second, first) and list(second.view.tools) == ["lint"]
    assert second.usage.cache_read == first.usage.prompt_tokens - rebilled


@pytest.mark.parametrize(
    ("model", "version", "step", "then_user", "message"),
    [
        ("gemini-helium", "v1beta", change(["lint"]), False, "directly before a user_input"),
        ("gemini-helium", "v1", change(["lint"]), True, "not supported"),
        ("gemini-4-carbon", "v1beta", change(["lint"]), True, "not supported"),
        ("gemini-helium", "v1beta", change(["read"], ["read"]), True, "Duplicate function declaration"),
        ("gemini-helium", "v1beta", change(remove=["gone"]), True, "not a declared tool"),
    ],
)
def test_system_input_rules(model, version, step, then_user, message):
    agent = after_a_call(Interactions, model=model)
    agent.client = gemini_client(agent.sim, version)
    agent.history.append(step)
    if then_user:
        agent.user("More.")
    assert message in rejection(agent)


@both
def test_the_current_turn_needs_a_signature_or_the_bypass(Agent):
    agent = after_a_call(Agent)
    signed = agent.history[1] if Agent is Interactions else agent.history[1]["parts"][0]
    field = "signature" if Agent is Interactions else "thought_signature"
    del signed[field]
    assert "missing a thought_signature" in rejection(agent)
    signed[field] = "Zm9yZWlnbg=="
    assert "Corrupted thought signature" in rejection(agent)
    signed[field] = "skip_thought_signature_validator"
    agent.send()
    del signed[field]
    assert agent.say("A new turn.")[0] == "OK."


@both
def test_signatures_stay_with_their_model_and_platform(Agent):
    agent = after_a_call(Agent)
    agent.model, original = "gemini-4-neon", agent.model
    assert "Invalid thought signature" in rejection(agent)
    agent.model, agent.client = original, gemini_client(agent.sim, "v1beta1", enterprise=True)
    assert "Corrupted thought signature" in rejection(agent)
    assert agent.last.platform == "vertex"


@pytest.mark.parametrize("stream", [False, True])
def test_hosted_search_must_be_replayed(stream):
    agent = Interactions(Simulator(), [{"type": "tool_search"}, tool("lint", defer_loading=True)], stream=stream)
    agent.sim.queue([Search("lint"), Use("lint")])
    agent.answer(agent.say("Go.")[1])
    assert agent.last.response["usage"]["total_tool_use_tokens"] > 0
    agent.send()
    agent.history = [step for step in agent.history if step["type"] != "tool_search_call"]
    agent.user("More.")
    assert "must be circulated" in rejection(agent)


def test_client_search_loads_undeclared_tools():
    agent = Interactions(Simulator(), [tool("find") | {"type": "tool_search", "execution": "client"}])
    agent.sim.queue(Use("find"), Use("lint"))
    agent.answer(agent.say("Go.")[1], [tool("lint")])
    assert agent.send()[1][0][1] == "lint"


def test_an_allow_list_needs_a_constrained_mode():
    calling = {"mode": "AUTO", "allowed_function_names": ["b"]}
    agent = Generate(Simulator(), ["a", "b"], tool_config={"function_calling_config": calling})
    agent.user("Go.")
    assert "only when function calling mode is ANY" in rejection(agent)
    calling["mode"] = "VALIDATED"
    agent.send()
    assert list(agent.last.view.tools) == ["b"]


def test_a_reference_in_a_structured_result_is_rejected():
    agent = after_a_call(Generate)
    agent.history[-1]["parts"][0]["function_response"]["response"] = {"schema": [{"$ref": "#/$defs/X"}]}
    assert "The referenced name `#/$defs/X`" in rejection(agent)


@both
@pytest.mark.parametrize(
    ("names", "parameter", "message"),
    [(["a"] * 2, "p", "Duplicate"), (["1a"], "p", "Invalid function name"), (["a"], "a-b", "Invalid parameter name")],
)
def test_bad_declarations_are_rejected(Agent, names, parameter, message):
    agent = Agent(Simulator(), [Agent.tool(name, {"type": "object", "properties": {parameter: {}}}) for name in names])
    agent.user("Go.")
    assert message in rejection(agent)
