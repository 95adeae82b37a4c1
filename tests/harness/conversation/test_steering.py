"""Words and cancels for a reply that is running, and what a stop leaves in the history."""

import asyncio
import random
import threading
from contextlib import suppress

import pytest

from tests.support.rig import STYLES, Rig, extends, speak
from tests.support.routes import HOST_ROWS, WIRES
from toolshift import (
    Context,
    Conversation,
    Media,
    ProviderError,
    RequestRejected,
    Tool,
    ToolshiftWarning,
    UsageError,
    tool,
)
from toolshift.testing import Fail, Turn, Use

LONG = "This reply is long enough to be stopped before it reaches its end."
# Longer than a test may take, so that a cancel that waits for it fails the test.
SILENCE = 3_600


def said(chat):
    return [(message.role, message.text) for message in chat.messages if message.role != "system" and message.text]


def leave_at(events, kind):
    seen = ""
    for event in events:
        seen += event.text if event.type == "text" else ""
        if event.type == kind:
            break
    events.close()
    return seen


def within_a_test(work):
    result = []
    thread = threading.Thread(target=lambda: result.append(work()), daemon=True)
    thread.start()
    thread.join(30)
    return result[0]


@pytest.mark.parametrize("model", [*WIRES, "mistral:mistral-medium-latest"])
def test_words_from_a_handler_follow_its_result_as_the_users(model):
    with Rig(model) as rig:
        rig.in_handler.append(lambda tools: (rig.chat.steer("Be brief."), tools.add("delete")))
        rig.sim.queue(Use("act"), "Brief.", "Again.")
        assert rig.send("Work.").text == "Brief."
        assert rig.sim.requests[-1].view.last_user_text.endswith("Be brief.")
        assert said(rig.chat) == [("user", "Work."), ("user", "Be brief."), ("assistant", "Brief.")]
        rig.send("More.")
        rig.check()


@pytest.mark.parametrize("style", STYLES)
def test_words_that_arrive_during_the_last_request_are_answered_in_the_same_reply(sim, start, style):
    chat = start()
    sim.queue(lambda _: chat.steer("One.") or chat.steer("Two.") or "First.", "Second.")
    assert speak(chat, style, "Hello.").text == "Second."
    assert [text for _, text in said(chat)] == ["Hello.", "First.", "One.", "Two.", "Second."]


def test_words_wait_for_an_approval_and_through_saving(sim, start):
    pay = tool(lambda: "Paid.", name="pay", confirm=True)
    chat = start([pay])
    sim.queue(Use("pay"))
    (call,) = chat.send("Pay.").pending
    chat.steer("In euros.")
    assert chat.send().stop == "pending"
    chat = Conversation.from_json(chat.to_json(), [pay], route=sim.route("anthropic:claude-opus-5"))
    chat.approve(call)
    chat.send()
    assert (sim.requests[-1].view.last_user_text, len(sim.requests[-1].view.results)) == ("In euros.", 1)


@pytest.mark.parametrize("message", [None, "And this."])
def test_words_sent_when_no_reply_runs_lead_the_next_one(sim, start, message):
    chat = start()
    chat.steer("Early.")
    preview = chat.preview(message)
    chat.send(message)
    assert preview.body == sim.requests[0].body
    assert [text for _, text in said(chat)] == ["Early.", *filter(None, [message]), "OK."]


@pytest.mark.parametrize("ending", ["failure", "max_steps", "left"])
def test_the_same_words_go_on_with_a_reply_that_was_steered(sim, start, ending):
    paid = []
    chat = start([Tool("pay", "", {}, lambda: paid.append(1))])
    sim.queue(Use("pay"), lambda _: chat.steer("And a receipt.") or "Paid.")
    if ending == "failure":
        sim.queue(Fail(503))
        with pytest.raises(ProviderError):
            chat.send("Pay.")
    elif ending == "max_steps":
        assert chat.send("Pay.", max_steps=2).stop == "max_steps"
    else:
        leave_at(chat.stream("Pay."), "steered")
    chat.send("Pay.")
    assert [text for _, text in said(chat)] == ["Pay.", "Paid.", "And a receipt.", "OK."]


def rejects_bad(view):
    return Fail(400, "No.") if any("Bad" in text for text in view.texts) else "Yes."


@pytest.mark.parametrize(
    ("style", "words"),
    [*zip(STYLES, [["Bad."], ["Bad.", "Good."], ["Good.", "Bad.", "Fine."], ["Bad.", "Bad 2."]], strict=True)],
)
def test_rejected_words_cost_no_other_words(sim, kept, style, words):
    chat, reopen = kept()
    sim.script = rejects_bad
    chat.send("Hello.")
    for text in words:
        chat.steer(text)
    with pytest.warns(ToolshiftWarning, match="goes on without"):
        reply = speak(reopen(), style, "One.")
    assert reply.text == "Yes." and [it.text for it in reply.left_out] == [text for text in words if "Bad" in text]
    expected = ("Hello.", "Yes.", *(text for text in words if "Bad" not in text), "One.")
    assert sim.requests[-1].view.texts == expected
    accepted, chat = sim.requests[-1], reopen()
    chat.send("Two.")
    assert sim.requests[-2] is accepted and extends(sim.requests[-1], accepted)
    assert [text for _, text in said(chat)] == [*expected, "Yes.", "Two.", "Yes."]


def test_the_caller_learns_of_all_the_words_that_leave_when_no_single_message_is_to_blame(sim, start):
    chat, sim.script = start(), rejects_bad
    for text in (words := ["Bad.", "Good.", "Bad 2."]):
        chat.steer(text)
    with pytest.warns(ToolshiftWarning, match="'Good.'"):
        reply = chat.send("One.")
    assert [message.text for message in reply.left_out] == words and sim.requests[-1].view.texts == ("One.",)


@pytest.mark.parametrize("steered", [True, False])
def test_unanswered_words_outlast_any_number_of_rejected_messages(sim, start, steered):
    chat, sim.script = start(), rejects_bad
    if steered:
        chat.steer("Good.")
    else:
        sim.queue(Fail(503))
        with pytest.raises(ProviderError):
            chat.send("Good.")
    for message in ("Bad.", None, "Bad 2."):
        with pytest.raises(RequestRejected):
            chat.send(message)
    chat.send("Fine.")
    assert sim.requests[-1].view.texts == ("Good.", "Fine.")


def test_words_that_are_all_rejected_raise_and_can_be_tried_again(sim, start):
    chat, sim.script = start(), rejects_bad
    chat.steer("Bad.")
    chat.steer("Bad 2.")
    with pytest.raises(RequestRejected):
        chat.send()
    other = Conversation.from_json(chat.to_json(), route=sim.route("anthropic:claude-opus-5"), clock=sim.clock)
    assert other.send("Fine.").text == "Yes."
    sim.queue("After all.")
    chat.send()
    assert sim.requests[-1].view.texts == ("Bad.", "Bad 2.")


def test_an_outage_while_rejected_words_are_sought_loses_none(sim, start):
    chat = start()
    chat.steer("Good.")
    sim.queue(Fail(400), Fail(400), Fail(503))
    with pytest.raises(ProviderError):
        chat.send("Fine.")
    chat.send()
    assert sim.requests[-1].view.texts == ("Good.", "Fine.")


def test_a_rejection_that_does_not_repeat_drops_no_words(sim, start):
    chat = start()
    chat.steer("Good.")
    sim.queue(Fail(400))
    chat.send("Fine.")
    assert sim.requests[-1].view.texts == ("Good.", "Fine.")


@pytest.mark.parametrize("again", [Conversation.send, Conversation.regenerate])
def test_a_question_whose_answer_was_stopped_is_not_blamed_for_a_rejection(sim, start, again):
    chat = start()
    sim.queue(LONG, Fail(400))
    seen = leave_at(chat.stream("Explain."), "text")
    with pytest.raises(RequestRejected):
        again(chat)
    chat.send("Shorter.")
    assert sim.requests[-1].view.texts == ("Explain.", seen, "Shorter.")


def test_rejected_words_do_not_fail_a_summary_that_is_due(sim, start):
    chat, sim.script = start(compact_at=500), rejects_bad
    sim.queue(LONG * 60)
    chat.send("Hello.")
    for text in ("Good.", "Bad."):
        chat.steer(text)
    with pytest.warns(ToolshiftWarning, match="goes on without"):
        chat.send("Fine.")
    summary, *rest = sim.requests[-1].view.texts
    assert "Yes." in summary and rest == ["Good.", "Fine."]


@pytest.mark.parametrize("meanwhile", [[], ["Later."]])
def test_regenerating_leaves_waiting_words_for_the_next_reply_unless_more_follow(sim, kept, meanwhile):
    chat, reopen = kept()
    chat.send("Hello.")
    chat.steer("Late.")
    chat = reopen()

    def answer(_):
        for text in meanwhile:
            chat.steer(text)
        return "Again."

    sim.queue(answer)
    assert chat.regenerate().text == ("OK." if meanwhile else "Again.")
    assert sim.requests[1].prompt == sim.requests[0].prompt
    reopen().send("Next.")
    assert sim.requests[-1].view.texts == ("Hello.", "Again.", "Late.", *meanwhile, *["OK."] * len(meanwhile), "Next.")


@pytest.mark.parametrize("style", ["stream", "astream"])
@pytest.mark.parametrize("again", [None, "Hello."])
def test_an_answer_that_was_left_is_streamed_when_it_is_asked_for_again(sim, kept, style, again):
    chat, reopen = kept()
    sim.queue(LONG)
    leave_at(chat.stream("Hello."), "step")
    chat = reopen()
    assert leave_at(chat.stream(again), "text") == LONG
    assert (speak(reopen(), style, again).text, len(sim.requests)) == (LONG, 1)


def test_words_for_the_parent_do_not_reach_its_child(sim, start):
    def ask(context: Context):
        """Ask."""
        chat.steer("For the parent.")
        return context.child().send("Help.").text

    chat = start([ask])
    sim.queue(Use("ask"))
    chat.send("Go.")
    assert ["For the parent." in request.view.texts for request in sim.requests] == [False, False, True]


@pytest.mark.parametrize("message", [None, "", " ", 7, []])
def test_steering_takes_what_send_takes(start, message):
    chat = start()
    with pytest.raises(UsageError):
        chat.steer(message)
    chat.steer(["See this.", Media("image/png", url="https://example.com/a.png")])


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("where", ["request", "handler", "child", "hook"])
def test_a_cancel_does_not_wait_and_does_not_hit_the_next_reply(sim, start, style, where):
    went_on = []

    def cancel_soon():
        threading.Timer(0.01, chat.cancel).start()

    async def wait(*_):
        cancel_soon()
        await asyncio.sleep(SILENCE)

    def ask(context: Context):
        """Ask."""
        went_on.append(context.child().send("Help."))

    chat = start([Tool("wait", "", {}, wait), ask], on_call=wait if where == "hook" else None)

    def silence(_):
        cancel_soon()
        return Turn("Never.", delay=500)

    sim.queue(*{"request": [silence], "child": [Use("ask"), silence]}.get(where, [Use("wait")]))
    reply = within_a_test(lambda: speak(chat, style, "Go."))
    assert (reply.stop, reply.text, went_on) == ("cancelled", "", [])
    assert [call.status for call in reply.calls] == ["interrupted"] * (where != "request")
    chat.cancel()
    assert speak(chat, style, "Next.").stop == "end"


def test_a_handler_that_cancels_keeps_its_result_and_no_request_follows(sim, start):
    chat = start([Tool("stop", "", {}, lambda: chat.cancel() or "Stopped.")])
    sim.queue(Use("stop"))
    reply = chat.send("Go.")
    assert (reply.stop, reply.calls[0].result, len(sim.requests)) == ("cancelled", "Stopped.", 1)


def test_a_cancel_reaches_a_compaction(sim, start):
    chat = start()
    chat.send("Hello.")
    sim.queue(lambda _: chat.cancel() or Turn("Never.", delay=500))
    assert within_a_test(chat.compact).stop == "cancelled"


@pytest.mark.parametrize("streams", ["stream", "astream"])
def test_a_cancel_in_a_stream_that_has_fallen_silent_gives_the_text_so_far(sim, start, streams):
    chat, seen = start(model="openai-chat:gpt-5.2"), []
    sim.queue(Fail(after=2, stall=500))

    def watch(event):
        seen.append(event)
        if event.type == "text":
            threading.Timer(0.02, chat.cancel).start()

    async def read():
        [watch(event) async for event in chat.astream("Go.")]

    within_a_test(lambda: asyncio.run(read()) if streams == "astream" else [*map(watch, chat.stream("Go."))])
    text, reply = "".join(event.text for event in seen), seen[-1].reply
    assert text and (reply.stop, reply.text, said(chat)[-1]) == ("cancelled", text, ("assistant", text))
    assert [step.abandoned for step in chat.steps] == [True]


@pytest.mark.parametrize("model", [*WIRES, *(row.model for row in HOST_ROWS if row.model.startswith(("mis", "deep")))])
@pytest.mark.parametrize("in_loop", [False, True])
def test_text_that_was_seen_is_kept_and_the_next_request_extends_the_stopped_one(model, in_loop):
    with Rig(model) as rig:
        rig.sim.queue(*[Use("read", {"v1": "a"})] * in_loop, LONG)
        seen = leave_at(rig.chat.stream("Explain."), "text")
        assert LONG.startswith(seen) and said(rig.chat)[-1] == ("assistant", seen)
        rig.save_and_restore()
        rig.chat.tools.add("delete")
        rig.send("No, the other one.")
        assert seen in rig.sim.requests[-1].view.texts
        rig.send("Thanks.")
        rig.check()
        rig.chat.switch(rig.route_to(WIRES[model == WIRES[0]]))
        rig.send("And you?", on_cache_break="allow")
        assert seen in rig.sim.requests[-1].view.texts


@pytest.mark.parametrize("again", [None, "Explain."])
def test_going_on_after_a_stop_asks_for_the_whole_answer_again(sim, start, again):
    chat = start()
    sim.queue(LONG, LONG)
    leave_at(chat.stream("Explain."), "text")
    assert chat.send(again).text == LONG
    assert sim.requests[1].prompt == sim.requests[0].prompt
    chat.send("Thanks.")
    assert list(sim.requests[2].view.texts) == ["Explain.", LONG, "Thanks."]


@pytest.mark.parametrize("seed", range(10))
def test_no_words_are_lost_or_repeated_however_replies_are_steered_and_stopped(seed):
    chance, words = random.Random(seed), []
    with Rig(WIRES[seed % len(WIRES)]) as rig:
        rig.sim.script = lambda _: chance.choice([LONG, [LONG, Use("read", {"v1": "a"})]])
        for number in range(3):
            words.append(f"Message {number}.")
            for event in (events := rig.chat.stream(words[-1])):
                luck = chance.random()
                if luck < 0.05:
                    words.append(f"Aside {len(words)}.")
                    rig.chat.steer(words[-1])
                elif luck < 0.08:
                    rig.chat.cancel()
                elif luck < 0.11 and event.type != "done":
                    events.close()
        rig.send("Last.")
        before, last = rig.sim.requests[-1], rig.send("Really.") and rig.sim.requests[-1]
        assert [text for role, text in said(rig.chat) if role == "user"] == [*words, "Last.", "Really."]
        assert [" ".join(last.view.texts).count(text) for text in words] == [1] * len(words)
        assert extends(last, before) and {request.status for request in rig.sim.requests} == {200}


@pytest.mark.parametrize("again", [None, "Refund order 7."])
@pytest.mark.parametrize("failure", [Fail(400), Fail(401), Turn(stop="refusal")])
def test_a_message_that_is_tried_again_stays_ahead_of_the_words_steered_after_it(sim, start, failure, again):
    chat = start()
    sim.queue(failure, "Order 8 is refunded.")
    with suppress(ProviderError):
        chat.send("Refund order 7.")
    chat.steer("No, order 8.")
    chat.send(again)
    assert sim.requests[-1].view.texts == ("Refund order 7.", "No, order 8.")
    assert [message.text for message in chat.messages] == ["Refund order 7.", "No, order 8.", "Order 8 is refunded."]
