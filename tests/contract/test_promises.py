"""The five promises, on every row of the route table, for every kind of change, at every kind of moment."""

import pytest

from tests.support.rig import STYLES, Rig
from tests.support.routes import HOST_ROWS, ROWS, WIRES
from toolshift import ProviderUnavailable
from toolshift.testing import Fail, Use

MOMENTS = ["between turns", "in a handler", "after a failure", "after a restore", "after a detour"]

# What is done, to which tool, what kind of change it is, and the version that the model must then have.
CHANGES = [
    (lambda rig, tools: tools.remove("files.*"), "files.write", "remove", None),
    (lambda rig, tools: tools.add("files.write"), "files.write", "restore", 1),
    (lambda rig, tools: tools.add("delete"), "delete", "add", 1),
    (lambda rig, tools: tools.add(rig.tool("lint")), "lint", "add", 1),
    (lambda rig, tools: tools.add(rig.tool("read", 2)), "read", "redefine", 2),
    (lambda rig, tools: tools.add(rig.tool("lint", 2)), "lint", "redefine", 2),
    (lambda rig, tools: tools.remove("lint"), "lint", "remove", None),
    (lambda rig, tools: tools.add("lint"), "lint", "restore", 2),
]


def play(rig, moment, change, next_turns):
    """Makes the change at that moment, and gives the reply in which the model first hears of it."""
    if moment == "in a handler":
        rig.in_handler.append(lambda tools: change(rig, tools))
        rig.sim.queue(Use("act"), *next_turns)
        return rig.send("Change your tools.")
    change(rig, rig.chat.tools)
    if moment == "after a failure":
        rig.sim.queue(Fail(503))
        with pytest.raises(ProviderUnavailable):
            rig.send("This one fails.")
    elif moment == "after a restore":
        rig.save_and_restore()
    elif moment == "after a detour":
        rig.chat.switch(rig.elsewhere)
        rig.sim.queue(Use("act"), "Back to you.")
        rig.in_handler.append(lambda tools: None)
        rig.send("A word elsewhere.", on_cache_break="allow")
        rig.chat.switch(rig.route)
    rig.sim.queue(*next_turns)
    return rig.send("Go on.")


def hold_to_the_promises(row, moment, style):
    with Rig(row.model, style, row.options, on_cache_break="raise") as rig:
        rig.elsewhere = rig.sim.route(WIRES[1] if "claude" in row.model else WIRES[0])
        rig.sim.queue(Use("read", {"v1": "x"}), "Read.")
        assert rig.send("Start.").text == "Read."
        for change, name, kind, version in CHANGES:
            rig.ran.clear()
            views = []

            def call(view, name=name, version=version, views=views):
                views.append(view)
                return Use(name, {f"v{version}": "x"}) if version else Use(name.replace(".", "_"), force=True)

            reply = play(rig, moment, change, [call, "Done."])

            seen = views[0].find(name)
            assert (seen and list(seen.parameters["properties"])) == (version and [f"v{version}"])
            assert rig.ran == ([(name, version)] if version else [])
            assert reply.calls[-1].status == ("ok" if version else "refused")
            assert reply.calls[-1].name == name
            [made] = [made for step in reply.steps for made in step.changes]
            assert (made.tool, made.kind) == (name, kind)
            if name != "lint" and kind != "restore":
                assert made.strategy == row.strategy(kind, in_loop=moment == "in a handler")
            if rig.route.provider == "ollama":
                # It reports no cache reads, so the simulator's own count shows them.
                assert all(it.usage.cache_read for it in rig.answered()[-len(reply.steps) :])
            else:
                assert all(step.cache_kept and step.usage.cache_read for step in reply.steps)
        rig.check()


# Every row meets three of the moments, each in another calling style. `make test-local` plays the full product.
CASES = [
    pytest.param(row, moment, style := STYLES[(at + offset) % len(STYLES)], id=f"{row}-{moment}-{style}")
    for offset, row in enumerate(ROWS)
    for at, moment in enumerate(MOMENTS)
    if (at + 2 * offset) % len(MOMENTS) < 3
]
# The other hosts share those wires, so each meets one moment here.
CASES += [
    pytest.param(row, moment := MOMENTS[(at + 3) % len(MOMENTS)], STYLES[at % len(STYLES)], id=f"{row}-{moment}")
    for at, row in enumerate(HOST_ROWS)
]


@pytest.mark.parametrize(("row", "moment", "style"), CASES)
def test_the_promises_hold(row, moment, style):
    hold_to_the_promises(row, moment, style)
