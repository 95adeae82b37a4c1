"""The example backend, on the simulator. Each request goes to a new worker."""

import asyncio
import json
from collections import Counter

import httpx2
import pytest

from docs.examples import backend
from tests.support.rig import extends
from toolshift import Split, Store
from toolshift.report import summarise
from toolshift.testing import Fail, Simulator, Use

pytestmark = pytest.mark.anyio


class Service:
    def __init__(self, path):
        self.path, self.sim = path, Simulator()
        opus, gpt = self.sim.route("anthropic:claude-opus-5"), self.sim.route("openai:gpt-5.6-sol")
        self.split = Split("support-model", {"opus": (opus, 90), "gpt": (gpt, 10)})
        self.users = {}
        self.grant("agent", "find_order", "refund")
        self.grant("customer", "find_order")

    def grant(self, name, *permissions):
        self.users[name] = backend.User(name, frozenset(permissions))

    async def post(self, user, path, **body):
        with Store(self.path) as store:
            transport = httpx2.ASGITransport(backend.create_app(store, self.split, self.users))
            async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
                return await client.post(path, json=body, headers={"Authorization": f"Bearer {user}"})

    async def start(self, user):
        return f"/chats/{(await self.post(user, '/chats')).json()['id']}"

    async def events(self, user, path, **body):
        response = await self.post(user, path, **body)
        assert response.headers["content-type"].startswith("text/event-stream"), response.text
        return [json.loads(line.removeprefix("data: ")) for line in response.text.split("\n\n") if line]

    async def ask_for_refund(self):
        chat = await self.start("agent")
        self.sim.queue(Use("refund", {"number": 7}))
        [call] = (await self.events("agent", f"{chat}/messages", text="Refund order 7."))[-1]["pending"]
        assert (call["tool"], call["arguments"]) == ("refund", {"number": 7})
        return chat, f"{chat}/calls/{call['id']}"


@pytest.fixture
def service(tmp_path):
    backend.REFUNDS.clear()
    return Service(tmp_path / "chats.db")


async def test_a_reply_is_streamed_and_a_forbidden_tool_is_never_sent(service):
    chat = await service.start("customer")
    service.sim.queue(Use("find_order", {"number": 7}), "It was shipped on Monday, and should be with you soon.")
    events = await service.events("customer", f"{chat}/messages", text="Where is order 7?")
    texts = [event["text"] for event in events if event["type"] == "text"]
    assert len(texts) > 1 and "".join(texts).startswith("It was shipped on Monday")
    assert {"type": "result", "tool": "find_order", "status": "ok"} in events
    assert not any("refund" in json.dumps(request.body) for request in service.sim.requests)


async def test_an_approval_in_a_later_request_runs_once_however_often_it_is_clicked(service):
    chat, call = await service.ask_for_refund()
    assert not backend.REFUNDS
    assert (await service.post("agent", f"{chat}/messages", text="Hello?")).status_code == 400
    clicks = await asyncio.gather(*(service.post("agent", call, approve=True) for _ in range(3)))
    assert {200} <= {click.status_code for click in clicks} <= {200, 409}
    assert list(backend.REFUNDS.values()) == [("agent", 7)]
    before, after = service.sim.requests
    assert extends(after, before)


@pytest.mark.parametrize("approve", [True, False])
async def test_a_denied_call_or_a_permission_taken_away_stops_the_refund(service, approve):
    _, call = await service.ask_for_refund()
    if approve:
        service.grant("agent", "find_order")
    assert (await service.events("agent", call, approve=approve))[-1] == {"type": "done", "pending": []}
    assert not backend.REFUNDS


async def test_strangers_get_nothing(service):
    _, call = await service.ask_for_refund()
    assert (await service.post("customer", call, approve=True)).status_code == 404
    assert (await service.post("nobody", call, approve=True)).status_code == 401


async def test_an_outage_is_a_status_or_an_event_and_the_chat_goes_on(service):
    chat = await service.start("customer")
    service.sim.queue(Fail(529), Use("find_order", {"number": 7}), Fail(529))
    assert (await service.post("customer", f"{chat}/messages", text="Hello.")).status_code == 503
    assert (await service.events("customer", f"{chat}/messages", text="Hello."))[-1]["type"] == "error"
    assert (await service.events("customer", f"{chat}/messages", text="Hello?"))[-1]["type"] == "done"


async def test_each_user_gets_their_arm_and_the_report_sees_it(service):
    arms = {f"user{number}": service.split.route(f"user{number}").name for number in range(1000)}
    assert 70 < Counter(arms.values())["gpt"] < 130
    for arm, user in {arm: user for user, arm in arms.items()}.items():
        service.grant(user)
        chat = await service.start(user)
        await service.events(user, f"{chat}/messages", text="Hello.")
        assert arm in service.sim.requests[-1].model
        await service.post(user, f"{chat}/rating", helpful=arm == "opus")
    [group] = summarise(Store(service.path)).groups
    assert {arm.name: arm.figures["score:helpful"] for arm in group.arms} == {"opus": 1, "gpt": 0}


async def test_it_starts_from_the_environment(monkeypatch, tmp_path):
    for name, value in {"DATABASE_URL": str(tmp_path / "a.db"), "CUSTOMER_TOKEN": "c", "AGENT_TOKEN": "a"}.items():
        monkeypatch.setenv(name, value)
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(backend.from_environment())) as client:
        response = await client.post("http://localhost/chats", headers={"Authorization": "Bearer a"})
    assert list(Store(tmp_path / "a.db").ids()) == [f"agent/{response.json()['id']}"]
