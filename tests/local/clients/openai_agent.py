"""An agent on openai-agents. `unlock` either enables `deploy`, or hands off to an agent with other instructions."""

import sys
from pathlib import Path

from agents import Agent, Runner, function_tool, handoff, set_tracing_disabled
from pydantic import BaseModel

STYLE, CALLS, PROMPT = sys.argv[1:]
RULES = "You look after services. " * 1500


class Service(BaseModel):
    path: str


def record(name, path):
    with Path(CALLS).open("a") as calls:
        print(name, path, file=calls)
    return "All is well. " * 100


@function_tool
def inspect(path: str) -> str:
    """Can inspect a service."""
    return record("inspect", path)


@function_tool
def unlock(path: str) -> str:
    """Can unlock a service."""
    deploy.is_enabled = True
    return record("unlock", path)


@function_tool(is_enabled=STYLE == "handoff")
def deploy(path: str) -> str:
    """Can deploy a service."""
    return record("deploy", path)


set_tracing_disabled(True)
if STYLE == "handoff":
    operator = Agent("Operator", instructions=RULES, tools=[inspect, deploy])
    to_operator = handoff(
        operator, tool_name_override="unlock", input_type=Service, on_handoff=lambda _, it: record("unlock", it.path)
    )
    agent = Agent("Reviewer", instructions=f"You only review. {RULES}", tools=[inspect], handoffs=[to_operator])
else:
    agent = Agent("Operator", instructions=RULES, tools=[inspect, unlock, deploy])
print(Runner.run_sync(agent, PROMPT).final_output)
