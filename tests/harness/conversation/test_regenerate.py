"""`regenerate`, and what stays when it fails."""

import asyncio
import json
from contextlib import suppress

import pytest

from tests.support.rig import Rig, collect, stamps, stop
from tests.support.routes import WIRES
from toolshift import (
    Conversation,
    MCPServer,
    ProviderError,
    Store,
    UsageError,
)
from toolshift.testing import Fail, Simulator, Turn, Use

pytestmark = pytest.mark.filterwarnings("error::toolshift.ToolshiftWarning")

OPUS = "anthropic:claude-opus-5"
READ = Use("read", {"v1": "a"})
WORDS = "There is much to say of this. " * 60
OVERFLOW = Fail(400, "prompt is too long: 9 tokens > 8 maximum")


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
    stop(chat, "Hello.")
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


@pytest.mark.parametrize("compacts", [False, True])
def test_words_that_are_rejected_while_regenerating_leave_the_history_as_it_was(sim, start, compacts):
    chat = start()
    sim.queue(WORDS * 9, WORDS, *([OVERFLOW, "A summary."] if compacts else [Turn()]))
    chat.send("First.")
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
    chat = start()
    sim.queue(WORDS * 9, "First try.", OVERFLOW, "A summary.")
    chat.send("First.")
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
