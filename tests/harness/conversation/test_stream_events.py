"""A stream shows a call's arguments as they arrive, each step, compaction, and what children do."""

import json
import random
import threading

import pytest

from tests.support.rig import Rig, collect
from tests.support.routes import WIRES
from toolshift import Context, Conversation, Tool, ToolSet, tool, ui_message_stream
from toolshift.conversation.loop.arguments import StreamedArguments
from toolshift.conversation.loop.requests import plan_input
from toolshift.planning.attempt import prepare
from toolshift.testing import Fail, Use

TEXT = 'def f():\n    return {"a": "\\u00e9 é 😀 }"}\n' * 5


def arguments_in(events):
    pieces = {}
    for event in events:
        if event.type == "arguments":
            pieces.setdefault((event.call.id, event.call.name), []).append(event.delta)
    return pieces


@pytest.mark.parametrize("model", WIRES)
@pytest.mark.parametrize("strategy", ["auto", "dispatch"])
def test_arguments_arrive_under_the_real_name_and_the_later_id(model, strategy):
    with Rig(model, strategy=strategy) as rig:
        rig.send("Hello.")
        rig.chat.tools.add(rig.tool("notes.add"))
        rig.sim.queue(["Writing.", Use("files.write", {"v1": TEXT}), Use("notes.add", {"v1": TEXT[::-1]})])
        events = list(rig.chat.stream("Write."))
    pieces, calls = arguments_in(events), [event.call for event in events if event.type == "call"]
    assert [call.name for call in calls] == ["files.write", "notes.add"]
    assert {key: json.loads("".join(it)) for key, it in pieces.items()} == {(c.id, c.name): c.arguments for c in calls}
    assert "generate" in model or min(map(len, pieces.values())) > 1
    assert "".join(event.text for event in events if event.type != "thinking") == "Writing.OK."


def test_the_dispatchers_wrapping_comes_off_wherever_the_pieces_are_cut():
    with Rig(WIRES[2]) as rig:
        session = rig.chat._session
        table = prepare(plan_input(session, None, session.options), rig.route).prompt.table
    chance, inner = random.Random(0), {"v1": TEXT, "nested": {"a": {}}}
    for _ in range(200):
        carried = chance.choice([inner, json.dumps(inner, ensure_ascii=False)])
        text = json.dumps({"name": "files_write", "arguments": carried}, indent=chance.choice([None, 1]))
        cuts = sorted(chance.sample(range(1, len(text)), chance.choice([0, 5, len(text) - 1])))
        streamed = StreamedArguments(table)
        pieces = [streamed.add("call_tool", text[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        assert (streamed.name, json.loads("".join(pieces))) == ("files.write", inner)
    for odd in ('{"arguments": {"v1": "a"}, "name": "read"}', '{"name": "unknown", "arguments": {}}', "[[["):
        streamed = StreamedArguments(table)
        assert not "".join(streamed.add("call_tool", character) for character in odd)


def test_the_delegate_shows_no_arguments_and_its_childs_calls_do():
    with Rig(WIRES[2], strategy="child") as rig:
        rig.send("Hello.")
        rig.chat.tools.add("delete")
        rig.sim.queue(Use("delete", {"v1": "a"}), Use("delete", {"v1": "a"}))
        events = list(rig.chat.stream("Delete."))
    assert not arguments_in(events)
    assert [name for _, name in arguments_in(event.event for event in events if event.event)] == ["delete"]


def test_each_step_and_a_compaction_are_shown(sim, start):
    chat = start([Tool("look", "", {}, lambda: "Seen. " * 2_000)], compact_at=1_000)
    sim.queue(Use("look"), Use("look"), "A summary.", "Done.")
    events = [event for event in chat.stream("Look.") if event.type not in ("thinking", "arguments", "text")]
    loop = ["step", "call", "result"]
    assert [event.type for event in events] == [*loop, *loop, "compacting", "step", "compacted", "step", "done"]
    assert [event.step for event in events if event.step] == events[-1].reply.steps


def ask(context: Context) -> str:
    """Ask a helper."""
    return context.child().send("Help.").text


@pytest.mark.parametrize("style", ["stream", "astream"])
def test_childrens_events_are_nested_and_their_calls_are_kept(sim, start, style):
    tools = ToolSet([ask, Tool("delete", "", {}, lambda: "Gone.")])
    chat = start(tools)
    sim.queue(Use("ask"), Use("ask"), Use("delete"), "Grandchild.", "Child.", "Parent.")
    events = list(chat.stream("Go.")) if style == "stream" else collect(chat.astream("Go."))
    (asked,) = events[-1].reply.calls
    assert "".join(event.text for event in events if event.type == "text") == "Parent."
    assert [event.call.id for event in events if event.type in ("call", "result")] == [asked.id] * 2
    assert {event.call.id for event in events if event.type == "child"} == {asked.id}
    nested = [it["event"]["event"] for it in (e.to_dict() for e in events) if "event" in it.get("event", ())]
    assert [it["call"]["result"] for it in nested if it["type"] == "result"] == ["Gone."]

    chat = Conversation.from_json(chat.to_json(), tools)
    (inner,) = chat.child_calls(asked)
    assert [(call.name, call.result) for call in chat.child_calls(inner)] == [("delete", "Gone.")]
    assert [(call.name, call.status) for call in chat.child_calls()] == [("ask", "ok"), ("delete", "ok")]


def test_a_childs_call_is_shown_while_it_runs_and_leaving_stops_the_child(sim, start):
    shown, ended = threading.Event(), threading.Event()

    @tool(timeout=60)
    def helper(context: Context):
        """Ask a helper."""
        try:
            context.child().send("Help.")
        finally:
            ended.set()

    started = threading.Event()
    chat = start([helper, Tool("delete", "", {}, lambda: started.set() or shown.wait(30))])
    sim.queue(Use("helper"), Use("delete"), Use("delete"))
    for event in chat.stream("Go."):
        if event.event and event.event.type == "call" and started.wait(30):
            break
    assert [call.status for call in chat.child_calls()] == ["interrupted"]
    shown.set()
    assert ended.wait(30) and len(sim.requests) == 2


def test_a_childs_call_that_was_denied_is_kept_too(sim, start):
    chat = start([ask, tool(lambda: "Gone.", name="delete", confirm=True)])
    sim.queue(Use("ask"), Use("delete"))
    chat.deny(chat.send("Go.").pending[0])
    assert "settled" in [event.event.type for event in chat.stream() if event.event]
    assert [(call.name, call.status) for call in chat.child_calls()] == [("delete", "denied")]


@pytest.mark.parametrize("style", ["stream", "astream"])
def test_the_ui_stream_ends_a_failure_without_its_details(sim, start, style):
    chat = start()
    sim.queue(Fail(503, "Host db-7 is down."))
    lines = ui_message_stream(getattr(chat, style)("Hello."))
    lines = list(lines) if style == "stream" else collect(lines)
    assert lines == ['data: {"type":"error","errorText":"ProviderUnavailable"}\n\n', "data: [DONE]\n\n"]
