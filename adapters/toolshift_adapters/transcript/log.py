"""The append-only log, with the state that replaying it gives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Final, NamedTuple

from msgspec import structs

from toolshift_adapters.errors import DamagedConversation
from toolshift_adapters.transcript.cache_use import CacheUse, Recurrence
from toolshift_adapters.transcript.events import (
    Assigned,
    Baseline,
    CallEdited,
    CallMarked,
    ChildCall,
    ChildPaused,
    Compacted,
    CompactionAsked,
    Configured,
    Event,
    Forked,
    Instruction,
    ModelTurn,
    RefreshBegun,
    Spent,
    SystemPrompt,
    ToolResult,
    ToolsChanged,
    ToolsHanded,
    UserMessage,
)
from toolshift_adapters.transcript.history import History
from toolshift_adapters.transcript.steps import Spending, Step
from toolshift_adapters.transcript.values import Definition, ToolCall

CALLER = "caller"
"""The route that is logged for turns which a caller brought, and which we never saw being made."""


@dataclass(slots=True)
class CallState:
    call: ToolCall
    marks: set[str] = field(default_factory=set)
    children: tuple[ChildPaused, ...] = ()
    result: ToolResult | None = None
    error: Exception | None = None
    """What the handler raised. It may hold keys, so it stays in this process and is never stored."""


class SpentBefore(NamedTuple):
    tokens: int = 0
    cost: Decimal | None = Decimal(0)


class Log:
    """Its state changes only by `append`. What the model is shown of the events is in `history`."""

    def __init__(self, events: Iterable[Event] = (), inherited: int = 0) -> None:
        """In a child's log, the first `inherited` events are its parent's, and so are their costs."""
        self.history: Final = History(list(events), inherited)
        self.events: Final[Sequence[Event]] = self.history.events
        self.cache: Final = CacheUse()
        self.recurrence: Final = Recurrence()
        self.spending: Final = Spending()
        self._inherited = inherited
        self._system: str | None = None
        self._own_system: str | None = None
        self._configured: Configured | None = None
        self._offered: dict[str, Definition] = {}
        self._calls: dict[str, CallState] = {}
        self._open_calls: dict[str, CallState] = {}
        self._child_calls: dict[str, ChildCall] = {}
        self._baselines: dict[str, int] = {}
        self._last_turns: dict[str, ModelTurn] = {}
        self._last_turn: ModelTurn | None = None
        self._last_answer: ModelTurn | None = None
        self._instructions: dict[tuple[str, str], str] = {}
        self._assignments: dict[str, Assigned] = {}
        self._handed: tuple[str, ...] = ()
        self._spent_before = SpentBefore()
        self._compaction_asked: CompactionAsked | None = None
        for position, event in enumerate(self.events):
            self._take(event, position)

    def __len__(self) -> int:
        return len(self.events)

    @property
    def system(self) -> str | None:
        return self._system

    @property
    def own_system(self) -> str | None:
        """The latest system prompt that is not an arm's."""
        return self._own_system

    @property
    def configured(self) -> Configured | None:
        return self._configured

    @property
    def offered(self) -> Mapping[str, Definition]:
        """What the model could call in its latest turn."""
        return self._offered

    @property
    def calls(self) -> Mapping[str, CallState]:
        return self._calls

    @property
    def open_calls(self) -> Mapping[str, CallState]:
        return self._open_calls

    @property
    def child_calls(self) -> Mapping[str, ChildCall]:
        return self._child_calls

    @property
    def baselines(self) -> Mapping[str, int]:
        """The position of the baseline that each route is on."""
        return self._baselines

    @property
    def last_turns(self) -> Mapping[str, ModelTurn]:
        return self._last_turns

    @property
    def last_turn(self) -> ModelTurn | None:
        return self._last_turn

    @property
    def last_answer(self) -> ModelTurn | None:
        """The latest turn that no caller brought."""
        return self._last_answer

    @property
    def instructions(self) -> Mapping[tuple[str, str], str]:
        """The text of each instruction in force, under its `instruction_id`."""
        return self._instructions

    @property
    def compacted_at(self) -> int:
        return self.history.compacted_at

    @property
    def compaction_asked(self) -> CompactionAsked | None:
        """The handlers' wish for a summary, until the next summary or turn."""
        return self._compaction_asked

    @property
    def assignments(self) -> Mapping[str, Assigned]:
        return self._assignments

    @property
    def handed(self) -> tuple[str, ...]:
        return self._handed

    @property
    def spent_before(self) -> SpentBefore:
        """In a fork, what its parents had spent when it was made."""
        return self._spent_before

    def baseline_at(self, position: int) -> Baseline:
        return self._baseline_at(position, len(self.events))

    def extend(self, events: Iterable[Event]) -> None:
        for event in events:
            self.append(event)

    def append(self, event: Event) -> None:
        self._take(event, len(self.events))
        self.history.add(event)

    def _take(self, event: Event, position: int) -> None:
        # These four make up most of a log, and `match` is slow to pass over a record.
        if type(event) is ModelTurn:
            self._take_turn(event, position)
        elif type(event) is ToolResult:
            self._open_call(event.call_id, position).result = event
            del self._open_calls[event.call_id]
        elif type(event) is CallMarked:
            self._open_call(event.call_id, position).marks.add(event.mark)
        elif type(event) is not UserMessage:
            self._take_other(event, position)

    def _take_other(self, event: Event, position: int) -> None:
        match event:
            case ChildCall():
                self._child_calls[event.call.id] = event
            case Instruction(withdrawn=True):
                self._instructions.pop(instruction_id(event), None)
            case Instruction():
                self._instructions[instruction_id(event)] = event.text
            case CallEdited():
                state = self._open_call(event.call_id, position)
                state.call = structs.replace(state.call, arguments=event.arguments)
                state.marks.add("edited")
            case ChildPaused():
                self._take_child(event, position)
            case Forked():
                self.cache.inherit(event)
                if position >= self._inherited:
                    self._spent_before = SpentBefore(event.tokens, event.cost)
            case ToolsChanged():
                apply_change(self._offered, event)
                self.recurrence.add(event.withdrawn, [tool.name for tool in event.offered])
            case Baseline():
                self._baselines[event.route] = position
            case SystemPrompt():
                self.recurrence.add([hash(self._system)] if self._system else [], [hash(event.text)])
                self._system = event.text
                if not event.from_arm:
                    self._own_system = event.text
            case Configured():
                self._configured = event
            case CompactionAsked():
                if position >= self._inherited:
                    earlier = self._compaction_asked.instructions if self._compaction_asked else ""
                    self._compaction_asked = CompactionAsked(f"{earlier}\n{event.instructions}".strip())
            case Compacted():
                self._compaction_asked = None
            case Spent():
                self._count(event.step, position)
                self.cache.note_refresh(event)
            case RefreshBegun():
                self.cache.note_refresh(event)
            case Assigned():
                self._assignments[event.split] = event
            case ToolsHanded():
                self._handed = event.names

    def _take_child(self, event: ChildPaused, position: int) -> None:
        state, index = self._open_call(event.call_id, position), event.index
        earlier = state.children[index].events[: event.skipped] if 0 <= index < len(state.children) else ()
        whole = structs.replace(event, events=(*earlier, *event.events), skipped=0)
        state.children = (*state.children[:index], whole, *state.children[index + 1 :])
        state.marks = set()

    def _take_turn(self, turn: ModelTurn, position: int) -> None:
        baseline = self._baseline_at(turn.baseline, position)
        if self._open_calls:
            raise _damaged(position, "is a model turn, but an earlier call has no result")
        for call in turn.calls:
            if call.id in self._calls:
                raise _damaged(position, f"repeats the call id {call.id!r}")
            self._calls[call.id] = self._open_calls[call.id] = CallState(call)
        self._compaction_asked = None
        self._last_turn = self._last_turns[baseline.route] = turn
        if baseline.route != CALLER:
            self._last_answer = turn
        self._baselines[baseline.route] = turn.baseline
        self.cache.add(turn, baseline, position)
        self.recurrence.answer(turn.step.at)
        self._count(turn.step, position)

    def _count(self, step: Step, position: int) -> None:
        if step.purpose != "history" and position >= self._inherited:
            self.spending.add(step)

    def _baseline_at(self, position: int, named_at: int) -> Baseline:
        event = self.events[position] if 0 <= position < named_at else None
        if not isinstance(event, Baseline):
            raise _damaged(named_at, "names a baseline that is not there")
        return event

    def _open_call(self, call_id: str, position: int) -> CallState:
        if call_id not in self._open_calls:
            raise _damaged(position, f"answers {call_id!r}, which is not an open call")
        return self._open_calls[call_id]


def _damaged(position: int, fault: str) -> DamagedConversation:
    return DamagedConversation(
        f"Cannot open the conversation: event {position} {fault}. Restore it from an intact copy."
    )


def instruction_id(instruction: Instruction) -> tuple[str, str]:
    """Of instructions with one id, only the latest is in force."""
    return instruction.key, "" if instruction.key else instruction.text


def apply_change(offered: dict[str, Definition], change: ToolsChanged) -> None:
    for name in change.withdrawn:
        offered.pop(name, None)
    offered.update((definition.name, definition) for definition in change.offered)


def difference(before: Mapping[str, Definition], after: Mapping[str, Definition]) -> ToolsChanged | None:
    """The change that turns one set of definitions into the other, in an order that depends on neither."""
    offered = [new for name, new in after.items() if (old := before.get(name)) is not new and old != new]
    withdrawn = before.keys() - after.keys()
    if not offered and not withdrawn:
        return None
    return ToolsChanged(tuple(sorted(offered, key=lambda definition: definition.name)), tuple(sorted(withdrawn)))
