"""Messages' ids and times, and sending under an id of one's own."""

import asyncio
from contextlib import suppress

import pytest

from tests.contract.test_golden import GOLDEN
from tests.support.rig import asked, collect, stamps
from toolshift import (
    Conversation,
    ProviderError,
    UsageError,
)
from toolshift.testing import Fail, Turn, Use

pytestmark = pytest.mark.filterwarnings("error::toolshift.ToolshiftWarning")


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
