"""The text that a search reads, of a tool and of a query."""

import re
from collections.abc import Iterator

from toolshift.tools.tool import Tool

_LONGEST_FIELD = 4_000
_MOST_CLAUSES = 12
_BETWEEN_CLAUSES = re.compile(r"[.?!;,:]\s+|\n|\s(?:and|then)\s")
_INSIDE_A_NAME = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def spaced(text: str) -> str:
    """`getPDFText` as `get PDF Text`."""
    return _INSIDE_A_NAME.sub(" ", text)


def clauses_of(query: str) -> list[str]:
    """The parts of a query that has several."""
    clauses = [clause.strip() for clause in _BETWEEN_CLAUSES.split(query) if len(clause.split()) > 1]
    return clauses[:_MOST_CLAUSES] if len(clauses) > 1 else []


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
