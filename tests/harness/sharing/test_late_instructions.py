"""From GPT-6.2, `instructions` stands after the history, and so is never cached. Costs here are simulated."""

import warnings

import httpx2
import pytest

from tests.harness.gateway.raw import RESPONSES, user
from tests.support.fleets import system_prompt
from toolshift import CacheBreakWarning, Route, Usage, shim_http, shim_savings
from toolshift.gateway import memory
from toolshift.testing import Simulator, Use

MODEL = "gpt-6.2-sol"
TOOLS = [{"type": "function", "name": "read", "parameters": {"type": "object", "properties": {}}}]
LONG, OTHER = system_prompt(3_000), "Write in verse, and keep to the metre. " * 300
SHORT = ["You review. " * 200, "You write. " * 200]


@pytest.fixture(autouse=True)
def nothing_is_blamed(monkeypatch):
    monkeypatch.setattr(memory, "SHARED", memory.Memory())
    warnings.simplefilter("error", CacheBreakWarning)


class Agent:
    def __init__(self, *, shimmed=True, **options):
        self.sim = Simulator()
        http = httpx2.Client(transport=self.sim.transport, headers={"authorization": "Bearer key"})
        self.http = shim_http(http, **options) if shimmed else http

    def loop(self, prompts, *, by_id=False, first="Go.", **fields):
        history, fields = [user(first)], {"model": MODEL, "tools": TOOLS, **fields}
        for prompt in prompts:
            self.sim.queue(Use("read") if fields["tools"] else "OK.")
            reply = self.http.post(RESPONSES, json={"instructions": prompt, "input": history, **fields}).json()
            assert not reply.get("input_transformations")
            answer = {"type": "function_call_output", "call_id": reply["output"][-1].get("call_id"), "output": "Read."}
            history = [answer] if by_id else [*history, *reply["output"], answer]
            fields |= {"previous_response_id": reply["id"]} if by_id else {}
        return self

    @property
    def cost(self):
        usages = (it.usage for it in self.sim.requests)
        price = Route(f"openai:{MODEL}").cost
        return sum(price(Usage(it.input, it.cache_read, it.cache_write, it.output)) for it in usages)


def over_no_library(prompts, **fields):
    return Agent().loop(prompts, **fields).cost / Agent(shimmed=False).loop(prompts, **fields).cost


@pytest.mark.parametrize("prompts", [[LONG] * 8, [LONG, LONG, OTHER, OTHER] * 3], ids=["steady", "handoffs"])
def test_long_instructions_are_cached_where_nothing_is_stored(prompts):
    assert over_no_library(prompts, store=False) < 0.5


@pytest.mark.parametrize("fields", [{"store": False}, {}, {"by_id": True}], ids=str)
def test_short_handoffs_cost_what_they_would_have(fields):
    assert over_no_library(SHORT * 6, **fields) <= 1.03


@pytest.mark.parametrize("by_id", [False, True])
def test_a_reply_that_is_stored_holds_no_instructions(by_id):
    prompts = [LONG, LONG, LONG, LONG, OTHER, LONG]
    agent = Agent().loop(prompts, by_id=by_id)

    assert [it.body["instructions"] for it in agent.sim.requests] == prompts
    assert [it.view.instructions for it in agent.sim.requests] == [(prompt,) for prompt in prompts]


def test_a_history_that_proves_nothing_keeps_its_cache_while_the_instructions_change():
    agent, history = Agent(), [user("Look at this. " * 600)]
    for number in range(5):
        body = {"model": MODEL, "tools": TOOLS, "instructions": f"Fact {number}. " * 900, "input": history}
        agent.http.post(RESPONSES, json={**body, "store": False})
        history = [*history, {"role": "assistant", "content": "OK."}, user("Go on.")]

    assert all(it.usage.cache_read > 2_000 for it in agent.sim.requests[2:])


def test_a_single_answer_pays_for_no_write():
    assert over_no_library([LONG], store=False, tools=[]) <= 1


def test_a_second_conversation_writes_what_the_first_left_uncached():
    agent = Agent()
    for number in range(3):
        agent.loop([LONG], first=f"Question {number}.", store=False, tools=[])

    assert [it.usage.cache_read > 2_500 for it in agent.sim.requests] == [False, False, True]


@pytest.mark.parametrize("fields", [{"store": False}, {}], ids=str)
def test_the_reported_saving_is_the_true_one(fields):
    prompts = [LONG, LONG, OTHER, OTHER] * 2
    fields = {**fields, "first": "Look at this. " * 600}
    before = shim_savings().saved
    ours, plain = Agent().loop(prompts, **fields), Agent(shimmed=False).loop(prompts, **fields)

    assert abs(shim_savings().saved - before - (plain.cost - ours.cost)) < plain.cost / 25


def test_handoffs_in_a_system_message_cost_no_more_and_keep_as_much_reasoning():
    def played(**options):
        agent, history = Agent(**options), [user("Go.")]
        for prompt in [LONG, OTHER, OTHER, LONG] * 3:
            agent.sim.queue(Use("read"))
            body = {"model": MODEL, "tools": TOOLS, "input": [{"role": "developer", "content": prompt}, *history]}
            output = agent.http.post(RESPONSES, json={**body, "store": False}).json()["output"]
            history += [*output, {"type": "function_call_output", "call_id": output[-1]["call_id"], "output": "Read."}]
        return agent.cost, [sum(it.kind == "thinking" for it in request.prompt) for request in agent.sim.requests]

    (cost, thoughts), (plain_cost, plain_thoughts) = played(), played(shimmed=False)

    assert cost / plain_cost <= 1.03
    assert all(ours >= theirs for ours, theirs in zip(thoughts, plain_thoughts, strict=True)) and any(plain_thoughts)
