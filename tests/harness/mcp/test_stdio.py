import asyncio
import base64
import json
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.harness.mcp.fake import entry, text
from tests.harness.mcp.support import FAKE, Agent, eventually, fake, is_running
from toolshift import ConfigError, Conversation, MCPServer, ToolError, ToolSet, ToolshiftWarning, UsageError
from toolshift.testing import Simulator
from toolshift.tools.mcp import MCPServers, ServerFailed

KEY = "sk-very-secret-0123456789"
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(40)).decode()
PDF = base64.b64encode(b"%PDF-1.7 nothing").decode()


@pytest.fixture(scope="module")
def shared():
    with fake(env={"API_KEY": KEY, "KEY_DIR": "/srv/projects", "GIT_AUTHOR": "the build robot"}) as server:
        yield server


def needs(field):
    return {"type": "object", "properties": {field: {"type": "string"}}, "required": [field]}


def test_one_connection_serves_many_threads_and_event_loops(shared):
    async def many(thread):
        return await asyncio.gather(*(shared.tools()["fake.echo"](n=[thread, n]) for n in range(10)))

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda thread: asyncio.run(many(thread)), range(4)))
    assert answers == [[f'echo {{"n": [{thread}, {n}]}}' for n in range(10)] for thread in range(4)]
    assert Agent(shared).call("fake.pid").result == Agent([shared]).call("fake.pid").result


def test_a_hidden_server_is_not_sent_until_it_is_added(shared):
    agent = Agent(ToolSet(hidden=shared))
    agent.chat.send("Hello.")
    assert "echo" not in json.dumps(agent.sim.requests[0].body)
    agent.chat.tools.add("fake.echo")
    assert agent.call("fake.echo", a=1).result == 'echo {"a": 1}'
    assert agent.chat.tools.offered == ["fake.echo"]


@pytest.mark.parametrize("model", ["anthropic:claude-opus-5", "openai:gpt-5.6-sol", "gemini:gemini-3.8-flash"])
def test_list_changes_reach_the_very_next_request_and_keep_the_prefix(model):
    with fake() as server:
        agent = Agent(server, model)
        agent.call("fake.relist", tools=[entry("a/b.c", schema=needs("old")), entry("gone")])
        assert agent.view.find("fake.gone")
        assert agent.call("fake.a/b.c", old="x").result == 'a/b.c {"old": "x"}'
        agent.call("fake.relist", tools=[entry("a/b.c", schema=needs("new"))])
        assert "fake.gone" not in agent.chat.tools.offered
        assert agent.call("fake.a/b.c", old="x").status == "invalid"
        assert agent.call("fake.a/b.c", new="x").status == "ok"
        before = server.tools()
        agent.call("fake.relist", tools=[entry("a/b.c", schema=needs("new"))])
        assert server.tools() is before
        agent.check_prefix()


def test_a_server_that_dies_is_withdrawn_and_only_wanted_tools_come_back():
    with fake(backoff=0.4) as server:
        agent = Agent(server)
        first = agent.call("fake.pid").result
        call = agent.call("fake.die")
        assert call.status == "error" and "may or may not have taken effect" in call.result
        assert not agent.view.find("fake.echo")
        agent.chat.tools.remove("fake.flood")
        saved = agent.chat.to_json()
        eventually(lambda: server.available)
        agent.chat = Conversation.from_json(saved, server, route=agent.route, clock=agent.sim.clock)
        assert agent.call("fake.pid").result != first
        assert agent.view.find("fake.echo") and not agent.view.find("fake.flood")
        agent.check_prefix()


def test_a_hung_server_is_replaced_but_a_slow_call_costs_only_itself(monkeypatch):
    monkeypatch.setattr("toolshift.tools.mcp.stdio._GRACE_SECONDS", 0.1)
    with fake(timeout=0.5) as server:
        agent = Agent(server)
        pid = agent.call("fake.pid").result
        assert "no result within 0.5 seconds" in agent.call("fake.sleep").result
        assert agent.call("fake.sleep", steps=12, seconds=0.05).status == "ok"
        assert agent.call("fake.pid").result == pid
        assert agent.call("fake.freeze").status == "error"
        eventually(lambda: server.available)
        assert agent.call("fake.pid").result != pid and not is_running(pid)


def test_a_server_that_keeps_failing_is_tried_ever_more_slowly(tmp_path):
    marks, tools = tmp_path / "marks", tmp_path / "tools.json"
    tools.write_text("[]")
    script = f'"$0" -S -c "import time; print(time.time())" >> {marks}; exec "$0" "$@"'
    args = ["-c", script, sys.executable, *FAKE]
    with MCPServer("fake", command="sh", args=args, env={"TOOLS": tools}, backoff=0.03) as server:
        tools.unlink()
        Agent(server).call("fake.die")
        eventually(lambda: len(marks.read_text().split()) >= 5)
        tools.write_text(json.dumps([entry("fresh")]))
        eventually(lambda: server.available)
        assert "fake.fresh" in server.tools()
    times = list(map(float, marks.read_text().split()))
    assert all(times[n + 1] - times[n] >= 0.03 * 2**n for n in range(4))


def test_a_rate_limit_withdraws_the_server_for_the_time_it_asks_and_keeps_its_process():
    with fake(backoff=100) as server:
        agent = Agent(server)
        pid = agent.call("fake.pid").result
        call = agent.get_back({"isError": True, "content": [text("API rate limit exceeded. Retry after 400 ms.")]})
        assert call.status == "error" and "withdrawn for now" in call.result
        assert not agent.view.find("fake.echo")
        eventually(lambda: server.available)
        assert agent.call("fake.pid").result == pid
        agent.call("fake.fail", code=429, message="Slow down")
        assert server.problem == "it is rate limited"
        agent.check_prefix()


def test_words_about_rate_limits_are_no_rate_limit(shared):
    agent = Agent(shared)
    assert agent.get_back({"content": [text("Rate limit exceeded")]}).status == "ok"
    assert agent.get_back({"isError": True, "content": [text("No file rate_limit.py at line 429")]}).status == "error"
    assert agent.call("fake.fail", code=-32602, message="too many requests").result == "too many requests"
    assert shared.available


def test_a_broken_tool_is_skipped_by_name_and_the_rest_work(tmp_path):
    broken = [entry("typo", schema={"type": "objekt"}), entry("list", schema=[]), entry("a*"), entry("echo"), {}, 7]
    loose = [entry("untyped", schema={"$schema": "http://json-schema.org/draft-07/schema#"}), {"name": "bare"}]
    (tmp_path / "tools.json").write_text(json.dumps([*broken, *loose]))
    with pytest.warns(ToolshiftWarning) as caught, fake(env={"TOOLS": tmp_path / "tools.json"}) as server:
        assert set(server.skipped) == {"fake.typo", "fake.list", "fake.a*", "fake.echo", "fake.(unnamed)"}
        assert [Agent(server).call(f"fake.{name}").status for name in ("echo", "untyped", "bare")] == ["ok"] * 3
    assert "'fake.typo': its schema is invalid" in str(caught[0].message)


def test_confirm_holds_matching_calls_and_a_misspelt_name_is_pointed_out():
    with (
        pytest.warns(ToolshiftWarning, match="'ecko' in `confirm`. Did you mean 'echo'"),
        fake(confirm=["p*", "fake.die", "ecko"], exclude="flood") as server,
    ):
        assert [name for name, tool in server.tools().items() if tool.confirm] == ["fake.pid", "fake.die"]
        assert "fake.flood" not in server.tools()
        assert Agent(server).call("fake.die").status == "pending" and server.available


def blob(data, kind):
    return {"type": "resource", "resource": {"uri": "file:///a", "blob": data, "mimeType": kind}}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"content": [text("a"), text("b")]}, "a\nb"),
        ({"content": [], "structuredContent": {"n": 1}}, '{"n":1}'),
        ({"content": [text('{"n": "\\u00e9"}')], "structuredContent": {"n": "é"}}, '{"n": "\\u00e9"}'),
        ({"content": [text("One row.")], "structuredContent": {"rows": [17]}}, 'One row.\n{"rows":[17]}'),
        ({"content": [text("120 rows.")], "structuredContent": {"failed": 12}}, '120 rows.\n{"failed":12}'),
        ({"content": [text("1"), text("a")], "structuredContent": {"result": [1, "a"]}}, "1\na"),
        ({"content": [{"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}}]}, "inside"),
        ({"content": [{"type": "resource_link", "uri": "file:///a", "name": "a"}]}, "[Resource a: file:///a]"),
        ({"content": [text("By the build robot")]}, "By the build robot"),
        ({"content": [blob("aGk=", "text/plain")]}, "hi"),
        ({"content": [text(f"{KEY} in /srv/projects")]}, "[API_KEY] in /srv/projects"),
    ],
)
def test_results_reach_the_model_as_text(shared, result, expected):
    assert Agent(shared).get_back(result).result == expected


def test_images_and_pdfs_are_shown_as_what_they_are_and_the_rest_is_described(shared):
    agent = Agent(shared, on_cache_break="allow")
    mislabelled = {"type": "image", "data": PNG, "mimeType": "image/jpeg"}
    others = [{**mislabelled, "data": "aGk="}, {**mislabelled, "data": "a"}, blob("aGk=", "audio/wav")]
    agent.get_back({"content": [mislabelled, blob(PDF, "application/pdf"), *others]})
    assert sorted(agent.view.media) == ["application/pdf", "image/png"]
    assert json.dumps(agent.sim.requests[-1].body).count("[Left out:") == 3


@pytest.mark.parametrize(
    "block", [{"type": "image", "data": PNG, "mimeType": "image/png"}, blob("UklGRg==", "audio/wav")]
)
def test_structured_content_comes_with_an_attachment_and_without_its_data(shared, block):
    data = block.get("resource", {}).get("blob", PNG)
    structured = {"peak": 17, "file": f"data:;base64,{data}"}
    call = Agent(shared, on_cache_break="allow").get_back({"content": [block], "structuredContent": structured})
    assert '"peak":17' in call.result and data not in call.result


def test_attachments_that_a_provider_would_refuse_are_left_out(shared, monkeypatch):
    image = {"type": "image", "data": PNG, "mimeType": "image/png"}
    agent = Agent(shared, on_cache_break="allow")
    agent.get_back({"content": [image] * 21})
    assert len(agent.view.media) == 20
    monkeypatch.setattr("toolshift.tools.mcp.results.MAX_IMAGE_BYTES", 10)
    assert "more than can be shown" in Agent(shared).get_back({"content": [image]}).result


def test_huge_and_malformed_results_cost_one_call(shared):
    agent = Agent(shared, max_result_chars=100)
    assert "999,900 of 1,000,000 characters" in agent.call("fake.flood", size=1_000_000).result
    assert "over 32,000,000 bytes" in agent.call("fake.flood", size=33_000_000).result
    assert "does not follow the protocol" in agent.get_back({"content": "words"}).result
    assert agent.call("fake.echo").status == "ok"


def test_a_server_that_cannot_start_shows_its_stderr_without_its_keys(caplog):
    caplog.set_level(logging.DEBUG)
    args = ["-c", 'echo "bad login $LOGIN $*" >&2; exit 7', "sh", "--api-key", "hunter22", "db://me:s3cret@host"]
    with pytest.raises(ServerFailed) as raised, MCPServer("db", command="sh", args=args, env={"LOGIN": KEY}):
        pass
    assert "'db' (sh): its process ended with code 7" in str(raised.value)
    assert str(raised.value).endswith("bad login [LOGIN] --api-key [api-key] db://me:[password]@host")
    assert KEY not in caplog.text and raised.value.__context__ is None


def test_a_key_stays_out_of_errors_and_the_saved_conversation(shared):
    agent = Agent(shared)
    assert agent.get_back({"isError": True, "content": [text(f"Bad key {KEY}")]}).result == "Bad key [API_KEY]"
    assert KEY not in agent.chat.to_json() + repr(shared)


def test_a_missing_or_silent_program_is_named_and_its_companions_are_closed(monkeypatch):
    monkeypatch.setattr("toolshift.tools.mcp.stdio._GRACE_SECONDS", 0.1)
    before = set(psutil.Process().children())
    with pytest.raises(ServerFailed, match="No such file or directory: no-such-program"):
        MCPServers([fake(), MCPServer("lost", command="no-such-program")]).__enter__()
    with pytest.raises(ServerFailed, match=r"no answer within 0\.1 seconds"):
        MCPServer("mute", command="sleep", args=[60], start_timeout=0.1).__enter__()
    assert set(psutil.Process().children()) <= before


def test_no_descendant_outlives_the_block_even_when_it_raises():
    with pytest.raises(KeyError), fake() as server:
        agent = Agent(server)
        pids = [agent.call("fake.spawn", detached=detached).result for detached in (False, True)]
        pids.append(agent.call("fake.pid").result)
        assert all(map(is_running, pids))
        raise KeyError
    assert not any(map(is_running, pids)) and agent.chat.tools.offered == []


def test_the_children_of_a_dead_server_are_ended_though_they_hold_its_pipes():
    with fake() as server:
        agent = Agent(server)
        orphan = agent.call("fake.spawn", detached=False).result
        assert "its process ended" in agent.call("fake.die").result
        eventually(lambda: server.available)
        assert not is_running(orphan)


def test_async_blocks_nest_and_close_under_a_running_call():
    async def main():
        async with fake() as server:
            async with server:
                pid = await server.tools()["fake.pid"]()
            assert await server.tools()["fake.pid"]() == pid
            running = asyncio.ensure_future(server.tools()["fake.sleep"]())
            await server.tools()["fake.echo"]()
        with pytest.raises(ToolError, match="it was closed"):
            await running
        assert not is_running(pid)

    asyncio.run(main())


def test_forgetting_the_with_block_is_an_error_and_not_an_empty_tool_list():
    with pytest.raises(UsageError, match="has not been opened"):
        Agent(fake()).chat.send("Hello.")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, "neither"),
        ({"command": "a", "url": "http://localhost"}, "both"),
        ({"command": "a", "args": "-y pkg"}, "not a list"),
        ({"command": "a", "env": {"KEY": None}}, "'KEY' in `env` is missing"),
        ({"command": "a", "timeout": 0}, "seconds above 0"),
        ({"command": "a", "hosted": True}, "cannot run a command"),
        ({"url": "http://localhost", "hosted": True, "confirm": ["b"]}, "we cannot hold it"),
        ({"url": f"localhost/mcp?key={KEY}"}, "not a web address"),
        ({"url": "http://localhost", "headers": {"X-Key": f"{KEY}\nb"}}, "line break"),
    ],
)
def test_bad_settings_are_refused_at_once(options, says):
    with pytest.raises(ConfigError, match=says) as raised:
        MCPServer("a", **options)
    assert KEY not in str(raised.value)


def test_a_hosted_server_is_left_to_the_provider():
    url = "https://tools.example/mcp"
    sim = Simulator(mcp_servers={url: [entry("lookup")]})
    with MCPServer("docs", url=url, hosted=True) as server:
        Conversation(sim.route("anthropic:claude-opus-5"), server).send("Hello.")
    assert sim.requests[-1].body["mcp_servers"][0]["url"] == url


def test_the_sdk_is_not_imported_until_needed_and_its_absence_says_what_to_install(monkeypatch):
    code = "import sys, toolshift; toolshift.MCPServer('a', command='a'); print({'mcp', 'numpy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(ConfigError, match=r"pip install 'toolshift\[mcp\]'"):
        fake()
