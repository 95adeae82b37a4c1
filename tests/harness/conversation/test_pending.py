import asyncio
from contextlib import aclosing, closing

import pytest

from toolshift import CallsPending, Context, Conversation, Denied, Tool, ToolSet, UsageError, tool
from toolshift.testing import Use
from toolshift.tools.toolset import state_of


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    @tool(confirm=True)
    def delete(path: str):
        ran.append(path)
        return "Deleted."

    def look():
        ran.append("look")

    return [delete, look, Tool("ask_user", "", {})]


@pytest.fixture
def waiting(sim, start, tools):
    chat = start(tools)
    sim.queue([Use("delete", {"path": "a"}), Use("look")])
    reply = chat.send("Clean up.")
    assert (reply.stop, [call.status for call in reply.calls]) == ("pending", ["pending", "ok"])
    assert [(call.name, call.needs) for call in reply.pending] == [("delete", "approval")]
    return chat, reply.pending[0].id


def test_approving_twice_runs_it_once_even_in_another_process(sim, waiting, tools, ran):
    chat, call_id = waiting
    chat = Conversation.from_json(chat.to_json(), tools, route=sim.route("anthropic:claude-opus-5"), clock=sim.clock)
    chat.approve(call_id)
    chat.approve(call_id)
    assert chat.pending == []
    assert [call.result for call in chat.send().calls] == ["Deleted."]
    chat.approve(call_id)
    assert chat.send().steps == []
    assert ran == ["look", "a"]


def test_new_text_while_calls_are_pending_raises_and_changes_nothing(waiting):
    chat, call_id = waiting
    before = chat.to_json()
    with pytest.raises(CallsPending, match=call_id):
        chat.send("Never mind.")
    assert chat.send().stop == "pending"
    assert chat.to_json() == before


def test_new_text_may_follow_an_approval(sim, waiting, ran):
    chat, call_id = waiting
    chat.approve(call_id)
    chat.send("And then tell me.")
    assert (ran[-1], sim.requests[-1].view.last_user_text) == ("a", "And then tell me.")


def test_a_denial_tells_the_model_why_and_is_final(sim, waiting, ran):
    chat, call_id = waiting
    chat.deny(call_id, "It is the only copy.")
    with pytest.raises(UsageError, match="denied"):
        chat.approve(call_id)
    assert chat.send().calls[0].status == "denied"
    assert "only copy" in sim.requests[-1].view.results[0].text
    assert ran == ["look"]


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda tools: tools.remove("delete"),
        lambda tools: tools.suspend("delete", seconds=60),
        lambda tools: tools.add(Tool("delete", "Deletes everything.", {}, lambda **_: 1 / 0)),
        lambda tools: setattr(state_of(tools), "allow", lambda tool: tool.name != "delete"),
    ],
    ids=["removed", "suspended", "redefined", "forbidden"],
)
def test_an_approved_call_is_refused_if_its_tool_changed_meanwhile(waiting, ran, meanwhile):
    chat, call_id = waiting
    chat.approve(call_id)
    meanwhile(chat.tools)
    assert (chat.send().calls[0].status, ran) == ("refused", ["look"])


def test_a_call_with_no_handler_waits_for_its_result(sim, start, tools):
    chat = start(tools)
    sim.queue(Use("ask_user"))
    [call] = chat.send("Ask me.").pending
    with pytest.raises(UsageError, match="resolve"):
        chat.approve(call.id)
    with pytest.raises(UsageError, match="Did you mean"):
        chat.resolve(call.id[:-1], "yes")
    chat.resolve(call.id, {"answer": 42})
    chat.send()
    assert sim.requests[-1].view.results[0].text == '{"answer":42}'


def test_a_dispatched_tool_is_approved_and_hooked_as_itself(sim, start, tools):
    seen = []
    chat = start(ToolSet(hidden=tools), "gemini:gemini-3.8-flash", on_call=seen.append)
    chat.send("Hello.")
    chat.tools.add("delete")
    sim.queue([Use("delete", {"path": "a"}), Use("look", force=True)])
    [call] = chat.send("Go.").pending
    assert (call.name, call.arguments) == ("delete", {"path": "a"})
    assert [(call.name, call.status) for call in seen] == [("delete", "pending"), ("look", "refused")]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_hook_can_deny_a_call(sim, start, tools, ran, asynchronous):
    def hook(call):
        raise Denied("Not on Fridays.")

    async def ahook(call):
        hook(call)

    sim.queue(Use("look"))
    [call] = start(tools, on_call=ahook if asynchronous else hook).send("Go.").calls
    assert (call.status, call.result, ran) == ("denied", "Not on Fridays.", [])


def test_a_hook_that_breaks_stops_the_call(sim, start, tools, ran):
    chat = start(tools, on_call=lambda call: 1 / 0)
    sim.queue(Use("look"))
    with pytest.raises(ZeroDivisionError):
        chat.send("Go.")
    assert (chat.send("Well?").text, ran) == ("OK.", [])


def test_allow_is_asked_before_each_request_and_each_handler(sim, start, tools, ran):
    permitted = {"look"}

    def revoke_and_call(view):
        permitted.clear()
        return Use("look")

    chat = start(tools, allow=lambda tool: tool.name in permitted)
    chat.tools.add("delete")
    sim.queue(revoke_and_call)
    reply = chat.send("Go.")
    assert (reply.calls[0].status, ran) == ("refused", [])
    assert [list(request.view.tools) for request in sim.requests] == [["look"], []]
    assert "delete" not in str([request.body for request in sim.requests])


def test_an_async_allow_is_refused_rather_than_taken_for_yes(start, tools):
    async def allow(tool):
        return False

    with pytest.raises(UsageError, match="async"):
        start(tools, allow=allow).send("Go.")


@pytest.mark.parametrize("how", ["cancel", "leave", "async"])
@pytest.mark.parametrize("in_child", [False, True])
def test_a_stop_ends_an_approved_call_that_has_not_started(sim, kept, tools, ran, how, in_child):
    def helper(context: Context):
        return context.child().send("Delete b.").text

    async def leave():
        async with aclosing(chat.astream()) as events:
            await anext(events)

    chat, reopen = kept([*tools, helper])
    second = Use("delete", {"path": "b"})
    sim.queue([Use("delete", {"path": "a"}), Use("helper") if in_child else second], *[second] * in_child)
    denied, approved = chat.send("Delete both.").pending
    chat.deny(denied)
    chat.approve(approved)
    chat = reopen()
    if how == "cancel":
        assert [(event, chat.cancel()) for event in chat.stream()][-1][0].reply.stop == "cancelled"
    elif how == "leave":
        with closing(chat.stream()) as events:
            next(events)
    else:
        asyncio.run(leave())
    chat = reopen()
    assert [call.status for call in chat.messages[-1].calls] == ["denied", "interrupted"]
    assert [(call.id, call.status) for call in chat.child_calls()] == [(approved.id, "interrupted")] * in_child
    assert (chat.pending, chat.send("Stop!").stop, ran) == ([], "end", [])


def test_a_stop_ends_an_approved_call_of_a_child_that_waits_for_another(sim, start, tools, ran):
    def helper(context: Context):
        return context.child().send("Delete both.").text

    chat = start([*tools, helper])
    sim.queue([Use("ask_user"), Use("helper")], [Use("delete", {"path": "a"}), Use("delete", {"path": "b"})])
    asked, first, second = chat.send("Go.").pending
    chat.resolve(asked, "Yes.")
    chat.approve(first)
    with closing(chat.stream()) as events:
        next(events)
    assert chat.pending == [second]
    chat.approve(second)
    chat.send()
    assert (ran, [call.status for call in chat.child_calls()]) == (["b"], ["interrupted", "ok"])
