"""Leases, races, cancellations and failed writes. `tests/local` runs these on PostgreSQL too."""

import asyncio
import gc
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import anyio
import pytest

from tests.harness.store.desk import ID, Outage
from toolshift import ConversationBusy, StoreUnavailable
from toolshift.store.leases import Leases
from toolshift.testing import Fail, Use
from toolshift_adapters.transcript.events import CallMarked, Note, Spent


def at_once(*actions):
    barrier = threading.Barrier(len(actions))
    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(lambda action: (barrier.wait(), action())[1], actions))


class CallFilter:
    """Stops a store's write numbered `number` until it is opened."""

    def __init__(self, store, number=0):
        self.reached, self.opened = threading.Event(), threading.Event()
        write, numbers = store.logs.database.write, iter(range(1_000))

        def gated(doing, work):
            if next(numbers) == number:
                self.reached.set()
                assert self.opened.wait(20)
            return write(doing, work)

        store.logs.database.write = gated

    async def arrival(self):
        assert await asyncio.to_thread(self.reached.wait, 20)


def test_a_second_writer_is_busy_and_changes_nothing(desk):
    first, second = desk.create(), desk.open()
    desk.sim.queue("Some words to stream.")
    stream = first.stream("Hello.")
    next(stream)
    for action in (second.send, second.instruct, second.tools.add):
        with pytest.raises(ConversationBusy, match="another writer"):
            action("edit")
    with pytest.raises(ConversationBusy):
        desk.observer.logs.append(ID, [Note("n", {})])
    stream.close()
    second.send("Again.")
    assert "edit" not in second.tools.offered + [message.text for message in second.messages]


def test_an_append_takes_a_lease_that_has_run_out_and_its_old_holder_writes_no_more(desk, monkeypatch):
    monkeypatch.setattr(Leases, "keep", lambda *_: None)
    store = desk.store()
    journal = store._leases.journal(ID, store.logs.create(ID, []))
    journal.acquire(0, wait=False)
    with pytest.raises(ConversationBusy):
        desk.observer.logs.append(ID, [Note("early", {})])
    desk.expire_leases()
    desk.observer.logs.append(ID, [Note("taken", {})])
    # If the lease were still the old holder's, it would take this event for its own and drop the one that it brings.
    with pytest.raises(ConversationBusy, match="lease ran out"):
        journal.append(0, [Note("late", {})])
    assert desk.stored() == [Note("taken", {})]


def test_workers_may_all_start_on_an_empty_database(desk):
    at_once(*(lambda n=n: desk.store().create(str(n), desk.route) for n in range(4)))
    assert sorted(desk.observer.ids()) == list("0123")


def test_workers_that_approve_and_send_at_once_run_the_call_once(desk):
    call = desk.pending_payment(desk.create())
    chats = [desk.open(desk.store(wait=20)) for _ in range(4)]
    replies = at_once(*(lambda chat=chat: (chat.approve(call), chat.send())[1] for chat in chats))
    assert desk.ran == [call] and len(desk.sim.requests) == 2
    assert {reply.text for reply in replies} == {"OK."}
    desk.check_prefix()


def test_threads_on_one_conversation_neither_deadlock_nor_lose_a_change(desk):
    chat = desk.create()

    def work(name):
        chance = random.Random(name)
        for n in range(8):
            chat.score(f"{name}{n}", n)
            chance.choice([chat.tools.add, chat.tools.remove])("edit")

    at_once(*(lambda name=name: work(name) for name in "abc"), lambda: [chat.send(f"Go {n}.") for n in range(3)])
    assert desk.open().to_json() == chat.to_json()
    assert sum(isinstance(event, Note) for event in desk.stored()) == 24
    assert desk.open().tools.offered == chat.tools.offered
    desk.check_prefix()


def test_one_thread_renews_every_lease(desk):
    store, threads = desk.store(lease=0.2), set(threading.enumerate())
    chats = [desk.create(store), *(store.create(str(n), desk.route) for n in range(4))]

    def lapsed():
        query = "SELECT count(*) FROM toolshift_conversations WHERE held_until = 0"
        return store.logs.database.read("count", lambda connection: connection.exec_driver_sql(query).scalar())

    with ExitStack() as stack:
        for chat in chats:
            stack.enter_context(chat.hold())
        [renewer] = set(threading.enumerate()) - threads
        desk.expire_leases()
        deadline = time.monotonic() + 20
        while lapsed():
            assert time.monotonic() < deadline
            time.sleep(0.01)
    renewer.join(20)
    assert not renewer.is_alive()


def test_the_lease_of_a_lost_worker_runs_out_whatever_this_machines_clock_says(desk, monkeypatch):
    with desk.create().hold(), monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 1e10)
        with pytest.raises(ConversationBusy):
            desk.is_free()
    desk.open(desk.store(lease=0.1)).hold().__enter__()
    gc.collect()
    assert desk.open(desk.store(wait=20)).send("Hello.").text == "OK."


def test_a_writer_that_lost_its_lease_appends_nothing_and_runs_nothing_more(desk):
    slow, stored = desk.create(), []

    def be_overtaken():
        desk.expire_leases()
        assert desk.open().send().calls[0].status == "interrupted"
        stored.extend(desk.stored())

    desk.in_handler = be_overtaken
    desk.sim.queue(Use("look", {}))
    with pytest.raises(ConversationBusy, match="lease ran out"):
        slow.send("Look.")
    assert desk.stored() == stored and len(desk.ran) == 1
    slow.send("Go on.")
    assert desk.open().to_json() == slow.to_json()
    desk.check_prefix()


def test_a_writer_that_lost_its_lease_does_not_release_the_next_writers(desk):
    slow, other = desk.create(), desk.open()
    with ExitStack() as later:
        with pytest.raises(ConversationBusy), slow.hold():
            desk.expire_leases()
            later.enter_context(other.hold())
            slow.instruct("Too late.")
        with pytest.raises(ConversationBusy):
            desk.is_free()
    assert "Too late" not in repr(desk.stored())


@pytest.mark.parametrize("same_worker", [True, False], ids=["same_worker", "new_worker"])
@pytest.mark.parametrize("landed", [False, True], ids=["lost", "landed"])
@pytest.mark.parametrize("length", [1, 1_000], ids=["blip", "outage"])
@pytest.mark.slow
def test_a_write_may_fail_at_any_point_of_a_turn(desk, length, landed, same_worker):
    store = desk.store()
    for start in range(20):
        chat = desk.create(store)
        call = desk.pending_payment(chat)
        chat.approve(call)
        before, outage = desk.stored(), Outage(store, start, length, landed)
        desk.sim.queue(lambda view: Use("look", {}))
        with suppress(StoreUnavailable):
            chat.send()
        outage.end()
        during = desk.stored()
        if not same_worker:
            desk.expire_leases()
            chat = desk.open(desk.observer)
        assert chat.send().stop == "end"
        after = desk.stored()
        assert during[: len(before)] == before and after[: len(during)] == during
        assert desk.open(desk.observer).to_json() == chat.to_json()
        statuses = {it.id: it.status for message in chat.messages for it in message.calls}
        assert all(id in desk.ran if status == "ok" else status == "interrupted" for id, status in statuses.items())
        desk.check()
        store.delete(ID)
        if outage.count <= start:
            break
    assert 6 < start < 19


def test_a_result_that_could_not_be_stored_is_kept_for_the_next_write(desk):
    store, outages = desk.store(), []
    chat = desk.create(store)
    desk.in_handler = lambda: outages.append(Outage(store))
    desk.sim.queue(Use("look", {}))
    with pytest.raises(StoreUnavailable):
        chat.send("Look.")
    outages[0].end()
    chat.send()
    assert desk.open().messages[2].calls[0].result == "Done."
    desk.check_prefix()


def test_a_change_that_could_not_be_stored_is_undone(desk):
    store = desk.store()
    chat = desk.create(store)
    call, before = desk.pending_payment(chat), chat.to_json()
    for change in (lambda: chat.approve(call), lambda: chat.tools.add("edit"), lambda: chat.switch("openai:gpt-5.4")):
        outage = Outage(store, start=1)
        with pytest.raises(StoreUnavailable):
            change()
        outage.end()
        assert chat.to_json() == before
    assert chat.send().stop == "pending" and not desk.ran
    assert "edit" not in chat.tools.offered and chat.preview().route == desk.route.model


def test_a_childs_answer_and_cost_outlast_a_busy_parent(desk):
    chat = desk.create()
    with desk.open().hold():
        assert chat.child(fresh=True).send("Help.").text == "OK."
    chat.score("done", 1)
    assert sum(isinstance(event, Spent) for event in desk.stored()) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("write", range(6), ids=["acquire", "turn", "started", "result", "answer", "release"])
@pytest.mark.parametrize("again", [False, True], ids=["once", "at_every_await"])
async def test_cancelling_during_any_write_frees_the_conversation(desk, write, again):
    store = desk.store()
    chat, scope = desk.create(store), anyio.CancelScope()
    call_filter = CallFilter(store, write)
    desk.sim.queue(Use("look", {}))

    async def send():
        with scope:
            await chat.asend("Look.")

    task = asyncio.create_task(send())
    await call_filter.arrival()
    # The lock is free while the database is slow.
    assert chat.tools.offered == ["look", "pay"] and chat.to_json()
    scope.cancel() if again else task.cancel()
    await asyncio.sleep(0.005)
    call_filter.opened.set()
    await asyncio.gather(task, return_exceptions=True)
    assert (await chat.asend("Go on.")).stop == "end"
    assert desk.is_free() and desk.open().to_json() == chat.to_json()
    desk.check_prefix()


@pytest.mark.anyio
async def test_a_dropped_stream_or_a_cancelled_request_frees_the_conversation(desk):
    chat = desk.create()
    async for _ in chat.astream("Hello."):
        break
    assert desk.is_free()
    desk.sim.queue(Fail(stall=30))
    task = asyncio.create_task(chat.asend("Again."))
    while len(desk.sim.requests) < 2:
        await asyncio.sleep(0.005)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    assert desk.is_free() and desk.open().messages[-1].text == "Again."


@pytest.mark.anyio
async def test_cancelling_a_hold_that_is_being_taken_frees_the_conversation(desk):
    store = desk.store()
    chat = desk.create(store)
    call_filter = CallFilter(store)
    task = asyncio.create_task(chat.hold().__aenter__())
    await call_filter.arrival()
    task.cancel()
    call_filter.opened.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert desk.is_free()


@pytest.mark.anyio
async def test_changes_from_async_code_keep_the_database_off_the_event_loop(desk):
    store, threads = desk.store(), set()
    chat = desk.create(store)
    call, write = desk.pending_payment(chat), store.logs.database.write
    store.logs.database.write = lambda *work: (threads.add(threading.get_ident()), write(*work))[1]

    async def lock_down() -> None:
        """Takes a tool away."""
        chat.tools.remove("look")

    async with chat.hold():
        chat.approve(call)
        chat.tools.add(lock_down)
    assert CallMarked(call, "approved") in desk.stored()
    desk.sim.queue(Use("lock_down", {}))
    async with chat.hold():
        await chat.asend()
        assert desk.open().tools.offered == ["pay"]
    assert threading.get_ident() not in threads and desk.ran == [call]
    chat.tools.add("edit")
    assert "edit" in desk.open().tools.offered
