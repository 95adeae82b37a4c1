"""One conversation in which the application adds, drops, redefines and restores tools, and the model disobeys."""

from toolshift.testing import Use

PATH = {"path": "a.py"}


def play(app):
    sim = app.sim
    sim.queue(["Looking.", Use("read", PATH)], "It is unused.")
    assert app.say("Is a.py needed?") == "It is unused."

    app.tools = {"delete": "path", **app.tools}
    sim.queue(Use("delete", PATH), [Use("lint", PATH), Use("read", PATH)], "It is gone.")
    assert app.say("Delete it.", on_call=lambda: app.tools.update(lint="path")) == "It is gone."

    del app.tools["write"]
    sim.queue(["One moment.", Use("write", PATH, force=True)], "I cannot write.")
    assert app.say("Write it again.").endswith("I cannot write.")
    assert app.output_tokens == sum(exchange.usage.output for exchange in sim.requests[-2:])

    app.tools["read"] = "file"
    sim.queue([Use("write", PATH, force=True), Use("read", {"file": "b.py"})], "It is fine.")
    assert app.say("Read b.py.") == "It is fine."

    app.tools["write"] = "path"
    sim.queue(Use("write", PATH), "Written.")
    assert app.say("Now write.") == "Written."

    assert app.ran == ["read", "delete", "lint", "read", "read", "write"]
    app.check()
    assert sim.requests[-1].usage.cache_read > 0
