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

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 500_000_000,) * 2)

def nested(wrap, times):
    value = {}
    for _ in range(times):
        value = wrap(value)
    return value

with open(sys.argv[1], "wb") as huge:
    huge.truncate(5_000_000_000)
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
]
for attempt in attempts:
    try:
        attempt()
        print("accepted")
    except ToolshiftError as error:
        print("refused" if len(str(error)) < 1_000 else "refused at length")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory in a way that only Linux honours")
def test_oversized_input_is_refused_under_a_memory_cap(tmp_path):
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, str(tmp_path / "huge.json")]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (finished.stdout.splitlines(), finished.stderr) == (["refused"] * 10, "")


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


def test_references_that_double_at_each_level_cannot_hang_a_call():
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    with pytest.raises(InvalidTool, match="references"):
        Tool("hostile", "", {"$defs": {**levels, "d60": {}}, "properties": {"x": {"$ref": "#/$defs/d0"}}})
