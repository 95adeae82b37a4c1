import asyncio
from functools import partial

import pytest

from tests.support.rig import STYLES, SYSTEM, Rig, extends, speak
from tests.support.routes import WIRES
from toolshift import CallsPending, Context, Conversation, Tool, ToolSet, UnknownTool, tool
from toolshift.testing import Use

OPUS = "anthropic:claude-opus-5"


def named(name, **options):
    return Tool(name, "", {}, lambda: f"{name} ran", **options)


@pytest.mark.parametrize("model", [*WIRES, "anthropic:claude-sonnet-5"])
def test_a_child_reads_its_parents_cache_and_leaves_the_parent_as_it_was(model):
    with Rig(model, on_cache_break="raise") as rig:
        rig.send("Hello.")
        before, cost = rig.chat.preview("Next.").body, rig.chat.cost
        rig.sim.queue(Use("files_write", force=True), "Read only.")
        reply = rig.chat.child(only=["read"]).send("Look around.")
        assert (reply.calls[0].status, rig.ran) == ("refused", [])
        assert {change.kind for change in reply.steps[0].changes} == {"remove"}
        assert extends(rig.sim.requests[1], rig.sim.requests[0]) and reply.steps[0].usage.cache_read
        assert rig.chat.preview("Next.").body == before
        assert rig.chat.cost == cost + reply.cost


def test_a_fresh_child_sees_only_its_brief_and_its_own_tools(sim, start):
    parent = start([named("a"), named("b")], system="The parent's secret.")
    parent.send("Private words.")
    child = parent.child(only=["a", named("own")], fresh=True, system="Help.", route=sim.route("openai:gpt-5.6-sol"))
    sim.queue(Use("own"))
    assert child.send("The brief.").calls[0].result == "own ran"
    view = sim.requests[-1].view
    assert (sorted(view.tools), view.texts[:2]) == (["a", "own"], ("Help.", "The brief."))
    assert parent.tools.offered == ["a", "b"]


@pytest.mark.parametrize("fresh", [False, True])
def test_a_child_can_never_use_more_than_its_parent(start, fresh):
    tools = ToolSet([named("a"), named("b"), named("c"), named("denied")], hidden=[named("hidden")])
    parent = start(tools, allow=lambda tool: "denied" not in tool.name)
    with pytest.raises(UnknownTool, match="parent"):
        parent.child(only=["hidden"], fresh=fresh)
    child = parent.child(remove=["b"], fresh=fresh)
    child.tools.add("*", named("also_denied"))
    assert child.tools.offered == ["a", "c"]
    parent.tools.remove("c")
    assert child.tools.offered == child.child().tools.offered == ["a"]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_handlers_child_shares_the_prefix_and_its_cost_passes_up(sim, start, style, asynchronous):
    def research(context: Context):
        return context.child(only=["a"]).send("Find out.").text

    async def aresearch(context: Context):
        return (await context.child(only=["a"]).asend("Find out.")).text

    chat = start([tool(aresearch if asynchronous else research, name="research"), named("a")], system=SYSTEM)
    sim.queue(Use("research"), Use("a"), "Found.", "Done.")
    reply = speak(chat, style, "Go.")
    assert [(call.name, call.result) for call in reply.calls] == [("research", "Found.")]
    assert [step.purpose for step in reply.steps] == ["turn", "child", "child", "turn"]
    assert reply.cost == chat.cost
    assert all(extends(request, sim.requests[0]) for request in sim.requests)


@pytest.mark.parametrize("restored", [False, True])
@pytest.mark.parametrize("fresh", [False, True])
def test_a_childs_pending_call_passes_up_and_the_child_goes_on_after_approval(sim, start, restored, fresh):
    starts = []

    def cleanup(context: Context):
        starts.append(1)
        return context.child(only=["wipe"], fresh=fresh).send("Clean.").text

    tools = [cleanup, named("wipe", confirm=True)]
    chat = start(tools)
    sim.queue(Use("cleanup"), Use("wipe"), "All clean.", "Done.")
    [call] = chat.send("Go.").pending
    assert call.name == "wipe"
    if restored:
        chat = Conversation.from_json(chat.to_json(), tools, route=sim.route(OPUS), clock=sim.clock)
    with pytest.raises(CallsPending):
        chat.send("Hello?")
    chat.approve(call.id)
    reply = chat.send()
    chat.approve(call.id)
    assert (reply.text, reply.calls[0].result, starts) == ("Done.", "All clean.", [1])
    assert sim.requests[2].view.results[0].text == "wipe ran"
    assert list(sim.requests[2].view.tools) == ["wipe"]


def test_the_parent_lists_and_settles_the_calls_of_a_child_that_the_caller_holds(sim, start):
    parent = start([named("wipe", confirm=True)])
    child = parent.child()
    sim.queue(Use("wipe"))
    child.send("Clean.")
    parent.approve(parent.pending[0].id)
    assert child.send().calls[0].result == "wipe ran"


def test_a_parents_budget_stops_its_child(sim, start):
    parent = start([named("a")], max_total_tokens=10)
    sim.queue(Use("a"))
    assert parent.child().send("Go.").stop == "budget"


@pytest.mark.parametrize("model", WIRES)
def test_the_child_strategy_keeps_the_parents_list_and_declares_the_tool_to_a_child(model):
    with Rig(model, strategy="child", on_cache_break="raise") as rig:
        rig.send("Hello.")
        rig.chat.instruct("Never touch main.")
        rig.chat.tools.add("delete")
        rig.sim.queue(Use("delegate", {"task": "Delete it."}), Use("delete", {"v1": "x"}), "Gone.", "Done.")
        reply = rig.send("Delete it.")
        first, asked, child, _, last = rig.sim.requests
        assert (rig.ran, reply.calls[0].result) == ([("delete", 1)], "Gone.")
        assert child.view.find("delete").via in ("declared", "added")
        assert "Never touch main." in "".join(child.view.instructions)
        assert extends(asked, first) and extends(last, asked)


def test_after_a_restore_the_parents_namesake_does_not_stand_in_for_a_tool_handed_to_a_child(sim, start):
    real = Tool("write", "", {}, lambda: 1 / 0, confirm=True)

    def try_it(context: Context):
        return context.child(only=[named("write", confirm=True)]).send("Write.").text

    chat = start([try_it, real])
    sim.queue(Use("try_it"), Use("write"))
    [call] = chat.send("Go.").pending
    chat = Conversation.from_json(chat.to_json(), [try_it, real], route=sim.route(OPUS), clock=sim.clock)
    chat.approve(call.id)
    chat.send()
    assert "not available" in sim.requests[2].view.results[0].text


def test_a_child_that_pauses_again_and_again_stores_each_of_its_events_once(sim, start):
    def work(context: Context):
        return context.child(only=["wipe"], fresh=True).send("The one brief.").text

    chat = start([work, named("wipe", confirm=True)])
    sim.queue(Use("work"), *[Use("wipe")] * 4, "All wiped.", "Done.")
    reply = chat.send("Go.")
    while reply.pending:
        chat.approve(reply.pending[0].id)
        reply = chat.send()
    assert reply.calls[0].result == "All wiped."
    assert chat.to_json().count("The one brief.") == 1


@pytest.mark.parametrize("how", ["remove", "suspend", "allow"])
def test_a_child_does_not_go_on_once_the_tool_that_made_it_is_taken_away(sim, kept, how):
    def admin(context: Context):
        return context.child(only=["wipe"], fresh=True).send("Clean.").text

    banned = set()
    chat, reopen = kept([admin, named("wipe", confirm=True)], allow=lambda tool: tool.name not in banned)
    sim.queue(Use("admin"), Use("wipe"))
    chat.approve(chat.send("Go.").pending[0])
    {"remove": chat.tools.remove, "suspend": partial(chat.tools.suspend, seconds=60), "allow": banned.add}[how]("admin")
    assert ([call.status for call in reopen().send().calls], len(sim.requests)) == (["refused"], 3)
    assert [(call.name, call.status) for call in reopen().child_calls()] == [("wipe", "interrupted")]


def test_a_delegated_call_goes_on_from_its_cache_after_its_approval(sim, start):
    chat = start([named("a")], strategy="child", on_cache_break="raise")
    chat.send("Hello.")
    chat.tools.add(named("wipe", confirm=True))
    sim.queue(Use("delegate", {"task": "Wipe."}), Use("wipe"), "Wiped.")
    chat.approve(chat.send("Go.").pending[0])
    assert chat.send().calls[0].result == "Wiped."


@pytest.mark.parametrize(("style", "restored"), [*zip(STYLES, [False, True, True, False], strict=True)])
def test_every_child_of_a_handler_can_pause_and_all_their_answers_reach_the_model(sim, kept, style, restored):
    wipes, ran = {"A": 1, "B": 0, "C": 2}, []

    def script(view):
        if (name := view.texts[0]) not in wipes:
            return Use("team") if not view.results else "Done."
        return Use("wipe", {"name": name}) if ran.count(name) < wipes[name] else f"{name} is done."

    async def team(context: Context):
        await asyncio.gather(*(context.child(only=["wipe"], fresh=True).asend(name) for name in wipes))

    @tool(confirm=True)
    def wipe(name: str):
        ran.append(name)

    chat, reopen = kept([team, wipe])
    sim.script, asked = script, []
    reply = speak(chat, style, "Go.")
    while reply.pending:
        asked.append([call.arguments["name"] for call in reply.pending])
        chat = reopen() if restored else chat
        chat.approve(reply.pending[0])
        reply = speak(chat, style)
    assert (asked, ran) == ([["A", "C"], ["C"], ["C"]], ["A", "C", "C"])
    assert reply.calls[0].result == "A is done.\n\nB is done.\n\nC is done."
    assert [call.status for call in reopen().child_calls()] == ["ok"] * 3


@pytest.mark.parametrize("nested", [False, True])
def test_the_waiting_call_of_a_failed_handlers_child_is_recorded_as_interrupted(sim, start, nested):
    def outer(context: Context):
        return context.child().send("Try.").text

    def inner(context: Context):
        context.child().send("Wipe.")
        raise ValueError

    chat = start([outer, inner, named("wipe", confirm=True)])
    sim.queue(*[Use("outer")] * nested, Use("inner"), Use("wipe"))
    assert chat.send("Go.").pending == []
    assert {call.name: call.status for call in chat.child_calls()}["wipe"] == "interrupted"
