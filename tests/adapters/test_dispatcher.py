"""The many ways in which models write a call through `call_tool`."""

from typing import Literal

import pytest

from toolshift import Conversation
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
