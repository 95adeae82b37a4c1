"""`observe` changes nothing on the wire, and records what `toolshift audit` needs."""

import json
import threading

import httpx2
import pytest

from tests.harness.gateway.apps import APPS, STYLES, Messages
from tests.harness.gateway.raw import MESSAGES, RESPONSES, Caller, user
from tests.support.traffic import MODELS, Client, changes_tools, play, steady
from toolshift import ConfigError, Store, shim_http
from toolshift.cli import main
from toolshift.gateway.observing import OBSERVED
from toolshift.gateway.serve.app import App
from toolshift.gateway.serve.config import Config
from toolshift.testing import Fail, Simulator, Turn, Use
from toolshift_adapters import bridge

KEY = "dummy-0123456789abcdef"


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "seen.db") as opened:
        yield opened


@pytest.fixture
def audited(tmp_path, capsys):
    def run():
        for thread in threading.enumerate():
            thread.join() if thread.name == "toolshift-store" else None
        with pytest.raises(SystemExit):
            main(["audit", str(tmp_path / "seen.db"), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def test_requests_go_untouched_and_the_store_audits_like_their_log(store, audited):
    def conversations():
        return [(Client(api, api), changes_tools) for api in MODELS]

    observed = play(conversations(), turns=2, wrap=lambda http: shim_http(http, store=store, observe=True))
    assert observed.records == play(conversations(), turns=2).records
    result = audited()
    assert {miss["line"]: miss["cause"] for miss in result["misses"]} == observed.planted
    assert result["totals"]["as_it_was"]["cost"] == pytest.approx(observed.cost)


@pytest.mark.parametrize(
    ("kind", "style"), [*zip(APPS, [*STYLES[1:], "async stream", "stream"], strict=True), (Messages, "plain")]
)
def test_each_sdk_s_replies_are_recorded(store, audited, kind, style):
    # This Claude does not bind its thinking to the prefix, so a plain client can change its tools.
    app = kind(style=style, model="claude-opus-5" if kind is Messages else None, store=store, observe=True)
    app.extra |= {"cache_control": {"type": "ephemeral"}} if kind is Messages else {}
    app.say("Hello.")
    app.tools = {"delete": "path", **app.tools}
    app.say("Go on.")
    result = audited()
    assert [miss["what"] for miss in result["misses"]] == ["Tools changed: added delete."]
    assert result["totals"]["as_it_was"]["basis"] == "reported"


def test_serve_observes(tmp_path, audited):
    async def talk(url):
        app = App(Config(store=str(tmp_path / "seen.db"), observe=True, transparent=True, upstreams={"anthropic": url}))
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1") as http:
            headers = {"x-api-key": KEY, "anthropic-version": "2026-10-21"}
            return [await http.post("/v1/messages", headers=headers, json=it["request"]) for it in played.records]

    played, sim = play([(Client("messages"), changes_tools)], turns=2), Simulator()
    for record in played.records:
        block = record["response"]["content"][0]
        sim.queue(Turn(block.get("text") or Use(block["name"], block["input"]), thinking=False))
    with sim.serve() as url:
        replies = bridge.wait_for(talk(url))
    assert {reply.headers["toolshift-strategy"] for reply in replies} == {"passthrough"}
    assert [it.body for it in sim.requests] == [it["request"] for it in played.records]
    result = audited()
    assert [(miss["line"], miss["avoided"]) for miss in result["misses"]] == [(3, True)]


def test_no_key_is_stored(store, tmp_path):
    server = {"type": "mcp", "server_label": "a", "server_url": f"https://mcp.test/?t={KEY}", "authorization": KEY}
    function = {
        "type": "function",
        "name": "log_in",
        "parameters": {"properties": {"password": {"type": "string"}}, "type": "object"},
    }
    sim = Simulator(mcp_servers={server["server_url"]: []})
    http = shim_http(httpx2.Client(transport=sim.transport), store=store, observe=True)
    body = {"model": "gpt-5.4", "tools": [server | {"headers": {"a": KEY}}, function], "input": [user("Hi.")]}
    reply = http.post(f"{RESPONSES}?key={KEY}", headers={"authorization": f"Bearer {KEY}"}, json=body)
    assert reply.is_success, reply.text
    store.close()
    saved = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"password" in saved and KEY.encode() not in saved


def test_a_failure_is_passed_on_and_not_recorded_and_a_caller_s_requests_can_be_deleted(store):
    caller = Caller(store=store, observe=True)
    caller.headers["toolshift-conversation"] = "ticket-7"
    caller.say("Hello.")
    caller.sim.queue(Fail(529))
    assert caller.post(messages=[user("Again.")]).status_code == 529
    assert len(list(store.logs.ids(OBSERVED))) == 1
    store.delete("ticket-7")
    assert list(store.logs.ids()) == []


def test_a_history_is_stored_about_once(store, tmp_path):
    client = Client("messages", calls=None, system=" ".join(map(str, range(30_000))))
    played = play([(client, steady)], turns=20, wrap=lambda http: shim_http(http, store=store, observe=True))
    store.close()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < len(json.dumps(played.records)) / 4


def test_a_store_that_fails_costs_no_reply(tmp_path, caplog):
    (tmp_path / "file").write_text("")
    assert Caller(store=Store(tmp_path / "file" / "seen.db"), observe=True).say("Hello.").url == MESSAGES
    assert "forwarded, but not recorded" in caplog.text


def test_it_needs_a_store_and_no_route(store, capsys):
    with pytest.raises(ConfigError, match="without a store"):
        shim_http(observe=True)
    with pytest.raises(ConfigError, match="with a route"):
        shim_http(observe=True, store=store, to="openai:gpt-5.4")
    with pytest.raises(SystemExit):
        main(["serve", "--observe"])
    assert "without a store" in capsys.readouterr().err
