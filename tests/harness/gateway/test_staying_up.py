"""One caller, or one slow store, never takes the gateway from the others. Every upstream is a simulator."""

import asyncio
import time
from contextlib import asynccontextmanager

import httpx2
import pytest

from tests.harness.gateway.raw import HELLO, MESSAGES, prefix, user
from toolshift import ConfigError, Store
from toolshift.gateway.serve import app as serve_app
from toolshift.gateway.serve import capacity
from toolshift.gateway.serve.app import App
from toolshift.gateway.serve.config import Config
from toolshift.store.entries import FROM_GATEWAY
from toolshift.testing import Simulator

ANN, BOB = "the-long-token-of-ann", "the-long-token-of-bob"


@asynccontextmanager
async def served(monkeypatch, transport, **settings):
    """Gives a function that posts to a worker, between its start and its shutdown."""
    monkeypatch.setattr(serve_app, "plain_client", lambda **_: httpx2.AsyncClient(transport=transport))
    app, lifespan, replies = App(Config(**settings)), asyncio.Queue(), asyncio.Queue()
    living = asyncio.create_task(app({"type": "lifespan"}, lifespan.get, replies.put))
    await lifespan.put({"type": "lifespan.startup"})
    await replies.get()
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as http:

        def post(key, headers=(), **fields):
            headers = {"x-api-key": key, "anthropic-version": "2026-10-21", **dict(headers)}
            return http.post("/v1/messages", headers=headers, json=HELLO[MESSAGES] | fields)

        yield post
    await lifespan.put({"type": "lifespan.shutdown"})
    await living


@pytest.mark.anyio
async def test_a_caller_past_its_cap_is_refused_at_once_and_others_are_served(monkeypatch):
    monkeypatch.setattr(capacity, "MOST_REQUESTS", 3)
    sim, arrived, answer = Simulator(), asyncio.Queue(), asyncio.Event()

    async def slow(request):
        await arrived.put(None)
        await answer.wait()
        return await sim.transport.handle_async_request(request)

    async with served(monkeypatch, httpx2.MockTransport(slow), requests_per_caller=2) as post:
        waiting = []
        for key, refused, status in [("a", None, 0), ("a", "a", 429), ("b", "c", 503)]:
            waiting.append(asyncio.create_task(post(key)))
            await arrived.get()
            if refused:
                response = await post(refused)
                assert response.status_code == status and "x-should-retry" not in response.headers
        answer.set()
        assert [(await it).status_code for it in (*waiting, post("a"), post("c"))] == [200] * 5


@pytest.mark.anyio
async def test_each_token_is_a_caller_of_its_own(monkeypatch):
    monkeypatch.setenv("TOOLSHIFT_TOKEN", f"{ANN}\n{BOB}")
    sim = Simulator()
    async with served(monkeypatch, sim.transport) as post:
        ann, bob = ({"toolshift-token": token, "toolshift-conversation": "1"} for token in (ANN, BOB))
        reply = (await post("shared", ann, system="The user is Ann.")).json()
        messages = [user("Hi."), {"role": "assistant", "content": reply["content"]}, user("Go on.")]
        assert prefix(await post("shared", bob, messages=messages)) == "new"
        assert prefix(await post("shared", ann, messages=messages, system="The user is Ann.")) == "held"
        assert (await post("shared", {"toolshift-token": f"{ANN}x"})).status_code == 401
    assert "Ann" not in str(sim.requests[1].body) and "the-long-token" not in str([it.headers for it in sim.requests])


def test_tokens_with_commas_between_them_are_refused(monkeypatch):
    monkeypatch.setenv("TOOLSHIFT_TOKEN", f"{ANN}, {BOB}")
    with pytest.raises(ConfigError, match="spaces alone"):
        App(Config())


@pytest.mark.anyio
async def test_retention_deletes_only_the_gateways_idle_conversations(monkeypatch, tmp_path):
    with Store(tmp_path / "shim.db") as store:
        now = time.time()
        for id, days, metadata in [("idle", 8, FROM_GATEWAY), ("recent", 6, FROM_GATEWAY), ("the backend's", 8, {})]:
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda days=days: now - days * 86_400)
                store.logs.create(id, [], metadata)
        async with served(monkeypatch, None, store=str(tmp_path / "shim.db"), retention_days=7), asyncio.timeout(30):
            while "idle" in store.ids():
                await asyncio.sleep(0.01)
        assert store.ids() == ["recent", "the backend's"]
