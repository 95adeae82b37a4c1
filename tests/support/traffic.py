"""Plain clients of all five APIs on the simulator, and the log of their traffic.

`python -m tests.support.traffic` writes the sample log that `toolshift audit --sample` reads.
"""

import gzip
import heapq
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from importlib.resources import files
from unittest import mock

import httpx2

from tests.support.workloads import text
from toolshift import Usage, shim_http
from toolshift.testing import Simulator, Turn, Use

START = 1_790_000_000
GOOGLE = "https://generativelanguage.googleapis.com/v1beta"
MODELS = {
    "messages": "anthropic:claude-opus-5",
    "responses": "openai:gpt-6.2-sol",
    "chat": "openai-chat:gpt-5.2",
    "interactions": "gemini:gemini-4-hydrogen",
    "generate": "gemini-generate:gemini-3.8-flash",
}
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}


@dataclass
class Client:
    """One conversation, whose fields a plot may change between two turns."""

    api: str
    opening: str = "Hello."
    model: str = ""
    system: str = text(2_000, "You answer for a shop.\n")
    tools: dict = field(default_factory=lambda: {name: text(150, name) for name in ("look_up", "search", "refund")})
    extra: dict = field(default_factory=dict)
    caches: bool = True
    chained: bool = False
    streams: bool = False
    calls: str | None = "look_up"
    pause: float = 10
    history: list = field(default_factory=list)

    def __post_init__(self):
        self.model = self.model or MODELS[self.api]

    def request(self):
        name, history = self.model.partition(":")[2], self.history
        functions = [{"name": name, "description": about, "parameters": SCHEMA} for name, about in self.tools.items()]
        typed = [{"type": "function", **it} for it in functions]
        if self.api == "generate":
            action = "streamGenerateContent?alt=sse" if self.streams else "generateContent"
            body = {"systemInstruction": {"parts": [{"text": self.system}]}, "contents": history}
            return f"{GOOGLE}/models/{name}:{action}", body | {
                "tools": [{"functionDeclarations": functions}]
            } | self.extra
        if self.api == "messages":
            tools = [{"name": it["name"], "description": it["description"], "input_schema": SCHEMA} for it in functions]
            body = {"max_tokens": 2_000, "system": self.system, "tools": tools, "messages": history}
            url, body = (
                "https://api.anthropic.com/v1/messages",
                body | ({"cache_control": {"type": "ephemeral"}} if self.caches else {}),
            )
        elif self.api == "responses":
            opening = [] if "previous_response_id" in self.extra else [{"role": "developer", "content": self.system}]
            url, body = "https://api.openai.com/v1/responses", {"tools": typed, "input": opening + history}
        elif self.api == "chat":
            tools = [{"type": "function", "function": it} for it in functions]
            body = {"tools": tools, "messages": [{"role": "system", "content": self.system}, *history]}
            body |= {"stream_options": {"include_usage": True}} if self.streams else {}
            url = "https://api.openai.com/v1/chat/completions"
        else:
            url, body = f"{GOOGLE}/interactions", {"system_instruction": self.system, "tools": typed, "input": history}
        return url, {"model": name, **body, **({"stream": True} if self.streams else {}), **self.extra}

    def user(self, words):
        if self.api == "interactions":
            return {"type": "user_input", "content": [{"type": "text", "text": words}]}
        return {"role": "user", **({"parts": [{"text": words}]} if self.api == "generate" else {"content": words})}

    def take(self, reply):
        """Adds the reply to the history, and after it the result of each call."""
        done = text(600, "Found.")
        if self.api == "messages":
            said = [{"role": "assistant", "content": reply["content"]}]
            ids = [it["id"] for it in reply["content"] if it["type"] == "tool_use"]
            results = [
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": it, "content": done}]} for it in ids
            ]
        elif self.api == "responses":
            said = reply["output"]
            ids = [it["call_id"] for it in said if it["type"] == "function_call"]
            results = [{"type": "function_call_output", "call_id": it, "output": done} for it in ids]
        elif self.api == "chat":
            said = [reply["choices"][0]["message"]]
            results = [
                {"role": "tool", "tool_call_id": it["id"], "content": done} for it in said[0].get("tool_calls") or []
            ]
        elif self.api == "interactions":
            said = reply["steps"]
            calls = [it for it in said if it["type"] == "function_call"]
            results = [
                {"type": "function_result", "call_id": it["id"], "name": it["name"], "result": done} for it in calls
            ]
        else:
            said = [reply["candidates"][0]["content"]]
            calls = [it["functionCall"] for it in said[0]["parts"] if "functionCall" in it]
            answers = [{"id": it.get("id"), "name": it["name"], "response": {"output": done}} for it in calls]
            results = [{"role": "user", "parts": [{"functionResponse": it}]} for it in answers]
        if self.chained:
            self.extra["previous_response_id" if self.api == "responses" else "previous_interaction_id"] = reply["id"]
        self.history = results if self.chained else self.history + said + results


@dataclass
class Traffic:
    records: list = field(default_factory=list)
    planted: dict = field(default_factory=dict)
    """The cause that a plot gave for each line."""
    cost: float = 0


Plot = Callable[[Client, int], str | None]
"""Changes the client ahead of a turn, and gives the cause of the miss that this plants."""


def play(conversations: list[tuple[Client, Plot]], turns=6, size=6_000, wrap=lambda http: http) -> Traffic:
    """Runs the conversations side by side, in the order of their times."""
    sim, traffic = Simulator(), Traffic()
    http = wrap(httpx2.Client(transport=sim.transport))
    headers = {"x-api-key": uuid.uuid4().hex, "anthropic-version": "2026-10-21"}

    def pay(client):
        for usage in (exchange.usage for exchange in sim.requests):
            counts = (usage.input, usage.cache_read, usage.cache_write, usage.output, usage.cache_write_1h)
            traffic.cost += float(sim.route(client.model).cost(Usage(*counts)) or 0)
        sim.requests.clear()

    def send(client, reply, cause):
        url, body = client.request()
        sim.queue(Turn(reply, thinking=False))
        response = http.post(url, headers=headers, json=body)
        assert response.status_code == 200, response.text
        answer = sim.requests[-1].response if client.streams else response.json()
        pay(client)
        saved = response.text if client.streams else answer
        traffic.records.append({"time": START + sim.now, "url": url, "request": body, "response": saved})
        traffic.planted |= {len(traffic.records): cause} if cause else {}
        client.take(answer)

    def converse(client, plot):
        for turn in range(turns):
            pause, cause = client.pause, plot(client, turn)
            yield client.pause
            client.pause = pause
            client.history = [*client.history, client.user(text(300, "Go on.") if turn else text(size, client.opening))]
            if client.calls:
                send(client, Use(client.calls, {"id": "7"}), cause)
                yield 2
            send(client, text(60, "Done."), None if client.calls else cause)

    waiting = [(number, number, converse(*it)) for number, it in enumerate(conversations)]
    with mock.patch("time.time", sim.clock):
        while waiting:
            when, number, steps = heapq.heappop(waiting)
            sim.advance(when - sim.now)
            if (pause := next(steps, None)) is not None:
                heapq.heappush(waiting, (when + pause, number, steps))
        # Any refreshes that follow the last replies are paid for too. They are priced as the first client's model.
        sim.advance(86_400)
        pay(conversations[0][0])
    assert not sim.errors
    return traffic


def through_shim(conversations, keep_warm="never", **options) -> float:
    return play(conversations, wrap=partial(shim_http, keep_warm=keep_warm), **options).cost


def steady(client, turn):
    return None


def changes_tools(client, turn):
    if turn == 1:
        client.tools, client.calls = {"cancel": text(150, "cancel"), **client.tools}, client.calls and "cancel"
    elif turn == 2:
        del client.tools["refund"]
    elif turn == 4:
        client.tools["look_up"], client.calls = text(150, "Better."), client.calls and "look_up"
    return "tools" if turn in (1, 2, 4) else None


def reorders_tools(client, turn):
    if turn == 3:
        client.tools = dict(reversed(client.tools.items()))
        return "tools"
    return None


def dates_system(client, turn):
    client.system = text(2_000, f"You answer for a shop.\nIt is now 09:{turn // 2:02}.\n")
    return "system" if turn in (2, 4) else None


def pauses(seconds):
    def plot(client, turn):
        client.pause = seconds if turn == 3 else client.pause
        return "expired" if turn == 3 else None

    return plot


def trims(client, turn):
    if turn == 4:
        second = client.history.index(client.user(text(300, "Go on.")))
        client.history = [client.user(text(6_000, f"In short: {client.opening}")), *client.history[second + 1 :]]
        return "history"
    return None


def as_lines(records) -> str:
    return "".join(f"{json.dumps(record)}\n" for record in records)


def as_har(records, headers=()) -> str:
    def entry(record):
        saved = record.get("response", "")
        return {
            "startedDateTime": datetime.fromtimestamp(record["time"], UTC).isoformat(),
            "time": 812.5,
            "request": {
                "method": "POST",
                "url": record["url"],
                "headers": [{"name": name, "value": value} for name, value in headers],
                "postData": {"mimeType": "application/json", "text": json.dumps(record["request"])},
            },
            "response": {
                "status": 200,
                "headers": [],
                "content": {"text": saved if isinstance(saved, str) else json.dumps(saved)},
            },
        }

    return json.dumps({"log": {"version": "1.2", "entries": [*map(entry, records)]}}, indent=1)


def sample() -> list[tuple[Client, Plot]]:
    return [
        (Client("messages", "Where is order 7?"), changes_tools),
        (Client("responses", "Cancel order 12."), changes_tools),
        (Client("messages", "Is the blue one in stock?"), dates_system),
        (Client("messages", "I was charged twice."), pauses(480)),
        (Client("generate", "Change my address."), trims),
        (Client("chat", "When do you open?"), steady),
    ]


if __name__ == "__main__":
    lines = as_lines(record | {"simulated": True} for record in play(sample(), size=20_000).records)
    (files("toolshift.audit") / "sample.jsonl.gz").write_bytes(gzip.compress(lines.encode(), mtime=0))
