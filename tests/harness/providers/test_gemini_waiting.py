"""How long a Gemini request waits: for a slow reply, and before it is tried again. No test really sleeps."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx2
import pytest

from tests.support.rig import STYLES, speak
from toolshift import Conversation, RateLimited, Route
from toolshift.testing import Fail, Turn

pytestmark = pytest.mark.parametrize("model", ["gemini:gemini-4-hydrogen", "gemini-generate:gemini-3.8-flash"])


@pytest.fixture
def waits(monkeypatch):
    asked, really = [], asyncio.sleep

    async def sleep(seconds):
        asked.extend([seconds] if seconds else [])
        await really(0)

    monkeypatch.setattr(time, "sleep", asked.append)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    return asked


def test_a_healthy_stream_outlasts_the_timeout(sim, start, model, waits):
    sim.queue(Turn("word " * 20, delay=5))
    assert speak(start(model=model, route={"timeout": 15}), "stream", "Write.").text == "word " * 20
    assert sum(waits) > 15


@pytest.mark.parametrize("style", STYLES)
def test_a_short_timeout_is_not_refused(start, model, style):
    assert speak(start(model=model, route={"timeout": 5}), style, "Hello.").text == "OK."


def test_a_routes_own_deadline_stands(sim, start, model):
    start(model=model, route={"options": {"extra_headers": {"X-Server-Timeout": "45"}}}).send("Hello.")
    assert sim.requests[0].headers["x-server-timeout"] == "45"


@pytest.mark.parametrize("style", STYLES)
def test_a_retry_waits_as_long_as_it_was_asked_to(sim, start, model, style, waits):
    sim.queue(Fail(429, retry_after=8))
    assert speak(start(model=model, route={"max_retries": 1}), style, "Hello.").text == "OK."
    assert waits == [8]


def test_a_long_wait_is_left_to_the_caller(sim, start, model, waits):
    sim.queue(Fail(429, retry_after=3_600))
    with pytest.raises(RateLimited):
        start(model=model, route={"max_retries": 2}).send("Hello.")
    assert (len(sim.requests), waits) == (1, [])


@pytest.mark.parametrize(
    ("header", "delay", "least", "most"),
    [(None, "14s", 14, 14), ("date", None, 20, 30), ("soon", "?", 1, 2), ("nan", None, 1, 2), ("-5", None, 0, 2)],
)
def test_the_wait_is_read_in_each_of_its_forms(model, waits, header, delay, least, most):
    if header == "date":
        header = format_datetime(datetime.now(UTC) + timedelta(seconds=30), usegmt=True)
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}] if delay else []
    body = {"error": {"code": 429, "message": "Slow down.", "details": details}}
    headers = {"retry-after": header} if header else {}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(429, headers=headers, json=body))
    with pytest.raises(RateLimited):
        Conversation(Route(model, api_key="dummy", transport=transport, max_retries=1)).send("Hello.")
    assert least <= waits[0] <= most
