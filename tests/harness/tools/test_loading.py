import json

import pytest

from tests.support.shared import CATALOGS, needs_shared
from toolshift import InvalidTool, load_tools
from toolshift.testing import Use

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"]}
BASE = {"name": "find", "description": "Find café."}
OLD_GEMINI = {"type": "OBJECT", "properties": {"q": {"type": "STRING"}}, "required": ["q"]}
CODECS = {
    "mcp": {"tools": [{**BASE, "inputSchema": SCHEMA, "outputSchema": {}}]},
    "json-rpc": {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{**BASE, "inputSchema": SCHEMA}]}},
    "anthropic": [{**BASE, "input_schema": SCHEMA}],
    "responses": [{"type": "function", **BASE, "parameters": SCHEMA}],
    "chat": {"model": "x", "tools": [{"type": "function", "function": {**BASE, "parameters": SCHEMA}}]},
    "gemini": [{"functionDeclarations": [{**BASE, "parametersJsonSchema": SCHEMA}]}],
    "old gemini": {"function_declarations": [{**BASE, "parameters": OLD_GEMINI}]},
    "one tool": {**BASE, "input_schema": SCHEMA},
}


@pytest.mark.parametrize("form", CODECS)
def test_every_form_gives_the_same_tool(form):
    [found] = load_tools(CODECS[form])
    assert (found.name, found.description, found.parameters) == ("find", "Find café.", SCHEMA)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_windows_saved_it(tmp_path, encoding):
    path = tmp_path / "tools.json"
    path.write_text(json.dumps(CODECS["mcp"], indent=2, ensure_ascii=False), encoding=encoding, newline="\r\n")
    assert load_tools(path)[0].description == "Find café."


def test_comments_and_trailing_commas_are_passed_over_but_not_inside_text(tmp_path):
    path = tmp_path / "tools.json"
    path.write_text('// Ours.\n[{"name": "a", /* Why. */ "description": "See http://x/*, [1,]",},]')
    assert [(tool.name, tool.description) for tool in load_tools(path)] == [("a", "See http://x/*, [1,]")]


def test_the_handler_sees_the_sources_own_name(sim, start):
    tools = load_tools(CODECS["mcp"], prefix="web", handler=lambda name, arguments: [name, arguments])
    sim.queue(Use("web.find", {"q": "x"}))
    [call] = start(tools).send("Look.").calls
    assert (call.name, json.loads(call.result)) == ("web.find", ["find", {"q": "x"}])


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b'// Ours.\n[{"name": "a"} {}]', "line 2, column 16"),
        (b'[{"name": "a", "name": "b"}]', "'name' is given twice"),
        (b'```json\n[{"name": "a"}]\n```', "no fence"),
        (b"", "not JSON"),
        ('[{"name": "é"}]'.encode("cp1252"), "UTF-8"),
        (b'[{"name": "a"}, {"name": "a"}]', "Two tools are named 'a'"),
        (b'[{"description": "a"}]', "no name"),
        (b'[{"name": "a", "inputschema": {}}]', "inputschema"),
        (b'{"mcpServers": {}}', "mcpServers"),
        (b'[{"type": "web_search_20250305", "name": "web_search"}]', "ProviderTool"),
        (b"[" * 100_000, "too deeply"),
        (b"7", "A tool is an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, says):
    path = tmp_path / "tools.json"
    path.write_bytes(content)
    with pytest.raises(InvalidTool, match=rf"tools\.json.*{says}"):
        load_tools(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidTool, match=r"gone\.json.*No such file"):
        load_tools(tmp_path / "gone.json")


@needs_shared
def test_every_real_catalogue_loads():
    assert sum(len(load_tools(path)) for path in CATALOGS.glob("*.json")) == 424


@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-04/schema#"}])
def test_bounds_in_the_older_spelling_keep_their_meaning(dialect):
    bounds = {"minimum": 0, "exclusiveMinimum": True, "maximum": 9, "exclusiveMaximum": False}
    [found] = load_tools({"name": "a", "inputSchema": {**dialect, "properties": {"n": bounds}}})
    assert found.parameters == {"properties": {"n": {"exclusiveMinimum": 0, "maximum": 9}}}
