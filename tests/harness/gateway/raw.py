"""The shim at the level of HTTP, where a test can see every byte and header."""

import json
import uuid

import httpx2

from tests.harness.gateway.apps import SYSTEM, schema
from toolshift import shim_http
from toolshift.testing import Simulator

MESSAGES = "https://api.anthropic.com/v1/messages"
RESPONSES = "https://api.openai.com/v1/responses"
CHAT = "https://api.openai.com/v1/chat/completions"
INTERACTIONS = "https://generativelanguage.googleapis.com/v1beta/interactions"
GENERATE = "https://generativelanguage.googleapis.com/v1beta/models/gemini-3.8-flash:generateContent"


def tool(name, **fields):
    return {"name": name, "description": f"Does {name}.", "input_schema": schema(), **fields}


def user(content):
    return {"role": "user", "content": content}


def events_of(text):
    data = (line.removeprefix("data:").strip() for line in text.splitlines() if line.startswith("data:"))
    return [json.loads(piece) for piece in data if piece != "[DONE]"]


class Caller:
    """Speaks the Messages API. Whatever the address, its transport leads to the simulator."""

    def __init__(self, sim=None, *, key=None, model="claude-opus-5", tools=("read",), system=SYSTEM, **options):
        self.sim = sim or Simulator()
        self.headers = {"x-api-key": key or uuid.uuid4().hex, "anthropic-version": "2026-10-21"}
        self.http = shim_http(httpx2.Client(transport=options.pop("transport", self.sim.transport)), **options)
        self.body = {
            "model": model,
            "max_tokens": 2_000,
            "system": system,
            "tools": [*map(tool, tools)],
            "messages": [],
        }

    @property
    def messages(self):
        return self.body["messages"]

    def offer(self, *names):
        self.body["tools"] = [*map(tool, names)]

    def post(self, **fields):
        return self.http.post(MESSAGES, headers=self.headers, json=self.body | fields)

    def say(self, *messages):
        self.messages.extend(user(it) if isinstance(it, str | list) else it for it in messages)
        response = self.post()
        assert response.status_code == 200, response.text
        self.messages.append({"role": "assistant", "content": response.json()["content"]})
        return response

    def result(self, content="Done."):
        calls = [block for block in self.messages[-1]["content"] if block["type"] == "tool_use"]
        return user([{"type": "tool_result", "tool_use_id": call["id"], "content": content} for call in calls])


def prefix(response):
    return response.headers["toolshift-prefix"]


HELLO = {
    MESSAGES: {"model": "claude-sonnet-5", "max_tokens": 99, "messages": [user("Hi.")]},
    RESPONSES: {"model": "gpt-5.4", "input": [user("Hi.")]},
    CHAT: {"model": "gpt-5.2", "messages": [user("Hi.")]},
    INTERACTIONS: {
        "model": "gemini-4-hydrogen",
        "input": [{"type": "user_input", "content": [{"type": "text", "text": "Hi."}]}],
    },
    GENERATE: {"contents": [{"role": "user", "parts": [{"text": "Hi."}]}]},
}
