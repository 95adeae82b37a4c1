"""Real catalogues, and recall at five on the public retrieval sets."""

import json
from functools import cache

from tests.support.shared import CATALOGS
from toolshift import ToolSet, load_tools

SETS = {"toole": "toole-single", "bfcl": "bfcl-queries", "livemcpbench": "livemcpbench-queries"}


@cache
def catalogue():
    return [tool for path in sorted(CATALOGS.glob("*.json")) for tool in load_tools(path, prefix=path.stem)]


@cache
def retrieval_set(name):
    """Each tool with its label, and the queries. A tool of a server has the server's prefix, and its label has not."""
    folder = CATALOGS / "retrieval"
    entries = json.loads((folder / f"{name}-tools.json").read_bytes())["tools"]
    labelled = [(load_tools([entry], prefix=entry.get("server"))[0], entry["name"]) for entry in entries]
    return labelled, [json.loads(line) for line in (folder / f"{SETS[name]}.jsonl").read_bytes().splitlines()]


def recall(name, ranker=None):
    """For each query, the share of its labelled tools that one search adds."""
    labelled, queries = retrieval_set(name)
    labels = {tool.name: label for tool, label in labelled}
    tools = ToolSet(searchable=[tool for tool, _ in labelled], ranker=ranker)
    found = ({labels[name] for name in tools.copy().search(row["query"]).added} for row in queries)
    return [len(names & set(row["tools"])) / len(set(row["tools"])) for names, row in zip(found, queries, strict=True)]
