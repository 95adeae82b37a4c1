"""Asks the user before a tool that may change something runs."""

import json
import sys
from collections.abc import Sequence

from toolshift.cli.chat.screen import Screen
from toolshift.cli.text import one_line
from toolshift.errors import Denied
from toolshift.messages import Call
from toolshift.tools.mcp import MCPServer
from toolshift.tools.tool import Tool


class Approval:
    """`auto_approve` skips the question, except for the tools that the user's own file lists under `confirm`."""

    def __init__(self, screen: Screen, servers: Sequence[MCPServer], *, auto_approve: bool) -> None:
        self._screen, self._servers, self._trusting = screen, servers, auto_approve
        self._always: set[Tool] = set()
        """The tools that the user has always allowed. A redefined tool is a new `Tool`, so it is asked about again."""

    def tools(self) -> dict[str, Tool]:
        return {name: tool for server in self._servers for name, tool in server.tools().items()}

    def is_needed(self, tool: Tool) -> bool:
        read_only = any(tool.name in server.read_only for server in self._servers)
        return tool not in self._always and (bool(tool.confirm) or not (self._trusting or read_only))

    def check(self, call: Call) -> None:
        tool = self.tools().get(call.name)
        if call.status != "pending" or tool is None or not self.is_needed(tool):
            return
        if not sys.stdin.isatty():
            way_out = "Your file lists it under `confirm`." if tool.confirm else "Pass --yes to allow it."
            self._screen.note(f"{call.name} needs approval, and there is no terminal to ask on. {way_out}", "yellow")
            raise Denied("The call needs the user's approval, and there is no way to ask. It did not run.")
        answer = self._ask(call)
        if answer in ("a", "always"):
            self._always.add(tool)
        elif answer not in ("y", "yes"):
            raise Denied("The user declined this call, and it did not run.")

    def _ask(self, call: Call) -> str:
        screen = self._screen
        screen.note(f"{call.name} wants to run with:", "bold yellow")
        # The arguments are shown in full, because the part that is cut off could be the dangerous one.
        for name, value in call.arguments.items():
            screen.note(f"  {one_line(name)}: {json.dumps(value, ensure_ascii=False)}", "")
        if not call.arguments:
            screen.note("  no arguments", "")
        screen.console.print("Allow it? [y]es, [N]o, [a]lways for this tool: ", style="bold", end="")
        answer = ""
        try:
            answer = sys.stdin.readline()
        finally:
            if not answer.endswith("\n"):
                screen.console.print()
        return answer.strip().lower()
