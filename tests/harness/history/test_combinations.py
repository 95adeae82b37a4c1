"""Sequences of stop, steer, refusal, regenerate, compaction and fork that once lost words or repeated an effect."""

import pytest

from tests.support.rig import SYSTEM, asked, stop
from toolshift import CacheWouldBreak, ContextOverflow, Conversation, ProviderUnavailable, RequestRejected, Store
from toolshift.testing import Fail, Simulator, Turn, Use

CLAUDE, GPT = "anthropic:claude-opus-5", "openai:gpt-5.6-sol"
REJECTION = Fail(400, "The prompt was flagged.")


class Desk:
    """A conversation in memory or in a store, on a provider that objects to any prompt with the word "awful"."""

    def __init__(self, store):
        self.store, self.sim, self.paid = store, Simulator(), []

    def pay(self, amount: int) -> str:
        """Pay an amount."""
        self.paid.append(amount)
        return "Paid."

    def start(self, model=CLAUDE, objection=REJECTION, **options):
        self.sim.script = lambda view: objection if "awful" in " ".join(view.texts) else "OK."
        self.route, options = self.sim.route(model), {"clock": self.sim.clock, **options}
        if self.store:
            return self.store.create("chat", self.route, [self.pay], **options)
        return Conversation(self.route, [self.pay], **options)

    def restored(self, chat):
        if self.store:
            return self.store.open(chat.id, [self.pay], route=self.route, clock=self.sim.clock)
        return Conversation.from_json(chat.to_json(), [self.pay], route=self.route, clock=self.sim.clock)

    @property
    def prompt(self):
        return " ".join(self.sim.requests[-1].view.texts)


@pytest.fixture(params=["memory", "store"])
def desk(request, tmp_path):
    with Store(tmp_path / "chats.db", wait=0) as store:
        yield Desk(store if request.param == "store" else None)


def steering(chat, words, turn):
    def script(view):
        chat.steer(words)
        return turn

    return script


def read() -> str:
    """Read the page."""
    return "An awful page."


def texts(messages):
    return [message.text for message in messages]


def test_an_answered_message_that_is_sent_again_after_a_rejected_steer_does_not_pay_twice(desk):
    chat = desk.start()
    desk.sim.queue(Use("pay", {"amount": 5}), steering(chat, "Something awful.", "I paid 5."))
    with pytest.raises(RequestRejected):
        chat.send("Pay 5.", message_id="m1")

    desk.sim.queue(Use("pay", {"amount": 5}))
    requests = len(desk.sim.requests)
    assert chat.send("Pay 5.", message_id="m1").text == "I paid 5."
    assert desk.paid == [5] and len(desk.sim.requests) == requests


def test_a_question_stands_once_after_a_stop_a_compaction_and_a_refusal(desk):
    chat = desk.start(objection=Turn(stop="refusal"))
    desk.sim.queue("A long answer begins here.")
    stop(chat, "First?")
    chat.compact()
    assert chat.send("Something awful.").stop == "refusal"
    assert texts(asked(chat)) == texts(asked(desk.restored(chat))) == ["First?"]


def test_only_the_rejected_words_leave_after_outages_and_a_compaction(desk):
    chat = desk.start()
    chat.send("Hello.")
    for words in ("First?", "Second?"):
        desk.sim.queue(Fail(503))
        with pytest.raises(ProviderUnavailable):
            chat.send(words)
    chat.compact()
    chat.steer("Something awful.")
    with pytest.warns(match="goes on without"):
        reply = chat.send("Third?")
    assert texts(asked(chat)) == ["Hello.", "First?", "Second?", "Third?"]
    assert texts(reply.left_out) == ["Something awful."]
    assert "First?" in desk.prompt and "Second?" in desk.prompt


@pytest.mark.parametrize("model", [CLAUDE, GPT])
@pytest.mark.parametrize("culprit", ["stopped", "new"])
def test_a_message_whose_answer_was_stopped_leaves_only_if_it_is_what_is_rejected(desk, model, culprit):
    chat = desk.start(model)
    chat.send("Hello.")
    script, desk.sim.script = desk.sim.script, lambda view: "A long answer begins here."
    stop(chat, "Something awful." if culprit == "stopped" else "First?")
    desk.sim.script = script
    if culprit == "stopped":
        with pytest.raises(RequestRejected):
            chat.send("Second?")
        with pytest.warns(match="goes on without"):
            assert texts(chat.send("Third?").left_out) == ["Something awful."]
        assert texts(chat.messages) == ["Hello.", "OK.", "Third?", "OK."]
    else:
        for _ in range(2):
            with pytest.raises(RequestRejected):
                chat.send("Something awful.")
        chat.send("Third?")
        assert texts(asked(chat)) == ["Hello.", "First?", "Third?"] and "First?" in desk.prompt
    assert chat.preview("Next?").body == desk.restored(chat).preview("Next?").body


@pytest.mark.parametrize("second", ["Second?", "More awful things."])
def test_a_rejected_message_leaves_from_behind_a_later_answer_that_was_stopped_too(desk, second):
    chat = desk.start()
    chat.send("Hello.")
    for words in ("Something awful.", second):
        desk.sim.queue("A long answer begins here.")
        stop(chat, words)
    with pytest.raises(RequestRejected):
        chat.send("Third?")
    with pytest.warns(match="goes on without"):
        reply = chat.send("Fourth?")

    said = ["Hello.", "Something awful.", second, "Fourth?"]
    assert texts(reply.left_out) == [words for words in said if "awful" in words]
    assert texts(asked(chat)) == [words for words in said if "awful" not in words]
    assert chat.preview("Next?").body == desk.restored(chat).preview("Next?").body


def test_a_rejected_result_and_rejected_steered_words_leave_together(desk):
    chat = desk.start()
    chat.tools.add(read)
    desk.sim.queue(Use("read"))
    with pytest.raises(RequestRejected):
        chat.send("Read it.")
    chat.steer("Skip the awful part.")
    with pytest.warns(match="without 'Skip the awful part.' and the latest tool results"):
        reply = chat.send("Well?")

    assert texts(reply.left_out) == ["Skip the awful part."]
    assert texts(asked(chat)) == ["Read it.", "Well?"]


@pytest.mark.parametrize("model", [CLAUDE, GPT])
def test_a_summary_leaves_with_the_stopped_exchange_that_it_was_made_from(desk, model):
    chat = desk.start(model, objection=Turn(stop="refusal"), on_cache_break="raise")
    chat.send("Hello.")
    desk.sim.queue("The user said hello.", "Yes.", "I cannot help with that.", "The user said something awful.")
    chat.compact()
    chat.send("Ready?")
    stop(chat, "Something awful.")
    chat.compact()
    assert chat.send("First?").stop == "refusal"
    with pytest.warns(match="goes on without"):
        assert texts(chat.send("Second?").left_out) == ["Something awful.", "Second?"]

    assert chat.preview("Third?").body == desk.restored(chat).preview("Third?").body
    for branch in (chat.fork(), chat):
        assert branch.send("Third?").stop == "end"
        assert "The user said hello." in desk.prompt


def test_a_summary_leaves_with_the_refused_result_that_it_stands_for(desk):
    chat = desk.start(objection=Turn(stop="refusal"))
    chat.tools.add(read)
    desk.sim.queue(Use("read"), Fail(413, "request_too_large"))
    with pytest.raises(ContextOverflow):
        chat.send("Read it.")
    desk.sim.queue("The page was awful.")
    chat.compact()
    assert chat.send("First?").stop == chat.send("Second?").stop == "refusal"
    assert chat.send("Third?").stop == "end"


def test_the_caller_is_told_of_a_silent_refusal_though_the_user_steered(desk):
    chat = desk.start()
    desk.sim.queue(steering(chat, "In French.", Turn(stop="refusal")))
    reply = chat.send("The question?")
    assert reply.stop == "refusal" and texts(reply.left_out) == ["The question?"]
    chat.send("Another question?")
    assert texts(asked(chat)) == ["In French.", "Another question?"]


def test_a_message_that_would_break_the_cache_is_tried_again_after_a_restore(desk):
    chat = desk.start("anthropic:claude-sonnet-5", system=SYSTEM)
    desk.sim.queue("The first answer.", "The second answer.")
    chat.send("First?")
    with pytest.raises(CacheWouldBreak):
        chat.send("Second?", effort="low", on_cache_break="raise")
    assert desk.restored(chat).send().text == "The second answer."
    assert desk.sim.requests[-1].view.last_user_text == "Second?"


@pytest.mark.parametrize("model", [CLAUDE, GPT])
@pytest.mark.parametrize("ending", ["left", "cancelled", "refused"])
def test_an_answer_stays_when_its_regeneration_ends_after_one_word(desk, model, ending):
    chat = desk.start(model)
    desk.sim.queue("The old answer.", Turn("A ", stop="refusal") if ending == "refused" else "A new answer.")
    chat.send("Well?")
    events = chat.stream(regenerate=True)
    for event in events:
        if event.type == "text" and ending == "left":
            events.close()
        elif event.type == "text" and ending == "cancelled":
            chat.cancel()
    assert texts(chat.messages) == texts(desk.restored(chat).messages) == ["Well?", "The old answer."]
    chat.send("And?")
    assert "The old answer." in desk.prompt


@pytest.mark.parametrize("model", [CLAUDE, GPT, "openai-chat:gpt-5.2"])
def test_the_next_message_is_answered_after_a_refusal_in_words(desk, model):
    chat = desk.start(model, objection=Turn("I cannot help with that.", stop="refusal"))
    refused = chat.send("Something awful.")
    assert (refused.stop, refused.text) == ("refusal", "I cannot help with that.")
    assert chat.send("Something kind.").stop == "end"


def test_cancel_ends_a_reply_whose_stream_is_held_and_no_longer_read(desk):
    chat = desk.start(system=SYSTEM)
    chat.send("Hello.")
    desk.sim.queue([Use("pay", {"amount": 5})])
    held = chat.stream("Pay 5.")
    next(event for event in held if event.type == "call")
    chat.cancel()

    requests = len(desk.sim.requests)
    desk.sim.advance(3_600)
    assert len(desk.sim.requests) == requests
    other = desk.restored(chat) if desk.store else chat
    assert other.send("Are you there?", on_cache_break="allow").stop == "end"
    assert [event.reply.stop for event in held if event.type == "done"] == ["cancelled"]
    assert desk.paid == []


@pytest.mark.parametrize("budget", [{"max_cost": 0.0001}, {"max_total_tokens": 10}])
def test_an_edit_does_not_start_a_new_budget(desk, budget):
    chat = desk.start(**budget)
    chat.send("First?", message_id="m1")
    assert chat.send("Second?").stop == "budget"

    edited = chat.fork(before="m1")
    for branch in (edited, desk.restored(edited), edited.fork()):
        assert branch.send("Edited?").stop == "budget"
        assert branch.cost == 0
    assert len(desk.sim.requests) == 1


def test_a_message_that_has_left_keeps_its_id_in_a_whole_fork(desk):
    chat = desk.start()
    chat.send("Hello.")
    desk.sim.queue(REJECTION)
    with pytest.raises(RequestRejected) as raised:
        chat.send("The question?")
    (left,) = raised.value.left_out
    branch = chat.fork().fork()
    assert texts(asked(branch)) == ["Hello."]
    assert branch.regenerate(message_id=left.id).stop == "end"
    assert asked(branch)[-1].id == left.id
