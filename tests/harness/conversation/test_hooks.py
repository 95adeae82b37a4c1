"""`Context.instruct`, `on_result`, approving with edited arguments, and instructions for `compact`."""

import asyncio
import datetime
import json
import logging

import pytest

from tests.support.rig import STYLES, SYSTEM, extends, speak
from tests.support.routes import WIRES
from toolshift import (
    ConfigError,
    Context,
    Conversation,
    Denied,
    Media,
    Store,
    Tool,
    ToolError,
    ToolSet,
    ToolshiftWarning,
    UsageError,
    tool,
)
from toolshift.testing import Use

OPUS = "anthropic:claude-opus-5"
CARD = "4111-1111-1111-1111"
IMAGE = Media("image/png", "c2Nhbm5lZA==")
RULE = "Never refund more than 50."


def lookup() -> str:
    """Look up the customer."""
    return f"Card {CARD}."


def redact(call):
    return call.result.replace(CARD, "[card]")


async def aredact(call):
    await asyncio.sleep(0)
    return redact(call)


def sent(sim):
    return json.dumps([request.body for request in sim.requests])


@pytest.mark.parametrize("model", WIRES)
def test_a_skill_brings_its_rules_with_its_tools_and_keeps_them_through_compaction(sim, start, model):
    def load(context: Context) -> str:
        """Load the skill."""
        context.tools.add("lookup")
        context.instruct(RULE)
        return "Loaded."

    chat = start(ToolSet([load], hidden=[lookup]), model, system=SYSTEM)
    sim.queue(Use("load"), Use("load"), Use("lookup"), "Done.", "A summary.")
    chat.send("Refund me.")
    assert all(map(extends, sim.requests[1:], sim.requests))
    chat.compact()
    chat.send("And again.")
    assert [json.dumps(request.body).count(RULE) for request in sim.requests] == [0, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("hook", [redact, aredact])
@pytest.mark.parametrize("style", STYLES)
def test_on_result_comes_before_the_model_and_the_log(sim, start, style, hook):
    chat = start([lookup], on_result=hook)
    sim.queue([Use("lookup"), Use("lookup")])
    assert [call.result for call in speak(chat, style, "Go.").calls] == ["Card [card]."] * 2
    assert CARD not in sent(sim) + chat.to_json()


def test_on_result_gets_the_whole_result_and_may_keep_it(sim, start):
    seen, image = [], Media("image/png", "aGk=")
    chat = start([Tool("big", "", {}, lambda: ["x" * 500, image])], on_result=seen.append, max_result_chars=100)
    sim.queue(Use("big"))
    [call] = chat.send("Go.", on_cache_break="allow").calls
    assert [(it.result, it.media, it.status) for it in seen] == [("x" * 500, (image,), "ok")]
    assert "Cut off" in call.result and call.media == (image,)


@pytest.mark.parametrize("is_resolved", [False, True])
def test_attachments_that_a_hook_does_not_mention_are_withheld_and_everyone_is_told(sim, start, is_resolved):
    result = [lookup(), IMAGE, IMAGE]
    chat = start([Tool("scan", "", {}, None if is_resolved else lambda: result)], on_result=redact)
    sim.queue(Use("scan"))
    with pytest.warns(ToolshiftWarning, match=r"2 attachments of scan.*\*call\.media"):
        for call in chat.send("Go.").pending:
            chat.resolve(call, result)
            chat.send()
    assert sim.requests[-1].view.results[0].text.splitlines() == ["Card [card].", "[Withheld: 2 attachments.]"]
    assert IMAGE.data not in sent(sim) + chat.to_json()


@pytest.mark.parametrize(("returned", "media"), [(["Seen."], ()), (["Seen.", IMAGE], (IMAGE,))])
def test_a_list_from_a_hook_is_the_whole_result(sim, start, recwarn, returned, media):
    chat = start([Tool("scan", "", {}, lambda: [lookup(), IMAGE, IMAGE])], on_result=lambda call: returned)
    sim.queue(Use("scan"))
    [call] = chat.send("Go.", on_cache_break="allow").calls
    assert (call.result, call.media, recwarn.list) == ("Seen.", media, [])


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [ValueError, ToolError])
def test_a_hook_that_raises_withholds_the_result(sim, start, caplog, is_async, kind):
    def fail(call):
        raise kind(call.result if kind is ValueError else "Too private.")

    async def afail(call):
        fail(call)

    caplog.set_level(logging.DEBUG)
    chat = start([lookup], on_result=afail if is_async else fail, error_details=True)
    sim.queue(Use("lookup"))
    events = list(chat.stream("Go."))
    [call] = events[-1].reply.calls
    assert call.status == "error"
    assert call.result == "Too private." if kind is ToolError else isinstance(call.error, ValueError)
    assert CARD not in sent(sim) + chat.to_json() + caplog.text + "".join(event.to_json() for event in events)


@pytest.mark.parametrize("hook", [redact, aredact])
def test_a_result_that_ends_as_the_reply_is_cancelled_does_not_leak(sim, start, hook):
    async def quick() -> str:
        """Answer at once."""
        return CARD

    async def cancel():
        events = chat.astream("Go.")
        async for event in events:
            if event.type == "result":
                break
        await events.aclose()

    chat = start([quick], on_result=hook)
    sim.queue([Use("quick"), Use("quick")])
    asyncio.run(cancel())
    assert [call.status for call in chat.messages[-1].calls] == ["ok", "ok" if hook is redact else "interrupted"]
    assert CARD not in chat.to_json()


@pytest.mark.parametrize("hook", [redact, aredact])
def test_on_result_covers_children_and_resolve_in_a_store(sim, tmp_path, hook):
    def delegate(context: Context) -> str:
        """Ask a helper."""
        return context.child().send("Find the card.").text

    tools, route = [delegate, lookup, Tool("ask", "", {})], sim.route(OPUS)
    with Store(tmp_path / "chats.db") as store:
        sim.queue(Use("delegate"), [Use("lookup"), Use("ask")])
        [call] = store.create("a", route, tools, on_result=hook).send("Go.").pending

        forgetful = store.open("a", tools, route=route)
        for act in (forgetful.send, lambda: forgetful.resolve(call, CARD)):
            with pytest.raises(ConfigError, match="had `on_result`"):
                act()
        with pytest.raises(ZeroDivisionError):
            store.open("a", tools, route=route, on_result=lambda call: 1 / 0).resolve(call, CARD)

        chat = store.open("a", tools, route=route, on_result=hook)
        chat.resolve(call, CARD)
        chat.resolve(call, CARD)
        sim.queue(lambda view: " ".join(result.text for result in view.results))
        assert chat.send().calls[0].result == "Card [card]. [card]"
        assert CARD not in sent(sim) + repr(store.logs.read("a"))


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(confirm=True)
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "Paid."

    return pay


@pytest.mark.parametrize("model", WIRES)
def test_edited_arguments_are_what_runs_and_what_everyone_sees(sim, start, pay, paid, model):
    guarded = []
    chat = start([pay], model, system=SYSTEM)
    sim.queue(Use("pay", {"amount": 500}))
    [call] = chat.send("Pay.").pending
    chat.approve(call, arguments={"amount": 50})
    chat = Conversation.from_json(chat.to_json(), [pay], route=sim.route(model), on_call=guarded.append)
    chat.approve(call, arguments={"amount": 50})
    [ran] = chat.send().calls
    assert paid == [50] and ran.result == "Paid."
    assert [it.arguments for it in (ran, *guarded, *chat.messages[2].calls)] == [{"amount": 50}] * 3
    assert '{"amount":50}' in sim.requests[-1].view.results[0].text and extends(*reversed(sim.requests))


def test_an_edit_cannot_get_round_the_schema_or_the_guard(sim, start, pay, paid):
    def guard(call):
        if call.arguments["amount"] > 100:
            raise Denied("Too much.")

    chat = start([pay], on_call=guard)
    sim.queue(Use("pay", {"amount": 5}))
    [call] = chat.send("Pay.").pending
    for wrong in ({"amount": "lots"}, {}, [5], {"amount": object()}):
        with pytest.raises(UsageError, match="these arguments"):
            chat.approve(call, arguments=wrong)
    assert chat.pending == [call]
    chat.approve(call, arguments={"amount": 5_000})
    with pytest.raises(UsageError, match="already approved"):
        chat.approve(call, arguments={"amount": 6})
    assert chat.send().calls[0].status == "denied" and paid == []


def test_an_edit_that_the_functions_types_refuse_leaves_the_call_waiting(sim, start):
    @tool(confirm=True)
    def book(day: datetime.date) -> str:
        return day.isoformat()

    chat = start([book])
    sim.queue(Use("book", {"day": "2027-01-01"}))
    [call] = chat.send("Book it.").pending
    with pytest.raises(UsageError, match="valid date"):
        chat.approve(call, arguments={"day": "tomorrow"})
    chat.approve(call, arguments={"day": "2027-01-02"})
    assert chat.send().calls[0].result == "2027-01-02"


def test_a_paused_childs_call_can_be_edited(sim, start, pay, paid):
    def delegate(context: Context) -> str:
        """Ask a helper."""
        return context.child().send("Pay.").text

    chat = start([delegate, pay])
    sim.queue(Use("delegate"), Use("pay", {"amount": 500}))
    chat.approve(chat.send("Go.").pending[0], arguments={"amount": 7})
    assert chat.send().stop == "end" and paid == [7]


def test_compact_passes_instructions_on_and_still_reads_the_cache(sim, start):
    chat = start(system=SYSTEM)
    chat.send("Hello.")
    asyncio.run(chat.acompact(instructions="Keep every order number."))
    assert sim.requests[-1].view.last_user_text.endswith("Keep every order number.")
    assert extends(*reversed(sim.requests))
    with pytest.raises(ConfigError, match="instructions"):
        chat.compact(instructions=["Keep it."])


def refuse_cards(call):
    if CARD in call.result:
        raise ValueError(call.result)


@pytest.mark.parametrize("hook", [redact, aredact, refuse_cards])
def test_the_answers_of_children_are_redacted_before_they_wait_for_another_child(sim, kept, pay, paid, hook):
    def delegate(context: Context) -> str:
        """Ask three helpers."""
        return " ".join(context.child(fresh=True).send("Work.").text for _ in range(3))

    chat, reopen = kept([delegate, pay], on_result=hook)
    sim.queue(Use("delegate"), f"One {CARD}.", Use("pay", {"amount": 2}), Use("pay", {"amount": 3}))
    for call in chat.send("Go.").pending:
        chat.approve(call)
    assert CARD not in reopen().to_json()

    sim.queue(f"Two {CARD}.", Use("pay", {"amount": 4}))
    chat = reopen()
    [call] = chat.send().pending
    assert CARD not in chat.to_json()

    sim.queue("Three.")
    chat.approve(call)
    answers = reopen().send().calls[0].result.split("\n\n")
    redacted = (
        ["The call ran, but its result is withheld."] * 2 if hook is refuse_cards else ["One [card].", "Two [card]."]
    )
    assert (answers, paid) == ([*redacted, "Three."], [2, 3, 4])
    assert [call.status for call in reopen().child_calls()] == ["ok"] * 3


def test_a_hook_that_stores_results_by_id_loses_no_childs_answer(sim, start, pay):
    stored = {}

    def move(call):
        stored[call.id] = call.result
        return f"See {call.id}."

    def delegate(context: Context) -> str:
        """Ask two helpers."""
        return " ".join(context.child(fresh=True).send("Work.").text for _ in range(2))

    chat = start([delegate, pay], on_result=move)
    sim.queue(Use("delegate"), "One.", Use("pay", {"amount": 2}), "Two.")
    chat.approve(*chat.send("Go.").pending)
    [call] = chat.send().calls
    first, second = stored[call.id].split("\n\n")
    assert (stored[first.removeprefix("See ").rstrip(".")], second) == ("One.", "Two.")
