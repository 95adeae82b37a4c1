"""`fork`."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.rig import SYSTEM, Rig, asked, extends, stamps
from tests.support.routes import WIRES
from toolshift import (
    CallsPending,
    ConfigError,
    Context,
    Conversation,
    Media,
    ProviderError,
    Store,
    Tool,
    ToolSet,
    UsageError,
)
from toolshift.report import summarise
from toolshift.testing import Fail, Use

pytestmark = pytest.mark.filterwarnings("error::toolshift.ToolshiftWarning")

OPUS = "anthropic:claude-opus-5"
READ = Use("read", {"v1": "a"})
WORDS = "There is much to say of this. " * 60


def wordy(name):
    return Tool(name, "It has a long description. " * 60, {}, lambda: "Done.")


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
