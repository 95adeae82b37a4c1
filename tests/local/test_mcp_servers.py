"""Real servers that others wrote, with the simulator as the model."""

import os
import socket
import subprocess
import threading

import psutil
import pytest

from tests.harness.mcp.support import Agent, eventually, is_running
from tests.support.environments import environment, npm_install
from tests.support.routes import WIRES
from toolshift import Conversation, MCPServer, ServerFailed, ToolSet, load_mcp_servers

KEY = "sk-very-secret-0123456789"
SLOW = "everything.trigger-long-running-operation"
# The server has no option for its address, and would listen on every interface.
LOOPBACK_ONLY = """
const server = require("net").Server.prototype, listen = server.listen;
server.listen = function (port, ready) { return listen.call(this, port, "127.0.0.1", ready); };
"""


@pytest.fixture(scope="module")
def filesystem():
    return npm_install("@modelcontextprotocol/server-filesystem@2026.8.31") / "node_modules/.bin/mcp-server-filesystem"


@pytest.fixture(scope="module")
def everything():
    return npm_install("@modelcontextprotocol/server-everything@2026.8.31")


def through_npx(folder, **options):
    return MCPServer("everything", command="npx", args=["--offline", "mcp-server-everything"], cwd=folder, **options)


def descendants(before):
    return [process for process in psutil.Process().children(recursive=True) if process not in before]


@pytest.mark.parametrize("model", WIRES)
def test_the_filesystem_server_is_searched_and_used(filesystem, tmp_path, model):
    note = str(tmp_path / "note.txt")
    with MCPServer("files", command=filesystem, args=[tmp_path], confirm=["write_*"]) as server:
        agent = Agent(ToolSet(searchable=server), model)
        agent.call("search_tools", query="read and write a text file")
        call = agent.call("files.write_file", path=note, content="héllo")
        assert call.status == "pending" and not list(tmp_path.iterdir())
        agent.chat.approve(call.id)
        agent.chat.send()
        assert agent.call("files.read_text_file", path=note).result == "héllo"
        assert agent.call("files.read_text_file", path=note + "x").status == "error"
        agent.check_prefix()


def test_huge_files_are_cut_or_dropped_and_the_server_goes_on(filesystem, tmp_path):
    (tmp_path / "large").write_text("x" * 2_000_000)
    (tmp_path / "huge").write_text("x" * 40_000_000)
    with MCPServer("files", command=filesystem, args=[tmp_path]) as server:
        agent = Agent(server)
        assert "was dropped" in agent.call("files.read_text_file", path=str(tmp_path / "huge")).result
        assert "of 2,000,000 characters" in agent.call("files.read_text_file", path=str(tmp_path / "large")).result


def test_a_server_that_refuses_to_start_says_why(filesystem, tmp_path):
    with pytest.raises(ServerFailed, match="no-such-folder"):
        MCPServer("files", command=filesystem, args=[tmp_path / "no-such-folder"]).__enter__()


def test_every_kind_of_result_arrives(everything):
    with through_npx(everything, env={"API_KEY": KEY}, timeout=2) as server:
        agent = Agent(server, on_cache_break="allow")
        assert agent.call("everything.get-tiny-image").status == "ok" and list(agent.view.media) == ["image/png"]
        assert agent.call("everything.get-structured-content", location="Chicago").result.count("humidity") == 1
        assert "[Resource " in agent.call("everything.get-resource-links", count=2).result
        assert agent.call("everything.get-resource-reference", resourceType="Blob").status == "ok"
        assert agent.call(SLOW, duration=3, steps=10).status == "ok"
        environment = agent.call("everything.get-env").result
        assert "[API_KEY]" in environment and KEY not in environment and "OPENAI_API_KEY" not in environment


@pytest.mark.parametrize("victim", ["launcher", "server"])
def test_a_server_killed_in_mid_call_comes_back_and_leaves_no_process(everything, victim):
    before = descendants([])
    with through_npx(everything, backoff=1) as server:
        agent = Agent(server)
        agent.call("everything.echo", message="warm")
        first = descendants(before)
        assert len(first) > 1
        threading.Timer(1, first[0 if victim == "launcher" else -1].kill).start()
        call = agent.call(SLOW, duration=40, steps=40)
        assert call.status == "error" and "may or may not have taken effect" in call.result
        assert not agent.view.find("everything.echo")
        agent.chat.tools.remove("everything.get-env")
        agent.chat = Conversation.from_json(agent.chat.to_json(), server, route=agent.route, clock=agent.sim.clock)
        eventually(lambda: server.available, 60)
        assert "back" in agent.call("everything.echo", message="back").result
        assert not agent.view.find("everything.get-env")
        agent.check_prefix()
        second = descendants(before)
    assert not any(is_running(process.pid) for process in (*first, *second))


def test_a_restarted_http_server_gets_a_new_session(everything, tmp_path):
    preload = tmp_path / "loopback.cjs"
    preload.write_text(LOOPBACK_ONLY)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    def start():
        command = ["node", "-r", preload, everything / "node_modules/.bin/mcp-server-everything", "streamableHttp"]
        env = {"PATH": os.environ["PATH"], "PORT": str(port)}
        process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        processes.append(process)
        eventually(lambda: psutil.Process(process.pid).net_connections())

    processes = []
    try:
        start()
        with MCPServer("web", url=f"http://127.0.0.1:{port}/mcp") as server:
            agent = Agent(server)
            assert "5" in agent.call("web.get-sum", a=2, b=3).result
            processes[0].kill()
            processes[0].wait()
            start()
            agent.call("web.get-sum", a=2, b=3)
            eventually(lambda: server.available)
            assert "7" in agent.call("web.get-sum", a=3, b=4).result
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_the_git_server_runs_from_a_config_beside_another(filesystem, tmp_path):
    git = environment("mcp-git", "mcp-server-git==2026.10.19", with_checkout=False).with_name("mcp-server-git")
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    entries = {
        "git": {"command": str(git), "args": ["--repository", str(tmp_path)]},
        "files": {"command": str(filesystem), "args": [str(tmp_path)]},
    }
    with load_mcp_servers({"mcpServers": entries}) as servers:
        agent = Agent(servers)
        agent.call("files.write_file", path=str(tmp_path / "new.txt"), content="New.")
        assert "new.txt" in agent.call("git.git_status", repo_path=str(tmp_path)).result
        assert agent.call("git.git_show", repo_path=str(tmp_path), revision="nowhere").status == "error"
        assert all(server.available and not server.skipped for server in servers)
