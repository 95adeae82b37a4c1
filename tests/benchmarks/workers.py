"""What a backend's worker pays beside the request itself: `python -m tests.benchmarks.workers [NAME...]`.

The upstream is a canned answer or the simulator, over loopback from another process.
"""

import argparse
import asyncio
import gc
import multiprocessing
import statistics
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path

import psutil

from tests.benchmarks.backend import MODEL, find_order, model, talked, timed
from tests.benchmarks.peers import canned
from tests.benchmarks.peers.scenario import APIS, GEMINI, GPT, OPUS, SONNET
from tests.support.changes import KINDS, changed
from toolshift import Conversation, Route, Store, ToolSet, tool
from toolshift.testing import Simulator

FUNCTIONS, TENANTS, CHANGES = 50, (200, 300, 10_000), (1_000, 10_000)


class Canned(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        size = len(self.rfile.read(int(self.headers["content-length"])))
        body = canned.reply(self.path, "canned", 1, size // 4).body
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def upstream():
    with ThreadingHTTPServer(("127.0.0.1", 0), Canned) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            process.terminate()


def plain_function(number):
    def function(order: int, note: str = "", tags: list[str] | None = None) -> str:
        """Act on an order.

        Args:
            order: Its number.
            note: What to tell the customer.
        """
        return "Done."

    function.__name__ = f"act_{number}"
    return function


def functions(_):
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "chats.db")) as store:
        route, plain = Simulator(record=False).route(MODEL), [plain_function(n) for n in range(FUNCTIONS)]
        made = ToolSet(map(tool, plain))
        store.create("chat", route, made).send("Hello.")
        ways = {
            "a ToolSet that was made once": lambda: made,
            "the same plain functions": lambda: plain,
            "functions that are defined anew": lambda: map(plain_function, range(FUNCTIONS)),
        }
        actions = (lambda way=way: store.open("chat", way(), route=route) for way in ways.values())
        for label, figure in zip(ways, timed(*actions, rounds=31), strict=True):
            print(f"Open with {FUNCTIONS} tools, given as {label}: {figure}")


def tenants(url):
    print("A route, a conversation and a request for each tenant's key in turn: median CPU, and the process afterwards")
    for name in (OPUS, GPT, GEMINI):
        figures = []
        for count in TENANTS:
            keys = cycle(f"key-of-tenant-{number}" for number in range(count))

            def send(name=name, keys=keys):
                Conversation(Route(name, base_url=url, api_key=next(keys))).send("Hello.")

            for _ in range(count):
                send()
            [figure], process = timed(send, rounds=301), psutil.Process()
            figures.append(f"{count:,}: {figure}, {process.memory_info().rss / 1e6:.0f} MB, {process.num_fds()} files")
        print(f"  {APIS[name]}", *figures, sep="\n    ")


def longest_stall(name, url, way, path):
    """Gives the wall time, and the CPU time of all threads, of the event loop's longest wait between two ticks."""
    route, store = Route(name, base_url=url, api_key="dummy"), Store(path) if way == "aopen" else None
    chat = None if store else Conversation(route, [find_order])

    async def reply():
        if way == "astream":
            return [event async for event in chat.astream("Hello.")][-1].reply
        return await (chat or await store.aopen("chat", [find_order], route=route)).asend("Hello.")

    async def run():
        sending, stalls = asyncio.ensure_future(reply()), []
        while not sending.done():
            wall, cpu = time.perf_counter(), time.process_time()
            await asyncio.sleep(0.001)
            stalls.append((time.perf_counter() - wall, time.process_time() - cpu))
        assert sending.result().text
        return [1_000 * max(column) for column in zip(*stalls, strict=True)]

    return asyncio.run(run())


def first_asend(_):
    print("The event loop's longest wait in the first call of a process, as the median of three processes")
    with tempfile.TemporaryDirectory() as folder, Simulator(record=False).serve() as url:
        for name, label in APIS.items():
            figures, path, address = [], Path(folder, label), url + "/v1" * (name == GPT)
            with Store(path) as store:
                store.create("chat", Route(name, base_url=address, api_key="dummy"), [find_order])
            for way in ("asend", "astream", "aopen"):
                # The server runs in this process, so its work is not counted.
                found = [in_new_process(longest_stall, name, address, way, path) for _ in range(3)]
                wall, cpu = map(statistics.median, zip(*found, strict=True))
                figures.append(f"{way} {wall:.0f} ms ({cpu:.0f} ms CPU)")
            print(f"  {label}: {', '.join(figures)}")


def changes(_):
    """Python's full garbage collections walk the whole process, SDKs included, so their time is shown apart."""
    marks = []
    gc.callbacks.append(lambda *_: marks.append(time.process_time()))
    print(f"µs of CPU for each change to restore and build a request, at {CHANGES[0]:,} and {CHANGES[1]:,} changes")
    for name in (OPUS, SONNET, GPT, GEMINI):
        route, figures = Simulator(record=False).route(name), []
        for kind in KINDS:
            each = []
            for count in CHANGES:
                (text, tools), rounds = changed(kind, route, count), 1 if count == max(CHANGES) else 3
                marks.clear()
                began = time.process_time()
                for _ in range(rounds):
                    Conversation.from_json(text, tools, route=route).preview("Next.")
                spent, collecting = time.process_time() - began, sum(marks[1::2]) - sum(marks[::2])
                scale = 1e6 / count / rounds
                each.append(f"{(spent - collecting) * scale:.0f} (+{collecting * scale:.0f} collecting)")
            figures.append(f"{kind}: {' and '.join(each)}")
        print(f"  {name}", *figures, sep="\n    ")


def cache_memory(_):
    with tempfile.TemporaryDirectory() as folder:
        route, path, limit = Simulator(model, record=False).route(MODEL), Path(folder, "chats.db"), 16_000_000
        talked(store := Store(path), "pattern", route, exchanges=50)
        for number in range(100):
            store.logs.create(str(number), store.logs.read("pattern"))
        tracemalloc.start()
        store = Store(path, cache_bytes=limit)
        for number in range(100):
            store.open(str(number), [find_order], route=route).send("Next.")
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        del store
        gc.collect()
        held -= tracemalloc.get_traced_memory()[0]
        print(f"After 100 conversations of 50 exchanges, a cache of {limit / 1e6:.0f} MB holds {held / 1e6:.1f} MB")


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    benchmarks = {it.__name__: it for it in (functions, tenants, first_asend, changes, cache_memory)}
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(benchmarks)}")
    with upstream() as url:
        for name in parser.parse_args().names or benchmarks:
            in_new_process(benchmarks[name], url)


if __name__ == "__main__":
    main()
