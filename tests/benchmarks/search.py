"""Speed, memory and recall of tool search: `python -m tests.benchmarks.search [--embeddings]`."""

import argparse
import gc
import json
import multiprocessing
import resource
import statistics
import sys
import time

from tests.harness.search.data import SETS, catalogue, recall, retrieval_set
from tests.support.shared import CATALOGS
from toolshift import Conversation, Tool, ToolSet
from toolshift.testing import Simulator
from toolshift.tools.search import Hybrid
from toolshift.tools.toolset import state_of

SIZE = 10_000


def many_tools(size):
    """Real definitions, repeated under new server names, each with a word of its own."""
    real = catalogue()
    for number in range(size):
        tool = real[number % len(real)]
        yield Tool(f"site{number // len(real)}.{tool.name}", f"{tool.description} unit{number}", tool.parameters)


def timed(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def megabytes():
    import psutil

    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def at_scale(size, embeddings):
    """In a process of its own. Building counts the import of the search library."""
    start = megabytes()
    tools = ToolSet(searchable=many_tools(size), ranker=Hybrid() if embeddings else None)
    before = megabytes()
    build = timed(tools.copy().search, "create an issue")
    figures = {"tools": size, "build_s": build, "index_mb": megabytes() - before}
    figures |= {"index_peak_mb": peak_megabytes() - before, "tools_mb": before - start}
    queries = [row["query"] for name in SETS for row in retrieval_set(name)[1][:90]]
    searches = [1e3 * timed(tools.copy().search, query) for query in queries]
    figures |= {"search_median_ms": statistics.median(searches), "search_slowest_ms": max(searches)}
    chat = Conversation(Simulator().route("anthropic:claude-opus-5"), tools)
    chat.send("Hello.")

    def change_and_preview(name):
        chat.tools.add(name)
        chat.preview("Go on.")
        chat.tools.remove(name)

    requests = [1e3 * timed(change_and_preview, name) for name in list(state_of(tools).catalogue.tools)[:50]]
    return figures | {"request_after_change_ms": statistics.median(requests)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embeddings", action="store_true", help="measure the hybrid ranker")
    embeddings = parser.parse_args().embeddings
    if not CATALOGS.is_dir():
        sys.exit("This needs the catalogues in ../shared.")
    print("Times are CPU time.")
    for size in (SIZE // 10, SIZE):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            figures = pool.apply(at_scale, (size, embeddings))
        print(json.dumps({name: round(value, 2) for name, value in figures.items()}))
    for name in SETS:
        scores = recall(name, Hybrid() if embeddings else None)
        halves = (statistics.mean(part) for part in (scores, scores[::2], scores[1::2]))
        print("{}: recall at five {:.3f} (even queries {:.3f}, odd {:.3f})".format(name, *halves))
    within = figures["build_s"] < 2 and figures["search_slowest_ms"] < 10 and figures["index_peak_mb"] < 150
    if not embeddings and not within:
        sys.exit("Missed: the index must build in 2 s and 150 MB, and a search take 10 ms.")


if __name__ == "__main__":
    main()
