"""The append-only log, with the state that replaying it gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import assert_never

from msgspec import structs

from toolshift_adapters.errors import DamagedConversation
from toolshift_adapters.transcript.cache_use import CacheUse, Recurrence
from toolshift_adapters.transcript.events import (
    Assigned,
    AttachmentsRefused,
    Baseline,
    CallEdited,
    CallMarked,
    ChildCall,
    ChildPaused,
    ClientReply,
    ClientSystem,
    Compacted,
    Configured,
    Delivery,
    Event,
    Forked,
    Instruction,
    ModelTurn,
    Note,
    Received,
    RefreshBegun,
    Retracted,
    Spent,
    Steered,
    SystemPrompt,
    ToolResult,
    ToolsChanged,
    ToolsChosen,
    ToolsHanded,
    Unsent,
    UserMessage,
    Withdrawn,
)
from toolshift_adapters.transcript.steps import Spending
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


class Log:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.events: list[Event] = []
        self.system: str | None = None
        self.own_system: str | None = None
        """The latest system prompt that is not an arm's."""
        self.configured: Configured | None = None
        self.offered: dict[str, Definition] = {}
        """What the model could call in its latest turn."""
        self.calls: dict[str, CallState] = {}
        self.open_calls: dict[str, CallState] = {}
        self.baselines: dict[str, int] = {}
        """The position of the baseline that each route is on."""
        self.cache, self.recurrence = CacheUse(), Recurrence()
        self.last_turns: dict[str, ModelTurn] = {}
        self.last_turn: ModelTurn | None = None
        self.last_answer: ModelTurn | None = None
        """The latest turn that no caller brought."""
        self.retracted: frozenset[int] = frozenset()
        self.unanswered: UserMessage | None = None
        self.unsent: Unsent | None = None
        self.undelivered = False
        self.steering: dict[int, UserMessage] = {}
        """The steered messages that wait for a request, by position."""
        self.steered_at: set[int] = set()
        """The positions of the user's messages that were steered in."""
        self.child_calls: dict[str, ChildCall] = {}
        self.instructions: dict[tuple[str, str], str] = {}
        """The text of each instruction in force, under its `instruction_id`."""
        self.compacted_at = -1
        self.assignments: dict[str, Assigned] = {}
        self.handed: tuple[str, ...] = ()
        self.spending = Spending()
        self.extend(events)

    def __len__(self) -> int:
        return len(self.events)

    def baseline_at(self, position: int) -> Baseline:
        event = self.events[position] if 0 <= position < len(self.events) else None
        if not isinstance(event, Baseline):
            raise self._damaged("names a baseline that is not there")
        return event

    def extend(self, events: Iterable[Event]) -> None:
        for event in events:
            self.append(event)

    def append(self, event: Event) -> None:
        match event:
            case ModelTurn():
                self._take_turn(event)
            case ToolResult():
                self._open_call(event.call_id).result = event
                del self.open_calls[event.call_id]
            case UserMessage():
                self._take_message(event)
            case CallMarked():
                self._open_call(event.call_id).marks.add(event.mark)
            case Steered():
                self.steering[len(self.events)] = event.message
            case ChildCall():
                self.child_calls[event.call.id] = event
            case Delivery():
                self.undelivered, self.unsent = event.lost, None
            case Unsent():
                self.unsent = event
            case Instruction():
                self.instructions[instruction_id(event)] = event.text
            case CallEdited():
                state = self._open_call(event.call_id)
                state.call = structs.replace(state.call, arguments=event.arguments)
                state.marks.add("edited")
            case ChildPaused():
                self._take_child(event)
            case Withdrawn():
                self.unanswered = None if event.what == "messages" else self.unanswered
            case Retracted():
                self.retracted = event.applied_to(self.retracted)
            case Forked():
                self.cache.inherit(event)
            case ToolsChanged():
                apply_change(self.offered, event)
                self.recurrence.add(event.withdrawn, [tool.name for tool in event.offered])
            case Baseline():
                self.baselines[event.route] = len(self.events)
            case SystemPrompt():
                self.recurrence.add([hash(self.system)] if self.system else [], [hash(event.text)])
                self.system, self.own_system = event.text, self.own_system if event.from_arm else event.text
            case Configured():
                self.configured = event
            case Compacted():
                self.compacted_at = len(self.events)
            case Spent():
                self.spending.add(event.step)
                self.cache.note_refresh(event)
            case RefreshBegun():
                self.cache.note_refresh(event)
            case Assigned():
                self.assignments[event.split] = event
            case ToolsHanded():
                self.handed = event.names
            case ToolsChosen() | AttachmentsRefused() | ClientSystem() | ClientReply() | Received() | Note():
                pass
            case _:
                assert_never(event)
        self.events.append(event)

    def _take_message(self, message: UserMessage) -> None:
        self.unanswered = message
        for position, waiting in self.steering.items():
            if waiting == message:
                del self.steering[position]
                self.steered_at.add(len(self.events))
                return
        self.unsent = None

    def _take_child(self, event: ChildPaused) -> None:
        state, at = self._open_call(event.call_id), event.index
        earlier = state.children[at].events[: event.skipped] if 0 <= at < len(state.children) else ()
        whole = structs.replace(event, events=(*earlier, *event.events), skipped=0)
        state.children, state.marks = (*state.children[:at], whole, *state.children[at + 1 :]), set()

    def _take_turn(self, turn: ModelTurn) -> None:
        baseline = self.baseline_at(turn.baseline)
        if self.open_calls:
            raise self._damaged("is a model turn, but an earlier call has no result")
        for call in turn.calls:
            if call.id in self.calls:
                raise self._damaged(f"repeats the call id {call.id!r}")
            self.calls[call.id] = self.open_calls[call.id] = CallState(call)
        self.last_turn = self.last_turns[baseline.route] = turn
        self.last_answer = self.last_answer if baseline.route == CALLER else turn
        self.baselines[baseline.route] = turn.baseline
        self.cache.add(turn, baseline, len(self.events))
        self.recurrence.answer(turn.step.at)
        self.undelivered = False
        if turn.stop not in ("empty", "cancelled"):
            self.unanswered = None
        if turn.step.purpose != "history":
            self.spending.add(turn.step)

    def _open_call(self, call_id: str) -> CallState:
        if call_id not in self.open_calls:
            raise self._damaged(f"answers {call_id!r}, which is not an open call")
        return self.open_calls[call_id]

    def _damaged(self, fault: str) -> DamagedConversation:
        return DamagedConversation(
            f"Cannot open the conversation: event {len(self.events)} {fault}. Restore it from an intact copy."
        )


def instruction_id(instruction: Instruction) -> tuple[str, str]:
    """Of instructions with one id, only the latest is in force."""
    return instruction.key, "" if instruction.key else instruction.text


def apply_change(offered: dict[str, Definition], change: ToolsChanged) -> None:
    for name in change.withdrawn:
        offered.pop(name, None)
    offered.update((definition.name, definition) for definition in change.offered)


def difference(before: dict[str, Definition], after: dict[str, Definition]) -> ToolsChanged | None:
    """The change that turns one set of definitions into the other, in an order that depends on neither."""
    offered = [new for name, new in after.items() if (old := before.get(name)) is not new and old != new]
    withdrawn = before.keys() - after.keys()
    if not offered and not withdrawn:
        return None
    return ToolsChanged(tuple(sorted(offered, key=lambda definition: definition.name)), tuple(sorted(withdrawn)))
