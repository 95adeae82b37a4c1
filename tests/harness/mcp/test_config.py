import json
import sys

import pytest

from tests.harness.mcp.support import FAKE, Agent
from toolshift import ConfigError, ToolSet, load_mcp_servers
from toolshift.tools.mcp import ServerFailed

ENTRY = {"command": "npx", "args": ["-y", "café // x,]"], "env": {"PORT": "80", "DEBUG": "true"}}
CLEAN = json.dumps({"mcpServers": {"files": ENTRY}}, indent=2, ensure_ascii=False)


def loaded(tmp_path, content):
    path = tmp_path / "mcp.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [server._spec for server in load_mcp_servers(path)]


def spec_of(**entry):
    return load_mcp_servers({"mcpServers": {"a": entry}})["a"]._spec


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        "// Mine\n" + CLEAN.replace('"true"', '"true", /* "x": 1 */ // on\n').replace('x,]"', 'x,]",'),
        CLEAN.replace('"80"', "80").replace('"true"', "true"),
        json.dumps({"inputs": [], "servers": {"files": {"type": "stdio", **ENTRY}}}),
        json.dumps({"editor.fontSize": 12, "mcp": {"servers": {"files": ENTRY}}}),
        json.dumps({"files": ENTRY}),
        json.dumps({"mcpServers": {"files": {**ENTRY, "autoApprove": [], "timeout": 60, "url": None, "name": "x"}}}),
        json.dumps({"mcpServers": {"files": ENTRY, "off": {"disabled": True, "url": "${UNSET}"}}}),
        json.dumps({"mcpServers": {"files": {"command": "npx -y 'café // x,]'", "env": ENTRY["env"]}}}),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, content):
    (spec,) = loaded(tmp_path, content)
    assert (spec.name, spec.command, list(spec.args), spec.env) == ("files", *ENTRY.values())


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "line 1, column 1"),
        ('{"mcpServers": {\n"a": {"command": "C:\\Users"}}}', "line 2.*backslash twice"),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' is given twice"),
        ('{"mcpServers": []}', "no list of servers"),
        ('{"theme": "dark"}', "no list of servers"),
        ('{"servers": {"a": "npx"}}', "not an object"),
        ('{"servers": {"a": {"command": "x", "arg": ["y"]}}}', "Did you mean 'args'"),
        ('{"servers": {"a": {"command": "x", "disabled": "true"}}}', "neither true nor false"),
        ('{"servers": {"a": {"command": "x", "envFile": ".env"}}}', "`envFile` is not supported"),
        ('{"servers": {"a": {"url": "http://localhost", "type": "ws"}}}', "its type is 'ws'"),
        ('{"servers": {"a": {"command": "${input:no-such-key}"}}}', "NO_SUCH_KEY is not set"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        pytest.param("[" * 100_000, "nests too deeply", id="deep"),
    ],
)
def test_a_faulty_file_is_named_with_the_cause(tmp_path, content, says):
    with pytest.raises(ConfigError, match=f"mcp.json: .*{says}"):
        loaded(tmp_path, content)


def test_variables_are_filled_in_once(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "${HOME}")
    args = ["${MY_KEY}", "${env:MY_KEY}", "${input:my-key}", "${UNSET:-b}", "$MY_KEY", "${workspaceFolder}"]
    (tmp_path / ".vscode").mkdir()
    (spec,) = loaded(tmp_path / ".vscode", json.dumps({"servers": {"a": {"command": "x", "args": args}}}))
    assert spec.args == ("${HOME}", "${HOME}", "${HOME}", "b", "$MY_KEY", str(tmp_path))


def test_a_variable_in_the_arguments_stays_out_of_errors(monkeypatch):
    monkeypatch.setenv("LOGIN", "0123456789abcdef")
    servers = load_mcp_servers({"a": {"command": "sh", "args": ["-c", "echo no ${LOGIN} >&2"]}})
    with pytest.raises(ServerFailed, match=r"no \[LOGIN\]$"), servers:
        pass


def test_remote_servers_in_each_spelling():
    url = "http://localhost/mcp"
    assert spec_of(type="streamable-http", url=url) == spec_of(serverUrl=url) == spec_of(httpUrl=url)
    assert not spec_of(url=url).sse and spec_of(type="sse", url=url).sse and spec_of(url="http://localhost/sse").sse


def test_the_servers_open_in_one_block_and_go_into_a_set():
    entry = {"command": sys.executable, "args": FAKE}
    with load_mcp_servers({"mcpServers": {"org.one": entry, "two": {**entry, "disabledTools": ["die"]}}}) as servers:
        agent = Agent(ToolSet(servers))
        assert agent.call("org.one.pid").result != agent.call("two.pid").result
        agent.chat.tools.remove(servers["org.one"])
        assert "two.echo" in agent.chat.tools.offered
        assert not {"two.die", "org.one.echo"} & set(agent.chat.tools.offered)
    assert not any(server.available for server in servers)
