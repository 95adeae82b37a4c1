"""Picks a strategy for each net change, and says what the model must be sent."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from toolshift_adapters.lowering import notices, provided, strategies
from toolshift_adapters.lowering.items import WireTool
from toolshift_adapters.lowering.tool_table import Board, Slot
from toolshift_adapters.transcript.steps import Change, ChangeKind, Strategy
from toolshift_adapters.transcript.values import Definition

Wanted = Mapping[str, Definition | None]
"""For each tool that may have changed, its definition now, or None if it is not offered."""


class _Withdrawal(NamedTuple):
    slot: Slot
    replaced: bool
    """A new definition has taken its place, so the tool itself is still offered."""


class Plan:
    """The changes between two model turns. `board` is what the model has been shown once they are sent."""

    def __init__(self, board: Board, wanted: Wanted, *, in_loop: bool) -> None:
        self.board = board.copy() if wanted else board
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
        refused = (slot.wire.label for slot in self.board.every_slot() if slot.withdrawn in ("mask", "notice"))
        return self._notice.text(refused, self.board.profile.dispatch_arguments)

    def _change(self, name: str, definition: Definition | None) -> None:
        slot = self.board.slots.get(name)
        if slot and slot.via == "deferred" and self.board.dialect.declares_loaded:
            # Nothing refers to it, so it is outside the prefix.
            self.board.forget(slot)
            self._forgotten.add(slot.wire.name)
            self._report(name, "add" if definition else "remove", self._add(definition) if definition else "search")
        elif slot and provided.is_same_server(slot, definition):
            self._change_server(slot, definition)
        elif definition is None:
            if slot and not slot.withdrawn:
                self.board.slots[name] = replace(slot, withdrawn="notice")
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
        board = self.board
        way = strategies.for_adding(board.profile, board.preferred, in_loop=self._in_loop)
        limit = board.profile.max_tools
        if limit is None or way in ("dispatch", "child") or len(board.real_names) < limit:
            return way
        return "dispatch" if notices.DISPATCHER in board.own_tools else "resend"

    def _add(self, definition: Definition, wire_name: str | None = None) -> Strategy:
        if definition.provided:
            return self._provide(None, definition)
        if definition.deferred:
            return self._defer(definition)
        board, way = self.board, self._way_to_add()
        if definition.name in board.overflow and board.overflow[definition.name] == definition:
            way = "dispatch"
        if way == "native" and board.profile.inline_tools:
            self._add_inline(board.place(definition, "inline", wire_name).wire)
        elif way == "native":
            self.referenced.append(self._declare_deferred(board.place(definition, "reference").wire))
        elif way == "search":
            wire = board.place(definition, "search").wire
            self.loaded.append(self._declare_deferred(wire) if board.dialect.declares_loaded else wire)
        elif way == "dispatch":
            slot = board.place(definition, "dispatch")
            self._notice.dispatched.append(replace(slot.definition, name=slot.wire.name))
        elif way == "child":
            self._notice.delegated.append(board.place(definition, "child").definition)
        return way

    def _provide(self, slot: Slot | None, definition: Definition) -> Strategy:
        if not provided.fits_inline(self.board, slot, definition.provided, in_loop=self._in_loop):
            return "resend"
        self._add_inline(self.board.place(definition, "inline").wire)
        return "native"

    def _defer(self, definition: Definition) -> Strategy:
        board = self.board
        if not board.search or not board.dialect.declares_loaded or board.preferred == "resend":
            return "resend"
        self._declare_deferred(board.place(definition, "deferred").wire)
        return "search"

    def _change_server(self, slot: Slot, definition: Definition | None) -> None:
        scope = definition.provided if definition else None
        way, removed, restored = provided.server_change(self.board, slot, scope, in_loop=self._in_loop)
        self.board.slots[slot.definition.name] = (
            replace(slot, definition=definition, withdrawn=None) if definition else replace(slot, withdrawn=way)
        )
        self.changes += [Change(tool.label, "remove", way) for tool in removed]
        self.changes += [Change(tool.label, "restore", way) for tool in restored]
        if way == "native":
            self.removed += removed
            self.referenced += restored
        else:
            self._notice.removed += provided.labels(self.board, removed)
            self._notice.restored += provided.labels(self.board, restored)

    def _add_inline(self, wire: WireTool) -> None:
        self.added.append(wire)
        if not self.board.profile.native_removal:
            self._notice.declared.append(wire.label)

    def _declare_deferred(self, wire: WireTool) -> WireTool:
        self._deferring.append(replace(wire, deferred=True))
        return wire

    def _redefine(self, slot: Slot, definition: Definition) -> Strategy:
        if slot.definition.provided or definition.provided:
            return self._provide(slot, definition)
        board = self.board
        if self._replaces_in_place(slot, definition):
            if slot.withdrawn in ("mask", "notice") and board.profile.native_removal:
                self._notice.restored.append(slot.wire.name)
            return self._add(definition, slot.wire.name)
        if slot.is_declared:
            board.retired[slot.wire.name] = slot
        way = self._add(definition)
        renamed = slot.is_declared or board.slots[definition.name].wire.name != slot.wire.name
        if renamed and not slot.withdrawn and slot.via != "deferred":
            self._withdrawing.append(_Withdrawal(slot, replaced=True))
        return way

    def _replaces_in_place(self, slot: Slot, definition: Definition) -> bool:
        """Whether an inline definition under the same wire name would take the old one's place."""
        profile = self.board.profile
        if definition.deferred or not profile.inline_tools or self._way_to_add() != "native":
            return False
        if slot.via == "deferred":
            return self.board.dialect.hosting.reveals_deferred and slot.definition == definition
        return slot.is_declared if profile.redefine == "any" else profile.redefine == slot.via

    def _restore(self, slot: Slot) -> Strategy:
        board, name = self.board, slot.definition.name
        assert slot.withdrawn
        if slot.withdrawn != "native":
            board.slots[name] = replace(slot, withdrawn=None)
            self._notice.restored.append(slot.wire.name)
            return slot.withdrawn
        if self._in_loop and not board.profile.changes_in_loop:
            board.retired[slot.wire.name] = slot
            return self._add(slot.definition)
        if board.profile.tool_references and slot.via != "inline":
            board.slots[name] = replace(slot, withdrawn=None)
            self.referenced.append(slot.wire)
        else:
            board.slots[name] = replace(slot, withdrawn=None, via="inline")
            self._add_inline(slot.wire)
        return "native"

    def _withdraw(self) -> None:
        # Last, because whether a mask will do depends on all else that is offered.
        board = self.board
        maskable = board.can_mask()
        for slot, replaced in self._withdrawing:
            way = self._way_to_remove(slot, maskable=maskable)
            if way == "native" and replaced and board.slots[slot.definition.name].wire.name == slot.wire.name:
                # The new definition has just come as text under this name, and a removal would contradict it.
                way = "notice"
            if way == "native":
                self.removed.append(slot.wire)
            else:
                self._notice.removed.append(slot.wire.name)
            if not replaced:
                board.slots[slot.definition.name] = replace(slot, withdrawn=way)
                self._report(slot.definition.name, "remove", way)
            elif slot.is_declared:
                board.retired[slot.wire.name] = replace(slot, withdrawn=way)

    def _way_to_remove(self, slot: Slot, *, maskable: bool) -> Strategy:
        board, in_loop = self.board, self._in_loop
        if slot.wire.provided:
            return provided.way_to_remove(board, slot.wire.provided, in_loop=in_loop)
        # Where a search result carries the definition itself, no removal can name it.
        named = slot.is_declared and (slot.via not in ("deferred", "found") or board.dialect.declares_loaded)
        return strategies.for_removing(
            board.profile, board.preferred, in_loop=in_loop, declared=named, maskable=maskable
        )

    def _settle(self) -> None:
        board = self.board
        kept = (tool for tool in board.declared if tool.name not in self._forgotten or not tool.deferred)
        board.declared = (*kept, *self._deferring)
        unenforced = {change.tool: change for change in provided.unenforced(board)}
        self.changes = [*(change for change in self.changes if change.tool not in unenforced), *unenforced.values()]
