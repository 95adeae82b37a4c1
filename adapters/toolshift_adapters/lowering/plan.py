"""Picks a strategy for each net change, and says what the model must be sent."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from toolshift_adapters.jsons import dumps
from toolshift_adapters.lowering import notices, provided, strategies
from toolshift_adapters.lowering.items import WireTool
from toolshift_adapters.lowering.tool_table import DeclaredTool, ToolTable
from toolshift_adapters.transcript.steps import Change, ChangeKind, Strategy
from toolshift_adapters.transcript.values import Definition

Wanted = Mapping[str, Definition | None]
"""For each tool that may have changed, its definition now, or None if it is not offered."""


# A notice leaves the definitions in force, so that another notice can restore them at no cost.
_MOST_REPEATED_CHARACTERS = 4_000


class _Withdrawal(NamedTuple):
    row: DeclaredTool
    replaced: bool
    """A new definition has taken its place, so the tool itself is still offered."""


class Plan:
    """The changes between two model turns. `table` is what the model has been shown once they are sent."""

    def __init__(self, table: ToolTable, wanted: Wanted, *, in_loop: bool, in_place: bool = False) -> None:
        self.table = table.copy() if wanted and not in_place else table
        self.changes: list[Change] = []
        self.removed: list[WireTool] = []
        self.referenced: list[WireTool] = []
        self.added: list[WireTool] = []
        self.loaded: list[WireTool] = []
        self.is_empty = not wanted
        if self.is_empty:
            return
        self._notice = notices.Notice()
        self._in_loop = in_loop
        self._withdrawing: list[_Withdrawal] = []
        self._deferring: list[WireTool] = []
        self._forgotten: set[str] = set()
        for name, definition in sorted(wanted.items()):
            self._change(name, definition)
        if self._withdrawing:
            self._withdraw()
        self._finish()

    @property
    def needs_resend(self) -> bool:
        return any(change.strategy == "resend" for change in self.changes)

    def notice(self) -> str:
        if self.is_empty or not self.changes:
            return ""
        refused = (row.wire.label for row in self.table.refused())
        return self._notice.text(refused, self.table.profile.dispatch_arguments, in_loop=self._in_loop)

    def _change(self, name: str, definition: Definition | None) -> None:
        row = self.table.rows.get(name)
        if row and row.via == "deferred" and self.table.dialect.declares_loaded:
            # A deferred tool that no search has loaded is outside the prefix, so its declaration can simply go.
            self.table.forget(row)
            self._forgotten.add(row.wire.name)
            self._report(name, "add" if definition else "remove", self._add(definition) if definition else "search")
        elif row and provided.is_same_server(row, definition):
            self._change_server(row, definition)
        elif definition is None:
            if row and not row.withdrawn:
                self.table.put(structs.replace(row, withdrawn="notice"))
                self._withdrawing.append(_Withdrawal(row, replaced=False))
        elif row is None:
            self._report(name, "add", self._add(definition))
        elif row.definition != replace(definition, deferred=False):
            self._report(name, "redefine", self._redefine(row, definition))
        elif row.via != "found" and definition.deferred != (row.via == "deferred"):
            self._report(name, "remove" if definition.deferred else "add", self._redefine(row, definition))
        elif row.withdrawn:
            self._report(name, "restore", self._restore(row))

    def _report(self, name: str, kind: ChangeKind, strategy: Strategy) -> None:
        self.changes.append(Change(name, kind, strategy))

    def _adding_strategy(self) -> Strategy:
        table = self.table
        strategy = strategies.for_adding(table.profile, table.preferred, in_loop=self._in_loop)
        limit = table.profile.max_tools
        if limit is None or strategy in ("dispatch", "child") or len(table.real_names) < limit:
            return strategy
        return "dispatch" if notices.DISPATCHER in table.own_tools else "resend"

    def _add(self, definition: Definition, wire_name: str | None = None) -> Strategy:
        if definition.provided:
            return self._add_provider_tool(None, definition)
        if definition.deferred:
            return self._defer(definition)
        table, strategy = self.table, self._adding_strategy()
        if definition.name in table.overflow and table.overflow[definition.name] == definition:
            strategy = "dispatch"
        if strategy == "native" and table.profile.inline_tools:
            self._add_inline(table.place(definition, "inline", wire_name).wire)
        elif strategy == "native":
            self.referenced.append(self._declare_deferred(table.place(definition, "reference").wire))
        elif strategy == "search":
            wire = table.place(definition, "search").wire
            self.loaded.append(self._declare_deferred(wire) if table.dialect.declares_loaded else wire)
        elif strategy == "template":
            self._notice.templated.append(table.place(definition, "template", wire_name).wire)
        elif strategy == "dispatch":
            row = table.place(definition, "dispatch")
            self._notice.dispatched.append(replace(row.definition, name=row.wire.name))
        elif strategy == "child":
            self._notice.delegated.append(table.place(definition, "child").definition)
        return strategy

    def _add_provider_tool(self, row: DeclaredTool | None, definition: Definition) -> Strategy:
        if not provided.fits_inline(self.table, row, definition.provided, in_loop=self._in_loop):
            return "resend"
        self._add_inline(self.table.place(definition, "inline").wire)
        return "native"

    def _defer(self, definition: Definition) -> Strategy:
        table = self.table
        if not table.search or not table.dialect.declares_loaded or table.preferred == "resend":
            return "resend"
        self._declare_deferred(table.place(definition, "deferred").wire)
        return "search"

    def _change_server(self, row: DeclaredTool, definition: Definition | None) -> None:
        scope = definition.provided if definition else None
        strategy, removed, restored = provided.server_change(self.table, row, scope, in_loop=self._in_loop)
        self.table.put(
            structs.replace(row, definition=definition, withdrawn=None)
            if definition
            else structs.replace(row, withdrawn=strategy)
        )
        self.changes += [Change(tool.label, "remove", strategy) for tool in removed]
        self.changes += [Change(tool.label, "restore", strategy) for tool in restored]
        if strategy == "native":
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
        self._deferring.append(structs.replace(wire, deferred=True))
        return wire

    def _redefine(self, row: DeclaredTool, definition: Definition) -> Strategy:
        if row.definition.provided or definition.provided:
            return self._add_provider_tool(row, definition)
        table = self.table
        if self._replaces_in_place(row, definition):
            if row.withdrawn in ("mask", "notice") and table.profile.native_removal:
                self._notice.restored.append(row.wire.name)
            return self._add(definition, row.wire.name)
        if row.is_declared:
            table.retire(row)
        strategy = self._add(definition)
        renamed = row.is_declared or table.rows[definition.name].wire.name != row.wire.name
        if renamed and not row.withdrawn and row.via != "deferred":
            self._withdrawing.append(_Withdrawal(row, replaced=True))
        return strategy

    def _replaces_in_place(self, row: DeclaredTool, definition: Definition) -> bool:
        """Whether a new definition under the same wire name would take the old one's place."""
        profile = self.table.profile
        if self._adding_strategy() == "template":
            return row.is_declared and not definition.deferred
        if definition.deferred or not profile.inline_tools or self._adding_strategy() != "native":
            return False
        if row.via == "deferred":
            return self.table.dialect.hosting.reveals_deferred and row.definition == definition
        return row.is_declared if profile.redefine == "any" else profile.redefine == row.via

    def _restore(self, row: DeclaredTool) -> Strategy:
        table = self.table
        assert row.withdrawn
        if row.withdrawn != "native":
            table.put(structs.replace(row, withdrawn=None))
            self._notice.restored.append(row.wire.name)
            return row.withdrawn
        if self._in_loop and not table.profile.changes_in_loop:
            table.retire(row)
            return self._add(row.definition)
        if table.profile.tool_references and row.via != "inline":
            table.put(structs.replace(row, withdrawn=None))
            self.referenced.append(row.wire)
        else:
            table.put(structs.replace(row, withdrawn=None, via="inline"))
            self._add_inline(row.wire)
        return "native"

    def _withdraw(self) -> None:
        # Removals are planned last, because whether a mask can be used depends on all else that is offered.
        table = self.table
        maskable = table.can_mask()
        repeated = (dumps([it.row.wire.description, it.row.wire.parameters]) for it in self._withdrawing)
        is_priced = table.profile.repeats_definition != "never" and table.preferred == "auto"
        is_bulky = is_priced and sum(map(len, repeated)) > _MOST_REPEATED_CHARACTERS
        for row, replaced in self._withdrawing:
            strategy = self._removal_strategy(row, maskable=maskable)
            if strategy == "native" and is_bulky and not row.wire.provided:
                strategy = "notice"
            if strategy == "native" and replaced and table.rows[row.definition.name].wire.name == row.wire.name:
                # A native removal would contradict the new definition, which was sent as text under this name.
                strategy = "notice"
            if strategy == "native":
                self.removed.append(row.wire)
            else:
                self._notice.removed.append(row.wire.name)
            if not replaced:
                table.put(structs.replace(row, withdrawn=strategy))
                self._report(row.definition.name, "remove", strategy)
            elif row.is_declared:
                table.retire(structs.replace(row, withdrawn=strategy))

    def _removal_strategy(self, row: DeclaredTool, *, maskable: bool) -> Strategy:
        table, in_loop = self.table, self._in_loop
        if row.wire.provided:
            return provided.removal_strategy(table, row.wire.provided, in_loop=in_loop)
        # A removal cannot name a tool whose only definition is inside a search result.
        named = row.is_declared and (row.via not in ("deferred", "found") or table.dialect.declares_loaded)
        return strategies.for_removing(
            table.profile, table.preferred, in_loop=in_loop, declared=named, maskable=maskable
        )

    def _finish(self) -> None:
        table = self.table
        if self._forgotten:
            table.declared = [tool for tool in table.declared if tool.name not in self._forgotten or not tool.deferred]
        table.declared += self._deferring
        unenforced = {change.tool: change for change in provided.unenforced(table)}
        self.changes = [*(change for change in self.changes if change.tool not in unenforced), *unenforced.values()]
