"""toolshift, with its defaults."""

import json
import re

from toolshift import Conversation, Denied, Route, Tool, ToolSet

from ..scenario import KEY, MAX_STEPS, MAX_TOKENS
from .base import Contestant


def _tool(spec):
    return Tool(spec.name, spec.description, spec.parameters, spec.handler)


class Toolshift(Contestant):
    label = "toolshift"

    def __init__(self, model, handle, plan, route=None):
        self.route = route
        super().__init__(model, handle, plan)

    def set_up(self):
        # The largest history is longer than any real window, and the peers do not summarise it either.
        window = {"context_window": 100_000_000}
        self.route = self.route or Route(
            self.model, api_key=KEY, transport=self.transport, max_retries=0, overrides=window
        )
        self.tools = ToolSet(map(_tool, self.plan.offered), hidden=map(_tool, self.plan.hidden))
        self.chat = Conversation(self.route, self.tools, system=self.plan.system, **self.options())

    def options(self):
        return {"max_steps": MAX_STEPS, "max_tokens": MAX_TOKENS}

    def run(self, message):
        self.chat.send(message)

    def carry(self, change):
        if change.kind == "remove":
            self.chat.tools.remove(change.tool.name)
        else:
            self.chat.tools.add(change.tool.name if change.kind == "reveal" else _tool(change.tool))

    def save(self):
        self.envelope = json.loads(self.chat.to_json())
        return self.envelope.pop("events")

    def renumbered(self, saved_text, number):
        return super().renumbered(re.sub(r"call_[0-9a-f]{24}", f"call_{number:024}", saved_text), number)

    def as_text(self, saved):
        return json.dumps({**self.envelope, "events": saved})

    def load(self, text):
        self.chat = Conversation.from_json(text, self.tools, route=self.route, **self.options())


class Limit(Toolshift):
    """The limit of `toolshift compare`: the first tool list throughout, and each new definition once, as bare JSON."""

    def options(self):
        # With no change to carry, `resend` declares no dispatcher, loader or placeholder.
        return super().options() | {"strategy": "resend", "on_call": self._answer}

    def carry(self, change):
        tool = change.tool
        definition = json.dumps([tool.name, tool.description, tool.parameters], separators=(",", ":"))
        return None if change.kind == "remove" else definition.replace('"', "'")

    def _answer(self, call):
        # The loop would refuse a tool that it never offered, so this is the way to put its result in the history.
        if (tool := self.offered[call.name]) not in self.plan.offered:
            raise Denied(tool.handler(**call.arguments))


WAYS = [Toolshift]
