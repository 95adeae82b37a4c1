"""Steering, cancelling and removing tools from a worker that does not hold the conversation."""

import pytest
from sqlalchemy import func, select

from tests.harness.conversation.test_steering import within_a_test
from tests.harness.store.desk import ID, Outage
from toolshift import Context, ConversationBusy, StoreUnavailable, Tool, ToolSet, UnknownConversation, UnknownTool
from toolshift.report import summarise
from toolshift.report.timeline import timeline_of
from toolshift.store import leases, schema
from toolshift.testing import Turn, Use


def user_words(chat):
    return [message.text for message in chat.messages if message.role == "user"]


def rows_in_inbox(desk):
    return desk.observer.logs.database.read(
        "count", lambda it: it.scalar(select(func.count()).select_from(schema.inbox))
    )


@pytest.mark.parametrize("own", [False, True])
def test_words_reach_the_next_request_of_the_worker_that_is_replying(desk, own):
    chat = desk.create()
    other = chat if own else desk.open()
    desk.in_handler = lambda: other.steer("From a handler.")
    desk.sim.queue(Use("look", {}), lambda _: other.steer("At the end.") or "Seen.", "Noted.")
    assert chat.send("Look.").text == "Noted."
    assert [it.view.last_user_text for it in desk.sim.requests] == ["Look.", "From a handler.", "At the end."]
    assert user_words(desk.open()) == ["Look.", "From a handler.", "At the end."] and not rows_in_inbox(desk)
    desk.check_prefix()


@pytest.mark.parametrize("own", [False, True])
def test_words_outlive_a_worker_that_dies_in_a_request(desk, own):
    store = desk.store()
    chat = desk.create(store)
    other = chat if own else desk.open()
    desk.sim.queue(Use("look", {}), lambda _: (other.steer("Hurry."), Outage(store)) and "Lost.")
    with pytest.raises(StoreUnavailable):
        chat.send("Look.")
    desk.expire_leases()
    desk.open().send("Look.")
    assert (user_words(desk.open()), len(desk.ran)) == (["Look.", "Hurry."], 1)


@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.parametrize("failing", range(7))
def test_words_are_logged_once_whichever_write_fails(desk, failing, landed):
    store = desk.store()
    chat, other = desk.create(store), desk.open()
    with other.hold():
        chat.steer("First.")
    desk.sim.queue(lambda _: other.steer("Second.") or "Yes.")
    Outage(store, failing, 1, landed)
    try:
        chat.send()
    except StoreUnavailable:
        chat.send()
    assert user_words(chat) == ["First.", "Second."] and not rows_in_inbox(desk)


@pytest.mark.parametrize("change", ["remove", "suspend"])
@pytest.mark.parametrize("during", ["request", "hook"])
def test_a_tool_taken_away_by_another_worker_does_not_run(desk, change, during):
    desk.create()
    other = desk.open(desk.store(wait=3_600))

    def take_away(_):
        getattr(other.tools, change)("look")

    chat = desk.open(on_call=take_away if during == "hook" else None)
    desk.sim.queue(lambda view: (during == "request" and take_away(view)) or Use("look", {}))
    assert [call.status for call in chat.send("Look.").calls] == ["refused"]
    assert not desk.ran and "look" not in desk.sim.requests[-1].view.tools
    assert other.tools.offered == desk.open(on_call=None).tools.offered == ["pay"]


@pytest.mark.parametrize("cached", [False, True])
def test_a_fresh_open_sees_what_waits_in_the_inbox(desk, cached):
    store = desk.store()
    chat = desk.create(store)
    chat.send("Hello.")
    with chat.hold():
        other = desk.observer.open(ID)
        other.tools.remove("look")
        other.steer("Hurry. " * 500)
        assert desk.open().tools.offered == ["pay"]
    fresh = desk.open(store if cached else None)
    preview = fresh.preview()
    assert fresh.tools.offered == ["pay"] and [change.tool for change in preview.changes] == ["look"]
    assert "Hurry." in str(preview.body)
    fresh.send()
    assert len(user_words(fresh)) == 2 and str(fresh.preview("More.").body).count("Hurry.") == 500
    fresh.tools.add("look")
    assert set(desk.open().tools.offered) == {"look", "pay"}


def test_a_worker_without_the_tools_takes_away_those_that_the_log_names(desk):
    chat = desk.create()
    chat.tools.add("ed*")
    bare = desk.observer.open(ID).tools
    bare.suspend("p*")
    bare.remove("edit")
    assert desk.open().tools.offered == ["look"]
    with pytest.raises(UnknownTool, match=r"'look'.*with its tools"):
        bare.remove("lok")
    with pytest.raises(UnknownTool):
        bare.add("edit")


def test_a_score_is_recorded_during_a_reply_and_the_latest_holds(desk):
    chat, store = desk.create(), desk.observer
    desk.in_handler = lambda: (store.score(ID, "a", 1), store.open(ID).score("b", 2), chat.score("c", 3))
    desk.sim.queue(Use("look", {}))
    assert chat.send("Look.").calls[0].status == "ok" and not rows_in_inbox(desk)
    with chat.hold():
        store.score(ID, "a", 4)
        assert summarise(store).groups[0].arms[0].figures["score:a"] == 4
    store.score(ID, "a", 5)
    assert timeline_of(store, ID).scores == {"a": 5, "b": 2, "c": 3}
    chat.send("More.")
    assert timeline_of(store, ID).scores == {"a": 5, "b": 2, "c": 3} and not rows_in_inbox(desk)


def test_giving_a_tool_still_waits_for_the_lease(desk):
    chat, other = desk.create(), desk.open()
    with chat.hold():
        for give in (other.tools.add, other.tools.resume):
            with pytest.raises(ConversationBusy):
                give("edit")


def test_a_cancel_from_another_worker_ends_a_silent_request(desk, monkeypatch):
    monkeypatch.setattr(leases, "_CANCEL_POLL_SECONDS", 0.01)
    chat, other = desk.create(), desk.open()
    desk.sim.queue(lambda _: other.cancel() or Turn("Never.", delay=500))
    assert within_a_test(lambda: chat.send("Go.")).stop == "cancelled"
    assert other.send("Next.").stop == "end"


def test_a_cancel_stops_the_next_handler_and_no_later_reply(desk):
    chat, other = desk.create(), desk.open()
    other.cancel()
    with chat.hold():
        other.cancel()
        desk.sim.queue("Yes.", lambda _: other.cancel() or Use("look", {}))
        assert [chat.send(words).stop for words in ("One.", "Two.", "Three.")] == ["end", "cancelled", "end"]
    assert not desk.ran and not rows_in_inbox(desk)


def test_a_deleted_conversation_takes_no_words(desk):
    chat = desk.create()
    desk.observer.delete(ID)
    for act in (chat.cancel, lambda: chat.steer("Hello?")):
        with pytest.raises(UnknownConversation):
            act()


def test_a_stream_costs_the_same_round_trips_however_long_it_is(desk, monkeypatch):
    monkeypatch.setattr(leases, "_CANCEL_POLL_SECONDS", 30)
    store, counts = desk.store(), []
    chat, database = desk.create(store), store.logs.database
    chat.send("Hello.")
    plain = database._run
    monkeypatch.setattr(database, "_run", lambda *given, **named: counts.append(1) or plain(*given, **named))
    for words in ("Short.", "Long. " * 200):
        desk.sim.queue(words)
        counts.clear()
        list(chat.stream(f"Say {len(words)}."))
        assert len(counts) == 5


@pytest.mark.parametrize("made_by", ["handler", "application"])
def test_a_childs_call_is_stored_before_it_runs_and_a_removal_reaches_the_child(desk, made_by):
    store, traces = desk.store(), []

    def ask(context: Context):
        """Ask."""
        return context.child().send("Help.").text

    def delete():
        other = desk.observer.open(ID, tools)
        traces.append([(call.name, call.status) for call in other.child_calls()])
        other.tools.remove("delete")

    tools = ToolSet([ask, delete])
    chat = store.create(ID, desk.route, tools)
    desk.sim.queue(*[Use("ask")] * (made_by == "handler"), Use("delete"), Use("delete", force=True))
    (chat if made_by == "handler" else chat.child()).send("Go.")
    assert traces == [[("delete", "pending")]]
    assert [call.status for call in store.open(ID, tools).child_calls()] == ["ok", "refused"]


def test_a_childs_call_that_its_worker_died_in_is_found_interrupted(desk):
    store = desk.store()

    def ask(context: Context):
        """Ask."""
        return context.child().send("Help.").text

    tools = ToolSet([ask, Tool("delete", "", {}, lambda: bool(Outage(store)))])
    desk.sim.queue(Use("ask"), Use("delete"))
    with pytest.raises(StoreUnavailable):
        store.create(ID, desk.route, tools).send("Go.")
    desk.expire_leases()
    chat = desk.observer.open(ID, tools, route=desk.route)
    chat.send()
    assert [(call.name, call.status) for call in chat.child_calls()] == [("delete", "interrupted")]
