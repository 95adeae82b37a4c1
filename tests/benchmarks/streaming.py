"""What `stream` and `astream` add to the raw SDK, before the first text event and for each event after it.

Both sides read the same bytes, recorded from the simulator and replayed in process with no delay. The raw side is each
SDK's leanest call: it is handed a finished body, and yields dicts without building the SDK's typed models.
"""

import argparse
import asyncio
import json
from statistics import median
from time import process_time

import anthropic
import httpx2
import openai
from google import genai

from tests.benchmarks.peers.pages import Section, Target, publish, table
from tests.benchmarks.peers.scenario import GEMINI, GPT, INTERACTIONS, KEY, OPUS, prose, spec
from toolshift import Conversation, Route, Tool, ToolSet
from toolshift.testing import Simulator
from toolshift.testing.simulator.delivery import Delivery
from toolshift.testing.simulator.transport import Transport

FIRST_TEXT_TARGET, PER_EVENT_TARGET = 5e-3, 50e-6
REPEATS = 15
TOOLS = 20
REPLY = prose(2_000)


class Replay:
    """Asks the simulator once, and gives that stream to every later request."""

    def __init__(self):
        self.simulator = Simulator(lambda _: REPLY)
        self.transport = Transport(self._handle)
        self._recorded = None

    def _handle(self, *request):
        if self._recorded is None:
            delivery = self.simulator.handle(*request)
            self._recorded = Delivery(delivery.status, delivery.headers, list(delivery.actions()))
        return self._recorded

    @property
    def body(self):
        return self.simulator.requests[0].body


class Posting:
    def __init__(self, sdk, clients, path, http, async_http):
        self.sdk, self.path = sdk, path
        self.client = clients[0](api_key=KEY, http_client=http)
        self.async_client = clients[1](api_key=KEY, http_client=async_http)

    def events(self, name, body):
        return self.client.post(self.path, body=body, cast_to=object, stream=True, stream_cls=self.sdk.Stream[object])

    async def aevents(self, name, body):
        stream = self.sdk.AsyncStream[object]
        return await self.async_client.post(self.path, body=body, cast_to=object, stream=True, stream_cls=stream)


class Google:
    def __init__(self, http, async_http):
        options = {"api_version": "v1beta", "httpx_client": http, "httpx_async_client": async_http}
        self.client = genai.Client(enterprise=False, api_key=KEY, http_options=options)


class Interactions(Google):
    def events(self, name, body):
        streaming = self.client.interactions.with_streaming_response
        with streaming.create(model=name, input=[], stream=True, extra_body=body) as raw:
            yield from (event.json() for event in httpx2.EventSource(raw.http_response) if event.data != "[DONE]")

    async def aevents(self, name, body):
        async def events():
            streaming = self.client.aio.interactions.with_streaming_response
            async with streaming.create(model=name, input=[], stream=True, extra_body=body) as raw:
                async for event in httpx2.EventSource(raw.http_response):
                    if event.data != "[DONE]":
                        yield event.json()

        return events()


class Generate(Google):
    """The public call always builds typed models, so this uses the request layer under it."""

    def events(self, name, body):
        for chunk in self.client._api_client.request_streamed("post", self._path(name), dict(body)):
            yield json.loads(chunk.body)

    async def aevents(self, name, body):
        chunks = await self.client._api_client.async_request_streamed("post", self._path(name), dict(body))
        return (json.loads(chunk.body) async for chunk in chunks)

    def _path(self, name):
        return f"models/{name}:streamGenerateContent?alt=sse"


def _anthropic(*http):
    return Posting(anthropic, (anthropic.Anthropic, anthropic.AsyncAnthropic), "/v1/messages", *http)


def _openai(path):
    return lambda *http: Posting(openai, (openai.OpenAI, openai.AsyncOpenAI), path, *http)


WIRES = {
    "Anthropic Messages": (OPUS, _anthropic),
    "OpenAI Responses": (GPT, _openai("/responses")),
    "OpenAI Chat": ("openai-chat:gpt-5.2", _openai("/chat/completions")),
    "Gemini Interactions": (INTERACTIONS, Interactions),
    "Gemini generateContent": (GEMINI, Generate),
}


class Lap:
    """CPU seconds to the first text, and from there to the end of the stream."""

    def __init__(self):
        self.first, self.started = None, process_time()

    def text_seen(self):
        self.first = process_time() - self.started

    def stop(self):
        return self.first, process_time() - self.started - self.first


def _time(start, is_text):
    lap = Lap()
    for event in start():
        if lap.first is None and is_text(event):
            lap.text_seen()
    return lap.stop()


async def _atime(start, is_text):
    lap = Lap()
    async for event in await start():
        if lap.first is None and is_text(event):
            lap.text_seen()
    return lap.stop()


def measure(model, connect, runner, *, asynchronous):
    """The raw SDK's and toolshift's median seconds, to the first text and for each text event."""
    replay = Replay()
    route = Route(model, api_key=KEY, transport=replay.transport, transparent=True)
    specs = [spec(f"check_{number}", None) for number in range(TOOLS)]
    tools = ToolSet(Tool(it.name, it.description, it.parameters) for it in specs)
    http = {"transport": replay.transport, "trust_env": False}
    raw = connect(httpx2.Client(**http), httpx2.AsyncClient(**http))

    def new_chat():
        return Conversation(route, tools, system=prose(2_000), max_tokens=4_096)

    texts = [event.text for event in new_chat().stream("Explain.") if event.type == "text"]
    assert "".join(texts) == REPLY
    opening = json.dumps(texts[0])
    position = next(at for at, event in enumerate(raw.events(route.name, replay.body)) if opening in json.dumps(event))

    def time_raw():
        countdown = iter(range(position, -1, -1))
        start = raw.aevents if asynchronous else raw.events
        return timed(lambda: start(route.name, replay.body), lambda _: next(countdown) == 0)

    def time_ours():
        chat = new_chat()

        async def astream():
            return chat.astream("Explain.")

        return timed(astream if asynchronous else lambda: chat.stream("Explain."), lambda event: event.type == "text")

    def timed(start, is_text):
        return runner.run(_atime(start, is_text)) if asynchronous else _time(start, is_text)

    laps = [(time_raw(), time_ours()) for _ in range(REPEATS + 1)][1:]
    return [
        (median(first for first, _ in side), median(rest for _, rest in side) / len(texts))
        for side in zip(*laps, strict=True)
    ]


def section():
    rows, firsts, events = [], [], []
    with asyncio.Runner() as runner:
        for label, (model, connect) in WIRES.items():
            for method in ("stream", "astream"):
                raw, ours = measure(model, connect, runner, asynchronous=method == "astream")
                firsts.append(ours[0] - raw[0])
                events.append(ours[1] - raw[1])
                cells = [f"{raw[0] * 1e3:.1f}", f"{firsts[-1] * 1e3:+.1f}", f"{raw[1] * 1e6:.0f}"]
                rows.append([label, f"`{method}`", *cells, f"{events[-1] * 1e6:+.0f}"])
    head = ["API", "Method", "First text: SDK, ms", "toolshift adds", "Each event: SDK, µs", "toolshift adds"]
    first, event = max(firsts), max(events)
    targets = [
        Target("Added to the first text event", "under 5 ms", f"{first * 1e3:.1f} ms", first < FIRST_TEXT_TARGET),
        Target("Added to each stream event", "under 50 µs", f"{event * 1e6:.0f} µs", event < PER_EVENT_TARGET),
    ]
    return Section("streaming", "Streaming: CPU over the raw SDK", table(head, rows), targets)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    publish([section()])
