"""Load and first request, cold and on a worker that has seen the conversation: `python -m tests.benchmarks.loading`.

It takes the history, stopwatch and environment of `peers`. All the libraries take turns in one process, so that
noise falls on all alike.
"""

import gc
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from statistics import median

from tests.benchmarks.peers import overhead
from tests.benchmarks.peers.contestants.ours import Toolshift
from tests.benchmarks.peers.pins import PINS
from tests.benchmarks.peers.scenario import APIS, Plan, prose, spec
from tests.benchmarks.peers.sealing import seal
from tests.support.environments import ROOT, environment
from toolshift import Store
from toolshift_adapters.transcript.storage import load_conversation

PEERS = ("with_anthropic", "with_litellm", "with_pydantic_ai", "with_langchain", "with_openai_agents")
ROUNDS = 11


class Cold(Toolshift):
    """Unlike the others, it also reads the database, takes the lease and stores a mark before the request."""

    label, cache_bytes, store = "toolshift, Store, cold", 0, None

    def load(self, text):
        if self.store is None:
            self.folder = tempfile.TemporaryDirectory()
            self.store = Store(Path(self.folder.name, "chats.db"), cache_bytes=self.cache_bytes)
            self.store.logs.create("chat", load_conversation(text)[1])
        self.chat = self.store.open("chat", self.tools, route=self.route, **self.options())


class Seen(Cold):
    label, cache_bytes = "toolshift, Store, seen", 100_000_000


def prepared(kind, model):
    """Gives a function that loads the history, sends, and gives the seconds of CPU until the request was out."""
    messages, tools = overhead.SMALL
    plan = Plan(prose(500), [spec(f"check_{number}", lambda **_: overhead.RESULT) for number in range(tools)])
    watch, exchanges = overhead.Stopwatch(model, plan.fixed[0]), messages // overhead.MESSAGES_PER_EXCHANGE
    contestant = kind(model, watch.handle, plan)
    saved = overhead._long_history(contestant, watch, exchanges)

    def lap():
        gc.collect()
        watch.start(calls=0)
        contestant.load(saved)
        contestant.run(overhead.QUESTION)
        assert watch.size > exchanges * len(overhead.QUESTION + overhead.RESULT), f"{kind.label} left out history."
        return watch.laps[0]

    lap()
    return lap


def measure():
    seal()
    modules = [import_module(f"tests.benchmarks.peers.contestants.{name}") for name in PEERS]
    kinds = [Toolshift, Cold, Seen, *(kind for module in modules for kind in module.WAYS if kind.timed)]
    print(f"Load and first request, as the median CPU of {ROUNDS}")
    for model, api in APIS.items():
        laps = {kind.label: prepared(kind, model) for kind in kinds if kind.reaches(model)}
        # Otherwise a full collection would walk all the libraries, at the cost of whichever set it off.
        gc.collect()
        gc.freeze()
        samples = zip(*([lap() for lap in laps.values()] for _ in range(ROUNDS)), strict=True)
        figures = (f"{label}: {1_000 * median(it):.1f} ms" for label, it in zip(laps, samples, strict=True))
        print(f"  {api}", *figures, sep="\n    ", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["--here"]:
        measure()
    else:
        sys.exit(subprocess.call([environment("peers", *PINS), "-m", __spec__.name, "--here"], cwd=ROOT))
