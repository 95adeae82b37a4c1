"""A backend's four figures: `python -m tests.benchmarks.backend [--postgres]`. All traffic is simulated."""

import argparse
import asyncio
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from toolshift import Split, Store, ToolSet
from toolshift.testing import Simulator, Use
from toolshift_adapters.transcript.events import ModelTurn, Note

MODEL = "anthropic:claude-opus-5"
SYSTEM = "You answer questions about orders. " * 230
CONCURRENT, STEPS = 1_000, 100_000


def find_order(number: int) -> str:
    """Look up an order."""
    return "Shipped on Monday. " * 50


def model(view):
    return "It is on its way. " * 25 if view.results else Use("find_order", {"number": view.turn})


def talked(store, id, route, *, exchanges):
    """Each exchange is five events: a message, a turn, its call's mark and result, and an answer."""
    chat = store.create(id, route, [find_order], system=SYSTEM)
    for number in range(exchanges):
        chat.send(f"Where is order {number}?")
    return chat


def timed(*actions, rounds):
    """Each action's median wall and CPU milliseconds. They take turns, so that noise falls on all alike."""
    samples = [[] for _ in actions]
    for _ in range(rounds):
        for action, found in zip(actions, samples, strict=True):
            wall, cpu = time.perf_counter(), time.process_time()
            action()
            found.append((time.perf_counter() - wall, time.process_time() - cpu))
    medians = ([1000 * statistics.median(column) for column in zip(*found, strict=True)] for found in samples)
    return [f"{wall:.1f} ms ({cpu:.1f} ms CPU)" for wall, cpu in medians]


def opening_and_appending(url):
    store, route = Store(url), Simulator(model, record=False).route(MODEL)
    talked(store, "long", route, exchanges=199)
    length = len(store.logs.read("long"))
    [opened] = timed(lambda: store.open("long", [find_order], route=route), rounds=31)
    print(f"Open {length:,} events: {opened}")

    lengths = (10, 1_000, 100_000)
    for length in lengths:
        store.create(str(length), route)
        store.logs.append(str(length), [Note("filler", {"text": "x" * 500})] * length)
    chats = [store.open(str(length), route=route) for length in lengths]
    appended = timed(*(lambda chat=chat: chat.score("n", 1) for chat in chats), rounds=101)
    for length, figure in zip(lengths, appended, strict=True):
        print(f"Take the lease, append and release at {length:,} events: {figure}")
        store.delete(str(length))
    store.delete("long")


def concurrency(url):
    async def run():
        store, route = Store(url), Simulator(model, record=False).route(MODEL)
        everyone = asyncio.Barrier(CONCURRENT)

        async def find_order(number: int) -> str:
            """Look up an order."""
            await everyone.wait()
            return "Shipped on Monday. " * 50

        async def converse(id):
            chat = await store.acreate(id, route, tools, system=SYSTEM)
            for number in range(3):
                assert (await chat.asend(f"Where is order {number}?")).calls[0].status == "ok"
            return chat

        tools = ToolSet([find_order])
        for chat in await asyncio.gather(*(converse(f"at-once-{n}") for n in range(CONCURRENT))):
            store.delete(chat.id)

    asyncio.run(run())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{CONCURRENT:,} conversations in mid-reply at once: {peak / 1e6:.0f} MB at the peak")


def reporting(url):
    store, route = Store(url), Simulator(model, record=False).route(MODEL)
    split = Split("trial", {"a": (route, 90), "b": (route, 10)})
    talked(store, "pattern", split, exchanges=5).score("resolved", 1)
    pattern = store.logs.read("pattern")
    store.delete("pattern")
    copies = STEPS // sum(isinstance(event, ModelTurn) for event in pattern)
    for number in range(copies):
        arm = split.route(number)
        assigned = {"name": arm.name, "unit": arm.unit}
        events = [
            replace(it, data=it.data | assigned) if getattr(it, "kind", "") == "arm:trial" else it for it in pattern
        ]
        store.logs.create(f"copy-{number}", events)

    wall = time.perf_counter()
    printed = subprocess.run([sys.executable, "-m", "toolshift", "report", url], capture_output=True, text=True).stdout
    wall, used = time.perf_counter() - wall, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert f"{copies:,} conversations" in printed
    cpu = used.ru_utime + used.ru_stime
    print(f"Report on {STEPS:,} steps in {copies:,} conversations: {wall:.1f} s ({cpu:.1f} s CPU)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="start a PostgreSQL server, and use it")
    with ExitStack() as stack:
        if parser.parse_args().postgres:
            from tests.local.postgres import serve

            url = stack.enter_context(serve(fsync=True)).new_url()
        else:
            url = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "store.db"))
        # A process for each, so that one's memory does not count against the next.
        for benchmark in (opening_and_appending, concurrency, reporting):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(benchmark, url).result()


if __name__ == "__main__":
    main()
