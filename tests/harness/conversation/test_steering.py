"""Words and cancels for a reply that is running, and what a stop leaves in the history."""

import asyncio
import random
import threading

import pytest

from tests.support.rig import STYLES, Rig, extends, speak
from tests.support.routes import HOST_ROWS, WIRES
from toolshift import Context, Conversation, Media, ProviderError, RequestRejected, Tool, UsageError, tool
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


@pytest.mark.parametrize("model", [*WIRES, "mistral:mistral-small-latest"])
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


def test_rejected_words_can_be_tried_again_and_never_fail_later_messages(sim, start):
    chat = start()
    chat.steer("One.")
    chat.steer("Two.")
    sim.queue(Fail(400, "No."), "Yes.", Fail(400, "No."), "Yes.", Fail(400, "No."))
    for again, expected in ((None, ["One.", "Two."]), ("Good.", ["Innocent.", "Good."])):
        with pytest.raises(RequestRejected):
            chat.send(again and "Bad.")
        chat.send(again)
        assert list(sim.requests[-1].view.texts[-2:]) == expected
        chat.steer("Innocent." if again is None else "Guilty.")
    with pytest.raises(RequestRejected):
        chat.send()
    chat.send("Something else.")
    assert "Guilty." not in sim.requests[-1].view.texts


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
