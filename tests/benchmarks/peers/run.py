"""One whole run, inside the peers' environment."""

import json
import sys

from tests.benchmarks import streaming
from tests.support.environments import ROOT, run_in

from . import chart, imports, tables
from .pages import publish
from .sealing import seal

LIBRARIES = ("ours", "with_pydantic_ai", "with_langchain", "with_openai_agents", "with_litellm", "with_anthropic")
CHART = ROOT / "docs/images/benchmarks.svg"


def _job(name):
    print(f"Measuring: {name.removeprefix('with_')}", file=sys.stderr)
    return json.loads(run_in(sys.executable, "-m", f"{__package__}.worker", name, timeout=1_800))


def main(*, write):
    seal()
    ways = {label: figures for library in LIBRARIES for label, figures in _job(library).items()}
    limits = _job("limits")
    print("Measuring: imports and streaming", file=sys.stderr)
    sections = [
        tables.changes(ways),
        tables.cost(ways, limits),
        tables.cpu(ways),
        tables.growth(ways),
        tables.imports(imports.measure()),
        streaming.section(),
        tables.machine(),
    ]
    publish(sections, write=write)
    if write:
        CHART.parent.mkdir(exist_ok=True)
        CHART.write_text(chart.draw(ways, limits["models"]), encoding="utf-8")


if __name__ == "__main__":
    main(write="--write" in sys.argv)
