"""A function's schema says exactly what it takes, or the function is refused."""

import datetime
import functools
from typing import Any, NotRequired, Unpack

import pytest
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from toolshift import Context, InvalidTool, tool
from toolshift.tools.functions import BadArguments


def transfer(amount: int) -> str:
    """Move money."""


def wrapper(*args, **kwargs):
    return transfer(*args, **kwargs)


def many(*paths: str): ...
def open_ended(**filters): ...
def open_to_anything(**filters: Any): ...
def injected(query: str, database=None): ...
def of_a_class(kind: type[int]): ...
def unmentioned(key: SkipJsonSchema[str]): ...
def of_contexts(contexts: list[Context]): ...


def test_named_parameters_are_all_that_the_model_may_pass_with_or_without_annotations():
    schema = tool(lambda a, **rest: a, name="echo").parameters
    assert (schema["properties"], schema["additionalProperties"]) == ({"a": {}}, False)


@pytest.mark.parametrize(
    ("function", "says"),
    [
        (wrapper, "functools.wraps"),
        (many, r"\*paths"),
        (open_ended, r"\*\*filters"),
        (open_to_anything, r"\*\*filters"),
        (of_a_class, "a class"),
        (unmentioned, "'key' is required"),
        (of_contexts, "of_contexts"),
    ],
)
def test_a_signature_that_no_schema_describes_is_refused(function, says):
    with pytest.raises(InvalidTool, match=says):
        tool(function)


def test_the_ways_out_work():
    def store(value: Any, context: Context | None = None): ...

    assert tool(store).parameters["properties"] == {"value": {}}
    assert tool(functools.wraps(transfer)(lambda *args, **kwargs: None)).parameters == tool(transfer).parameters
    assert list(tool(functools.partial(injected, database=object())).parameters["properties"]) == ["query"]


def test_typed_keyword_arguments_are_described_and_converted():
    def plan(title: str, **deadlines: datetime.date): ...

    made = tool(plan)
    assert made.parameters["additionalProperties"] == {"format": "date", "type": "string"}
    assert made.checked({"title": "A", "draft": "2027-01-02"}) == {"title": "A", "draft": datetime.date(2027, 1, 2)}
    with pytest.raises(BadArguments, match="draft"):
        made.checked({"title": "A", "draft": 3})


class Filters(TypedDict):
    since: datetime.date
    limit: "NotRequired[int]"


def test_an_unpacked_typed_dict_gives_its_keys_as_parameters():
    def search(query: str, **filters: Unpack[Filters]): ...

    made = tool(search)
    assert made.parameters["properties"]["limit"] == {"type": "integer"}
    assert (made.parameters["required"], made.parameters["additionalProperties"]) == (["query", "since"], False)
    assert made.checked({"query": "q", "since": "2027-01-02"}) == {"query": "q", "since": datetime.date(2027, 1, 2)}
