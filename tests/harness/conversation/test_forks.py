"""Message ids, `fork` and `regenerate`."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.contract.test_golden import GOLDEN
from tests.support.rig import SYSTEM, Rig, collect, extends
from tests.support.routes import WIRES
from toolshift import (
    CallsPending,
    ConfigError,
    Context,
    Conversation,
    MCPServer,
    Media,
    ProviderError,
    Store,
    Tool,
    ToolSet,
    UsageError,
)
from toolshift.report import summarise
from toolshift.testing import Fail, Simulator, Turn, Use

pytestmark = pytest.mark.filterwarnings("error::toolshift.ToolshiftWarning")

OPUS = "anthropic:claude-opus-5"
READ = Use("read", {"v1": "a"})
WORDS = "There is much to say of this. " * 60


def stamps(chat):
    return [(message.id, message.at, message.text) for message in chat.messages]


def asked(chat):
    return [message for message in chat.messages if message.role == "user"]


def wordy(name):
    return Tool(name, "It has a long description. " * 60, {}, lambda: "Done.")


def test_ids_and_times_are_stable_and_branches_have_their_own(sim, start):
    began, chat = sim.clock(), start(system="Hi.")
    for _ in range(2):
        sim.advance(10)
        chat.send("Hello.")
    assert [message.at - began for message in chat.messages] == pytest.approx([0, 10, 10, 20, 20], abs=1)
    assert stamps(Conversation.from_json(chat.to_json())) == stamps(chat)
    fork = chat.fork(before=chat.messages[3].id)
    fork.send("Goodbye.")
    assert stamps(fork)[:3] == stamps(chat)[:3] and fork.id != chat.id
    assert len({message.id for message in chat.messages + fork.messages}) == 7
    with pytest.raises(UsageError, match="no such message"):
        chat.fork(before=fork.messages[3].id)


def test_messages_of_version_1_have_ids_and_times_that_every_fork_keeps():
    chat = Conversation.from_json((GOLDEN / "conversation.json").read_text())
    ids, times, _ = zip(*stamps(chat), strict=True)
    assert len(set(ids)) == len(ids) and list(times) == sorted(times)
    for index, message in enumerate(chat.messages):
        assert stamps(chat.fork(before=message)) == stamps(chat)[: max(index, 1)]


@pytest.mark.parametrize("model", [*WIRES, "anthropic:claude-sonnet-5", "openai:gpt-5.4"])
def test_a_fork_far_back_reads_the_cache_and_has_the_tools_of_now(model):
    with Rig(model) as rig:
        rig.sim.queue("OK.", *[[READ] * 12, "Read."] * 2)
        for number in range(4):
            rig.send(f"{number}. {WORDS}")
        rig.chat.tools.remove("read")
        rig.chat.tools.add("delete")
        rig.send("Last.")
        first, *_, before = rig.sim.requests[:3]
        fork = rig.chat.fork(before=asked(rig.chat)[2].id)
        assert set(fork.tools.offered) == set(rig.chat.tools.offered) and (fork.cost, fork.steps) == (0, [])

        rig.sim.queue([Use("read", {"v1": "a"}, force=True), Use("delete", {"v1": "a"})])
        reply = fork.send("Otherwise.")
        mine = rig.sim.requests[-2]
        assert [call.status for call in reply.calls] == ["refused", "ok"] and len(rig.ran) == 25
        assert extends(mine, before) and reply.steps[0].cache_kept and "2. There" not in json.dumps(mine.body)
        assert mine.usage.cache_read > 0.7 * before.usage.prompt_tokens
        assert mine.body.get("prompt_cache_key") == first.body.get("prompt_cache_key")
        assert fork.cost == reply.cost and not rig.sim.errors


@pytest.mark.parametrize("model", WIRES)
def test_a_fork_reads_what_its_parent_has_kept_warm_for_longer_than_the_cache_lasts(sim, start, model):
    """The planner must not take the age of the inherited turns for an expired cache, and start a new prefix."""
    chat = start(ToolSet([wordy("a"), wordy("b")], hidden=[wordy("c"), wordy("d")]), model, system=SYSTEM * 2)
    for number in range(10):
        chat.send(f"{number}. Hello.")
        sim.advance(240)
    chat.tools.only("a", "c", "d")
    for message in chat.messages[1:5]:
        [step] = chat.fork(before=message).send("Otherwise." if message.role == "user" else None).steps
        assert step.baseline == "extend" and step.usage.cache_read > 0.75 * sim.requests[0].usage.prompt_tokens
        assert [(reason.cause, reason.lost) for reason in step.reasons] in ([], [("expired", "messages")])
        assert sim.requests[-1].body.get("prompt_cache_key") == sim.requests[0].body.get("prompt_cache_key")


def test_a_fork_knows_when_claudes_entry_for_its_messages_has_expired(sim, start):
    chat = start(system=SYSTEM)
    for _ in range(4):
        chat.send(SYSTEM)
        sim.advance(200)
    for index, lost in [(1, ["messages"]), (3, [])]:
        fork = chat.fork(before=asked(chat)[index])
        preview = fork.preview("Otherwise.")
        assert [reason.lost for reason in preview.reasons] == lost
        assert preview.cached_tokens == pytest.approx(fork.send("Otherwise.").usage.cache_read, rel=0.05)


def test_a_pending_call_belongs_to_the_parent_alone(sim, start):
    ran = []
    chat = start([Tool("pay", "", {}, lambda: ran.append(1), confirm=True)])
    sim.queue(Use("pay"))
    [call] = chat.send("Pay.").pending
    waiting = chat.fork()
    with pytest.raises(CallsPending):
        chat.regenerate()
    chat.approve(call)
    for fork in (waiting, chat.fork()):
        assert (fork.pending, fork.send().calls, fork.messages[1].calls[0].status) == ([], [], "interrupted")
    assert ran == [] and chat.send().calls[0].status == "ok" and ran == [1]


def test_a_fork_keeps_the_rules_of_its_tools_and_its_guards(sim, start):
    def load(context: Context):
        """Load the skill."""
        context.tools.add(wordy("refund"))
        context.instruct("Refund with care.")

    chat = start([load], on_call=lambda call: None)
    sim.queue("OK.", Use("load"))
    chat.send("Hello.")
    chat.send("Load it.")
    chat.instruct("It is late.")
    fork = chat.fork(before=asked(chat)[1])
    sim.queue(Use("refund"))
    assert fork.send("Refund.").calls[0].result == "Done."
    assert [message.text for message in fork.messages if message.role == "system"] == ["Refund with care."]
    with pytest.raises(ConfigError, match="on_call"):
        Conversation.from_json(chat.to_json(), [load], route=sim.route(OPUS)).fork().send("Hello.")
    with pytest.raises(UsageError, match="child"):
        chat.child().fork()


@pytest.mark.parametrize("model", WIRES)
def test_a_fork_before_any_message_has_the_system_prompt_and_the_rules_of_its_tools(sim, start, model):
    def load(context: Context):
        """Load the skill."""
        context.instruct("Refund with care.")

    chat = start([load], model, system=SYSTEM)
    sim.queue(Use("load"))
    chat.send("Load it.")
    for message in chat.messages:
        fork = chat.fork(before=message)
        assert [it.text for it in fork.messages if it.role == "system"] == [SYSTEM, "Refund with care."]
        assert fork.send("Otherwise.").usage.cache_read and "Refund with care." in json.dumps(sim.requests[-1].body)


def test_steered_words_that_wait_go_into_a_whole_fork(sim, tmp_path):
    with Store(tmp_path / "chats.db") as store:
        chat = store.create("a", sim.route(OPUS))
        chat.send("Hello.")
        chat.steer("Logged.")
        with chat.hold():
            store.open("a").steer("Posted.")
            whole, edited = chat.fork(id="b"), chat.fork(before=chat.messages[0])
        for it in (chat, store.open(whole.id, route=sim.route(OPUS)), edited):
            it.send("Next.")
            earlier = [] if it is edited else ["Hello.", "Logged.", "Posted."]
            assert [message.text for message in asked(it)] == [*earlier, "Next."]


def test_json_holds_what_other_workers_have_left_for_a_running_reply(sim, tmp_path):
    with Store(tmp_path / "chats.db") as store:
        tools = [wordy("read")]
        with store.create("a", sim.route(OPUS), tools).hold():
            store.open("a").tools.remove("read")
            store.open("a").steer("In French.")
            copy = Conversation.from_json(store.open("a").to_json(), tools, route=sim.route(OPUS))
    copy.send("Hello.")
    assert copy.tools.offered == [] and sim.requests[-1].view.texts == ("In French.", "Hello.")


def test_json_that_is_taken_during_a_request_holds_a_removal(sim, start):
    chat, saved = start([wordy("read")]), []
    sim.queue(lambda _: (chat.tools.remove("read"), saved.append(chat.to_json()), "OK.")[-1])
    chat.send("Hello.")
    assert Conversation.from_json(saved[0], [wordy("read")]).tools.offered == []


def test_a_message_keeps_the_id_that_it_was_sent_with(sim, start):
    chat = start()
    sim.queue(Fail(400), Fail(529))
    for words in ("Hello.", None):
        with pytest.raises(ProviderError):
            chat.send(words, message_id="a")
    asyncio.run(chat.asend("Hello.", message_id="a"))
    list(chat.stream("Hello.", message_id="b"))
    collect(chat.astream("Hello.", message_id="c"))
    assert [it.id for it in asked(Conversation.from_json(chat.to_json()))] == ["a", "b", "c"]
    assert stamps(chat.fork(before="b")) == stamps(chat)[:2]
    for odd in (7, "", "\ud83d", "a" * 257):
        with pytest.raises(UsageError, match="message's id"):
            chat.send("Hello.", message_id=odd)


@pytest.mark.parametrize(
    "outcomes",
    [[Use("unknown", force=True), Fail(529)], [Turn("Half", stop="max_tokens")], ["Done."], [Fail(529), Fail(529)]],
)
@pytest.mark.parametrize("forked", [False, True])
def test_a_message_that_is_sent_again_under_its_id_is_held_once(sim, start, outcomes, forked):
    chat = start()
    sim.queue(*outcomes)
    with suppress(ProviderError):
        chat.send("Do it.", message_id="a")
    if outcomes[0] == Fail(529):
        with suppress(ProviderError):
            chat.send("And this.", message_id="b")
    else:
        chat.steer("Quickly.")
        sim.queue(Fail(529))
        with suppress(ProviderError):
            chat.send()
    chat = chat.fork() if forked else chat
    before = asked(chat)
    assert chat.send("Do it.", message_id="a").stop == "end" and asked(chat) == before
    sent = len(sim.requests)
    assert chat.send("Do it.", message_id="a").text == "OK." and len(sim.requests) == sent


@pytest.mark.parametrize(("words", "id"), [("One.", "a"), ("Other words.", "b")])
def test_an_id_is_not_given_to_a_second_message(start, words, id):
    chat = start()
    chat.send("One.", message_id="a")
    chat.send("Two.", message_id="b")
    with pytest.raises(UsageError, match="fork"):
        chat.send(words, message_id=id)
    assert [it.id for it in asked(chat)] == ["a", "b"] and chat.fork(id).send(words, message_id=id).stop == "end"


def test_a_stored_fork_is_current_counts_only_its_own_cost_and_outlives_its_parent(sim, tmp_path):
    tools, route, image = [*map(wordy, "abc")], sim.route(OPUS), Media("image/png", "QUJD" * 2_000)
    with Store(tmp_path / "chats.db") as store:
        chat = store.create("parent", route, tools, system=SYSTEM, metadata={"tenant": "acme"})
        sim.queue(Use("a"))
        chat.send(["Look.", image])
        chat.compact()
        chat.score("good", 1)
        chat.send("More.")
        stale = store.open("parent", tools, route=route)
        chat.tools.remove("b")
        with chat.hold():
            store.open("parent", tools, route=route).tools.remove("c")
            fork = asyncio.run(stale.afork(asked(chat)[1], id="fork", metadata={"branch": 1}))
        assert fork.tools.offered == ["a"]
        reply = store.open("fork", tools, route=route).send("Otherwise.")
        assert reply.usage.cache_read
        entries = store.list(where={"tenant": "acme"})
        assert [(it.id, it.cost) for it in entries] == [("fork", reply.cost), ("parent", chat.cost)]
        assert entries[0].metadata == {"tenant": "acme", "branch": 1}
        [arm] = summarise(store).groups[0].arms
        assert (arm.requests, arm.calls, arm.scored) == (len(sim.requests), 1, {"good": 1})
        assert arm.cost == pytest.approx(float(chat.cost + reply.cost))

        store.delete("parent")
        fork = store.open("fork", tools, route=route)
        assert fork.messages[1].media == (image,) and fork.send("Still here?").usage.cache_read


@pytest.mark.parametrize("model", [*WIRES, "anthropic:claude-sonnet-5"])
def test_regenerating_replaces_the_last_words_and_runs_no_call_again(model):
    with Rig(model) as rig:
        rig.sim.queue(READ, Turn("First try.", thinking="Hm."), "Second try.", "Third try.")
        rig.send("Read it.")
        rig.chat.preview("More.")
        assert rig.chat.regenerate().text == "Second try."
        assert rig.sim.requests[2].prompt == rig.sim.requests[1].prompt and rig.chat.steps[2].cache_kept
        rig.save_and_restore()
        assert collect(rig.chat.astream(regenerate=True))[-1].reply.text == "Third try."
        rig.send("More.")
        rig.check()
        assert [message.text for message in rig.chat.messages[1:]] == ["Read it.", "", "Third try.", "More.", "OK."]
        assert len(rig.ran) == 1 and len(rig.chat.steps) == 5
        copies = json.dumps([rig.sim.requests[-1].body, rig.chat.to_messages("openai"), rig.chat.fork().to_json()])
        assert "First try" not in copies and "Second try" not in copies


@pytest.mark.parametrize("failure", [Fail(529), Fail(400), Turn(stop="refusal"), Turn()])
def test_the_old_answer_stays_if_no_new_one_comes(sim, start, failure):
    chat = start()
    sim.queue("First try.", failure)
    chat.send("Hello.")
    try:
        chat.regenerate()
    except ProviderError:
        assert chat.send().text == "First try." and len(sim.requests) == 2
    chat.send("More.")
    assert [message.text for message in chat.messages] == ["Hello.", "First try.", "More.", "OK."]
    assert [text for text in sim.requests[-1].view.texts if text] == ["Hello.", "First try.", "More."]


def test_a_refusal_to_regenerate_does_not_cost_the_question(sim, start):
    chat = start()
    sim.queue("First try.", Turn(stop="refusal"), "Second try.")
    chat.send("Hello.")
    assert [chat.regenerate().stop for _ in range(2)] == ["refusal", "end"]
    assert sim.requests[-1].view.texts == ("Hello.",)
    assert [message.text for message in chat.messages] == ["Hello.", "Second try."]


@pytest.mark.parametrize("again", [Conversation.send, Conversation.regenerate])
def test_a_refusal_to_go_on_with_a_stopped_answer_does_not_cost_the_question(sim, start, again):
    chat = start()
    sim.queue(WORDS, Turn(stop="refusal"))
    for event in chat.stream("Hello."):
        if event.type == "text":
            chat.cancel()
    before = stamps(chat)
    assert again(chat).stop == "refusal" and stamps(chat) == before
    chat.send("More.")
    assert sim.requests[-1].view.texts == ("Hello.", before[1][2], "More.")


@pytest.mark.parametrize("outcome", ["Second try.", Fail(400), Fail(529), Turn(stop="refusal")])
@pytest.mark.parametrize("failure", [Fail(400), Turn(stop="refusal")])
def test_a_named_message_is_answered_again_though_a_later_one_was_not_taken(sim, start, failure, outcome):
    chat = start()
    sim.queue("First try.", failure, outcome)
    chat.send("Hello.", message_id="a")
    with suppress(ProviderError):
        chat.send("Bad.", message_id="b")
    with suppress(ProviderError):
        chat.regenerate(message_id="a")
    answer = outcome if isinstance(outcome, str) else "First try."
    assert sim.requests[-1].view.texts == ("Hello.",) and chat.send().text == answer and len(sim.requests) == 3
    assert [it.text for it in chat.messages] == ["Hello.", answer] and stamps(chat.fork()) == stamps(chat)
    assert chat.messages[0].id == "a" and chat.fork(before="a").messages == []


@pytest.mark.parametrize("named", [None, "b"])
def test_regenerating_tries_again_a_message_that_was_not_taken(sim, start, named):
    chat = start()
    sim.queue("Hi.", Turn(stop="refusal"), "After all.")
    chat.send("Hello.", message_id="a")
    chat.send("Bad.", message_id="b")
    chat.regenerate(message_id=named)
    assert [it.text for it in chat.messages] == ["Hello.", "Hi.", "Bad.", "After all."]
    for other in ("a", "unknown"):
        with pytest.raises(UsageError, match="fork"):
            chat.regenerate(message_id=other)


@pytest.mark.parametrize("compact_at", [None, 1_000])
def test_words_that_are_rejected_while_regenerating_leave_the_history_as_it_was(sim, start, compact_at):
    chat = start(compact_at=compact_at)
    sim.queue(WORDS * 9, "A summary." if compact_at else Turn())
    chat.send("Hello.")
    before, sim.script = stamps(chat), lambda view: Fail(400) if "Bad." in view.texts else "OK."
    with pytest.raises(ProviderError):
        for event in chat.stream(regenerate=True):
            if event.type == "step":
                chat.steer("Bad.")
    assert stamps(chat) == stamps(chat.fork()) == before
    chat.send("More.")
    assert sim.requests[-1].view.texts.count("Hello.") <= 1 and "More." in sim.requests[-1].view.texts


def test_thinking_that_is_cut_off_does_not_follow_the_answer_that_is_put_back(sim, start):
    chat = start()
    sim.queue("First try.", Turn(thinking="Well.", stop="max_tokens"))
    chat.send("Hello.")
    before = stamps(chat)
    assert chat.regenerate().stop == "max_tokens" and stamps(chat) == before
    assert chat.send().text == "First try." and len(sim.requests) == 2


def test_another_worker_sees_a_regenerated_reply(sim, tmp_path):
    with Store(tmp_path / "chats.db") as store:
        chat = store.create("a", sim.route(OPUS))
        sim.queue("First try.", "Second try.")
        chat.send("Hello.")
        chat.preview("More.")
        asyncio.run(store.open("a", route=sim.route(OPUS)).aregenerate())
        chat.send("More.")
        assert sim.requests[-1].view.texts == ("Hello.", "Second try.", "More.") and store.list()[0].cost == chat.cost


def test_compaction_that_falls_due_keeps_the_question_to_answer_again(sim, start):
    chat = start(compact_at=1_000)
    sim.queue(WORDS * 9, "A summary.")
    chat.send("Hello.")
    chat.regenerate()
    assert "A summary." in sim.requests[-1].view.texts[0] and sim.requests[-1].view.texts[1:] == ("Hello.",)


def test_what_cannot_be_regenerated_is_refused(start):
    chat = start()
    with pytest.raises(UsageError, match="not begun"):
        chat.regenerate()
    chat.send("Hello.")
    with pytest.raises(UsageError, match="with a message"):
        chat.stream("Hello.", regenerate=True)
    chat.compact()
    with pytest.raises(UsageError, match="summary"):
        chat.regenerate()


@pytest.mark.parametrize("model", [OPUS, "openai:gpt-5.6-sol"])
def test_a_call_to_a_hosted_server_is_not_regenerated_away(model):
    url = "https://example.com/mcp"
    sim = Simulator(mcp_servers={url: [{"name": "pay", "inputSchema": {"type": "object"}}]})
    chat = Conversation(sim.route(model), MCPServer("bank", url=url, hosted=True))
    sim.queue([Use("bank.pay", result="Paid."), "Done."])
    chat.send("Pay.")
    with pytest.raises(UsageError, match="hosted"):
        chat.regenerate()


def stop_midway(rig, number):
    rig.sim.queue(WORDS)
    events = rig.chat.stream(f"Stop {number}.")
    next(event for event in events if event.type == "text")
    events.close()


def fail(rig, number):
    rig.sim.queue(Fail(529))
    rig.send(f"Fail {number}.")


def branch(rig, number):
    before = stamps(rig.chat)
    index = number % (len(before) + 1)
    rig.chat = rig.chat.fork(before[index][0] if before[index:] else None)
    assert stamps(rig.chat)[:index] == before[:index]


def call(rig, number):
    rig.sim.queue(Use("read", {"v1": "a"}, force=True))
    rig.send(f"Call {number}.")


ACTS = [
    *(stop_midway, fail, branch, branch, call),
    lambda rig, number: rig.send(f"Say {number}."),
    lambda rig, number: rig.chat.regenerate(),
    lambda rig, number: rig.chat.steer(f"Also {number}."),
    lambda rig, number: rig.chat.instruct(f"Rule {number}."),
    lambda rig, number: rig.chat.compact(),
    lambda rig, number: rig.chat.tools.only("read" if number % 2 else "delete"),
    lambda rig, number: rig.chat.switch(rig.sim.route(WIRES[number % len(WIRES)])),
    lambda rig, number: rig.save_and_restore(),
]


@settings(max_examples=15)
@given(st.sampled_from(WIRES), st.lists(st.tuples(st.sampled_from(ACTS), st.integers(0, 20)), min_size=6, max_size=12))
def test_after_any_forks_and_retries_the_next_request_is_legal(model, acts):
    with Rig(model, on_cache_break="allow") as rig:
        for act, number in acts:
            with suppress(ProviderError, UsageError):
                act(rig, number)
        assert rig.send("Last.").stop == "end"
        assert not rig.sim.errors and {request.status for request in rig.sim.requests} <= {200, 529}
        assert len(rig.ran) <= sum(act is call for act, _ in acts)
