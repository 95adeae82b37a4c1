"""Patterns that pydantic would run in Python's `re`, which can backtrack for years."""

import re
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints
from pydantic.dataclasses import dataclass

from toolshift import tool
from toolshift.tools.functions import BadArguments

# The long text matches, so it passes the schema, but only after every way to split its start has been tried.
SLOW, LONG = r"^(a|aa)+$|!", "a" * 200 + "!"
Word = Annotated[str, Field(pattern=re.compile(SLOW))]


class Model(BaseModel):
    word: Word
    more: "Model | None" = None


class InPython(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    word: str = Field(pattern=SLOW)


@dataclass
class Record:
    word: Word


def taking(annotation):
    def look(it: annotation): ...

    return tool(look)


@pytest.mark.parametrize(
    ("annotation", "shaped"),
    [
        (Word, lambda text: text),
        (Annotated[str, AfterValidator(str.strip), Field(pattern=re.compile(SLOW))], lambda text: text),
        (list[Word], lambda text: [text] * 5_000),
        (dict[Word, int], lambda text: {text: 1}),
        (Model, lambda text: {"word": "a", "more": {"word": text}}),
        (InPython, lambda text: {"word": text}),
        (Record, lambda text: {"word": text}),
    ],
)
def test_a_pattern_that_backtracks_without_end_fails_the_call(monkeypatch, annotation, shaped):
    look = taking(annotation)
    assert look.checked({"it": shaped("aaa")})
    with pytest.raises(BadArguments, match="match"):
        look.checked({"it": shaped("b")})
    monkeypatch.setattr("toolshift.tools.patterns.MAX_PATTERN_SECONDS", 0.01)
    with pytest.raises(BadArguments, match="takes too long"):
        look.checked({"it": shaped(LONG)})


def test_a_string_is_matched_after_it_is_stripped_and_before_its_case_changes():
    constraints = StringConstraints(pattern=re.compile("^[a-z]+$", re.DOTALL), strip_whitespace=True, to_upper=True)
    assert taking(Annotated[str, constraints]).checked({"it": " abc "}) == {"it": "ABC"}


def test_arguments_still_arrive_as_their_types_with_their_defaults():
    data = {"type": "str", "pattern": re.compile("x")}

    def look(model: Model, either: Word | int, plain: dict = Field(default_factory=lambda: data)): ...  # noqa: B008

    assert tool(look).checked({"model": {"word": "a"}, "either": 1}) == {
        "model": Model(word="a"),
        "either": 1,
        "plain": data,
    }


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (re.compile("^abc$", re.IGNORECASE), "ABC", "ABD"),
        (re.compile("^a b  # two letters", re.VERBOSE), "ab", "a b"),
        (re.compile(r"^\w$", re.ASCII | re.DOTALL), "e", "é"),
        (re.compile("^b$", re.MULTILINE), "a\nb", "ab"),
    ],
)
def test_a_patterns_flags_hold(pattern, good, bad):
    look = taking(Annotated[str, Field(pattern=pattern)])
    assert look.checked({"it": good}) == {"it": good}
    with pytest.raises(BadArguments, match="should match pattern"):
        look.checked({"it": bad})


@pytest.mark.parametrize("pattern", [r"^\w+$", re.compile(r"^\w+$")])
def test_a_functions_pattern_means_what_it_does_in_python(pattern):
    look = taking(list[Annotated[str, Field(pattern=pattern)]])
    assert look.parameters["properties"]["it"]["items"]["pattern"] == r"^\w+$"
    assert look.checked({"it": ["José"]}) == {"it": ["José"]}
    with pytest.raises(BadArguments, match="pattern"):
        look.checked({"it": ["two words"]})


def test_a_pattern_that_only_the_schema_has_is_still_checked():
    look = taking(Annotated[str, Field(json_schema_extra={"pattern": "^a+$"})])
    with pytest.raises(BadArguments):
        look.checked({"it": "b"})
