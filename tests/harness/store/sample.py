"""Writes the stored sample of the current format: `python -m tests.harness.store.sample`.

Once a format has been released, its sample is never written again.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from toolshift import Context, Split, Store, ToolSet, tool
from toolshift.testing import Simulator, Use
from toolshift_adapters.transcript.storage import VERSION

FOLDER = Path(__file__).with_name("samples")
MODEL = "anthropic:claude-opus-5"


def look(path: str) -> str:
    """Read a file."""
    return "It is empty."


@tool(confirm=True)
def pay(amount: int) -> str:
    """Pay an invoice."""
    return f"Paid {amount}."


def ask(task: str, context: Context) -> str:
    """Hand a task to a helper."""
    return context.child().send(task).text


TOOLS = ToolSet([look, ask], hidden=[pay])


def route_to(sim):
    return Split("trial", {"only": (sim.route(MODEL), 1)}).route("key")


def fill(store, sim):
    """Every type of event, ending with a child that waits for approval."""
    chat = store.create("sample", route_to(sim), TOOLS, system="You keep the books.")
    sim.queue(Use("look", {"path": "a.txt"}), "Nothing there.", "The file was empty.")
    chat.send("What is in a.txt?")
    chat.compact()
    chat.send("Thank you.")
    chat.instruct("Pay only what is due.")
    chat.tools.add("pay")
    chat.tools.remove("look")
    chat.score("helpful", 1)
    sim.queue(Use("ask", {"task": "Pay it."}), Use("pay", {"amount": 5}))
    chat.send("Settle the invoice.")
    store.logs.append("sample", [], keys={"a key": 3})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "sample.db")) as made:
        simulator = Simulator()
        fill(made, simulator)
        FOLDER.mkdir(exist_ok=True)
        with closing(sqlite3.connect(Path(folder, "sample.db"))) as database:
            (FOLDER / f"version-{VERSION}.sql").write_text("\n".join(database.iterdump()) + "\n", encoding="utf-8")
    # The parent's last request, which the next one must extend.
    (FOLDER / f"version-{VERSION}.json").write_text(json.dumps(simulator.requests[-2].body) + "\n", encoding="utf-8")
