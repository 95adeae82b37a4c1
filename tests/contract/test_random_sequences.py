"""The promises, for any order of changes, failures, restores and switches."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.support.rig import STYLES, Rig
from tests.support.routes import ROWS
from toolshift import ProviderUnavailable
from toolshift.testing import Fail, Use

NAMES = ["read", "files.write", "delete", "lint"]
# Models that drop old thinking cut their own prefix at each user message, whatever a client does.
STEADY = [row for row in ROWS if not row.label and not row.options and not row.model.startswith("litellm")]
STEADY = [row for row in STEADY if "haiku" not in row.model and "5.4" not in row.model]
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
        return [
            Use(name, {f"v{self.version[name]}": "x"}) if name in seen else Use(name.replace(".", "_"), force=True)
            for name in NAMES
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
