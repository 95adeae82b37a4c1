"""Typed replies of every shape, on routes that can enforce a schema and on those that cannot."""

import json
from collections.abc import Callable
from typing import Any, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, RootModel, create_model

from tests.support.routes import WIRES
from toolshift import CacheBreakWarning, InvalidOutput, RequestRejected, Tool, Unsupported
from toolshift.testing import Fail, Use

OPUS = "anthropic:claude-opus-5"
WITHOUT = {"overrides": {"structured_output": False}}


class Item(BaseModel):
    name: str


class Node(BaseModel):
    name: str
    children: list["Node"]


class Nest(RootModel[list["Nest"]]):
    pass


class Loose(BaseModel):
    choice: Literal["a", None] = "a"
    anything: Any = 1


TREE = {"name": "a", "children": [{"name": "b", "children": []}]}
# A type, what the model writes, and the value that it stands for.
SHAPES = {
    "recursive": (Node, TREE, TREE),
    "root model": (RootModel[Item], {"name": "a"}, {"name": "a"}),
    "root model twice": (RootModel[RootModel[Item]], {"name": "a"}, {"name": "a"}),
    "list": (RootModel[list[Item]], {"value": [{"name": "a"}]}, [{"name": "a"}]),
    "number": (RootModel[int], {"value": 3}, 3),
    "union": (RootModel[Item | None], {"value": None}, None),
    "recursive list": (Nest, {"value": [[], [[]]]}, [[], [[]]]),
    "dict": (RootModel[dict[str, int]], {"value": 3}, {"value": 3}),
    "null that is meant": (Loose, {"choice": None, "anything": None}, {"choice": None, "anything": None}),
}


def asked_for(view):
    """The reply's schema, whether the provider enforces it or the model only reads it."""
    if view.output_schema:
        return view.output_schema
    [text] = [text for text in view.texts if "JSON Schema" in text]
    return json.loads(text.splitlines()[-1])


def nullable(count):
    return create_model("Form", **{f"f{n}": (str | None, ...) for n in range(count)})


def strict_tool(name, optional):
    schema = {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(optional)}}
    return Tool(name, "Does it.", schema, lambda **_: "Ran.", strict=True)


@pytest.mark.parametrize("model", WIRES)
@pytest.mark.parametrize("case", SHAPES)
def test_any_output_type_is_asked_for_as_an_object_and_read_back(sim, start, model, case):
    output, written, value = SHAPES[case]
    sim.queue(json.dumps(written))
    assert start(None, model, output=output).send("Go.").output.model_dump() == value
    [request] = sim.requests
    schema = dict(asked_for(request.view))
    assert schema["type"] == "object"
    assert jsonschema_rs.is_valid(schema, written)


@pytest.mark.parametrize(("fields", "enforced"), [(15, True), (17, False)])
def test_an_output_type_past_claudes_limits_is_asked_for_in_words(sim, start, fields, enforced):
    sim.queue(json.dumps({f"f{n}": None for n in range(fields)}))
    assert start(output=nullable(fields)).send("Go.").output.f0 is None
    [request] = sim.requests
    assert (bool(request.view.output_schema), len(asked_for(request.view)["properties"])) == (enforced, fields)


@pytest.mark.parametrize(("optional", "enforced"), [(14, True), (15, False)])
def test_claudes_limits_count_the_tools_and_the_output_together(sim, start, optional, enforced):
    sim.queue("{}")
    output = create_model("Form", **{f"f{n}": (str, "") for n in range(10)})
    assert start([strict_tool("t", optional)], output=output).send("Go.").output == output()
    [request] = sim.requests
    assert (bool(request.view.output_schema), request.view.tools["t"].definition["strict"]) == (enforced, True)


def test_the_output_is_not_one_of_claudes_twenty_strict_tools(sim, start):
    sim.queue('{"name": "a"}')
    start([strict_tool(f"t{n}", 0) for n in range(20)], output=Item).send("Go.")
    assert sim.requests[0].view.output_schema


@pytest.mark.parametrize("model", WIRES)
def test_a_route_without_structured_output_gets_no_strict_tool_and_still_gives_a_typed_reply(sim, start, model):
    sim.queue([Use("t", {"p0": 1}), Use("t", {"p0": "a"})], '```json\n{"name": "a"}\n```', "It is a.")
    chat = start([strict_tool("t", 1)], model, WITHOUT, output=Item, system="Be exact. " * 2_000)
    reply = chat.send("Go.")
    assert (reply.output, [call.status for call in reply.calls]) == (Item(name="a"), ["invalid", "ok"])
    first, second = sim.requests
    assert not first.view.output_schema and not first.view.tools["t"].definition.get("strict")
    assert list(asked_for(first.view)["properties"]) == ["name"]
    assert second.prompt[: len(first.prompt)] == first.prompt
    with pytest.raises(InvalidOutput, match="not JSON"):
        chat.send("Again.")


@pytest.mark.parametrize("model", WIRES)
def test_a_change_of_a_type_that_is_asked_for_in_words_is_a_known_miss(sim, start, model):
    sim.queue('{"name": "a"}', json.dumps(TREE))
    chat = start(None, model, WITHOUT, output=Item)
    chat.send("Go.")
    assert "output" not in [reason.cause for reason in chat.preview("Again.").reasons]
    assert "output" in [reason.cause for reason in chat.preview("Again.", output=Node).reasons]
    assert chat.send("Again.", output=Node, on_cache_break="allow").output == Node(**TREE)


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (OPUS, "tools.0.custom.strict: Extra inputs are not permitted"),
        (OPUS, "output_config.format: Extra inputs are not permitted"),
        (WIRES[2], "Invalid parameter: 'response_format' of type 'json_schema' is not supported with this model."),
    ],
)
def test_a_provider_that_rejects_structured_output_is_asked_again_without(sim, start, model, said):
    sim.queue(Fail(400, said), '{"name": "a"}', '{"name": "b"}')
    chat = start([strict_tool("t", 1)], model, output=Item)
    with pytest.warns(CacheBreakWarning, match="structured_output"):
        assert chat.send("Go.").output == Item(name="a")
    assert chat.send("Again.").output == Item(name="b")
    assert ['"strict": true' in json.dumps(it.body) for it in sim.requests] == [True, False, False]


@pytest.mark.parametrize("tools", [[], [strict_tool("t", 1)]])
@pytest.mark.parametrize(("overrides", "statuses"), [({}, [200]), ({"structured_output": True}, [400, 200])])
def test_fable_on_bedrock_gives_a_typed_reply_and_can_be_compacted(sim, start, tools, overrides, statuses):
    sim.queue('{"name": "a"}', "A summary.", '{"name": "b"}')
    model = "bedrock:us.anthropic.claude-fable-5-1"
    chat = start(tools, model, {"overrides": overrides}, output=Item, on_cache_break="allow")
    assert chat.send("Go.").output == Item(name="a")
    assert [request.status for request in sim.requests] == statuses
    chat.compact()
    assert chat.send("Again.").output == Item(name="b")


def test_one_schema_that_is_rejected_does_not_turn_structured_output_off(sim, start):
    sim.queue(Fail(400, "Invalid schema for response_format 'Item': regex lookaround is not supported."))
    with pytest.raises(RequestRejected):
        start(None, WIRES[2], output=Item).send("Go.")
    assert len(sim.requests) == 1


def test_a_type_that_has_no_schema_is_refused_before_sending(sim, start):
    with pytest.raises(Unsupported, match="Hook"):
        start(output=create_model("Hook", run=(Callable, ...))).send("Go.")
    assert not sim.requests
