"""The many ways in which models write a call through `call_tool`."""

import json
from typing import Literal

import jsonschema_rs
import pytest

from toolshift import Conversation, Tool
from toolshift.testing import Simulator, Use


def paint(colour: Literal["red", "blue"] = "red", at: dict[str, int] | None = None) -> str:
    """Paint."""
    return f"{colour} {at}"


def dispatched(written, model="openai-chat:gpt-5.2"):
    sim = Simulator()
    chat = Conversation(sim.route(model))
    chat.send("Start.")
    chat.tools.add(paint)
    sim.queue(Use("call_tool", {"name": "paint", **written}), "Done.")
    [call] = chat.send("Paint.").calls
    assert sim.requests[0].body["tools"] == sim.requests[-1].body["tools"]
    return call


@pytest.mark.parametrize("model", ["openai-chat:gpt-5.2", "gemini-generate:gemini-3.8-flash"])
@pytest.mark.parametrize(
    "written",
    [
        {"arguments": {"colour": "blue", "at": {"x": 1}}},
        {"arguments": '{"colour": "blue", "at": {"x": 1}}'},
        {"arguments.colour": "blue", "arguments.at.x": 1},
        {"arguments": {}, "colour": "blue", "at": {"x": 1}},
        {"arguments.colour": "blue", "at": {"x": 1}},
    ],
)
def test_unambiguous_arguments_are_recovered(model, written):
    call = dispatched(written, model)
    assert (call.name, call.status, call.result) == ("paint", "ok", "blue {'x': 1}")


@pytest.mark.parametrize(
    "written",
    [
        {"arguments": {"colour": "red"}, "colour": "blue"},
        {"arguments.colour": "red", "colour": "blue"},
        {"arguments.at": 1, "arguments.at.x": 1},
        {"arguments": '{"colour": "bl'},
        {"arguments": ["blue"]},
    ],
)
def test_ambiguous_arguments_never_run_as_none(written):
    assert dispatched(written).status == "invalid"


def test_a_bad_value_is_named_with_what_is_allowed():
    call = dispatched({"arguments": {"colour": "green"}})
    assert call.status == "invalid"
    assert 'colour: "green" is not one of ["red","blue"]' in call.result


@pytest.mark.parametrize("reference", ["#/$defs/place", "#/properties/to", "#place"])
def test_the_announced_signature_takes_just_the_calls_that_the_tool_does(reference):
    place = {"$anchor": "place", "type": "object", "required": ["city"]}
    properties = {"to": {"$ref": "#/$defs/place"}, "via": {"$ref": reference}, "then": {"$ref": "#"}}
    chat = Conversation(Simulator().route("openai-chat:gpt-5.2"))
    chat.send("Start.")
    chat.tools.add(Tool("ship", "", {"$defs": {"place": place}, "properties": properties, "required": ["to"]}))
    notice = chat.preview("Go.").body["messages"][-2]["content"]
    [added] = (json.loads(line.removeprefix("Added: ")) for line in notice.splitlines() if line.startswith("Added: "))
    signature = jsonschema_rs.validator_for(added["function"]["parameters"], offline=True)
    good = {"to": {"city": "Oslo"}}
    calls = [good | {"via": good["to"], "then": good}, good | {"via": {}}, good | {"then": {}}]
    assert [signature.is_valid({"name": "ship", "arguments": call}) for call in calls] == [True, False, False]


@pytest.mark.parametrize(("model", "kind"), [("openai-chat:gpt-5.2", dict), ("gemini-generate:gemini-3.8-flash", str)])
def test_the_example_call_carries_its_arguments_as_the_dispatcher_does(model, kind):
    sim = Simulator()
    chat = Conversation(sim.route(model))
    chat.send("Start.")
    chat.tools.add(paint)
    chat.send("Go.")
    lines = "\n".join(sim.requests[-1].view.texts).splitlines()
    [example] = (line.partition(": ")[2].replace("...", "0") for line in lines if line.startswith("Call it as"))
    carried = json.loads(example)["arguments"]["arguments"]
    assert type(carried) is kind
    assert list(json.loads(carried) if kind is str else carried) == ["colour", "at"]
