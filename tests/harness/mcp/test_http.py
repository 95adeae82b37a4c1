import json
import logging
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import uvicorn
from mcp.server.mcpserver import Context
from mcp.server.mcpserver import MCPServer as OfficialServer

from tests.harness.mcp.fake import Fake
from tests.harness.mcp.support import Agent, eventually
from toolshift import MCPServer
from toolshift.tools.mcp import ServerFailed

KEY = "sk-very-secret-0123456789"
HEADERS = {"Authorization": f"Bearer {KEY}\n"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.sessions += message["method"] == "initialize"
        if self.headers["Authorization"] != f"Bearer {KEY}":
            self.answer(401)
        elif self.server.status == "drop":
            self.connection.close()
        elif self.server.status:
            self.answer(self.server.status)
        elif "id" in message:
            self.answer(200, json.dumps(Fake().answer(message, None)).encode())
        else:
            self.answer(202)

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "0.4")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.sessions = 0
        site.status, site.url = None, f"http://127.0.0.1:{site.server_port}/mcp"
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.mark.parametrize("status", [429, 503, "drop"])
def test_an_outage_or_rate_limit_withdraws_the_server_until_it_answers_again(site, status):
    with MCPServer("web", url=site.url, headers=HEADERS, backoff=0.02) as server:
        agent = Agent(server)
        assert agent.call("web.echo").status == "ok"
        site.status = status
        call = agent.call("web.echo")
        assert call.status == "error" and ("rate limited" in call.result) == (status == 429)
        assert not agent.view.find("web.echo")
        site.status = None
        eventually(lambda: server.available)
        assert agent.call("web.echo").status == "ok"
        assert (site.sessions == 1) == (status == 429)
        agent.check_prefix()


def test_a_refused_key_is_explained_and_reaches_no_log(site, caplog):
    caplog.set_level(logging.DEBUG)
    server = MCPServer("web", url=f"{site.url}?token={KEY}", headers={"Authorization": f"Bearer {KEY}x"})
    with pytest.raises(ServerFailed, match=r"HTTP 401\. Check its `headers`") as raised, server:
        pass
    assert "HTTP Request" in caplog.text and KEY not in caplog.text + str(raised.value)


def test_a_body_past_the_cap_costs_one_call(site, monkeypatch):
    monkeypatch.setattr("toolshift.tools.mcp.http.MAX_MESSAGE_BYTES", 5_000)
    with MCPServer("web", url=site.url, headers=HEADERS) as server:
        agent = Agent(server)
        assert "Ask for less" in agent.call("web.flood", size=6_000).result
        assert agent.call("web.flood", size=4_000).status == "ok"


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        eventually(lambda: web.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            web.should_exit = True
            thread.join()


@pytest.mark.parametrize("sse", [False, True])
def test_the_official_server_works_and_its_changes_are_followed(sse, monkeypatch):
    # The SDK's server would otherwise set up logging for the whole process.
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    official = OfficialServer("official")

    def double(n: int) -> list[int]:
        return [n, n]

    @official.tool()
    async def grow(context: Context) -> str:
        official.add_tool(double)
        await context.notify_tools_changed()
        return "Grown."

    app, path = (official.sse_app(), "/sse") if sse else (official.streamable_http_app(), "/mcp")
    with serving(app) as url, MCPServer("web", url=url + path, sse=sse) as server:
        agent = Agent(server)
        assert agent.call("web.grow").result == "Grown."
        eventually(lambda: "web.double" in server.tools(), 10)
        assert agent.call("web.double", n=21).result == "21\n21"
