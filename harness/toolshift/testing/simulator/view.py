"""What the simulated model knows when it takes a turn."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Via = Literal["declared", "added", "loaded", "call_tool", "delegate"]

SHORTEST_NAME_LIMIT = 64
KEPT_OF_LONG_NAME = 40


@dataclass(slots=True)
class VisibleTool:
    """A tool as the model was shown it.

    `kind` is `"function"`, `"server"` (the provider runs it), `"mcp"`, or the provider's type for a tool that it
    defines and the client runs. `group` is its MCP server or namespace.
    """

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    via: Via = "declared"
    kind: str = "function"
    group: str | None = None
    definition: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def key(self) -> str:
        return f"{self.group}.{self.name}" if self.group else self.name


class Result(NamedTuple):
    """A tool result. OpenAI's wire has no error flag, so `is_error` is always false there."""

    name: str
    text: str
    is_error: bool = False


@dataclass(frozen=True)
class View:
    """The request as the model reads it. `turn` counts the model turns in the history."""

    tools: Mapping[str, VisibleTool]
    texts: tuple[str, ...]
    instructions: tuple[str, ...]
    last_user_text: str
    results: tuple[Result, ...]
    turn: int
    model: str = ""
    media: tuple[str, ...] = ()
    output_schema: Mapping[str, Any] | None = None
    must_call: bool = False
    effort: str | None = None

    def find(self, name: str) -> VisibleTool | None:
        """The callable tool that its author calls `name`, under whatever name the wire gave it."""
        return find_tool(self.tools, name)


def wire_spelling(name: str) -> str:
    plain = name if name.isascii() else name.encode("punycode").decode().replace("-", "_")
    return re.sub(r"[^A-Za-z0-9_-]", "_", plain)


def find_tool(tools: Mapping[str, VisibleTool], name: str) -> VisibleTool | None:
    if name in tools:
        return tools[name]
    spelling = wire_spelling(name)
    pattern = re.compile(rf"{'_?' if not spelling[:1].isalpha() else ''}{re.escape(spelling)}(?:_v(\d+))?")
    versions = [
        ((tool.via == "call_tool", int(match[1] or 1)), tool)
        for key, tool in tools.items()
        if (match := pattern.fullmatch(wire_spelling(key)))
    ]
    if versions:
        return max(versions, key=lambda pair: pair[0])[1]
    near = [tool for tool in tools.values() if tool.name == name or _shortens(tool.name, spelling)]
    return near[0] if len(near) == 1 else None


def _shortens(wire_name: str, spelling: str) -> bool:
    return len(spelling) > SHORTEST_NAME_LIMIT >= len(wire_name) and wire_name.startswith(spelling[:KEPT_OF_LONG_NAME])
