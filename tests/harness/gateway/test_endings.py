"""A reply that broke off on one API never reaches a caller of another as a finished one."""

import json

import httpx2
import pytest

from tests.harness.gateway.raw import HELLO
from toolshift import shim_http
from toolshift.testing import Simulator, Turn

# How each caller's API says it. Messages and Chat have no word for it but an error.
TOLD = {
    "messages": '"type":"api_error"',
    "completions": '"type":"server_error"',
    "responses": '"status":"incomplete"',
    "interactions": '"status":"incomplete"',
    "generateContent": '"finishReason":"OTHER"',
}
FINISHED = ("end_turn", '"finish_reason":"stop"', '"STOP"', "response.completed")


def post(sim, url, to, streams):
    body = HELLO[url]
    if streams and "generateContent" in url:
        url = url.replace("generateContent", "streamGenerateContent?alt=sse")
    elif streams:
        body = {**body, "stream": True}
    client = shim_http(httpx2.Client(transport=sim.transport), to=sim.route(to))
    return client.post(url, content=json.dumps(body))


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("url", HELLO)
def test_a_reply_that_broke_off_is_told_as_such(url, streams):
    sim = Simulator()
    sim.queue(Turn("Half a", stop="something_new"))
    text = post(sim, url, "openai:gpt-5.4" if url.endswith("completions") else "openai-chat:gpt-5.2", streams).text
    assert next(told for ending, told in TOLD.items() if url.endswith(ending)) in text
    assert not any(word in text for word in FINISHED)


def test_a_fault_of_ours_in_a_stream_is_not_blamed_on_the_provider(monkeypatch, caplog):
    def events(self, client, request):
        yield {"choices": [{"delta": {"content": "Half a"}}]}
        raise TypeError("a bug")

    monkeypatch.setattr("toolshift_adapters.openai.send.ChatConnection.events", events)
    text = post(Simulator(), next(url for url in HELLO if url.endswith("messages")), "openai-chat:gpt-5.2", True).text
    assert "toolshift could not finish" in text
    assert "TypeError: a bug" in caplog.text
