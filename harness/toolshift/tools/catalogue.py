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
    visibilities: Mapping[str, Visibility] = field(default_factory=dict)
    """How each tool, and each source as `name.*`, was given."""

    @cached_property
    def index(self) -> ToolIndex:
        return ToolIndex(self.tools)

    @cached_property
    def given(self) -> Mapping[Visibility, list[str]]:
        """The keys of `visibilities`, by visibility."""
        given: dict[Visibility, list[str]] = {"offered": [], "hidden": [], "searchable": []}
        for key, visibility in self.visibilities.items():
            given[visibility].append(key)
        return given

    @classmethod
    def of(cls, groups: Mapping[Visibility, Member]) -> "Catalogue":
        tools: dict[str, Tool] = {}
        sources: dict[str, ToolSource] = {}
        visibilities: dict[str, Visibility] = {}
        for visibility, group in groups.items():
            for member in flattened(group):
                if isinstance(member, ToolSource):
                    key, sources[member.name] = f"{member.name}.*", member
                else:
                    tool = as_tool(member)
                    key, tools[tool.name] = tool.name, tool
                if key in visibilities and isinstance(member, ToolSource):
                    raise InvalidTool(f"Cannot have two servers named {member.name!r}. Rename one.")
                if key in visibilities:
                    raise InvalidTool(f"Cannot have two tools named {key!r}. Rename one, or load it with a prefix.")
                if len(visibilities) == MAX_TOOLS:
                    raise InvalidTool(f"Cannot hold over {MAX_TOOLS:,} tools in one set. Split them up.")
                visibilities[key] = visibility
        return cls(tools, sources, visibilities)


def flattened(group: Any) -> Iterator[Any]:
    if isinstance(group, Iterable) and not isinstance(group, str | bytes | Mapping) and not callable(group):
        for member in group:
            yield from flattened(member)
    else:
        yield group
