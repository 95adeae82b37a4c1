"""What a model has been shown of the tools under one baseline."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import Literal, Self

from toolshift_adapters.lowering import notices, strategies
from toolshift_adapters.lowering.dialect import Dialect
from toolshift_adapters.lowering.items import WireTool
from toolshift_adapters.lowering.names import legal_name
from toolshift_adapters.lowering.schemas import adapt
from toolshift_adapters.lowering.strict import strict_schema
from toolshift_adapters.transcript.events import Baseline
from toolshift_adapters.transcript.steps import Strategy
from toolshift_adapters.transcript.values import Definition

Via = Literal["declared", "inline", "reference", "search", "dispatch", "child"]


@dataclass(frozen=True, slots=True)
class Slot:
    """One definition of one tool, and how it reached the model."""

    definition: Definition
    wire: WireTool
    via: Via
    withdrawn: Strategy | None = None

    @property
    def is_declared(self) -> bool:
        """The provider knows of it, so the model calls it by its wire name."""
        return self.via not in ("dispatch", "child")


class Board:
    def __init__(self, baseline: Baseline, dialect: Dialect, offered: dict[str, Definition]) -> None:
        self.profile = profile = baseline.profile
        self.preferred = baseline.strategy
        self.dialect = dialect
        self.slots: dict[str, Slot] = {}
        """The latest definition of each tool, by its real name."""
        self.retired: dict[str, Slot] = {}
        """Declarations that a later definition has replaced, by wire name."""
        self.real_names: dict[str, str] = {}
        self.strict_tools = 0

        self.own_tools = self._own_tools(len(offered))
        self.real_names.update(dict.fromkeys(self.own_tools, ""))
        # A legal name keeps its spelling, whatever else would be spelt the same.
        names = sorted(offered, key=lambda name: (legal_name(name, profile.max_name_length) != name, name))
        room = len(names) if profile.max_tools is None else max(0, profile.max_tools - len(self.own_tools))
        # Where only inline tools can be redefined, every tool starts inline, at the head of the history.
        at_head = profile.redefine == "inline" and "native" in strategies.ways_to_add(profile, self.preferred)
        for name in names[:room]:
            self.place(offered[name], "inline" if at_head else "declared")
        initial = [slot.wire for slot in self.slots.values()]
        self.head: tuple[WireTool, ...] = tuple(initial) if at_head else ()
        self.declared: tuple[WireTool, ...] = (*(() if at_head else initial), *self.own_tools.values())
        self.overflow = {name: offered[name] for name in names[room:]}
        """Tools past the provider's limit. They are announced with the first request."""

    def _own_tools(self, offered: int) -> dict[str, WireTool]:
        profile = self.profile
        ways = strategies.ways_to_add(profile, self.preferred)
        deferring = ("search" in ways and self.dialect.declares_loaded) or (
            "native" in ways and not profile.inline_tools
        )
        anchorless = self.dialect.needs_declared_tool and "native" in ways and not offered
        tools = []
        if "search" in ways or anchorless:
            tools.append(notices.loader(loads="search" in ways))
        if "child" in ways:
            tools.append(notices.delegate())
        if deferring:
            # The first deferred tool changes the prompt, so there is one from the start.
            tools.append(notices.PLACEHOLDER)
        if "dispatch" in ways or (profile.max_tools is not None and offered + len(tools) > profile.max_tools):
            tools.append(notices.dispatcher(profile.dispatch_arguments))
        return {tool.name: tool for tool in tools}

    def copy(self) -> Self:
        twin = copy(self)
        twin.slots, twin.retired, twin.real_names = dict(self.slots), dict(self.retired), dict(self.real_names)
        return twin

    def place(self, definition: Definition, via: Via, wire_name: str | None = None) -> Slot:
        if via in ("dispatch", "child"):
            wire = WireTool(definition.name, definition.description, definition.parameters)
        else:
            name = wire_name or legal_name(definition.name, self.profile.max_name_length, self.real_names)
            self.real_names[name] = definition.name
            wire = self._wire_tool(name, definition)
        self.slots[definition.name] = slot = Slot(definition, wire, via)
        return slot

    def _wire_tool(self, name: str, definition: Definition) -> WireTool:
        schema, renamed = adapt(definition.parameters, self.dialect.schemas)
        tool = WireTool(name, notices.defused(definition.description), schema, renamed=renamed)
        if definition.strict and self.strict_tools != self.dialect.max_strict_tools:
            closed = strict_schema(schema, self.dialect.schemas)
            if closed is not None:
                self.strict_tools += 1
                return replace(tool, parameters=closed, strict=True)
        return tool

    def every_slot(self) -> Iterator[Slot]:
        yield from self.retired.values()
        yield from self.slots.values()

    def can_mask(self) -> bool:
        """Whether an allow-list can name every declared tool that is on offer."""
        if self.profile.mask == "no":
            return False
        nameable = ("declared", "inline") if self.profile.mask == "any" else ("declared",)
        return all(slot.via in nameable for slot in self.slots.values() if slot.is_declared and not slot.withdrawn)

    def mask(self) -> tuple[WireTool, ...] | None:
        """The tools that the provider should let the model call, or None for no restriction."""
        if not any(slot.withdrawn == "mask" for slot in self.every_slot()) or not self.can_mask():
            return None
        offered = [slot.wire for slot in self.slots.values() if slot.is_declared and not slot.withdrawn]
        return (*offered, *(tool for tool in self.own_tools.values() if not tool.deferred))
