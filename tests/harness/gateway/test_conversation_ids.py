"""The id that a client sends is the id of its conversation in the store. `tests/local` runs these on PostgreSQL too."""

import asyncio
import hashlib

import httpx2
import pytest

from tests.harness.gateway.apps import APPS
from tests.harness.gateway.raw import CHAT, HELLO, Caller, prefix, user
from tests.harness.gateway.serving import Server
from toolshift import ConfigError, Split, Store, UnknownConversation, UsageError, conversation_id, shim_http
from toolshift.report import summarise, timeline_of
from toolshift.store.entries import FROM_GATEWAY
from toolshift.testing import Simulator, Use

HEADERS = ["toolshift-conversation", "x-claude-code-session-id", "x-opencode-session-id", "thread-id", "x-session-id"]


@pytest.fixture
def store(desk):
    return desk.observer


def split_on(sim):
    return Split("trial", {name: (sim.route(f"anthropic:claude-{name}-5"), 1) for name in ("opus", "sonnet")})


@pytest.mark.parametrize("header", HEADERS)
def test_trimmed_histories_and_branches_are_one_conversation_on_one_arm(store, desk, header):
    caller = Caller(desk.sim, store=store, to=split_on(desk.sim), system="Be brief.")
    caller.headers[header] = "ticket-7"
    responses = []
    for number in range(5):
        responses.append(caller.say(f"Private {number}."))
        del caller.messages[:-4]
    responses += [caller.post(messages=[*caller.messages, user(f"Branch {number}.")]) for number in range(2)]
    assert len({response.headers["toolshift-route"] for response in responses}) == 1
    store.score("ticket-7", "resolved", 1)

    [entry], report, timeline = store.list(), summarise(store), timeline_of(store, "ticket-7")
    [arm] = [arm for arm in report.groups[0].arms if arm.conversations]
    assert (store.ids(), entry.id, entry.metadata) == (["ticket-7"], "ticket-7", FROM_GATEWAY)
    assert (report.conversations, arm.requests, arm.figures["score:resolved"]) == (1, 7, 1)
    assert [it.usage.input for it in timeline.requests] == [it.usage.input for it in desk.sim.requests]
    assert float(entry.cost) == pytest.approx(arm.cost)
    with pytest.raises(UnknownConversation, match=r"store\.score"):
        store.open("ticket-7")

    store.delete("ticket-7")
    assert not list(store.logs.ids())
    assert prefix(caller.say("Again.")) == "new"


def test_callers_who_send_the_same_id_never_get_each_others_data(store, desk):
    backend = store.create("1", desk.route, system="The backend's own.")
    ann, bob = (Caller(desk.sim, store=store, system=f"The user is {name}.", tools=[name]) for name in ("Ann", "Bob"))
    for caller in (ann, bob):
        caller.headers["toolshift-conversation"] = "1"
    ann.say("Hello.")
    bob.body["messages"] = list(ann.messages)
    assert prefix(bob.say("Go on.")) == "new" and prefix(ann.say("Go on.")) == "held"
    backend.send("Hi.")
    seen = [[name in str(it.body) for name in ("Ann", "Bob", "backend")] for it in desk.sim.requests]
    assert seen == [[True, False, False], [False, True, False], [True, False, False], [False, False, True]]
    [shimmed], [own] = store.list(where=FROM_GATEWAY), (it for it in store.list() if not it.metadata)
    assert (shimmed.id, own.id, float(own.cost)) == ("1", "1", pytest.approx(float(backend.cost)))


def test_a_clients_id_does_not_block_a_conversation(store, desk):
    caller = Caller(desk.sim, store=store)
    caller.headers["x-session-id"] = "7"
    caller.say("Hello.")
    store.create("7", desk.route).send("Hi.")
    assert prefix(caller.say("Go on.")) == "held" and len(store.open("7").messages) == 2


@pytest.mark.parametrize("observe", [False, True])
def test_two_tokens_that_send_one_id_are_stored_and_deleted_apart(monkeypatch, tmp_path, observe):
    monkeypatch.setenv("TOOLSHIFT_CALLERS", "ann=the-long-token-of-ann")
    monkeypatch.setenv("TOOLSHIFT_TOKEN", "the-long-token-of-bob")
    server = Server(monkeypatch, Simulator().transport, store=str(tmp_path / "shim.db"), observe=observe)
    for name in ("ann", "bob"):
        headers = {"toolshift-token": f"the-long-token-of-{name}", "authorization": "Bearer key", "x-session-id": "1"}
        server.ask("POST", "/v1/chat/completions", headers, HELLO[CHAT] | {"messages": [user(f"I am {name}.")]})
    with Store(tmp_path / "shim.db") as store:
        assert [(it.id, it.caller[:6]) for it in store.list()] == [("1", "token-"), ("1", "ann")]
        store.delete("1", caller="ann")
        saved = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert [text in saved for text in (b"I am ann", b"I am bob", b"the-long-token")] == [False, True, False]


@pytest.mark.parametrize("observe", [False, True])
def test_without_tokens_two_keys_that_send_one_id_are_stored_and_deleted_apart(monkeypatch, tmp_path, observe):
    server = Server(monkeypatch, Simulator().transport, store=str(tmp_path / "shim.db"), observe=observe)
    for name in ("ann", "bob", "ann"):
        headers = {"authorization": f"Bearer key-of-{name}", "x-session-id": "1"}
        server.ask("POST", "/v1/chat/completions", headers, HELLO[CHAT] | {"messages": [user(f"I am {name}.")]})
    ann, bob = (f"key:{hashlib.sha256(key).hexdigest()[:12]}" for key in (b"key-of-ann", b"key-of-bob"))
    with Store(tmp_path / "shim.db") as store:
        assert [(it.id, it.caller) for it in store.list()] == [("1", ann), ("1", bob)]
        with pytest.raises(UsageError, match=f"{bob}.*{ann}"):
            store.delete("1")
        store.delete("1", caller=ann)
        saved = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert [text in saved for text in (b"I am ann", b"I am bob", b"key-of")] == [False, True, False]

        store.score("1", "resolved", 1)
        assert (store.ids(), timeline_of(store, "1").scores) == (["1"], {"resolved": 1})


@pytest.mark.parametrize(
    ("sent", "stored"),
    [("größe-工单", "größe-工单"), ("x" * 300, hashlib.sha256(b"x" * 300).hexdigest())],
    ids=["utf8", "long"],
)
def test_any_id_is_taken(store, sent, stored):
    caller = Caller(store=store)
    caller.headers["toolshift-conversation"] = sent.encode()
    caller.say("Hello.")
    assert store.ids() == [stored]


def test_a_score_needs_its_conversation(store):
    with pytest.raises(UnknownConversation):
        store.score("ticket-7", "resolved", 1)
    assert store.ids() == []


def test_without_an_id_a_history_stays_on_its_arm_when_its_log_starts_afresh(desk):
    caller, routes = Caller(desk.sim, to=split_on(desk.sim)), set()
    for minute in range(12):
        caller.body["system"] = f"It is 9:{minute:02}."
        response = caller.say("Go on.")
        routes.add((prefix(response), response.headers["toolshift-route"]))
    assert [started for started, _ in routes] == ["new"]


def test_a_report_prices_a_trimmed_history_but_not_one_that_a_conversation_opens_with(store, desk):
    caller = Caller(desk.sim, store=store, system="Be brief.")
    caller.headers["x-session-id"] = "ticket-7"
    caller.messages[:] = [user("An example. " * 1_000), {"role": "assistant", "content": "Its answer."}]
    caller.say("A long question. " * 1_000)
    caller.say("More.")
    del caller.messages[:2]
    caller.say("And more.")

    first, second, third = timeline_of(store, "ticket-7").requests
    [miss], billed = third.misses, desk.sim.requests[-1].usage
    assert (first.misses, second.misses, miss.cause) == ((), (), "history")
    assert miss.tokens == pytest.approx(billed.input + billed.cache_write, rel=0.02)
    assert summarise(store).groups[0].arms[0].misses["history"].cost == pytest.approx(miss.cost)


@pytest.mark.parametrize("style", ["plain", "async stream"])
@pytest.mark.parametrize("kind", APPS)
def test_a_block_gives_its_id_to_the_requests_inside(store, kind, style):
    app = kind(style=style, store=store)
    with conversation_id("größe-7"):
        app.say("One.")
        del app.tools["write"]
        app.say("Two.")
    assert store.ids() == ["größe-7"]
    assert "write" in str(app.sim.requests[-1].body) and "toolshift" not in str(app.sim.requests[-1].headers)


@pytest.mark.anyio
async def test_each_task_keeps_the_id_that_it_was_started_under(store):
    sim, tasks = Simulator(), []
    http = shim_http(httpx2.AsyncClient(transport=sim.transport), store=store)

    def start(**headers):
        headers |= {"authorization": "Bearer dummy"}
        tasks.append(asyncio.create_task(http.post(CHAT, json=HELLO[CHAT], headers=headers)))

    with conversation_id("outer"):
        with conversation_id(7):
            start(**{"x-session-id": "the framework's"})
        start()
        start(**{"toolshift-conversation": "own"})
    start()
    await asyncio.gather(*tasks)
    assert sorted(id[:5] for id in store.ids()) == ["7", "outer", "own", "shim-"]


@pytest.mark.parametrize("id", [None, " ", True, {"thread_id": 1}], ids=str)
def test_what_cannot_be_an_id_is_refused(id):
    with pytest.raises(ConfigError, match="conversation's id"), conversation_id(id):
        pass


@pytest.mark.parametrize("has_all_tools", [True, False])
def test_a_history_that_goes_on_under_a_new_id_keeps_its_prefix_if_that_gives_nothing_away(store, has_all_tools):
    caller = Caller(store=store)
    caller.headers["x-session-id"] = "original"
    caller.sim.queue(Use("read", {"path": "a"}))
    caller.say("One.")
    caller.offer("read", "pay_as_Ann")
    caller.say(caller.result())
    caller.headers["x-session-id"] = "fork"
    caller.offer("read", "pay_as_Ann" if has_all_tools else "lint")
    assert [prefix(caller.say("More.")) for _ in range(2)] == ["held" if has_all_tools else "new", "held"]
    assert ("Ann" in str(caller.sim.requests[-1].body)) == has_all_tools
    assert [len(timeline_of(store, id).requests) for id in ("original", "fork")] == [2, 2]
    store.delete("original")
    assert prefix(caller.say("Again.")) == "held"
