"""Input past a limit is refused, in a process that has too little memory to do otherwise."""

import socket
import subprocess
import sys

import pytest

from toolshift import InvalidTool, Tool
from toolshift.tools.functions import BadArguments

UNDER_A_MEMORY_CAP = """
import itertools, resource, sys
from toolshift import Conversation, Tool, ToolSet, ToolshiftError, load_tools
from toolshift.tools.functions import BadArguments

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 500_000_000,) * 2)

def nested(wrap, times):
    value = {}
    for _ in range(times):
        value = wrap(value)
    return value

with open(sys.argv[1], "wb") as huge:
    huge.truncate(5_000_000_000)
with open(sys.argv[1] + "2", "w") as crowded:
    crowded.write("[" + "{}," * 15_000_000 + "]")
union = {"anyOf": [{"properties": {"of": {"$ref": "#"}, "op": {"const": op}}, "type": "object"} for op in "ab"]}
cycle = {}
cycle["not"] = cycle
attempts = [
    lambda: load_tools(sys.argv[1]),
    lambda: Tool("deep", "", nested(lambda inner: {"not": inner}, 100_000)),
    lambda: Tool("cycle", "", cycle),
    lambda: Tool("doubling", "", nested(lambda inner: {"anyOf": [inner, inner]}, 30)),
    lambda: load_tools({"name": "doubling", "parameters": nested(lambda inner: {"anyOf": [inner, inner]}, 30)}),
    lambda: Tool("wide", "", {"enum": ["x" * 1_000] * 2_000}),
    lambda: Tool("n" * 1_000_000, "", {}),
    lambda: Tool("wordy", "n" * 2_000_000, {}),
    lambda: load_tools([{"name": "a"}] * 1_000_000),
    lambda: Conversation.from_json("[" * 1_000_000),
    lambda: load_tools(sys.argv[1] + "2"),
    *(lambda n=n: Tool("filter", "", union).checked(nested(lambda it: {"of": it or 1}, n)) for n in (8, 15, 60)),
    lambda: Tool("rows", "", {"additionalProperties": {"items": False}}).checked({"x": [1] * 1_000_000}),
]
for attempt in attempts:
    try:
        attempt()
        print("accepted")
    except (ToolshiftError, BadArguments) as error:
        print("refused" if len(str(error)) < 1_000 else "refused at length")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory in a way that only Linux honours")
@pytest.mark.slow
def test_oversized_input_is_refused_under_a_memory_cap(tmp_path):
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, str(tmp_path / "huge.json")]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (finished.stdout.splitlines(), finished.stderr) == (["refused"] * 15, "")


def test_a_reference_never_causes_a_fetch(tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"
        for schema in ({"$ref": address}, {"$ref": (tmp_path / "schema.json").as_uri()}):
            with pytest.raises(InvalidTool):
                Tool("remote", "", {"properties": {"x": schema}})
        Tool("own dialect", "", {"$schema": address})
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("pattern", ["^(a+)+$", r"^(?=a)(a|aa)+\1$", "^(a*)*(?<!b)c"])
def test_a_pattern_that_backtracks_without_end_gives_an_answer(pattern):
    with pytest.raises(BadArguments):
        Tool("hostile", "", {"properties": {"x": {"pattern": pattern}}}).checked({"x": "a" * 5_000 + "!"})


@pytest.mark.parametrize(
    ("naming", "keyword", "spelling"),
    [
        ("title", "$ref", "#/$defs/{}"),
        ("$anchor", "$ref", "#{}"),
        ("$dynamicAnchor", "$dynamicRef", "#{}"),
        ("$id", "$ref", "{}"),
    ],
)
def test_references_that_double_at_each_level_cannot_hang_a_call(naming, keyword, spelling):
    def schema(depth):
        links = [{keyword: spelling.format(f"d{n}")} for n in range(depth + 1)]
        levels = {f"d{n}": {naming: f"d{n}", "allOf": links[n + 1 : n + 2] * 2 or [{}]} for n in range(depth + 1)}
        return {"$defs": levels, "properties": {"x": links[0]}}

    assert Tool("modest", "", schema(4)).checked({"x": 1}) == {"x": 1}
    with pytest.raises(InvalidTool, match="references"):
        Tool("hostile", "", schema(60))


def test_a_large_call_to_a_recursive_schema_is_still_checked_and_its_fault_found():
    tree = Tool("tree", "", {"properties": {"name": {"type": "string"}, "kids": {"items": {"$ref": "#"}}}})
    assert tree.checked({"kids": [{"name": "a", "kids": [{}]} for _ in range(20_000)]})
    with pytest.raises(BadArguments, match=r"kids\.500\.name"):
        tree.checked({"kids": [*({"name": "a"} for _ in range(500)), {"name": 1}]})
