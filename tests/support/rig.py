"""A conversation on the simulator that checks the promises at every request."""

import asyncio
import json
from contextlib import ExitStack

from toolshift import Context, Conversation, Route, Tool, ToolSet
from toolshift.testing import Simulator
from toolshift_adapters import bridge

STYLES = ["send", "stream", "asend", "astream"]
SYSTEM = "You look after a repository. Work with care, and say what you did. " * 420
SECRET = "launch_missiles"


def speak(chat, style, *message, **options):
    """The reply, in any calling style. A stream's text must add up to the reply's."""
    if style == "send":
        return chat.send(*message, **options)
    if style == "asend":
        return bridge.wait_for(chat.asend(*message, **options))
    events = list(chat.stream(*message, **options)) if style == "stream" else collect(chat.astream(*message, **options))
    assert [event.type for event in events].count("done") == 1
    assert all(json.loads(event.to_json())["type"] == event.type for event in events)
    reply = events[-1].reply
    assert "".join(event.text for event in events if event.type == "text").endswith(reply.text)
    return reply


def stop(chat, words):
    """Cancels a streamed reply at its first text."""
    for event in chat.stream(words):
        if event.type == "text":
            chat.cancel()


def stamps(chat):
    return [(message.id, message.at, message.text) for message in chat.messages]


def asked(chat):
    return [message for message in chat.messages if message.role == "user"]


def collect(events):
    async def gather():
        return [event async for event in events]

    return bridge.wait_for(asyncio.wait_for(gather(), 60))


def extends(later, earlier):
    return later.prompt[: len(earlier.prompt)] == earlier.prompt


class Rig(ExitStack):
    def __init__(self, model, style="send", route_options=None, **options):
        super().__init__()
        self.style, self.options = style, options
        self.sim = Simulator(
            deployments={"prod": "gpt-5.6-sol"}, lax="localhost" in (route_options or {}).get("base_url", "")
        )
        self.ran = []
        self.in_handler = []
        self.versions = {}
        self.route = self.route_to(model, **(route_options or {}))
        for name in ("read", "files.write", "delete", SECRET):
            self.tool(name)
        self.chat = Conversation(self.route, self.toolset(), system=SYSTEM, clock=self.sim.clock, **options)

    def route_to(self, model, **options):
        if model.startswith("litellm:"):
            url = self.enter_context(self.sim.serve())
            return Route(model, base_url=url, api_key="dummy", transparent=True, max_retries=0)
        return self.sim.route(model, **options)

    def tool(self, name, version=1):
        """Each version has another parameter, so a call shows which one the model saw."""
        parameters = {"type": "object", "properties": {f"v{version}": {"type": "string"}}, "required": [f"v{version}"]}

        def handler(**arguments):
            self.ran.append((name, version))
            return f"{name} done"

        self.versions[name] = made = Tool(name, f"Does {name}, version {version}.", parameters, handler)
        return made

    def act(self, context: Context) -> str:
        """Changes the tools from inside a handler."""
        self.in_handler.pop(0)(context.tools)
        return "Changed."

    def toolset(self):
        offered = [tool for name, tool in self.versions.items() if name in ("read", "files.write")]
        return ToolSet([*offered, self.act], hidden=[tool for tool in self.versions.values() if tool not in offered])

    def send(self, *message, **options):
        return speak(self.chat, self.style, *message, **options)

    def save_and_restore(self, route=None):
        self.chat = Conversation.from_json(
            self.chat.to_json(), self.toolset(), route=route or self.route, clock=self.sim.clock
        )

    def answered(self):
        return [exchange for exchange in self.sim.requests if exchange.status == 200 and not exchange.error]

    def check(self):
        """No request was illegal, each extends the last one answered on its route, and nothing hidden was sent."""
        assert not self.sim.errors
        assert [it.error for it in self.sim.requests if 400 <= it.status < 429] == []
        last = {}
        for exchange in self.answered():
            key = (exchange.api, exchange.platform, exchange.model)
            assert key not in last or extends(exchange, last[key]), f"the prefix moved on {key}"
            last[key] = exchange
        assert not any(SECRET in json.dumps(exchange.body) for exchange in self.sim.requests)
