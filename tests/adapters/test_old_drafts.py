"""Schemas in older drafts: draft 2020-12 on the wire, and the author's meaning at the handler."""

from dataclasses import replace

import httpx2
import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.adapters.test_schemas import NUMBER, TEXT, play
from tests.support.routes import WIRES
from toolshift import Conversation, InvalidTool, Tool
from toolshift.testing import Simulator, Use
from toolshift_adapters.lowering.schemas import adapt

PAIR = {"type": "array", "items": [TEXT, NUMBER]}
# A draft, the schema of the parameter `x`, a value that it allows, and one that it does not.
OLD = {
    "tuple": (7, PAIR, ["a", 1, None], [1, "a"]),
    "tuple with no draft named": (None, PAIR, ["a", 1], ["a", "b"]),
    "closed tuple": (7, {**PAIR, "additionalItems": False}, ["a", 1], ["a", 1, 2]),
    "tuple with a rest": (4, {**PAIR, "additionalItems": PAIR}, ["a", 1, ["b", 2]], ["a", 1, [2]]),
    "empty tuple": (None, {"type": "array", "items": [], "additionalItems": False}, [], [1]),
    "rest without a tuple": (7, {"type": "array", "items": TEXT, "additionalItems": False}, ["a", "b"], [1]),
    "reference into a tuple": (7, {"items": [TEXT, {"$ref": "#/properties/x/items/0"}]}, ["a", "b"], ["a", 1]),
    "reference to the rest": (
        4,
        {"items": [{"$ref": "#/properties/x/additionalItems"}], "additionalItems": TEXT},
        ["a", "b"],
        [1],
    ),
    "exclusive flag": (4, {"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
    "inclusive flag": (7, {"type": "number", "maximum": 0, "exclusiveMaximum": False}, 0, 1),
    "required flag": (
        None,
        {"required": True, "properties": {"a": {**TEXT, "required": True}, "b": {**TEXT, "required": False}}},
        {"a": "a"},
        {"b": "b"},
    ),
    "dependency on names": (7, {"dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
    "dependency on a name": (3, {"dependencies": {"a": "b"}}, {"b": 2}, {"a": 1}),
    "dependency on a schema": (7, {"dependencies": {"a": {"properties": {"b": PAIR}}}}, {"b": [1]}, {"a": 1, "b": [1]}),
    "pointer as $id": (7, {**TEXT, "$id": "#/properties/x"}, "a", 1),
    "anchor as $id": (7, {"items": [{**TEXT, "$id": "#word"}, {"$ref": "#word"}]}, ["a", "b"], ["a", 1]),
    "anchor as id": (4, {"items": [{**TEXT, "id": "#word"}, {"$ref": "#word"}]}, ["a", "b"], ["a", 1]),
    "address as id": (4, {"items": [{**TEXT, "id": "word.json"}, {"$ref": "word.json"}]}, ["a", "b"], ["a", 1]),
    "words that later drafts took": (7, {**TEXT, "deprecated": "Use y.", "$anchor": 1}, "a", 1),
    "one example": (4, {**TEXT, "examples": "a"}, "a", 1),
    "any type": (3, {"type": "any", "disallow": "string"}, 1, "a"),
    "schema among types": (3, {"type": ["null", {**NUMBER, "divisibleBy": 2}]}, 4, 3),
    "extends": (3, {"extends": {"properties": {"a": {"required": True}}}}, {"a": 1}, {}),
    "recursive reference": (2019, {"$recursiveRef": "#"}, {"x": {}}, {"x": 1}),
}


def whole(draft, inner):
    address = {None: None, 2019: "https://json-schema.org/draft/2019-09/schema"}
    named = address.get(draft, f"http://json-schema.org/draft-0{draft}/schema#")
    schema = {"type": "object", "properties": {"x": inner}, **({"$recursiveAnchor": True} if draft == 2019 else {})}
    return {**schema, "$schema": named} if named else schema


@pytest.mark.parametrize("model", WIRES[::3])
@pytest.mark.parametrize("case", OLD)
def test_an_old_form_is_sent_in_the_latest_draft_and_means_the_same(model, case):
    draft, inner, good, bad = OLD[case]
    tool = Tool("t", "T.", whole(draft, inner), lambda x: "Ran.")
    calls, view = play(
        model, [tool, replace(tool, name="u", strict=True)], [Use("t", {"x": good}), Use("t", {"x": bad})]
    )
    assert [call.status for call in calls] == ["ok", "invalid"]
    sent = jsonschema_rs.Draft202012Validator(dict(view.tools["t"].parameters))
    assert (sent.is_valid({"x": good}), sent.is_valid({"x": bad})) == (True, False)


@pytest.mark.parametrize("case", ["tuple", "exclusive flag", "required flag", "pointer as $id"])
def test_claude_rejects_a_schema_that_is_not_draft_2020_12(case):
    body = {"model": "claude-opus-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Go."}]}
    body["tools"] = [{"name": "t", "input_schema": whole(*OLD[case][:2])}]
    headers = {"x-api-key": "dummy", "anthropic-version": "2023-06-01"}
    with httpx2.Client(transport=Simulator().transport, headers=headers) as client:
        response = client.post("https://api.anthropic.com/v1/messages", json=body)
    assert (response.status_code, "draft 2020-12" in response.text) == (400, True)


@pytest.mark.parametrize("model", [WIRES[0], "bedrock:us.anthropic.claude-opus-5", "anthropic:claude-sonnet-5"])
def test_a_tuple_that_is_added_late_is_accepted_too(model):
    sim = Simulator()
    chat = Conversation(sim.route(model))
    chat.send("Hello.")
    chat.tools.add(Tool("t", "T.", whole(7, PAIR), lambda x: "Ran."))
    sim.queue(Use("t", {"x": ["a", 1]}), "Done.")
    assert chat.send("Go.").calls[0].result == "Ran."
    assert {request.status for request in sim.requests} == {200}


def test_a_schema_that_is_valid_in_its_own_draft_is_kept_as_written():
    """Otherwise a stored conversation would find the tool redefined."""
    assert Tool("t", "T.", whole(7, PAIR)).parameters == whole(7, PAIR)


def test_parameters_and_data_that_bear_a_keywords_name_are_left_alone():
    names = dict.fromkeys(["id", "dependencies", "required", "extends", "additionalItems"], TEXT)
    schema = {"type": "object", "properties": names, "default": {"id": "a", "items": [1], "required": True}}
    assert adapt(schema, "anthropic").schema == schema


def keywords(inner):
    return st.fixed_dictionaries(
        {},
        optional={
            "items": inner | st.lists(inner, min_size=1, max_size=2),
            "additionalItems": inner | st.booleans(),
            "maxItems": st.integers(0, 3),
            "properties": st.dictionaries(st.sampled_from("ab"), inner),
            "dependencies": st.dictionaries(st.sampled_from("ab"), inner | st.just(["b"])),
        },
    )


BOUNDS = st.builds(dict, minimum=st.just(1), exclusiveMinimum=st.booleans())
DRAFT_4 = st.recursive(st.sampled_from([TEXT, NUMBER]) | BOUNDS, keywords, max_leaves=5)
VALUES = st.recursive(
    st.sampled_from(["a", 1, 2]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)


@settings(max_examples=80)
@given(DRAFT_4, st.lists(VALUES, min_size=4, max_size=4))
def test_the_sent_schema_allows_exactly_what_a_draft_4_validator_does(inner, values):
    before = jsonschema_rs.Draft4Validator(whole(4, inner))
    after = jsonschema_rs.Draft202012Validator(adapt(whole(4, inner), "anthropic").schema)
    assert [after.is_valid({"x": it}) for it in values] == [before.is_valid({"x": it}) for it in values]


WORDS = "items additionalItems maxItems properties required dependencies type extends allOf disallow id $id $ref"
JUNK = st.recursive(
    st.sampled_from([None, True, 1, "any", "#", "#/items/0", "#a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS.split()), inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=150)
@given(JUNK, st.sampled_from([None, 3, 4, 7]))
def test_any_schema_is_either_refused_or_sent_in_a_valid_form(inner, draft):
    try:
        tool = Tool("t", "T.", whole(draft, inner))
    except InvalidTool:
        return
    assert jsonschema_rs.meta.is_valid(adapt(tool.parameters, "anthropic").schema)
