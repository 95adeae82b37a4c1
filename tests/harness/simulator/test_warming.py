"""Pre-warm requests, effort changes in the history, cache diagnostics, and timers on the clock."""

import anthropic
import openai
import pytest

from tests.harness.simulator.agents import LONG, Chat, Claude, Responses
from toolshift.testing.simulator import Simulator

EFFORT = "mid-conversation-output-config-2026-07-01"
PREWARM = {"prompt_cache_options": {"prewarm": True}}


def directive(effort):
    return {"role": "system", "content": [], "output_config": {"effort": effort}}


@pytest.mark.parametrize(
    ("kind", "options", "lifetime"), [(Claude, {"max_tokens": 0}, 300), (Responses, PREWARM, 1800)]
)
def test_a_prewarm_renews_the_cache_and_takes_no_turn(kind, options, lifetime):
    sim = Simulator()
    sim.queue("Kept for the turn.")
    for _ in range(2):
        assert kind(sim, **options).say(LONG) == ("", [])
        assert sim.requests[-1].usage.output == 0
        sim.advance(lifetime - 1)
    assert kind(sim).say(LONG)[0] == "Kept for the turn."
    assert [bool(it.usage.cache_read) for it in sim.requests] == [False, True, True]


@pytest.mark.parametrize(
    "options",
    [
        {"stream": True},
        {"tool_choice": {"type": "any"}},
        {"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}},
        {"model": "claude-haiku-4-5", "thinking": {"type": "enabled", "budget_tokens": 1024}},
    ],
)
def test_claude_refuses_a_prewarm_with(options):
    with pytest.raises(anthropic.BadRequestError, match="max_tokens"):
        Claude(Simulator(), max_tokens=0, **options).say("Hello.")


@pytest.mark.parametrize(("kind", "model"), [(Responses, "gpt-5.4"), (Chat, "gpt-5.6-sol")])
def test_openai_has_a_prewarm_only_on_responses_with_newer_models(kind, model):
    with pytest.raises(openai.BadRequestError, match="prompt_cache_options"):
        kind(Simulator(), (), model=model, extra_body=PREWARM).say("Hello.")


def test_a_directive_keeps_the_cache_and_waits_for_new_input():
    agent = Claude(Simulator(), betas=[EFFORT], output_config={"effort": "high"})
    agent.say(LONG)
    agent.history += [
        {"role": "user", "content": "Read it."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "read", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Read."}]},
        directive("low"),
    ]
    agent.send()
    assert agent.last.view.effort == "high"
    agent.say("Next.")
    assert agent.last.view.effort == "low"
    assert agent.last.usage.cache_read


@pytest.mark.parametrize(
    ("options", "effort", "error"),
    [
        ({}, "low", "Extra inputs"),
        ({"betas": [EFFORT], "model": "claude-fable-5"}, "low", "per-turn effort"),
        ({"betas": [EFFORT]}, "none", "Input should be"),
    ],
)
def test_claude_refuses_a_directive(options, effort, error):
    agent = Claude(Simulator(), **options)
    agent.history.append(directive(effort))
    with pytest.raises(anthropic.BadRequestError, match=error):
        agent.say("Hello.")


def test_diagnostics_name_the_first_part_that_changed():
    sim = Simulator()
    claude, gpt = Claude(sim, diagnostics={"previous_message_id": None}), Responses(sim)

    def again():
        claude.say("More.")
        gpt.say("More.")
        ours, theirs = (it.response for it in sim.requests[-2:])
        claude.options["diagnostics"] = {"previous_message_id": ours["id"]}
        gpt.options["prompt_cache_options"] = {"comparison_response_id": theirs["id"]}
        miss = (ours["diagnostics"] or {}).get("cache_miss_reason", {})
        return miss.get("type"), theirs.get("prompt_cache_diagnostics", {}).get("reason")

    assert again() == again() == (None, None)
    claude.history[0]["content"] = gpt.history[0]["content"] = "Edited."
    assert again() == ("messages_changed", "input_changed")
    for agent in (claude, gpt):
        agent.tools.append(agent.tool("write"))
    assert again() == ("tools_changed", "tools_changed")


def test_timers_run_in_order_at_their_own_times():
    sim, seen = Simulator(), []
    start = sim.clock()

    def note():
        seen.append(round(sim.now))
        sim.clock.call_at(sim.clock() + 300, note)

    sim.clock.call_at(start + 200, note)
    sim.clock.call_at(start + 100, lambda: seen.append("first"))
    sim.advance(720)
    assert (seen, sim.now) == (["first", 200, 500], 720)
