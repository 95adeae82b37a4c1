"""A budget holds for requests that are out, abandoned or unreported too."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx2
import pytest

from tests.support.routes import WIRES
from toolshift import Conversation, ProviderUnavailable, Route, Tool
from toolshift.testing import Fail, Turn, Use

LONG = "Follow the house style. " * 2_000


@pytest.mark.anyio
@pytest.mark.parametrize("threads", [False, True])
async def test_parallel_children_overshoot_by_one_request_at_most(sim, start, threads):
    sim.script = lambda view: Turn("OK.", delay=0.02)
    chat = start(max_cost=0.10)
    children = [chat.child(fresh=True, system=f"{number} {LONG}") for number in range(20)]
    if threads:
        replies = list(ThreadPoolExecutor(20).map(lambda child: child.send("Go."), children))
    else:
        replies = await asyncio.gather(*(child.asend("Go.") for child in children))
    assert {reply.stop for reply in replies} == {"end", "budget"}
    assert Decimal("0.10") <= chat.cost < Decimal("0.10") + max(step.cost for step in chat.steps)


@pytest.mark.anyio
async def test_children_that_fit_the_budget_all_finish_though_their_estimates_do_not(sim, start):
    sim.script = lambda view: Turn("OK.", delay=0.01)
    chat = start(max_cost=0.10)
    replies = await asyncio.gather(*(chat.child(fresh=True).asend("Go.") for _ in range(10)))
    assert {reply.stop for reply in replies} == {"end"}


@pytest.mark.parametrize("model", WIRES)
def test_streams_that_are_left_count(sim, start, model):
    sim.script = lambda view: "A reply that comes in several pieces, and that nobody reads to its end."
    chat = start(model=model, system=LONG, max_total_tokens=30_000)
    for number in range(30):
        for event in chat.stream(f"Question {number}"):
            if event.type == "text":
                break
    sent = [exchange.usage.prompt_tokens for exchange in sim.requests]
    assert sum(sent) < 30_000 + 1.2 * max(sent)
    assert chat.cost > 0 and len(chat.steps) == len(sent)
    assert all(step.abandoned and step.estimated for step in chat.steps)
    assert chat.send().stop == "budget"


def test_a_stream_that_breaks_off_counts_and_a_refused_request_does_not(sim, start):
    chat = start(system=LONG)
    sim.queue(Fail(503), Fail(after=4, turn=Turn("A long reply that breaks off. " * 9, thinking=False)))
    for steps in (0, 1):
        with pytest.raises(ProviderUnavailable):
            list(chat.stream("Go."))
        assert len(chat.steps) == steps
    assert chat.usage.prompt == pytest.approx(sim.requests[-1].usage.prompt_tokens, rel=0.2)


def test_a_server_that_reports_no_usage_still_reaches_the_limit():
    body = {"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}]}
    route = Route(WIRES[2], transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=body)))
    chat = Conversation(route, system=LONG, max_total_tokens=20_000)
    assert [chat.send(f"{number}?").stop for number in range(3)] == ["end", "end", "budget"]
    assert all(step.estimated for step in chat.steps)


@pytest.mark.anyio
async def test_long_replies_of_parallel_children_do_not_overshoot(sim, start):
    sim.script = lambda view: Turn("A word or two. " * 3_500, delay=0.02)
    chat = start(max_cost=1)
    await asyncio.gather(*(chat.child(fresh=True).asend("Go.") for _ in range(20)))
    assert 1 <= chat.cost < 1 + max(step.cost for step in chat.steps)


def test_a_stream_that_this_thread_holds_open_is_not_waited_for(start):
    chat = start(max_cost=0.10)
    stream = chat.child(fresh=True).stream("Go.")
    next(stream)
    assert chat.child(fresh=True).send("Go.").stop == "end"
    assert list(stream)[-1].reply.stop == "end"


@pytest.mark.parametrize("model", WIRES[:3])
def test_a_stream_that_breaks_off_inside_a_call_counts(sim, start, model):
    chat = start([Tool("write", "", {})], model, system=LONG)
    sim.queue(Fail(after=4, turn=Turn(Use("write", {"text": LONG}), thinking=False)))
    with pytest.raises(ProviderUnavailable):
        list(chat.stream("Go."))
    assert chat.usage.prompt == pytest.approx(sim.requests[-1].usage.prompt_tokens, rel=0.2)
