"""Ordinary traffic on which keeping the prefix at any price costs more than resending the tools."""

import json
import random
import re
from dataclasses import dataclass, replace

from tests.support.environments import ROOT
from tests.support.workloads import Workload, made_up_tools, text
from toolshift import Tool

SHARED = ROOT.parent / "shared"
IS_REAL = SHARED.is_dir()
"""Without the real catalogues, made-up tools and prompts of about their size stand in."""


@dataclass(frozen=True)
class Case:
    workload: Workload
    through_shim: bool = False
    in_loop: bool = False


def _catalogue(name, count):
    if not IS_REAL:
        return made_up_tools(count, name)
    listed = json.loads((SHARED / f"catalogs/{name}.json").read_text())["tools"]
    return [Tool(it["name"], it["description"], it["inputSchema"], lambda **_: "ok") for it in listed]


def _handoff_prompts():
    """The system prompt of each request that openai-agents makes while two agents hand over to each other."""
    if not IS_REAL:
        return [text(3_000, f"Agent {(number + 1) // 2 % 2}.") for number in range(13)]
    case = json.loads((SHARED / "gateway-cases.json").read_text())["01-handoffs-cost-more"]
    written = [case["body"]["instructions"], *(later["set"]["instructions"] for later in case["then"])]
    return [re.sub(r"\$repeat\((\d+)\):(.*)", lambda found: found[2] * int(found[1]), it) for it in written]


def _cases():
    github, files, prompts = _catalogue("github", 117), _catalogue("filesystem", 14), _handoff_prompts()
    step = Tool("f", "f", {"type": "object", "properties": {}}, lambda: "ok")

    def drawn(count):
        return lambda turn: random.Random(turn).sample(github, count)

    flips = Workload(
        github + files, lambda turn: files if turn % 2 else github, 55_000, 5, 20, calls=False, thinks=False
    )
    rotation = replace(flips, tools=github, offered=drawn(8), history=5_000, pause=600)
    outages = replace(flips, offered=lambda turn: files + github * (turn % 4 != 2), history=20_000, pause=60)
    handoffs = Workload([step], lambda turn: [step], 1, 0, len(prompts), prompts.__getitem__, calls=False, thinks=False)
    return {
        "Rotation": Case(rotation),
        "Long flips": Case(flips),
        "Long flips with calls": Case(replace(flips, calls=True)),
        "Short flips": Case(replace(flips, history=1_000)),
        "Rate limits": Case(outages),
        "Handoffs": Case(handoffs, through_shim=True, in_loop=True),
        "Retrieval": Case(replace(rotation, offered=drawn(5), history=10_000), through_shim=True),
    }


CASES = _cases()
# Some peers take a second for a request with this many tools, so they are spared the longest workload.
PEER_CASES = {name: case for name, case in CASES.items() if not case.workload.calls}
