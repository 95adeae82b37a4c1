"""An array or object that a model writes as JSON text is decoded, unless a string could be meant."""

import json

import anthropic
import httpx2
import jsonschema_rs
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.adapters.test_old_drafts import JUNK, PAIR, whole
from tests.adapters.test_schemas import NUMBER, POINT, ROOTS, TEXT, holding, play
from tests.support.routes import WIRES
from toolshift import Conversation, Tool, shim, tool
from toolshift.testing import Simulator, Use
from toolshift_adapters.lowering.arguments import decoded

LIST = {"type": "array", "items": NUMBER}
TAGGED = {"oneOf": [holding(kind={"const": "ids"}, of=LIST), holding(kind={"const": "name"}, of=TEXT)]}
# The schema of the parameter `x`, what the model writes, and what the handler gets.
DECODED = {
    "array": (LIST, " [1, 2]", [1, 2]),
    "object": (POINT, '{"x": 1}', {"x": 1}),
    "nullable": ({"anyOf": [LIST, {"type": "null"}]}, "[1]", [1]),
    "in an object": (holding(ids=LIST), {"ids": "[1]"}, {"ids": [1]}),
    "in an array": ({"type": "array", "items": POINT}, ['{"x": 1}', {"x": 2}], [{"x": 1}, {"x": 2}]),
    "in decoded text": (holding(ids=LIST), json.dumps({"ids": "[1]"}), {"ids": [1]}),
    "in a map": ({"additionalProperties": LIST}, {"a": "[1]"}, {"a": [1]}),
    "under a pattern": ({"patternProperties": {"^a": LIST}}, {"a": "[1]", "b": "[1]"}, {"a": [1], "b": "[1]"}),
    "in an old tuple": ({"items": [TEXT, PAIR]}, ["[]", '["a", 1]'], ["[]", ["a", 1]]),
    "behind a reference": ({"$ref": "#"}, '{"x": "{}"}', {"x": {}}),
    "under allOf": ({"allOf": [{"description": "Ids."}, LIST]}, "[1]", [1]),
    "in a tagged union": (TAGGED, {"kind": "ids", "of": "[1]"}, {"kind": "ids", "of": [1]}),
    "in a plain union": ({"anyOf": [holding(a=LIST), holding(b=TEXT)]}, {"a": "[1]"}, {"a": [1]}),
}
KEPT = {
    "string": (TEXT, "[1]"),
    "string or array": ({"type": ["string", "array"]}, "[1]"),
    "string in a union": ({"anyOf": [LIST, TEXT]}, "[1]"),
    "anything": ({}, "{}"),
    "listed": ({"enum": ["[]", []]}, "[]"),
    "string in a tagged union": (TAGGED, {"kind": "name", "of": "[1]"}),
}


def called(inner, written, model=WIRES[0]):
    made = Tool("t", "T.", whole(None, inner), lambda x: json.dumps(x))
    [call], _ = play(model, made, Use("t", {"x": written}))
    return call


@pytest.mark.parametrize("case", DECODED)
def test_json_text_is_decoded_where_no_string_is_allowed(case):
    inner, written, meant = DECODED[case]
    call = called(inner, written)
    assert (call.status, call.arguments, call.result) == ("ok", {"x": meant}, json.dumps(meant))


@pytest.mark.parametrize("case", KEPT)
def test_text_stays_text_where_a_string_is_allowed(case):
    inner, written = KEPT[case]
    assert called(inner, written).result == json.dumps(written)


@pytest.mark.parametrize("written", ["[1", "[NaN]", '{"x": 1}', "1", "[" * 190 + "]" * 190])
def test_other_text_is_an_invalid_call(written):
    call = called(LIST, written)
    assert (call.status, call.arguments) == ("invalid", {"x": written})


@pytest.mark.parametrize("model", WIRES)
@pytest.mark.parametrize("late", [False, True])
def test_the_hook_the_approval_the_log_and_the_handler_see_one_value(model, late):
    @tool(confirm=lambda paths: len(paths) == 2)
    def delete(paths: list[str]) -> str:
        return repr(paths)

    sim, seen = Simulator(), []
    route = sim.route(model)
    chat = Conversation(route, [] if late else [delete], on_call=lambda call: seen.append(call.arguments))
    chat.send("Hello.")
    chat.tools.add(delete)
    sim.queue(Use("delete", {"paths": '["a", "b"]'}), "Done.")
    chat.send("Go.")
    chat = Conversation.from_json(chat.to_json(), [delete], route=route, on_call=None)
    [call] = chat.pending
    assert seen == [call.arguments] == [{"paths": ["a", "b"]}]
    chat.approve(call)
    assert chat.send().calls[0].result == "['a', 'b']"
    before, after = sim.requests[-2:]
    assert after.prompt[: len(before.prompt)] == before.prompt


def through_the_shim(schema, written, to=None):
    """The input that an application gets for a tool that it adds late."""
    sim = Simulator()
    plain = anthropic.Anthropic(api_key="dummy", http_client=httpx2.Client(transport=sim.transport))
    client = shim(plain, to=sim.route(to)) if to else shim(plain)
    request = {"model": "claude-opus-5", "max_tokens": 100}
    messages = [{"role": "user", "content": "Hello."}]
    reply = client.messages.create(**request, tools=[], messages=messages)
    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": "Go."}]
    sim.queue(Use("t", {"x": written}))
    reply = client.messages.create(**request, tools=[{"name": "t", "input_schema": schema}], messages=messages)
    return reply.content[-1].input


@pytest.mark.parametrize("to", ["openai-chat:gpt-5.2", "openai:gpt-5.6-sol"])
def test_the_shim_decodes_a_call_that_it_translates(to):
    assert through_the_shim(whole(None, {**PAIR, "required": True}), '["a", 1]', to) == {"x": ["a", 1]}


def test_the_shim_leaves_a_call_of_the_applications_own_api_as_the_model_wrote_it():
    assert through_the_shim(whole(None, LIST), "[1]") == {"x": "[1]"}


def as_text(value, draw):
    if isinstance(value, dict):
        value = {name: as_text(item, draw) for name, item in value.items()}
    elif isinstance(value, list):
        value = [as_text(item, draw) for item in value]
    else:
        return value
    return json.dumps(value) if draw(st.booleans()) else value


@settings(max_examples=60)
@given(ROOTS, st.data())
def test_whatever_parts_are_written_as_text_the_value_comes_back(pair, data):
    schema, value = pair
    # `holding` takes that name for its own option, so the schema says nothing of such a member.
    assume('"required"' not in json.dumps(value))
    written = {name: as_text(item, data.draw) for name, item in value.items()}
    assert decoded(written, schema) == value
    assert not jsonschema_rs.is_valid(schema, written) or written == value


@settings(max_examples=100)
@given(JUNK)
def test_a_schema_that_nobody_has_checked_does_no_harm(inner):
    assert decoded({"x": ["[]"]}, whole(None, inner)) in ({"x": ["[]"]}, {"x": [[]]})
