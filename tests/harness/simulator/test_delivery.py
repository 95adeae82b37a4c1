"""Failures of the connection itself, in process and on a port."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import anthropic
import httpx2
import openai
import pytest
from google import genai

from tests.harness.simulator.agents import Chat, Claude, Generate, Interactions, Responses, claude_client
from toolshift.testing.simulator import Fail, ScriptError, Simulator, Turn, Use

QUESTION = {"model": "claude-opus-5", "max_tokens": 99, "messages": [{"role": "user", "content": "Go."}]}


@pytest.fixture
def sim():
    return Simulator()


@pytest.fixture
def base_url(sim):
    with sim.serve() as url:
        yield url


@pytest.fixture(params=["in process", "on a port"])
def client(request, sim):
    if request.param == "in process":
        return claude_client(sim, max_retries=0)
    return anthropic.Anthropic(api_key="dummy", base_url=request.getfixturevalue("base_url"), max_retries=0)


def test_one_port_serves_every_api(sim, base_url):
    gpt = openai.OpenAI(api_key="dummy", base_url=base_url + "/v1")
    gemini = genai.Client(api_key="dummy", http_options={"base_url": base_url})
    claude = anthropic.Anthropic(api_key="dummy", base_url=base_url)
    clients = {
        Claude: claude,
        Responses: gpt,
        Chat: gpt.with_options(base_url=base_url),
        Interactions: gemini,
        Generate: gemini,
    }
    for Agent, client in clients.items():
        assert [Agent(sim, client=client, stream=stream).say("Go.")[0] for stream in (False, True)] == ["OK."] * 2
    assert [exchange.api for exchange in sim.requests[::2]] == [
        "messages",
        "responses",
        "chat",
        "interactions",
        "generate",
    ]


@pytest.mark.parametrize(
    ("fail", "error"), [(Fail(), anthropic.APIConnectionError), (Fail(stall=60), anthropic.APITimeoutError)]
)
def test_a_connection_drops_or_stalls_before_the_response(sim, client, fail, error):
    sim.queue(fail)
    with pytest.raises(error):
        client.messages.create(**QUESTION, timeout=0.05 if fail.stall else 5)


@pytest.mark.parametrize(
    ("fail", "error"),
    [
        (Fail(after=2), (httpx2.RemoteProtocolError, anthropic.APIConnectionError)),
        (Fail(after=2, stall=60), (httpx2.ReadTimeout, anthropic.APITimeoutError)),
        (Fail(529, after=2), anthropic.APIStatusError),
    ],
)
def test_a_stream_delivers_its_first_events_and_then_fails(sim, client, fail, error):
    sim.queue(fail)
    events = iter(client.messages.create(**QUESTION, stream=True, timeout=httpx2.Timeout(5, read=0.3)))
    assert [next(events).type, next(events).type] == ["message_start", "content_block_start"]
    with pytest.raises(error):
        next(events)


def test_a_stream_can_end_cleanly_too_early(sim, client):
    sim.queue(Fail(after=1, clean=True))
    assert [event.type for event in client.messages.create(**QUESTION, stream=True)] == ["message_start"]


def test_the_sdk_retries_when_asked_to(sim):
    sim.queue(Fail(529, retry=True), "Back.")
    assert Claude(sim).say("Go.")[0] == "Back."


@pytest.mark.anyio
async def test_the_same_transport_serves_async_clients(sim):
    client = anthropic.AsyncAnthropic(api_key="dummy", http_client=httpx2.AsyncClient(transport=sim.transport))
    sim.queue(Turn("One two three.", delay=0.001))
    async with client.messages.stream(**QUESTION) as stream:
        assert [text async for text in stream.text_stream] == ["One ", "two ", "three."]


def post(base_url, path, body, headers):
    connection = http.client.HTTPConnection(urlsplit(base_url).netloc, timeout=20)
    connection.request("POST", path, body, headers)
    return connection, connection.getresponse()


def test_two_hundred_streams_are_open_at_once(sim, base_url):
    sim.script = lambda view: Fail(after=1, stall=60)
    body = json.dumps({"model": "gpt-5.2", "input": "Go.", "stream": True})
    with ThreadPoolExecutor(20) as pool:
        streams = list(
            pool.map(lambda _: post(base_url, "/v1/responses", body, {"authorization": "Bearer x"}), range(200))
        )
    assert {response.readline() for _, response in streams} == {b"event: response.created\n"}
    assert len({exchange.response["id"] for exchange in sim.requests}) == 200
    for connection, _ in streams:
        connection.close()


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/messages", json.dumps(QUESTION), 401),
        ("/v1/messages", "{", 400),
        ("/v1/messages", "[]", 400),
        ("/v1/other", "{}", 404),
    ],
)
def test_requests_that_no_sdk_would_send_get_an_error_body(base_url, path, body, status):
    connection, response = post(base_url, path, body, {})
    assert response.status == status and json.load(response)["error"]["message"]
    connection.close()


def test_a_scripts_error_is_loud_on_a_port(sim, base_url):
    sim.queue(Use("missing"))
    with pytest.raises(anthropic.APIStatusError, match="never shown"):
        anthropic.Anthropic(api_key="dummy", base_url=base_url).messages.create(**QUESTION)
    assert isinstance(sim.errors[0], ScriptError)
