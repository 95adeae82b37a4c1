"""A child ends with the call that it works for, and what it has spent is in that reply's cost."""

import asyncio
import threading

import pytest

from tests.support.rig import STYLES, speak
from toolshift import Context, Store, ToolError, tool
from toolshift.testing import Use

OPUS = "anthropic:claude-opus-5"
LONG = "This answer is long enough to be stopped before it reaches its end. " * 20


def research(context: Context) -> str:
    """Ask a helper."""
    return context.child().send("Look into it.").text


async def aresearch(context: Context) -> str:
    """Ask a helper."""
    return (await context.child().asend("Look into it.")).text


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("handler", [research, aresearch])
@pytest.mark.parametrize("style", STYLES)
def test_a_cancelled_reply_counts_the_request_that_a_child_had_out_once(sim, start, style, handler, depth):
    chat = start([handler], tool_timeout=60)

    def cancel(view):
        chat.cancel()
        return LONG

    sim.queue(*[Use(handler.__name__)] * depth, cancel)
    reply = speak(chat, style, "Go.")
    assert reply.stop == "cancelled"
    assert [step.purpose for step in reply.steps] == ["turn", *["child"] * depth]
    assert reply.cost + chat.send("Next.").cost == chat.cost


@pytest.mark.anyio
@pytest.mark.parametrize("leaves", [False, True])
async def test_a_stream_that_is_stopped_from_its_loop_has_stored_its_childs_cost(sim, tmp_path, leaves):
    with Store(tmp_path / "chats.db") as store:
        chat = store.create("a", sim.route(OPUS), [aresearch])
        sim.queue(Use("aresearch"), LONG * 50)
        events = chat.astream("Go.")
        async for event in events:
            if event.type == "child":
                break
        if leaves:
            await events.aclose()
        else:
            chat.cancel()
            assert len([event async for event in events][-1].reply.steps) == 2
        assert [step.purpose for step in store.open("a").steps] == ["turn", "child"]
        await asyncio.sleep(0.02)
        assert len(chat.steps) == 2


@pytest.mark.parametrize("has_begun", [False, True])
def test_the_child_of_a_handler_that_has_timed_out_does_no_more(sim, start, has_begun):
    is_over, has_ended, raised, ran = threading.Event(), threading.Event(), [], []

    def wait() -> None:
        """Take a while."""
        is_over.wait(30)

    def write() -> None:
        """Write a file."""
        ran.append("write")

    @tool(timeout=0.2)
    def slow(context: Context) -> None:
        """Ask a helper."""
        try:
            if not has_begun:
                wait()
            context.child().send("Work.")
        except ToolError as error:
            raised.append(error)
        finally:
            has_ended.set()

    def script(view):
        if "Work." not in str(sim.requests[-1].body):
            return "It timed out."
        return Use("write" if is_over.is_set() and not ran else "wait")

    chat = start([slow, wait, write], max_steps=3)
    sim.queue(Use("slow"))
    sim.script = script
    reply = chat.send("Go.")
    is_over.set()
    assert has_ended.wait(30)
    assert (len(raised), ran, reply.cost) == (1, [], chat.cost)
