"""What holds on all five wire APIs, plain and streamed."""

import pytest

from tests.harness.simulator.agents import AGENTS, LONG, Claude, extends, rejection
from toolshift.testing.simulator import Fail, Result, ScriptError, Simulator, Use

every_wire = pytest.mark.parametrize("Agent", AGENTS)


@every_wire
@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_replays_and_reads_the_cache(Agent, stream):
    sim = Simulator()
    agent = Agent(sim, stream=stream)
    sim.queue(["Looking at both.", Use("read", {"path": "a b"}), Use("read", {"path": "é"})], "All done.")

    text, calls = agent.say(LONG)
    assert text == "Looking at both."
    assert [call[1:] for call in calls] == [("read", {"path": "a b"}), ("read", {"path": "é"})]
    agent.answer(calls)
    assert agent.send() == ("All done.", [])
    assert agent.say("Thanks.") == ("OK.", [])

    first, second, third = sim.requests
    assert extends(second, first) and extends(third, second)
    assert first.usage.cache_read == 0
    assert second.usage.cache_read > 0.95 * first.usage.prompt_tokens or agent.model == "gemini-4-hydrogen"
    assert second.view.results == (Result("read", "Fine."),) * 2
    assert (third.view.turn, third.view.last_user_text, third.view.results) == (2, "Thanks.", ())


@every_wire
def test_a_changed_tool_list_loses_the_cache(Agent):
    agent = Agent(Simulator())
    agent.say(LONG)
    agent.tools.append(agent.tool("write"))
    agent.say("Again.")
    assert agent.last.usage.cache_read == 0
    assert not extends(agent.last, agent.sim.requests[0])


@every_wire
def test_the_cache_expires_and_ignores_short_prompts(Agent):
    sim = Simulator()
    long, short = Agent(sim), Agent(sim, ["other"])
    long.say(LONG)
    sim.advance(31 * 60)
    long.say("Later.")
    short.say("Hello.")
    short.say("Hello again.")
    assert [exchange.usage.cache_read for exchange in sim.requests] == [0, 0, 0, 0]


@every_wire
def test_the_script_cannot_call_what_it_was_not_shown_even_when_the_sdk_retries(Agent):
    sim = Simulator()
    sim.queue(Use("write"))
    with pytest.raises(Exception) as caught:
        Agent(sim).say("Go.")
    assert "never shown" in str(caught.value.__cause__ or caught.value)
    assert [type(error) for error in sim.errors] == [ScriptError]


@every_wire
def test_a_disobedient_model_calls_by_exact_name(Agent):
    sim = Simulator()
    sim.queue(Use("write", {"path": "x"}, force=True))
    assert Agent(sim).say("Go.")[1][0][1:] == ("write", {"path": "x"})


@every_wire
@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_scripted_failure_is_the_sdks_own_error_and_is_not_retried(Agent, status):
    sim = Simulator()
    agent = Agent(sim)
    agent.user(LONG)
    sim.queue(Fail(status, "Not now."))
    assert rejection(agent) == "Not now."
    agent.send()
    assert [(exchange.status, exchange.usage.cache_read) for exchange in sim.requests] == [(status, 0), (200, 0)]


@every_wire
def test_an_unanswered_call_is_rejected_and_uses_no_turn(Agent):
    sim = Simulator()
    agent = Agent(sim)
    sim.queue(Use("read"), "Next.")
    _, calls = agent.say("Go.")
    agent.user("Never mind.")
    rejection(agent)
    agent.history.pop()
    agent.answer(calls)
    assert agent.send()[0] == "Next."


@every_wire
@pytest.mark.parametrize("fault", ["model", "name", "root", "overflow"])
def test_bad_requests_are_rejected(Agent, fault):
    agent = Agent(Simulator(), model="made-up" if fault == "model" else None)
    agent.user("word" * 1_100_000 if fault == "overflow" else "Go.")
    agent.tools += {"name": [agent.tool("a b")], "root": [agent.tool("b", {"type": "array"})]}.get(fault, [])
    expected = {
        "model": ["made-up"],
        "name": ["name"],
        "root": ["object"],
        "overflow": ["too long", "exceeds", "maximum"],
    }
    message = rejection(agent).lower()
    assert any(word in message for word in expected[fault])


@every_wire
def test_a_lax_server_takes_any_model_and_caches_to_the_token(Agent):
    sim = Simulator(lax=True)
    Agent(sim, model="granite").say("x" * 1000 + "a" * 400)
    Agent(sim, model="granite").say("x" * 1000 + "b" * 400)
    assert sim.requests[1].usage.input == 100


def test_without_recording_nothing_is_kept_but_the_cache_still_works():
    sim = Simulator(lambda view: f"Turn {view.turn}.", record=False)
    agent = Claude(sim)
    assert [agent.say(LONG)[0], agent.say("More.")[0]] == ["Turn 0.", "Turn 1."]
    reply = agent.client.messages.create(
        model=agent.model,
        max_tokens=9,
        messages=agent.history[:-1],
        tools=agent.tools,
        cache_control={"type": "ephemeral"},
    )
    assert reply.usage.cache_read_input_tokens > 8000
    assert sim.requests == []
