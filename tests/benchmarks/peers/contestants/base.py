"""What the measurements need from a library."""

import json
from abc import ABC, abstractmethod

import httpx2

from toolshift.testing.simulator.transport import Transport

from ..canned import MARK
from ..scenario import Change


class Contestant(ABC):
    """Keeps the provider's own address, so that no feature is switched off, and sends to `handle` in process."""

    label: str
    runs_tools = True
    timed = True
    """False for a second way of a library whose requests are built as in its first."""

    def __init__(self, model, handle, plan):
        self.model, self.handle, self.plan = model, handle, plan
        self.provider, _, self.name = model.partition(":")
        self.transport = Transport(handle)
        self.offered = {tool.name: tool for tool in plan.offered}
        self.system, self.history, self.in_loop = plan.system, [], True
        self.set_up()

    @classmethod
    def reaches(cls, model):
        return True

    @abstractmethod
    def set_up(self): ...

    @abstractmethod
    def run(self, message):
        """Adds a user message to the conversation, and runs the tool loop to its end."""

    def change(self, change):
        """Called from a tool's handler. What it returns, if anything, is that tool's result."""
        if change.kind == "remove":
            del self.offered[change.tool.name]
        else:
            self.offered[change.tool.name] = change.tool
        return self.carry(change)

    def offer(self, tools):
        """Makes these the only tools, between two replies."""
        wanted, self.in_loop = {tool.name for tool in tools}, False
        changes = [Change("remove", tool) for tool in self.offered.values() if tool.name not in wanted]
        for change in changes + [Change("reveal", tool) for tool in tools if tool.name not in self.offered]:
            self.change(change)
        self.in_loop = True

    def hand_over(self, system):
        """Called from a tool's handler, to replace the system prompt."""
        self.system = system

    def carry(self, change):
        """Whatever a change takes besides the new state of `offered`."""
        return

    def save(self):
        """The history, as a list of JSON values."""
        return list(self.history)

    def as_text(self, saved):
        return json.dumps(saved)

    def load(self, text):
        self.history = json.loads(text)

    def renumbered(self, saved_text, number):
        """A copy of part of a saved history, with ids of its own."""
        return saved_text.replace(MARK, f"copy{number}x")

    def http(self):
        return httpx2.Client(transport=self.transport, trust_env=False)

    def async_http(self):
        return httpx2.AsyncClient(transport=self.transport, trust_env=False)
