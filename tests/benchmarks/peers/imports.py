"""CPU time to import each library in a new process."""

import sys
from statistics import median

from tests.support.environments import run_in

MODULES = {
    "toolshift": "toolshift",
    "pydantic-ai": "pydantic_ai",
    "LangChain": "langchain.agents",
    "openai-agents": "agents",
    "LiteLLM": "litellm",
    "Anthropic SDK": "anthropic",
}
REPEATS = 5
_PROGRAM = "import time; started = time.process_time(); import {}; print(time.process_time() - started)"


def measure():
    """Median seconds. The libraries take turns, and the first round, which may compile bytecode, is dropped."""
    rounds = [
        [float(run_in(sys.executable, "-c", _PROGRAM.format(module))) for module in MODULES.values()]
        for _ in range(REPEATS + 1)
    ]
    return dict(zip(MODULES, map(median, zip(*rounds[1:], strict=True)), strict=True))
