"""The promises, for any order of changes, failures, restores and switches."""

from contextlib import closing, suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.support.rig import STYLES, Rig
from tests.support.routes import HOST_ROWS, ROWS
from toolshift import Conversation, ProviderUnavailable
from toolshift.testing import Fail, Use

NAMES = ["read", "files.write", "delete", "lint"]
# Models that drop old thinking cut their own prefix at each user message, whatever a client does.
STEADY = [row for row in ROWS if not row.label and not row.options and not row.model.startswith("litellm")]
STEADY = [row for row in STEADY if "haiku" not in row.model and "5.4" not in row.model]
STEADY += [
    row for row in HOST_ROWS if row.model.startswith(("mistral", "deepseek", "moonshot", "openrouter:anthropic"))
]
CUTS = ["call", "result", "text", "kill at result", "kill at text", "outage"]
OURS = {"call_tool", "available_tools", "act"}

rows, names = st.sampled_from(STEADY), st.sampled_from(NAMES)
changes = st.lists(st.tuples(names, st.sampled_from(["add", "remove", "only", 1, 2, 3])), max_size=3)


class Machine(RuleBasedStateMachine):
    @initialize(row=rows, strategy=st.sampled_from(["auto", "auto", "dispatch", "notice"]))
    def begin(self, row, strategy):
        self.rig = Rig(row.model, strategy=strategy, on_cache_break="allow")
        self.rig.tool("lint")
        self.rig.save_and_restore()
        self.version = dict.fromkeys(NAMES, 1)
        self.offered = {"read", "files.write"}
        self.orders = 0

    def apply(self, tools, wanted):
        for name, action in wanted:
            if action == "remove":
                tools.remove(name)
                self.offered.discard(name)
            elif action == "only":
                tools.only(name, "act")
                self.offered = {name}
            else:
                tools.add(name if action == "add" else self.rig.tool(name, action))
                self.version[name] = self.version[name] if action == "add" else action
                self.offered.add(name)

    def call_everything(self, view):
        seen = {name: list(view.find(name).parameters["properties"]) for name in NAMES if view.find(name)}
        assert seen == {name: [f"v{self.version[name]}"] for name in self.offered}
        assert len(view.tools.keys() - OURS) == len(self.offered)
        # Vertex fails a whole turn that calls an undeclared tool, so none of its calls would run.
        names = seen if seen and self.rig.route.provider == "vertex" else NAMES
        return [
            Use(name, {f"v{self.version[name]}": "x"}) if name in seen else Use(name.replace(".", "_"), force=True)
            for name in names
        ]

    @rule(wanted=changes)
    def change(self, wanted):
        self.apply(self.rig.chat.tools, wanted)

    @rule(style=st.sampled_from(STYLES), before=changes, inside=changes)
    def talk(self, style, before, inside):
        rig = self.rig
        self.apply(rig.chat.tools, before)
        rig.style, rig.ran[:] = style, []
        rig.in_handler.append(lambda tools: self.apply(tools, inside))
        rig.sim.queue(Use("act"), self.call_everything, "Done.")
        assert rig.send("Go on.").text == "Done."
        assert sorted(rig.ran) == sorted((name, self.version[name]) for name in self.offered)

    @rule(in_loop=st.booleans(), inside=changes)
    def fail(self, in_loop, inside):
        if in_loop:
            self.rig.in_handler.append(lambda tools: self.apply(tools, inside))
            self.rig.sim.queue(Use("act"))
        self.rig.sim.queue(Fail(503))
        with pytest.raises(ProviderUnavailable):
            self.rig.send("This fails.")

    @rule(style=st.sampled_from(STYLES), cuts=st.lists(st.sampled_from(CUTS), max_size=3))
    def pay(self, style, cuts):
        """However often the reply is cut and the same words are sent again, the payment is made once."""
        rig, paid = self.rig, []
        self.orders += 1
        rig.style, words = style, f"Pay order {self.orders}."
        rig.in_handler[:] = [lambda tools: paid.append(words)] * 9

        def model(view):
            return Use("act") if len(paid) < view.texts.count(words) else "It is paid, as you have asked."

        for cut in cuts:
            self.cut_reply(words, cut, model)
        rig.sim.script = model
        assert rig.send(words).text.startswith("It is paid")
        assert paid == [words]
        rig.sim.script, rig.in_handler[:] = None, []

    def cut_reply(self, words, cut, model):
        rig = self.rig
        rig.sim.script = lambda view: move if isinstance(move := model(view), Use) or cut != "outage" else Fail(503)
        with closing(rig.chat.stream(words)) as events, suppress(ProviderUnavailable):
            next(event for event in events if event.type in (cut.removeprefix("kill at "), "text"))
            saved = rig.chat.to_json()
        if cut.startswith("kill"):
            rig.chat = Conversation.from_json(saved, rig.toolset(), route=rig.route, clock=rig.sim.clock)
        if cut != "outage" and rig.sim.requests and cut.endswith("text"):
            # The provider answered, but the client never took the answer in.
            rig.sim.requests[-1].error = "abandoned"

    @rule()
    def restore(self):
        self.rig.save_and_restore()

    @rule()
    def instruct(self):
        self.rig.chat.instruct("Take care.")

    @rule(row=rows)
    def switch(self, row):
        self.rig.route = self.rig.sim.route(row.model)
        self.rig.chat.switch(self.rig.route)

    def teardown(self):
        if hasattr(self, "rig"):
            self.rig.check()


TestRandomSequences = Machine.TestCase
TestRandomSequences.settings = settings(max_examples=40, stateful_step_count=25)
