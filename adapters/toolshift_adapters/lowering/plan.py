"""Picks a strategy for each net change, and says what the model must be sent."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from toolshift_adapters.lowering import notices, provided, strategies
from toolshift_adapters.lowering.items import WireTool
from toolshift_adapters.lowering.tool_table import DeclaredTool, ToolTable
from toolshift_adapters.transcript.steps import Change, ChangeKind, Strategy
from toolshift_adapters.transcript.values import Definition

Wanted = Mapping[str, Definition | None]
"""For each tool that may have changed, its definition now, or None if it is not offered."""


class _Withdrawal(NamedTuple):
    slot: DeclaredTool
    replaced: bool
    """A new definition has taken its place, so the tool itself is still offered."""


class Plan:
    """The changes between two model turns. `table` is what the model has been shown once they are sent."""

    def __init__(self, table: ToolTable, wanted: Wanted, *, in_loop: bool) -> None:
        self.table = table.copy() if wanted else table
        self.changes: list[Change] = []
        self.removed: list[WireTool] = []
        self.referenced: list[WireTool] = []
        self.added: list[WireTool] = []
        self.loaded: list[WireTool] = []
        self._notice = notices.Notice()
        self._in_loop = in_loop
        self._withdrawing: list[_Withdrawal] = []
        self._deferring: list[WireTool] = []
        self._forgotten: set[str] = set()
        for name, definition in sorted(wanted.items()):
            self._change(name, definition)
        if self._withdrawing:
            self._withdraw()
        if wanted:
            self._settle()

    @property
    def needs_resend(self) -> bool:
        return any(change.strategy == "resend" for change in self.changes)

    def notice(self) -> str:
        if not self.changes:
            return ""
        refused = (slot.wire.label for slot in self.table.every_tool() if slot.withdrawn in ("mask", "notice"))
        return self._notice.text(refused, self.table.profile.dispatch_arguments)

    def _change(self, name: str, definition: Definition | None) -> None:
        slot = self.table.slots.get(name)
        if slot and slot.via == "deferred" and self.table.dialect.declares_loaded:
            # Nothing refers to it, so it is outside the prefix.
            self.table.forget(slot)
            self._forgotten.add(slot.wire.name)
            self._report(name, "add" if definition else "remove", self._add(definition) if definition else "search")
        elif slot and provided.is_same_server(slot, definition):
            self._change_server(slot, definition)
        elif definition is None:
            if slot and not slot.withdrawn:
                self.table.slots[name] = replace(slot, withdrawn="notice")
                self._withdrawing.append(_Withdrawal(slot, replaced=False))
        elif slot is None:
            self._report(name, "add", self._add(definition))
        elif slot.definition != replace(definition, deferred=False):
            self._report(name, "redefine", self._redefine(slot, definition))
        elif slot.via != "found" and definition.deferred != (slot.via == "deferred"):
            self._report(name, "remove" if definition.deferred else "add", self._redefine(slot, definition))
        elif slot.withdrawn:
            self._report(name, "restore", self._restore(slot))

    def _report(self, name: str, kind: ChangeKind, strategy: Strategy) -> None:
        self.changes.append(Change(name, kind, strategy))

    def _way_to_add(self) -> Strategy:
        table = self.table
        way = strategies.for_adding(table.profile, table.preferred, in_loop=self._in_loop)
        limit = table.profile.max_tools
        if limit is None or way in ("dispatch", "child") or len(table.real_names) < limit:
            return way
        return "dispatch" if notices.DISPATCHER in table.own_tools else "resend"

    def _add(self, definition: Definition, wire_name: str | None = None) -> Strategy:
        if definition.provided:
            return self._provide(None, definition)
        if definition.deferred:
            return self._defer(definition)
        table, way = self.table, self._way_to_add()
        if definition.name in table.overflow and table.overflow[definition.name] == definition:
            way = "dispatch"
        if way == "native" and table.profile.inline_tools:
            self._add_inline(table.place(definition, "inline", wire_name).wire)
        elif way == "native":
            self.referenced.append(self._declare_deferred(table.place(definition, "reference").wire))
        elif way == "search":
            wire = table.place(definition, "search").wire
            self.loaded.append(self._declare_deferred(wire) if table.dialect.declares_loaded else wire)
        elif way == "dispatch":
            slot = table.place(definition, "dispatch")
            self._notice.dispatched.append(replace(slot.definition, name=slot.wire.name))
        elif way == "child":
            self._notice.delegated.append(table.place(definition, "child").definition)
        return way

    def _provide(self, slot: DeclaredTool | None, definition: Definition) -> Strategy:
        if not provided.fits_inline(self.table, slot, definition.provided, in_loop=self._in_loop):
            return "resend"
        self._add_inline(self.table.place(definition, "inline").wire)
        return "native"

    def _defer(self, definition: Definition) -> Strategy:
        table = self.table
        if not table.search or not table.dialect.declares_loaded or table.preferred == "resend":
            return "resend"
        self._declare_deferred(table.place(definition, "deferred").wire)
        return "search"

    def _change_server(self, slot: DeclaredTool, definition: Definition | None) -> None:
        scope = definition.provided if definition else None
        way, removed, restored = provided.server_change(self.table, slot, scope, in_loop=self._in_loop)
        self.table.slots[slot.definition.name] = (
            replace(slot, definition=definition, withdrawn=None) if definition else replace(slot, withdrawn=way)
        )
        self.changes += [Change(tool.label, "remove", way) for tool in removed]
        self.changes += [Change(tool.label, "restore", way) for tool in restored]
        if way == "native":
            self.removed += removed
            self.referenced += restored
        else:
            self._notice.removed += provided.labels(self.table, removed)
            self._notice.restored += provided.labels(self.table, restored)

    def _add_inline(self, wire: WireTool) -> None:
        self.added.append(wire)
        if not self.table.profile.native_removal:
            self._notice.declared.append(wire.label)

    def _declare_deferred(self, wire: WireTool) -> WireTool:
        self._deferring.append(replace(wire, deferred=True))
        return wire

    def _redefine(self, slot: DeclaredTool, definition: Definition) -> Strategy:
        if slot.definition.provided or definition.provided:
            return self._provide(slot, definition)
        table = self.table
        if self._replaces_in_place(slot, definition):
            if slot.withdrawn in ("mask", "notice") and table.profile.native_removal:
                self._notice.restored.append(slot.wire.name)
            return self._add(definition, slot.wire.name)
        if slot.is_declared:
            table.retired[slot.wire.name] = slot
        way = self._add(definition)
        renamed = slot.is_declared or table.slots[definition.name].wire.name != slot.wire.name
        if renamed and not slot.withdrawn and slot.via != "deferred":
            self._withdrawing.append(_Withdrawal(slot, replaced=True))
        return way

    def _replaces_in_place(self, slot: DeclaredTool, definition: Definition) -> bool:
        """Whether an inline definition under the same wire name would take the old one's place."""
        profile = self.table.profile
        if definition.deferred or not profile.inline_tools or self._way_to_add() != "native":
            return False
        if slot.via == "deferred":
            return self.table.dialect.hosting.reveals_deferred and slot.definition == definition
        return slot.is_declared if profile.redefine == "any" else profile.redefine == slot.via

    def _restore(self, slot: DeclaredTool) -> Strategy:
        table, name = self.table, slot.definition.name
        assert slot.withdrawn
        if slot.withdrawn != "native":
            table.slots[name] = replace(slot, withdrawn=None)
            self._notice.restored.append(slot.wire.name)
            return slot.withdrawn
        if self._in_loop and not table.profile.changes_in_loop:
            table.retired[slot.wire.name] = slot
            return self._add(slot.definition)
        if table.profile.tool_references and slot.via != "inline":
            table.slots[name] = replace(slot, withdrawn=None)
            self.referenced.append(slot.wire)
        else:
            table.slots[name] = replace(slot, withdrawn=None, via="inline")
            self._add_inline(slot.wire)
        return "native"

    def _withdraw(self) -> None:
        # Last, because whether a mask will do depends on all else that is offered.
        table = self.table
        maskable = table.can_mask()
        for slot, replaced in self._withdrawing:
            way = self._way_to_remove(slot, maskable=maskable)
            if way == "native" and replaced and table.slots[slot.definition.name].wire.name == slot.wire.name:
                # The new definition has just come as text under this name, and a removal would contradict it.
                way = "notice"
            if way == "native":
                self.removed.append(slot.wire)
            else:
                self._notice.removed.append(slot.wire.name)
            if not replaced:
                table.slots[slot.definition.name] = replace(slot, withdrawn=way)
                self._report(slot.definition.name, "remove", way)
            elif slot.is_declared:
                table.retired[slot.wire.name] = replace(slot, withdrawn=way)

    def _way_to_remove(self, slot: DeclaredTool, *, maskable: bool) -> Strategy:
        table, in_loop = self.table, self._in_loop
        if slot.wire.provided:
            return provided.way_to_remove(table, slot.wire.provided, in_loop=in_loop)
        # Where a search result carries the definition itself, no removal can name it.
        named = slot.is_declared and (slot.via not in ("deferred", "found") or table.dialect.declares_loaded)
        return strategies.for_removing(
            table.profile, table.preferred, in_loop=in_loop, declared=named, maskable=maskable
        )

    def _settle(self) -> None:
        table = self.table
        kept = (tool for tool in table.declared if tool.name not in self._forgotten or not tool.deferred)
        table.declared = (*kept, *self._deferring)
        unenforced = {change.tool: change for change in provided.unenforced(table)}
        self.changes = [*(change for change in self.changes if change.tool not in unenforced), *unenforced.values()]
