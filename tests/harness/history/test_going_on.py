"""A reply that goes on after a stop, a failure or a crash is the same reply."""

import sqlite3
from contextlib import closing, suppress

import pytest
from pydantic import create_model

from tests.harness.history.test_combinations import CLAUDE, Desk, read, steering, texts
from tests.support.rig import asked, stop
from toolshift import (
    InvalidOutput,
    ProviderTool,
    ProviderUnavailable,
    RequestRejected,
    Store,
    tool,
)
from toolshift.testing import Fail, Turn, Use

pytestmark = pytest.mark.filterwarnings("ignore:tool_choice changed")

PAYMENT = Use("pay", {"amount": 5})
SEARCH = Use("web_search", {"query": "a"}, wait=True)


@pytest.fixture
def desk():
    return Desk(None)


def is_forced(desk):
    return desk.sim.requests[-1].body.get("tool_choice", {}).get("type") in ("any", "tool")


@pytest.mark.parametrize("unfinished", [Turn(SEARCH, stop="pause_turn"), [SEARCH, PAYMENT]])
def test_a_search_whose_result_was_stopped_leaves_the_prompt(desk, unfinished):
    chat = desk.start()
    chat.tools.add(ProviderTool("anthropic", {"type": "web_search_20260318", "name": "web_search"}))
    desk.sim.queue(unfinished, "Here is what I found about it.")
    stop(chat, "Research this.")
    for words in ("Something else.", "And more."):
        assert chat.send(words).stop == "end"
        assert "server_tool_use" not in str(desk.sim.requests[-1].body["messages"])


@pytest.mark.parametrize("choice", ["pay", "required"])
@pytest.mark.parametrize("words", ["Pay 5.", None])
def test_a_call_that_was_forced_is_not_forced_again_after_an_outage(desk, choice, words):
    chat = desk.start(tool_choice=choice)
    desk.sim.queue(PAYMENT, Fail(503))
    with pytest.raises(ProviderUnavailable):
        chat.send("Pay 5.")
    assert chat.send(words).text == "OK." and not is_forced(desk)
    assert chat.regenerate().text == "OK." and not is_forced(desk)
    assert desk.paid == [5]

    desk.sim.queue(PAYMENT)
    chat.send("Pay 5 more.", max_steps=1)
    assert is_forced(desk)


def test_a_caller_can_require_a_call_at_each_step(desk):
    chat, choice = desk.start(), "required"
    desk.sim.queue(PAYMENT, PAYMENT)
    chat.send("Pay 5, twice.", tool_choice=choice, max_steps=1)
    preview = chat.fork().preview(tool_choice=choice)
    chat.send(tool_choice=choice, max_steps=1)
    assert is_forced(desk) and preview.body == desk.sim.requests[-1].body


def test_a_retry_with_the_same_options_does_not_force_the_call_again(desk):
    chat = desk.start()
    desk.sim.queue(PAYMENT, Fail(503))
    with pytest.raises(ProviderUnavailable):
        chat.send("Pay 5.", tool_choice="pay")
    assert chat.send(tool_choice="pay").text == "OK." and not is_forced(desk) and desk.paid == [5]


@pytest.mark.parametrize("is_given", [False, True])
def test_after_an_approval_only_a_choice_that_is_given_again_is_forced(desk, is_given):
    chat = desk.start(tool_choice="required")
    chat.tools.add(tool(desk.pay, confirm=True))
    desk.sim.queue(PAYMENT, PAYMENT if is_given else "Paid.")
    chat.approve(*chat.send("Pay 5.").pending)
    chat.send(**{"tool_choice": "required"} if is_given else {})
    assert is_forced(desk) == is_given


@pytest.mark.parametrize("choice", ["auto", "none", "pay"])
def test_no_other_choice_brings_a_forced_call_back(desk, choice):
    chat = desk.start(tool_choice="pay")
    desk.sim.queue(PAYMENT)
    chat.send("Pay 5.", max_steps=1)
    assert chat.send(tool_choice=choice).text == "OK." and not is_forced(desk)
    assert chat.regenerate().text == "OK." and not is_forced(desk)


def test_a_message_that_is_sent_again_after_another_was_stopped_is_the_last_word(desk):
    chat = desk.start()
    desk.sim.queue(Fail(503), "Once upon a time there was")
    with pytest.raises(ProviderUnavailable):
        chat.send("A poem.")
    stop(chat, "A story.")
    chat.send("A poem.")
    assert desk.sim.requests[-1].view.last_user_text == "A poem."


def test_a_steered_reply_of_the_wrong_type_does_not_let_the_same_words_pay_again(desk):
    chat = desk.start(output=create_model("Receipt", amount=int))
    desk.sim.queue(steering(chat, "Thanks.", PAYMENT), "No JSON.", PAYMENT)
    for _ in range(2):
        with pytest.raises(InvalidOutput):
            chat.send("Pay 5.")
    assert desk.paid == [5]


def test_a_paused_search_is_not_forced_again(desk):
    chat = desk.start(tool_choice="required")
    chat.tools.add(ProviderTool("anthropic", {"type": "web_search_20260318", "name": "web_search"}))
    desk.sim.queue(Turn(SEARCH, stop="pause_turn"), Fail(503))
    with pytest.raises(ProviderUnavailable):
        chat.send("Research this.")
    assert chat.send().stop == "end" and not is_forced(desk)


def test_an_earlier_message_that_has_had_no_answer_is_not_added_twice(desk):
    chat = desk.start()
    desk.sim.queue(Fail(503), Fail(503))
    for words in ("Pay 5.", "Hello?"):
        with pytest.raises(ProviderUnavailable):
            chat.send(words)
    chat.send("Pay 5.")
    assert texts(asked(chat)) == ["Pay 5.", "Hello?"]


@pytest.mark.parametrize("first", ["stop", "max_steps", "outage"])
@pytest.mark.parametrize("second", ["stop", "max_steps", "outage"])
def test_earlier_words_are_a_new_message_once_the_model_has_acted(desk, first, second):
    chat = desk.start()
    for words, ending in (("On.", first), ("Off.", second)):
        desk.sim.queue(PAYMENT, *{"stop": ["It is done now."], "max_steps": [], "outage": [Fail(503)]}[ending])
        with suppress(ProviderUnavailable):
            stop(chat, words) if ending == "stop" else chat.send(words, max_steps=1 if ending == "max_steps" else 2)
    chat.send("On.")
    assert texts(asked(chat)) == ["On.", "Off.", "On."]


def test_a_choice_leaves_with_the_message_that_it_was_for(desk):
    chat = desk.start(tool_choice="pay")
    desk.sim.queue(PAYMENT, Fail(503), Fail(503))
    for words in ("Pay 5.", "Something awful."):
        with pytest.raises(ProviderUnavailable):
            chat.send(words)
    chat.steer("Are you there?")
    with pytest.warns(match="goes on without"):
        assert chat.send().text == "OK." and not is_forced(desk)


def test_the_preview_of_a_retry_is_what_is_sent(desk):
    chat = desk.start(tool_choice="pay")
    desk.sim.queue(PAYMENT, Fail(503))
    with pytest.raises(ProviderUnavailable):
        chat.send("Pay 5.")
    preview = chat.preview("Pay 5.")
    chat.send("Pay 5.")
    assert preview.body == desk.sim.requests[-1].body


def test_a_whole_fork_remembers_a_rejection(desk):
    chat = desk.start()
    desk.sim.queue("I cannot help with that.")
    stop(chat, "Something awful.")
    with pytest.raises(RequestRejected):
        chat.send("First?")
    with pytest.warns(match="goes on without"):
        assert chat.fork().fork().send("Second?").text == "OK."


def test_a_forced_call_that_was_cut_off_is_forced_again(desk):
    chat = desk.start(tool_choice="pay")
    desk.sim.queue(Turn(PAYMENT, stop="max_tokens"), PAYMENT)
    assert chat.send("Pay 5.").stop == "max_tokens"
    chat.send(max_steps=1)
    assert is_forced(desk) and desk.paid == [5]


def test_a_fork_does_not_force_a_call_again(desk):
    chat = desk.start(tool_choice="pay")
    desk.sim.queue(PAYMENT, steering(chat, "Thanks.", "I paid."))
    chat.send("Pay 5.")
    branch = chat.fork(before=chat.messages[-1])
    assert "tool_choice" not in branch.preview().body
    for go_on in (chat.fork().regenerate, branch.send):
        assert go_on().text == "OK." and not is_forced(desk)


def test_a_crash_while_steered_words_are_answered_does_not_double_the_message(tmp_path):
    live, left = tmp_path / "live.db", tmp_path / "left.db"

    def crash(view):
        with closing(sqlite3.connect(live)) as source, closing(sqlite3.connect(left)) as copy:
            source.backup(copy)
            copy.execute("UPDATE toolshift_conversations SET held_until = 0")
            copy.commit()
        return "Never seen."

    with Store(live) as store:
        desk = Desk(store)
        chat = desk.start()
        desk.sim.queue(PAYMENT, steering(chat, "Thanks.", "I paid."), crash)
        chat.send("Pay 5.")
    with Store(left) as desk.store:
        other = desk.restored(chat)
        other.send("Pay 5.")
        assert texts(asked(other)) == ["Pay 5.", "Thanks."]


def test_a_regeneration_that_fails_says_how_to_try_again(desk):
    chat = desk.start()
    desk.sim.queue("Old.", Fail(503))
    chat.send("Hello.")
    with pytest.raises(ProviderUnavailable, match=r"call regenerate\(\)") as raised:
        chat.regenerate()
    assert "send()" not in str(raised.value)


def test_a_whole_fork_remembers_a_refusal(desk):
    chat = desk.start(objection=Turn(stop="refusal"))
    desk.sim.queue("I cannot help with that.")
    stop(chat, "Something awful.")
    assert chat.send("First?").stop == "refusal"
    with pytest.warns(match="goes on without"):
        assert texts(chat.fork().send("Second?").left_out) == ["Something awful.", "Second?"]


def test_a_call_that_was_cut_off_does_not_replace_the_old_answer(desk):
    chat = desk.start()
    desk.sim.queue("Old.", Turn(PAYMENT, stop="max_tokens"))
    chat.send("Hello.")
    assert chat.regenerate().stop == "max_tokens"
    assert texts(chat.messages) == ["Hello.", "Old."] and not desk.paid


def test_a_summary_does_not_repeat_an_answer_that_can_be_regenerated(desk):
    chat = desk.start()
    desk.sim.queue("Long. " * 500, "Wrong.", lambda view: " ".join(view.texts)[-400:], "Right.")
    chat.send("First?")
    chat.send("Second?")
    chat.compact()
    chat.regenerate()
    chat.send("Third?")
    assert "Right." in desk.prompt and "Wrong." not in desk.prompt


def test_an_edit_does_not_bring_back_a_result_that_was_withheld(desk):
    chat = desk.start(CLAUDE)
    chat.tools.add(read)
    desk.sim.queue(Use("read"))
    with pytest.raises(RequestRejected):
        chat.send("Read it.")
    with pytest.warns(match="latest tool results"):
        chat.send("Go on.")
    edited = chat.fork(before=asked(chat)[-1])
    assert edited.send("Go on, please.").text == "OK."


def test_an_answer_of_the_wrong_type_says_which_words_left(desk):
    chat = desk.start(output=create_model("Receipt", amount=int))
    chat.steer("Something awful.")
    with pytest.warns(match="goes on without"), pytest.raises(InvalidOutput) as raised:
        chat.send("Hello.")
    assert texts(raised.value.left_out) == ["Something awful."]
