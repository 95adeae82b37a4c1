"""Client CPU and memory for one request of a long conversation."""

import gc
import json
import tracemalloc
from statistics import median
from time import process_time

import httpx2

from toolshift.testing.simulator.delivery import Delivery
from toolshift.testing.simulator.transport import Transport

from . import canned
from .scenario import Plan, prose, spec

SMALL, LARGE = (1_000, 100), (10_000, 1_000)
MESSAGES_PER_EXCHANGE = 4
QUESTION, RESULT = prose(100), prose(250)


class Stopwatch:
    """The upstream. All the CPU between one answer and the next request is the client's."""

    def __init__(self, model, tool):
        self.model, self.tool = model.partition(":")[2], tool
        self._answered = 0
        self._bare = httpx2.Client(transport=Transport(lambda *_: Delivery.json(200, {})), trust_env=False)
        self.start(calls=0)

    def start(self, *, calls, compare=False):
        self.calls, self.compare = calls, compare
        self.laps, self.bare_laps = [], []
        self._since = process_time()

    def handle(self, method, url, headers, content):
        self.laps.append(process_time() - self._since)
        if len(self.laps) == 1:
            self.size = len(content)
        if self.compare:
            # Taken turn about with the client, so that both meet the same machine.
            self.bare_laps.append(self._bare_post(url, json.loads(content)))
        self._answered += 1
        call = self.tool if len(self.laps) <= self.calls else None
        answer = canned.reply(url, self.model, self._answered, len(content) // 4, call)
        self._since = process_time()
        return answer

    def _bare_post(self, url, body):
        started = process_time()
        self._bare.post(url, content=json.dumps(body).encode()).json()
        return process_time() - started


def measure(kind, model, size, *, requests, with_memory=False):
    """Seconds of CPU for the first request on a saved history, and for each later one in its tool loop."""
    messages, tool_count = size
    ran = []

    def handler(**_):
        ran.append(True)
        return RESULT

    plan = Plan(prose(500), [spec(f"check_{number}", handler) for number in range(tool_count)])
    watch = Stopwatch(model, plan.fixed[0])
    contestant = kind(model, watch.handle, plan)
    saved = _long_history(contestant, watch, messages // MESSAGES_PER_EXCHANGE)

    def resume(calls, *, compare):
        ran.clear()
        gc.collect()
        watch.start(calls=calls, compare=compare)
        contestant.load(saved)
        contestant.run(QUESTION)
        assert len(ran) == calls, f"{kind.label} ran {len(ran)} of {calls} calls on {model}."
        sent_all = watch.size > messages // MESSAGES_PER_EXCHANGE * len(QUESTION + RESULT + canned.ANSWER)
        assert sent_all, f"{kind.label} left out part of the history on {model}."

    resume(requests, compare=True)
    first, *later = watch.laps
    figures = {"first": first, "cpu": median(later), "bare": median(watch.bare_laps), "body": watch.size}
    if with_memory:
        tracemalloc.start()
        resume(1, compare=False)
        figures["memory"] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return figures


def _long_history(contestant, watch, exchanges):
    """Two real exchanges in the library's own saved form, and then copies of the second."""
    saves = []
    for _ in range(2):
        watch.start(calls=1)
        contestant.run(QUESTION)
        saves.append(contestant.save())
    first, both = saves
    second = json.dumps(both[len(first) :])
    copies = (contestant.renumbered(second, number) for number in range(exchanges - 2))
    return contestant.as_text([*both, *(entry for copy in copies for entry in json.loads(copy))])
