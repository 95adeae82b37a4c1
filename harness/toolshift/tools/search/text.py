"""The text of a tool that a search reads."""

import re
from collections.abc import Iterator

from toolshift.tools.tool import Tool

_LONGEST_FIELD = 4_000
_INSIDE_A_NAME = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def spaced(text: str) -> str:
    """`getPDFText` as `get PDF Text`."""
    return _INSIDE_A_NAME.sub(" ", text)


def name_of(tool: Tool) -> str:
    return re.sub(r"[\W_]+", " ", spaced(tool.name))


def description_of(tool: Tool) -> str:
    return tool.definition.description[:_LONGEST_FIELD]


def parameters_of(tool: Tool) -> str:
    return " ".join(_parameter_words(tool))[:_LONGEST_FIELD]


def _parameter_words(tool: Tool) -> Iterator[str]:
    for name, schema in tool.parameters.get("properties", {}).items():
        yield name
        if isinstance(schema, dict):
            yield str(schema.get("description", ""))
            yield from map(str, schema.get("enum", ()))
