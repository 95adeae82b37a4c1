"""Picks a strategy for each net change, and says what the model must be sent."""

from collections.abc import Mapping
from dataclasses import replace

from toolshift_adapters.lowering import notices, strategies
from toolshift_adapters.lowering.board import Board, Slot
from toolshift_adapters.lowering.items import WireTool
from toolshift_adapters.transcript.steps import Change, ChangeKind, Strategy
from toolshift_adapters.transcript.values import Definition

Wanted = Mapping[str, Definition | None]
"""For each tool that may have changed, its definition now, or None if it is not offered."""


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
        self._withdrawing: list[tuple[Slot, bool]] = []
        for name, definition in sorted(wanted.items()):
            self._change(name, definition)
        if self._withdrawing:
            self._withdraw()

    @property
    def needs_resend(self) -> bool:
        return any(change.strategy == "resend" for change in self.changes)

    def notice(self) -> str:
        slots = self.board.every_slot()
        return self._notice.text(slot.wire.name for slot in slots if slot.withdrawn in ("mask", "notice"))

    def _change(self, name: str, definition: Definition | None) -> None:
        slot = self.board.slots.get(name)
        if definition is None:
            if slot and not slot.withdrawn:
                self.board.slots[name] = replace(slot, withdrawn="notice")
                self._withdrawing.append((slot, False))
        elif slot is None:
            self._report(name, "add", self._add(definition))
        elif slot.definition != definition:
            self._report(name, "redefine", self._redefine(slot, definition))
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
            self._notice.dispatched.append(board.place(definition, "dispatch").definition)
        elif way == "child":
            self._notice.delegated.append(board.place(definition, "child").definition)
        return way

    def _add_inline(self, wire: WireTool) -> None:
        self.added.append(wire)
        if not self.board.profile.native_removal:
            self._notice.declared.append(wire.name)

    def _declare_deferred(self, wire: WireTool) -> WireTool:
        self.board.declared += (replace(wire, deferred=True),)
        return wire

    def _redefine(self, slot: Slot, definition: Definition) -> Strategy:
        profile = self.board.profile
        replaceable = slot.is_declared if profile.redefine == "any" else profile.redefine == slot.via
        if replaceable and profile.inline_tools and self._way_to_add() == "native":
            if slot.withdrawn in ("mask", "notice") and profile.native_removal:
                self._notice.restored.append(slot.wire.name)
            return self._add(definition, slot.wire.name)
        if slot.is_declared:
            self.board.retired[slot.wire.name] = slot
        way = self._add(definition)
        if not slot.withdrawn and (slot.is_declared or self.board.slots[definition.name].wire.name != slot.wire.name):
            self._withdrawing.append((slot, True))
        return way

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
            way = strategies.for_removing(
                board.profile, board.preferred, in_loop=self._in_loop, declared=slot.is_declared, maskable=maskable
            )
            if way == "native":
                self.removed.append(slot.wire)
            else:
                self._notice.removed.append(slot.wire.name)
            if not replaced:
                board.slots[slot.definition.name] = replace(slot, withdrawn=way)
                self._report(slot.definition.name, "remove", way)
            elif slot.is_declared:
                board.retired[slot.wire.name] = replace(slot, withdrawn=way)
