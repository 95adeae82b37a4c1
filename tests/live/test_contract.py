"""The promises, held by a model that decides for itself and a cache that only reports its counts."""

import json
import secrets

import pytest

from tests.live.budget import MAX_TOKENS
from toolshift import Context, Conversation, Tool, ToolSet
from toolshift.probe import Probe
from toolshift.probe.measuring import filler, lowest_effort

SECRET = "open_vault"

# The kind of change, its tool, how it is made, and the version that must then run.
CHANGES = [
    ("remove", "send_letter", lambda play, tools: tools.remove("send_letter"), None),
    ("restore", "send_letter", lambda play, tools: tools.add("send_letter"), 1),
    ("add", "weigh_parcel", lambda play, tools: tools.add("weigh_parcel"), 1),
    ("add", "track_parcel", lambda play, tools: tools.add(play.tool("track_parcel")), 1),
    ("redefine", "find_office", lambda play, tools: tools.add(play.tool("find_office", 2)), 2),
]


class Play:
    def __init__(self, route, moment):
        self.route, self.moment = route, moment
        self.ran, self.tools, self.in_handler = [], {}, []
        # No earlier run can have cached these definitions.
        self.mark = secrets.token_hex(4)
        for name in ("find_office", "send_letter", "weigh_parcel", SECRET):
            self.tool(name)
        self.chat = Conversation(
            route,
            self.toolset(),
            system="You are testing a post office's tools. Do exactly as you are asked, and answer in one sentence.",
            effort=lowest_effort(route),
            max_tokens=MAX_TOKENS,
            max_steps=5,
            on_cache_break="raise",
        )
        self.padding = Probe(route).padding
        self.chat.send(f"{filler(self.padding)}\n\nReply with the word OK.")

    def tool(self, name, version=1):
        """Each version has another parameter, so a valid call shows which one the model saw."""
        parameter = f"city_{version}"
        schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}

        def handler(**_):
            self.ran.append((name, version))
            return "Done."

        self.tools[name] = Tool(name, f"{name.replace('_', ' ').capitalize()} ({self.mark}).", schema, handler)
        return self.tools[name]

    def refresh(self, context: Context) -> str:
        """Bring the tools up to date."""
        while self.in_handler:
            self.in_handler.pop()(self, context.tools)
        return "Done."

    def toolset(self):
        offered = [self.tools["find_office"], self.tools["send_letter"]]
        return ToolSet([*offered, self.refresh], hidden=[tool for tool in self.tools.values() if tool not in offered])

    def ask_after(self, change, name):
        asking = f"call the tool {name} once, for Lisbon. If you do not have it, say so and call nothing in its place."
        self.ran.clear()
        if self.moment == "in a handler":
            self.in_handler.append(change)
            return self.chat.send(f"First call refresh, by itself. When it has returned, {asking}")
        change(self, self.chat.tools)
        if self.moment == "between turns":
            return self.chat.send(f"Now {asking}")
        self.chat = Conversation.from_json(self.chat.to_json(), self.toolset(), route=self.route)
        return list(self.chat.stream(f"Now {asking}"))[-1].reply

    def lapses(self):
        """Asserts what must hold every time. Returns what a model or a cache may get wrong by chance."""
        found = set()
        for kind, name, change, version in CHANGES:
            reply = self.ask_after(change, name)
            steps = self.chat.steps
            assert [it.what for step in reply.steps for it in step.reasons if it.cause == "step_down"] == []
            if self.in_handler:
                # The change is still made, so that the later ones can be judged.
                self.in_handler.pop()(self, self.chat.tools)
                self.chat.send("Reply with the word OK.")
                found.add(f"before '{kind} {name}', the model did not call refresh")
                continue
            [step] = [step for step in reply.steps if step.changes]
            assert [(it.tool, it.kind) for it in step.changes] == [(name, kind)]
            assert {ran for ran in self.ran if ran[0] == name} <= {(name, version)}
            if version and (name, version) not in self.ran:
                found.add(f"after '{kind}', the model did not call {name}")
            if steps[steps.index(step) - 1].usage.prompt - step.usage.cache_read > self.padding / 2:
                found.add(f"'{kind} {name}' by {step.changes[0].strategy} lost the cache")
        assert SECRET not in json.dumps(self.route.connection.bodies)
        return found


@pytest.mark.parametrize("moment", ["between turns", "in a handler", "after a restore"])
def test_each_change_reaches_the_model_and_keeps_the_cache(route, moment):
    if lapses := Play(route, moment).lapses():
        assert lapses & Play(route, moment).lapses() == set(), "the same thing went wrong twice"
