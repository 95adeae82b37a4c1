"""Picks the model for an example: the one named on the command line, or else a simulated one."""

import sys

from toolshift import Reply, Route
from toolshift.testing import Simulator


def route(simulated_model: str, *script) -> Route:
    if len(sys.argv) > 1:
        return Route(sys.argv[1])
    print(f"Simulated {simulated_model}. To use a real model, name it: python {sys.argv[0]} {simulated_model}")
    simulator = Simulator()
    simulator.queue(*script)
    return simulator.route(simulated_model)


def show(reply: Reply) -> None:
    for step in reply.steps:
        for change in step.changes:
            print(f"  [{change.kind} {change.tool}: {change.strategy}]")
    for call in reply.calls:
        print(f"  {call.name}({call.arguments}) -> {call.status}")
    print(reply.text or f"({reply.stop})")
