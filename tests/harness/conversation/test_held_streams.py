"""A reply whose stream is kept but no longer read ends at a cancel, and does not hold a stored conversation."""

import asyncio
import time

import pytest

from toolshift import ConversationBusy, Store, Tool
from toolshift.testing import Use

OPUS = "anthropic:claude-opus-5"
LONG = "This reply is long enough to be stopped before it reaches its end."


@pytest.mark.anyio
@pytest.mark.parametrize("stored", [False, True])
async def test_an_async_stream_is_ended_with_its_handlers_and_can_still_be_read(sim, start, tmp_path, stored):
    cancelled = asyncio.Event()

    async def slow():
        try:
            await asyncio.sleep(3_600)
        finally:
            cancelled.set()

    async def quick():
        return "Done."

    with Store(tmp_path / "chats.db", wait=30) as store:
        chat = store.create("a", sim.route(OPUS), [slow, quick]) if stored else start([slow, quick])
        sim.queue([Use("slow"), Use("quick")])
        events = chat.astream("Go.")
        while (await anext(events)).type != "result":
            pass
        chat.cancel()
        await asyncio.wait_for(cancelled.wait(), 30)
        (done,) = [event async for event in events]
        assert (done.reply.stop, [call.status for call in done.reply.calls]) == ("cancelled", ["interrupted", "ok"])
        assert (await chat.asend("Next.")).text == "OK."


def test_another_workers_cancel_frees_the_conversation(sim, tmp_path):
    route, tools = sim.route(OPUS), [Tool("look", "", {}, lambda: "Seen.")]
    with Store(tmp_path / "chats.db") as one, Store(tmp_path / "chats.db", wait=30) as two:
        sim.queue(LONG)
        events = one.create("a", route, tools).stream("Explain.")
        seen = next(event.text for event in events if event.type == "text")
        other = two.open("a", tools, route=route)
        other.cancel()
        other.send("Next.")
        assert [message.text for message in other.messages] == ["Explain.", seen, "Next.", "OK."]
        assert [event.reply.stop for event in events] == ["cancelled"]


@pytest.fixture
def workers(tmp_path):
    with Store(tmp_path / "chats.db", lease=0.1) as one, Store(tmp_path / "chats.db", wait=3) as two:
        yield one, two


def half_read(sim, chat):
    sim.queue(LONG)
    events = chat.stream("Explain.")
    next(event for event in events if event.type == "text")
    return events


def test_the_lease_of_an_unread_stream_runs_out_and_its_request_still_counts(sim, workers):
    one, two = workers
    events = half_read(sim, one.create("a", sim.route(OPUS)))
    other = two.open("a", route=sim.route(OPUS))
    assert other.send("Next.").text == "OK."
    with pytest.raises(ConversationBusy, match="lease ran out"):
        list(events)
    other.send("More.")
    assert [message.text for message in other.messages] == ["Explain.", "Next.", "OK.", "More.", "OK."]
    assert [step.abandoned for step in other.steps] == [False, True, False]


def test_a_slow_reader_loses_nothing_if_no_one_else_writes(sim, workers):
    one, two = workers
    events = half_read(sim, one.create("a", sim.route(OPUS)))
    time.sleep(0.25)
    assert list(events)[-1].reply.stop == "end"
    assert two.open("a").messages[-1].text == LONG


def test_a_hold_outlasts_an_unread_stream(sim, tmp_path):
    with Store(tmp_path / "chats.db", lease=0.6) as one, Store(tmp_path / "chats.db", wait=1) as two:
        chat = one.create("a", sim.route(OPUS))
        with chat.hold():
            events = half_read(sim, chat)
            with pytest.raises(ConversationBusy):
                two.open("a").instruct("Be brief.")
            events.close()
