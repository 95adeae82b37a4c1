"""A valid call is not refused just because every level of it could be any of several alternatives."""

import pytest

from toolshift import Tool
from toolshift.tools.functions import BadArguments

OPERATORS = [f"op{n}" for n in range(8)]


def nested(depth, innermost):
    value = innermost
    for _ in range(depth):
        value = {"of": [value, {"op": "op0", "of": []}], "op": OPERATORS[-1]}
    return value


def filters(union):
    of = {"type": "array", "items": {"$ref": "#"}}
    return {union: [{"type": "object", "properties": {"of": of, "op": {"const": op}}} for op in OPERATORS]}


@pytest.mark.parametrize("union", ["anyOf", "oneOf"])
@pytest.mark.parametrize("depth", [7, 30])
def test_a_deep_filter_is_checked(union, depth):
    search = Tool("search", "", filters(union))
    assert search.checked(good := nested(depth, {"op": "op1"})) == good
    with pytest.raises(BadArguments):
        search.checked(nested(depth, {"op": "other"}))
