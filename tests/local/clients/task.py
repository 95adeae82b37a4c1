"""The task that every client is given, as the simulated model carries it out."""

import json

from toolshift.testing import Use

STEPS = ("inspect", "inspect", "unlock", "inspect", "inspect", "deploy", "inspect")
CALLS = [f"{name} service-{number}" for number, name in enumerate(STEPS)]
"""What the client's tools must record. `deploy` is offered only after `unlock`."""
ANSWER = "The service is deployed."
ROUTING = {"complexity_reasoning": "It is simple.", "complexity_score": 1}


class Model:
    """Makes the calls in order, by whichever means the request offers."""

    def __init__(self):
        self._steps = list(enumerate(STEPS))

    def __call__(self, view):
        if view.output_schema:
            # Gemini CLI first asks which model the task needs.
            return json.dumps(ROUTING)
        if not view.tools:
            # opencode first asks for a title.
            return "Deployment"
        if not self._steps:
            return ANSWER
        number, name = self._steps[0]
        arguments = {"path": f"service-{number}"}
        if tool := _ending_in(view, name):
            use = Use(tool.key, arguments)
        elif tool := _ending_in(view, "exec"):
            # On its default model, Codex declares no MCP tool. The model calls them from JavaScript.
            use = Use(tool.key, {"input": f"text(await tools.mcp__demo__{name}({json.dumps(arguments)}));"})
        else:
            return Use(_ending_in(view, "tool_search").key, {"query": name})
        del self._steps[0]
        return [f"Next, {name}.", use]


def _ending_in(view, name):
    return next((tool for key, tool in view.tools.items() if key.endswith(name)), None)
