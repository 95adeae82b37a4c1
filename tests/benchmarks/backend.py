"""A backend's figures: `python -m tests.benchmarks.backend [--postgres] [NAME...]`. All traffic is simulated."""

import argparse
import asyncio
import multiprocessing
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace
from sqlalchemy import text

from toolshift import Media, Split, Store, Tool, ToolSet
from toolshift.store import logs
from toolshift.testing import Simulator, Use
from toolshift_adapters.transcript.events import Assigned, ModelTurn, Note, UserMessage

MODEL = "anthropic:claude-opus-5"
SYSTEM = "You answer questions about orders. " * 230
CONCURRENT, STEPS, LISTED = 1_000, 100_000, 100_000
TOOLS, SCREENSHOTS, SCREENSHOT_BYTES = 424, 300, 500_000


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
    store, route = Store(url, cache_bytes=0), Simulator(model, record=False).route(MODEL)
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
        events = [replace(it, name=arm.name, unit=arm.unit) if isinstance(it, Assigned) else it for it in pattern]
        store.logs.create(f"copy-{number}", events)

    wall = time.perf_counter()
    printed = subprocess.run([sys.executable, "-m", "toolshift", "report", url], capture_output=True, text=True).stdout
    wall, used = time.perf_counter() - wall, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert f"{copies:,} conversations" in printed
    cpu = used.ru_utime + used.ru_stime
    print(f"Report on {STEPS:,} steps in {copies:,} conversations: {wall:.1f} s ({cpu:.1f} s CPU)")


def stored_bytes(store):
    """The pages that the store's tables and indexes take up."""
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    if not store.logs.database.address.is_sqlite:
        tables = "pg_class WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace"
        query = f"SELECT sum(pg_total_relation_size(oid)) FROM {tables}"
    return int(store.logs.database.read("measure", lambda connection: connection.scalar(text(query))))


def described(number):
    """A description and a schema of about 1 kB together. The words are random, since PostgreSQL compresses text."""
    chance = random.Random(number)
    fields = {f"field_{n}": {"type": "string", "description": chance.randbytes(45).hex(" ", 3)} for n in range(5)}
    return chance.randbytes(130).hex(" ", 3), {"type": "object", "properties": fields}


def sharing(url):
    store, route = Store(url), Simulator(record=False).route(MODEL)
    tools = ToolSet([Tool(f"tool_{number}", *described(number), lambda: "") for number in range(TOOLS)])
    sizes = [stored_bytes(store)]
    for number in range(21):
        store.create(f"shared-{number}", route, tools, system=SYSTEM).send("Hello.")
        sizes.append(stored_bytes(store))
    first, later = (sizes[1] - sizes[0]) / 1e3, (sizes[-1] - sizes[1]) / 20e3
    print(f"A one-message conversation with {TOOLS} tools: {first:.0f} kB for the first, then {later:.1f} kB each")


def screenshots(url):
    store, route = Store(url, cache_bytes=0), Simulator(record=False).route(MODEL)
    chat = store.create("pattern", route, system=SYSTEM)
    # Compaction keeps the last exchange, so there is one more than there are screenshots.
    for number in range(SCREENSHOTS + 1):
        chat.send(f"This is screen {number}.")
    chat.compact()
    chat.send("Go on.")
    pattern, shots = store.logs.read("pattern"), iter(range(SCREENSHOTS))

    def with_screenshot(event):
        if not isinstance(event, UserMessage) or (number := next(shots, None)) is None:
            return event
        shot = Media.from_bytes(b"\x89PNG\r\n\x1a\n" + random.Random(number).randbytes(SCREENSHOT_BYTES), "image/png")
        return replace(event, parts=(*event.parts, shot))

    store.logs.create("none", pattern)
    for event in pattern:
        store.logs.append("many", [with_screenshot(event)])
    actions = [lambda id=id: store.open(id, route=route).send("Next.") for id in ("none", "many")]
    for label, action, figure in zip(("no", SCREENSHOTS), actions, timed(*actions, rounds=21), strict=True):
        tracemalloc.start()
        action()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"Open and send with {label} screenshots compacted away: {figure}, {peak:.1f} MB at the peak")


def listing(url):
    store = Store(url)

    def fill(connection):
        """One transaction makes them all, since waiting for the disk after each would take ten minutes."""
        for number in range(LISTED):
            # The large tenant's conversations are the oldest, which is the worst case for a walk by date.
            tenant = "half" if number < LISTED // 2 else "few" if number % 500 == 0 else f"tenant-{number % 997}"
            logs._start(connection, f"listed-{number}", {"tenant": tenant, "user": number % 5_000})

    store.logs.database.write("fill", fill)
    if not store.logs.database.address.is_sqlite:
        store.logs.database.write("analyse", lambda connection: connection.execute(text("ANALYZE")))
    print(f"Among {LISTED:,} conversations")
    for where in ({"tenant": "few"}, {"tenant": "half"}, {"tenant": "half", "user": 7}, None):
        [figure] = timed(lambda where=where: store.list(where=where), rounds=31)
        print(f"  list the latest {len(store.list(where=where))} where {where}: {figure}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="start a PostgreSQL server, and use it")
    benchmarks = {
        it.__name__: it for it in (opening_and_appending, concurrency, reporting, sharing, screenshots, listing)
    }
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(benchmarks)}")
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if given.postgres:
            from tests.local.postgres import serve

            server = stack.enter_context(serve(fsync=True))
        # Each has its own process and store, so that one's memory and rows do not count against the next.
        for name in given.names or benchmarks:
            url = server.new_url() if given.postgres else str(Path(folder, f"{name}.db"))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(benchmarks[name], url).result()


if __name__ == "__main__":
    main()
