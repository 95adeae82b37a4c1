"""Tenants' keys share sockets, and nothing else."""

import asyncio
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from toolshift import Conversation, Route
from toolshift.testing import Simulator
from toolshift_adapters.api import shared_connection

MODELS = ["anthropic:claude-opus-5", "openai:gpt-5.6-sol", "gemini:gemini-3.8-flash"]


class Gateway(BaseHTTPRequestHandler):
    """Gives each key a session cookie, and notes the tenant, key, cookie and socket of each request."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        [key] = [value.removeprefix("Bearer ") for value in self.headers.values() if value.endswith("-key")]
        self.server.seen.append((content.decode(), key, self.headers["cookie"], self.client_address))
        body = self.server.simulator.handle("POST", self.path, dict(self.headers), content).body
        self.send_response(200)
        self.send_header("set-cookie", f"session={key}-cookie; Path=/")
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.seen, server.simulator = [], Simulator()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("model", MODELS)
def test_tenants_share_a_socket_but_never_a_key_or_a_cookie(gateway, model):
    url, tenants = f"http://127.0.0.1:{gateway.server_port}{'/v1' * model.startswith('openai')}", ["ann", "bob"] * 2

    def chat(tenant):
        return Conversation(Route(model, base_url=url, api_key=f"{tenant}-key"))

    async def at_once():
        await asyncio.gather(*(chat(tenant).asend(f"I am {tenant}.") for tenant in tenants))

    for tenant in tenants:
        chat(tenant).send(f"I am {tenant}.")
    assert [cookie for _, _, cookie, _ in gateway.seen[2:]] == ["session=ann-key-cookie", "session=bob-key-cookie"]
    shared_connection.cache_clear()
    chat("eve").send("I am eve.")
    assert len({socket for *_, socket in gateway.seen}) == 1
    # The second event loop must not be given the sockets of the first.
    for _ in range(2):
        asyncio.run(at_once())
    assert len(gateway.seen) == 13
    for body, key, cookie, _ in gateway.seen:
        assert f"I am {key.removesuffix('-key')}." in body
        assert cookie in (None, f"session={key}-cookie")
