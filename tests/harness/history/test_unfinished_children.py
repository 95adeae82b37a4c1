"""A parent's model learns what its children did, so that it does not have it done again."""

import pytest

from tests.harness.history.test_combinations import CLAUDE, Desk, read
from toolshift import Context, Conversation, tool
from toolshift.testing import Fail, Turn, Use

PAYMENT, REFUSAL = Use("pay", {"amount": 5}), Turn(stop="refusal")


@pytest.fixture
def desk():
    return Desk(None)


def both(context: Context) -> str:
    """Ask two helpers."""
    return " ".join(context.child().send(task).text for task in ("Pay 5.", "Read it."))


def ask(context: Context) -> str:
    """Ask a helper."""
    return context.child(only=["pay"]).send("Pay 5.").text


@pytest.mark.parametrize("is_delegated", [False, True])
@pytest.mark.parametrize(
    ("ending", "why"),
    [
        (Fail(503), "ProviderUnavailable"),
        (Turn(stop="refusal"), "refusal"),
        (Turn("Ha", stop="max_tokens"), "max_tokens"),
    ],
)
def test_the_model_learns_what_a_child_did_before_it_stopped_short(desk, is_delegated, ending, why):
    chat = Conversation(desk.sim.route(CLAUDE), [ask], strategy="child" if is_delegated else "auto")
    chat.send("Hello.")
    chat.tools.add(tool(desk.pay, confirm=not is_delegated))
    desk.sim.queue(Use("delegate", {"task": "Pay 5."}) if is_delegated else Use("ask"), PAYMENT, ending, "Told.")
    reply = chat.send("Pay 5.")
    if not is_delegated:
        chat.approve(*reply.pending)
        reply = chat.send()
    result = desk.sim.requests[-1].view.results[-1]
    assert reply.text == "Told." and result.is_error and desk.paid == [5]
    assert why in result.text and "pay (ok)" in result.text


def test_the_model_learns_of_a_grandchilds_payment_when_an_outage_ends_both_children(desk):
    def outer(context: Context) -> str:
        """Ask a helper that has helpers."""
        return context.child().send("Have 5 paid.").text

    chat = Conversation(desk.sim.route(CLAUDE), [desk.pay, outer, ask])
    desk.sim.queue(Use("outer"), Use("ask"), PAYMENT, Fail(503), Fail(503))
    [call] = chat.send("Pay 5.").calls
    assert call.status == "error" and "ask (error), pay (ok)" in call.result and "amount" not in call.result


def with_two_children(desk, *turns):
    """The second child waits for an approval."""
    chat = Conversation(desk.sim.route(CLAUDE), [desk.pay, tool(read, confirm=True), ask, both])
    desk.sim.queue(Use("both"), *turns)
    chat.approve(*chat.send("Go.").pending)
    return chat


@pytest.mark.parametrize(
    ("turns", "calls"),
    [([], ""), ([PAYMENT], "pay (ok)"), ([Use("ask"), PAYMENT, "Paid."], "ask (ok), pay (ok)")],
)
def test_a_child_that_was_refused_is_reported_when_its_sibling_has_been_resumed(desk, turns, calls):
    [call] = with_two_children(desk, *turns, REFUSAL, Use("read"), "Read.").send().calls
    assert call.result.startswith("A helper did not finish.") and calls in call.result and call.result.endswith("Read.")


@pytest.mark.parametrize("ending", [Fail(503), REFUSAL])
def test_a_finished_childs_answer_stands_when_its_sibling_fails(desk, ending):
    [call] = with_two_children(desk, PAYMENT, "Receipt 77.", Use("read"), ending).send().calls
    assert call.status == "error" and call.result.startswith("Receipt 77.") and "pay (ok), read (ok)" in call.result


def test_a_fork_names_the_calls_of_a_child_that_it_leaves_behind(desk):
    with_two_children(desk, PAYMENT, "Paid.", Use("read")).fork().send()
    assert "pay (ok)" in desk.sim.requests[-1].view.results[-1].text


def test_a_later_childs_answer_stands_when_an_earlier_one_fails(desk):
    [call] = with_two_children(desk, Use("read"), PAYMENT, "Receipt 77.", Fail(503)).send().calls
    assert call.status == "error" and "Receipt 77." in call.result


def test_the_words_of_a_child_that_waits_again_are_no_answer(desk):
    chat = Conversation(desk.sim.route(CLAUDE), [tool(read, confirm=True), both])
    desk.sim.queue(Use("both"), Use("read"), Use("read"), ["Once more.", Use("read")], Fail(503))
    for call in chat.send("Go.").pending:
        chat.approve(call)
    [call] = chat.send().calls
    assert call.status == "error" and "Once more." not in call.result
