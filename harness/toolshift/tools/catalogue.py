"""Every tool that a set knows of, offered or not. It never changes, so the copies of a set share it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from toolshift.errors import InvalidTool
from toolshift.limits import MAX_TOOLS
from toolshift.tools.index import ToolIndex
from toolshift.tools.sources import ToolSource
from toolshift.tools.tool import Tool, ToolLike, as_tool
from toolshift_adapters.transcript.events import Visibility

Member = ToolLike | ToolSource | Iterable["Member"]


@dataclass(frozen=True, eq=False)
class Catalogue:
    tools: Mapping[str, Tool] = field(default_factory=dict)
    sources: Mapping[str, ToolSource] = field(default_factory=dict)
    standings: Mapping[str, Visibility] = field(default_factory=dict)
    """How each tool, and each source as `name.*`, was given."""

    @cached_property
    def index(self) -> ToolIndex:
        return ToolIndex(self.tools)

    @cached_property
    def given(self) -> Mapping[Visibility, list[str]]:
        """The keys of `standings`, by standing."""
        given: dict[Visibility, list[str]] = {"offered": [], "hidden": [], "searchable": []}
        for key, standing in self.standings.items():
            given[standing].append(key)
        return given

    @classmethod
    def of(cls, groups: Mapping[Visibility, Member]) -> "Catalogue":
        tools: dict[str, Tool] = {}
        sources: dict[str, ToolSource] = {}
        standings: dict[str, Visibility] = {}
        for standing, group in groups.items():
            for member in flattened(group):
                if isinstance(member, ToolSource):
                    key, sources[member.name] = f"{member.name}.*", member
                else:
                    tool = as_tool(member)
                    key, tools[tool.name] = tool.name, tool
                if key in standings and isinstance(member, ToolSource):
                    raise InvalidTool(f"Cannot have two servers named {member.name!r}. Rename one.")
                if key in standings:
                    raise InvalidTool(f"Cannot have two tools named {key!r}. Rename one, or load it with a prefix.")
                if len(standings) == MAX_TOOLS:
                    raise InvalidTool(f"Cannot hold over {MAX_TOOLS:,} tools in one set. Split them up.")
                standings[key] = standing
        return cls(tools, sources, standings)


def flattened(group: Any) -> Iterator[Any]:
    if isinstance(group, Iterable) and not isinstance(group, str | bytes | Mapping) and not callable(group):
        for member in group:
            yield from flattened(member)
    else:
        yield group
