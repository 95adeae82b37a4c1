"""Four worker processes share 200 conversations while they are killed at random."""

import itertools
import multiprocessing
import random
import signal
import time
from collections import Counter, defaultdict

import pytest

from tests.harness.store import worker
from tests.local.postgres import serve
from tests.support.rig import extends
from toolshift import Store
from toolshift.testing import Simulator, Use
from toolshift_adapters.transcript.events import CallMarked, ModelTurn, ToolResult
from toolshift_adapters.transcript.values import text_of

WORKERS, CONVERSATIONS, KILLS = 4, 200, 40
WRITES = 5 * CONVERSATIONS


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "store.db")
    else:
        with serve() as server:
            yield server.new_url()


def run_workers(url, provider, ledger):
    """Kills one at a random moment, about every 25 acknowledged writes. Gives the number that died."""
    context, chance, seeds = multiprocessing.get_context("forkserver"), random.Random(5), itertools.count()
    context.set_forkserver_preload([worker.__name__])

    def started():
        process = context.Process(target=worker.work, args=(url, provider, ledger, next(seeds)), daemon=True)
        process.start()
        return process

    moments = sorted(chance.sample(range(WRITES - 50), KILLS))
    running, deaths, deadline = [started() for _ in range(WORKERS)], 0, time.monotonic() + 600
    try:
        while running:
            assert time.monotonic() < deadline
            time.sleep(chance.uniform(0.01, 0.08))
            if moments and ledger.read_text().count("stored") >= moments[0]:
                moments.pop(0)
                chance.choice(running).kill()
            for process in [process for process in running if process.exitcode is not None]:
                running.remove(process)
                if process.exitcode:
                    assert process.exitcode == -signal.SIGKILL
                    running.append(started())
                    deaths += 1
    finally:
        for process in running:
            process.kill()
    return deaths


def test_killed_workers_lose_nothing_repeat_nothing_and_keep_the_prefix(url, tmp_path):
    numbers, views = itertools.count(), {}

    def model(view):
        """Numbers its answers, so that each stored turn can be traced to its request."""
        views[said := f"Answer {next(numbers)}."] = view
        return said if view.results else [said, Use(view.last_user_text.split()[1], {})]

    sim, ledger, store = Simulator(model), tmp_path / "ledger", Store(url)
    ledger.touch()
    with sim.serve() as provider:
        for name in map(str, range(CONVERSATIONS)):
            store.create(name, worker.route_for(name, provider), worker.tools_for(ledger), system="Be brief.")
        deaths = run_workers(url, provider, ledger)

    logs = {id: store.logs.read(id) for id in store.ids()}
    lines = defaultdict(list)
    for kind, *words in map(str.split, ledger.read_text().splitlines()):
        lines[kind].append(words)
    results = {it.call_id: it.status for log in logs.values() for it in log if isinstance(it, ToolResult)}
    statuses = Counter(results.values())
    print(f"{deaths} deaths, {len(lines['stored'])} writes, {len(lines['busy'])} busy, calls {dict(statuses)}")
    assert deaths >= KILLS / 2 and lines["busy"] and statuses["interrupted"]

    # No acknowledged event is lost.
    assert len(lines["stored"]) > 0.9 * WRITES
    assert all(worker.digest(logs[id][: int(length)]) == digest for id, length, digest in lines["stored"])

    # No handler runs twice, or without its mark.
    ran = Counter(call for (call,) in lines["ran"])
    started = {it.call_id for log in logs.values() for it in log if isinstance(it, CallMarked) and it.mark == "started"}
    assert set(ran.values()) == {1}
    assert {call for call, status in results.items() if status == "ok"} <= ran.keys() <= started
    assert statuses["ok"] + statuses["interrupted"] == CONVERSATIONS * worker.ROUNDS

    # Every conversation reached its end, each request extending the one before.
    # A worker that dies while sending leaves a request with no body.
    assert not sim.errors and not [request.error for request in sim.requests if request.error and request.body]
    by_view = {id(request.view): request for request in sim.requests}
    for log in logs.values():
        turns = [event for event in log if isinstance(event, ModelTurn)]
        assert [turn.stop for turn in turns] == ["calls", "end"] * worker.ROUNDS
        requests = [by_view[id(views[text_of(turn.parts)])] for turn in turns]
        assert all(map(extends, requests[1:], requests))
