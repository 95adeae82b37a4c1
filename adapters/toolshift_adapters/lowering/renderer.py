"""The history of one route: a pure function of the history and a baseline, computed a turn at a time."""

from collections.abc import Callable, Sequence, Set
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Generic, assert_never, cast

from msgspec import Struct, structs
from typing_extensions import TypeVar

from toolshift_adapters.jsons import Json, without
from toolshift_adapters.lowering import notices, provided
from toolshift_adapters.lowering.calls import wire_call
from toolshift_adapters.lowering.dialect import Dialect
from toolshift_adapters.lowering.effort import Efforts, with_change
from toolshift_adapters.lowering.items import Assistant, Item, Results, User, WireCall, WireResult, features_of
from toolshift_adapters.lowering.names import hashed_id, is_legal_id, legal_id, legal_name
from toolshift_adapters.lowering.placement import place
from toolshift_adapters.lowering.plan import Plan
from toolshift_adapters.lowering.preamble import CHARACTERS_PER_TOKEN, Preamble, tokens_of
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.transcript.events import (
    AttachmentsRefused,
    Baseline,
    CallEdited,
    Instruction,
    ModelTurn,
    SystemPrompt,
    ToolResult,
    ToolsChanged,
    UserMessage,
)
from toolshift_adapters.transcript.history import Entry, History, Withheld
from toolshift_adapters.transcript.log import CALLER, apply_change, instruction_id
from toolshift_adapters.transcript.steps import Change
from toolshift_adapters.transcript.values import Content, Definition, Media, Text, ToolCall, text_of
from toolshift_capabilities import Profile

Encoded = TypeVar("Encoded", default=Json)
"""What a wire makes of lowered items. It is the API's messages, except where the gateway sends its client's own."""
MessageEncoder = Callable[[list[Item], Profile], list[Encoded]]


@dataclass(frozen=True, slots=True)
class Prompt(Generic[Encoded]):
    """All that a request shows the model."""

    system: str
    messages: list[Encoded]
    answered: int
    """How many of the messages the last answered request held."""
    table: ToolTable
    changes: tuple[Change, ...]
    features: frozenset[str]
    """What the history holds that a provider may reject or key its cache on."""
    proven: frozenset[str]
    """The features of requests that were answered."""
    needs_resend: bool
    state: Json = field(default_factory=dict)
    """The `state` of the latest turn that this route can read and that has any."""
    resumes: bool = False
    """The request goes on with a turn that was paused, or whose provider-run tool has yet to give its result."""
    preamble: Preamble = field(default_factory=Preamble)
    replaces_system: bool = False
    """The system prompt in force is not the one at the top."""
    is_movable: bool = True
    """Another baseline would show the model all that it still needs, apart from its thinking."""
    needs_thinking: bool = False
    """The tool loop holds thinking that is bound to this prefix."""
    changes_system: bool = False
    """The system prompt is not the one that the last turn was made under."""
    efforts: Efforts = field(default_factory=Efforts)

    @property
    def own_system(self) -> str:
        """The end of `system` that comes after the part that is shared with other conversations."""
        start = self.table.baseline.start
        return self.system[start.cut :] if start and start.cut is not None else ""


class _Gap(Struct):
    """A model turn and what has happened since. It is rendered afresh until the next turn closes it."""

    turn: ModelTurn | None = None
    position: int = 0
    origin: Baseline | None = None
    """The baseline that the turn was made under."""
    results: dict[str, ToolResult] = {}
    said: list[tuple[Content, ...]] = []
    instructions: list[str] = []
    wanted: dict[str, Definition | None] = {}
    refused: Set[str] = frozenset()
    """The digests of the attachments that the route has refused so far."""
    system: str | None = None
    """A new system prompt that the model has yet to be told of."""
    late_system: str | None = None
    """The latest system prompt so far, where that stands after the history and so needs no telling."""
    edits: dict[str, Text] = {}
    """The note for each call whose arguments the caller replaced."""
    state: Json = {}
    """The `state` of the latest turn so far that this route can read and that has any."""
    is_given_up: bool = False
    """The next turn was stopped, so it lacks any results that this one was waiting for."""

    @property
    def is_plain(self) -> bool:
        """It holds a finished turn and either its results or one message, as most gaps do.

        Such a gap needs no plan, which saves over a tenth of opening a long conversation and sending.
        """
        if self.wanted or self.instructions or self.refused or self.system is not None:
            return False
        return self.turn is not None and not self.turn.is_unfinished and len(self.said) + bool(self.results) == 1

    def copy(self) -> "_Gap":
        return structs.replace(
            self,
            results=self.results.copy(),
            said=self.said.copy(),
            instructions=self.instructions.copy(),
            wanted=self.wanted.copy(),
            edits=self.edits.copy(),
        )


class _Rendered(Struct):
    messages: list[Json]
    plan: Plan
    features: set[str]
    call_ids: set[str]
    held: bool
    preamble: Preamble
    efforts: Efforts


class Renderer:
    """It keeps what it has encoded, up to the last turn that is shown. What follows is read anew for each prompt."""

    def __init__(self, history: History, position: int, dialect: Dialect, encode_messages: MessageEncoder[Any]) -> None:
        """The history holds the baseline at `position`, which may be its last event."""
        events = history.events
        baseline = events[position]
        assert isinstance(baseline, Baseline)
        self.baseline, self.position = baseline, position
        self._encode_messages = encode_messages
        self._system = ""
        self._summary = history.summary_before(position)
        self._refused_at: dict[str, int] = {}
        offered: dict[str, Definition] = {}
        in_force: dict[tuple[str, str], int] = {}
        for at, event in enumerate(events[:position]):
            if type(event) is ToolsChanged:
                apply_change(offered, event)
            elif type(event) is SystemPrompt:
                self._system = event.text
            elif type(event) is Instruction and event.withdrawn:
                in_force.pop(instruction_id(event), None)
            elif type(event) is Instruction:
                in_force[instruction_id(event)] = at
            elif type(event) is AttachmentsRefused and event.route == baseline.route:
                self._refused_at |= dict.fromkeys(event.digests, at)
        self._in_force = set(in_force.values())
        self._table = ToolTable(baseline, dialect, offered)
        self._owns_table = True
        """No prompt holds the table, so it may be changed in place."""
        self._offered = without(offered, *self._table.overflow)
        self._systems = [self._system]
        """Each system prompt that the prompt holds in full."""
        self._told_system = self._system
        cut = baseline.start.cut if baseline.start and baseline.start.is_instruction else None
        self._top = self._system[:cut]
        """The system prompt at the top. Any rest goes as an instruction with the first message."""
        if baseline.start and not self._table.overflow:
            size = baseline.start.whole_tokens
        else:
            size = sum(map(tokens_of, self._offered.values())) + len(self._system) // CHARACTERS_PER_TOKEN
        self.opening_tokens, self._preamble = size, Preamble(size, size)
        self._has_provider_results = self._has_bound_thinking = False
        self._messages: list[Json] = []
        self._answered = 0
        self._features: set[str] = set()
        self._proven: frozenset[str] = frozenset()
        self._call_ids: set[str] = set()
        said: list[tuple[Content, ...]] = [(Text(notices.summary(self._summary.summary)),)] if self._summary else []
        self._gap = _Gap(said=said, refused=set(self._refused_at))
        self._efforts = Efforts()
        self._read = 0
        """How many entries it has kept."""
        self._last_read = -1
        """The position of the last of those, which is a turn."""
        self._is_intact = True
        """False if an error or an interrupt has stopped it halfway through the history."""

    def copy(self) -> "Renderer":
        """One that reads on by itself. The two share only what neither changes, such as encoded messages."""
        self._owns_table = False
        clone = copy(self)
        clone._gap, clone._messages, clone._systems = self._gap.copy(), self._messages.copy(), self._systems.copy()
        clone._offered, clone._features = self._offered.copy(), self._features.copy()
        clone._call_ids = self._call_ids.copy()
        return clone

    def can_render(self, history: History) -> bool:
        """Whether the history still begins with what has been kept. If not, a new renderer is needed."""
        if not self._is_intact or len(history.entries) < self._read:
            return False
        last = self._read - 1
        return last < 0 or (history.entries[last].at == self._last_read and history.is_shown(last))

    def render(self, history: History, effort: str = "") -> Prompt:
        self._catch_up(history)
        self._owns_table = False
        gap = self._gap.copy()
        for entry in history.entries[self._read :]:
            self._note(gap, entry, history)
        tail = self._render(gap, effort, answered_here=True)
        # Tools that come late were offered from the start, so they are no change.
        changes = [it for it in tail.plan.changes if gap.turn or it.tool not in self._table.late]
        return Prompt(
            system=self._top if gap.late_system is None else gap.late_system,
            messages=self._messages + tail.messages,
            answered=self._answered,
            table=tail.plan.table,
            changes=tuple(sorted(changes, key=lambda change: change.tool)),
            features=frozenset(self._features | tail.features),
            proven=self._proven,
            needs_resend=tail.plan.needs_resend,
            state=gap.state,
            resumes=tail.held,
            preamble=tail.preamble,
            replaces_system=(self._told_system if gap.system is None else gap.system) != self._system,
            is_movable=not (tail.held or self._has_provider_results),
            needs_thinking=self._has_bound_thinking and not gap.said,
            changes_system=gap.system not in (None, self._told_system),
            efforts=tail.efforts,
        )

    def _catch_up(self, history: History) -> None:
        entries, end = history.entries, history.open_from()
        if end <= self._read:
            return
        self._is_intact = False
        for index in range(self._read, end):
            entry = entries[index]
            self._note(self._gap, entry, history)
            turn = entry.event
            if type(turn) is not ModelTurn or self._is_summarised(entry):
                continue
            if history.is_shown(index) and (turn.baseline == self.position or _is_portable(turn)):
                self._close_gap(turn, entry.at, _origin(history, turn))
        self._read, self._last_read, self._is_intact = end, entries[end - 1].at, True

    def _is_summarised(self, entry: Entry) -> bool:
        return self._summary is not None and self._summary.covers(entry.at)

    def _note(self, gap: _Gap, entry: Entry, history: History) -> None:
        event, position = entry.event, entry.at
        if type(event) is ModelTurn:
            if event.state and self._is_readable(event, position, _origin(history, event)):
                gap.state = event.state
            return
        if self._summary and type(event) is not Instruction and self._is_summarised(entry):
            return
        match event:
            case ToolResult():
                if edit := gap.edits.get(event.call_id):
                    event = structs.replace(event, parts=(edit, *event.parts))
                gap.results[event.call_id] = as_shown(event, history.withheld.get(event.call_id))
            case UserMessage():
                if gap.refused:
                    # An attachment that the user sends again gets another chance.
                    again = (part.digest for part in event.parts if isinstance(part, Media))
                    gap.refused = gap.refused - {it for it in again if self._refused_at.get(it, 0) < position}
                if parts := _escaped(event.parts):
                    gap.said.append(parts)
            case CallEdited():
                gap.edits[event.call_id] = Text(notices.edited(event.arguments))
            case AttachmentsRefused():
                if event.route == self.baseline.route:
                    gap.refused = gap.refused | set(event.digests)
            case Instruction():
                if position > self.position or position in self._in_force:
                    gap.instructions.append(notices.escape_tags(wording_of(event)))
            case SystemPrompt():
                if self.baseline.system_place == "late":
                    gap.late_system = event.text
                elif position > self.position:
                    gap.system = event.text
            case ToolsChanged():
                if position > self.position:
                    gap.wanted |= dict.fromkeys(event.withdrawn)
                    gap.wanted |= {definition.name: definition for definition in event.offered}
            case Baseline():
                if position == self.position:
                    gap.wanted |= self._table.overflow
            case ModelTurn():
                pass
            case _:
                assert_never(event)

    def _is_readable(self, turn: ModelTurn, position: int, origin: Baseline) -> bool:
        """Whether this route can read the turn's raw content."""
        if turn.baseline == self.position:
            return True
        return origin.issuer == self.baseline.issuer and position >= self.baseline.replay_from

    def _close_gap(self, turn: ModelTurn, position: int, origin: Baseline) -> None:
        own, gap = turn.baseline == self.position, self._gap
        self._gap = _Gap(turn, position, origin, refused=gap.refused, late_system=gap.late_system, state=gap.state)
        if gap.turn and gap.is_plain and (not own or turn.effort == self._efforts.now):
            assistant, results = self._exchange(gap.turn, gap, self._call_ids)
            items: list[Item] = [assistant, Results(tuple(results)) if results else User(gap.said[0])]
            self._messages += self._encode_messages(items, self.baseline.profile)
            self._features |= features_of(items)
        else:
            gap.is_given_up = turn.stop == "cancelled"
            self._keep(gap, turn.effort, answered_here=own)
        if own or (position < self.position and turn.step.route == CALLER):
            # A marker after a caller's turn lets conversations that open with the same examples share them.
            self._answered = len(self._messages)
        if gap.said:
            self._has_bound_thinking = False
        if not own:
            return
        self._preamble = self._preamble.sent()
        self._proven = self._proven if self._proven == self._features else frozenset(self._features)
        if roles := self._table.dialect.hosting.roles(turn.raw):
            self._table = self._table.after(turn.raw) if "loads_tools" in roles else self._table
            # Another baseline leaves out the results of provider-run tools, and thinking that is bound to this prefix.
            self._has_bound_thinking |= "thinking" in roles and self.baseline.profile.bound_thinking
            self._has_provider_results |= "provider_result" in roles

    def _keep(self, gap: _Gap, effort: str, *, answered_here: bool) -> None:
        """Adds a closed gap to the history. What it could not tell the model goes on to the next."""
        if (gap.wanted or (gap.turn is None and self._table.late)) and not self._owns_table:
            self._table, self._owns_table = self._table.copy(), True
        rendered = self._render(gap, effort, answered_here=answered_here)
        self._table, self._preamble, self._efforts = rendered.plan.table, rendered.preamble, rendered.efforts
        self._messages += rendered.messages
        self._features |= rendered.features
        self._call_ids |= rendered.call_ids
        if rendered.held:
            self._gap.instructions = gap.instructions
        # Changes wait for this route's own next turn, so a detour's comings and goings net out.
        if rendered.held or not answered_here:
            self._gap.wanted, self._gap.system = gap.wanted, gap.system
        else:
            self._remember_told(gap)

    def _remember_told(self, gap: _Gap) -> None:
        for name, definition in gap.wanted.items():
            if definition:
                self._offered[name] = definition
            else:
                self._offered.pop(name, None)
        if gap.system is not None and gap.system != self._told_system:
            if notices.system_change(self._told_system, gap.system, self._systems).is_written_out:
                self._systems.append(gap.system)
            self._told_system = gap.system

    def _render(self, gap: _Gap, effort: str, *, answered_here: bool) -> _Rendered:
        turn, gap = gap.turn, _without_refused(gap) if gap.refused else gap
        unfinished = turn is not None and turn.baseline == self.position and turn.is_unfinished
        held = unfinished and answered_here and not (gap.said or gap.is_given_up)
        items: list[Item] = []
        results: list[WireResult] = []
        call_ids: set[str] = set()
        if turn is not None:
            assistant, results = self._exchange(turn, gap, call_ids)
            items.append(replace(assistant, abandoned=True) if unfinished and not held else assistant)
        wanted = gap.wanted if answered_here and not held else {}
        late = self._table.late if turn is None else {}
        plan = Plan(self._table, {**late, **wanted}, in_loop=not (gap.said or late), in_place=self._owns_table)
        preamble, instructions = self._preamble, gap.instructions
        if wanted and not late:
            preamble = preamble.after(plan, gap.wanted, self._offered)
        if answered_here and not held and gap.system is not None and gap.system != self._told_system:
            instructions = [notices.system_change(self._told_system, gap.system, self._systems).text, *instructions]
            preamble = preamble.with_system(instructions[0], gap.system, self._told_system)
        if turn is None and (rest := self._system[len(self._top) :].strip()):
            instructions = [notices.escape_tags(rest), *instructions]
        efforts, level = self._efforts.toward(effort, self.baseline.profile) if answered_here else (self._efforts, None)
        if not held:
            placed = place(results, gap.said, instructions, plan, len(self._messages))
            items += with_change(placed, level, system_last=plan.table.dialect.system_last) if level else placed
        else:
            efforts = self._efforts if level else efforts
            plan.changes += provided.urgent(self._table, gap.wanted)
            items += [Results(tuple(results))] if results else []
        features = features_of(items)
        if plan.changes and "mask" not in self._features and plan.table.mask() is not None:
            features.add("mask")
        if plan.table.initial_inline:
            features.add("inline_tools")
        messages = self._encode_messages(items, self.baseline.profile)
        return _Rendered(messages, plan, features, call_ids, held, preamble, efforts)

    def _exchange(self, turn: ModelTurn, gap: _Gap, call_ids: set[str]) -> tuple[Assistant, list[WireResult]]:
        """The gap's turn, and a result for each of its calls. Their ids are added to `call_ids`."""
        assert gap.origin
        own = turn.baseline == self.position and not turn.reworded
        has_raw = turn.stop != "cancelled" and not turn.reworded
        readable = has_raw and (own or self._is_readable(turn, gap.position, gap.origin))
        parts: list[Text | WireCall] = []
        results: list[WireResult] = []
        for part in turn.parts:
            if type(part) is ToolCall:
                call = self._call(part, gap.position, own=own, readable=readable, taken=call_ids)
                call_ids.add(call.id)
                parts.append(call)
                results.append(wire_result(call, gap.results.get(part.id)))
            elif isinstance(part, Text) and part.text.strip():
                parts.append(part)
        valid = own or not (gap.origin.profile.bound_thinking or self.baseline.profile.bound_thinking)
        return Assistant(tuple(parts), turn.raw if readable else None, own, valid), results

    def _call(self, call: ToolCall, position: int, *, own: bool, readable: bool, taken: set[str]) -> WireCall:
        limit = self.baseline.profile.max_call_id_length
        usable = bool(call.wire_id) if readable else is_legal_id(call.wire_id, limit)
        fresh = call.wire_id not in self._call_ids and call.wire_id not in taken
        call_id = call.wire_id if usable and fresh else legal_id(call.id, limit)
        if call_id in self._call_ids or call_id in taken:
            call_id = hashed_id(f"{position} {call.id}", limit)
        anonymous = readable and not call.wire_id
        # A model can write a name that its own provider will not take back, such as a dispatched tool's dotted one.
        is_known = call.wire_name in self._table.real_names or bool(call.form)
        if own and not call.malformed and (is_known or legal_name(call.wire_name, 64) == call.wire_name):
            name, loads = call.wire_name, self._loads(call)
            return WireCall(call_id, name, {}, as_written=True, anonymous=anonymous, loads=loads, form=call.form)
        wire = wire_call(self._table, call, call_id, before_baseline=own or position < self.position)
        return replace(wire, anonymous=anonymous)

    def _loads(self, call: ToolCall) -> bool:
        tool = self._table.own_tools.get(call.wire_name)
        return tool is not None and tool.loader


def _origin(history: History, turn: ModelTurn) -> Baseline:
    return cast(Baseline, history.events[turn.baseline])


def _is_portable(turn: ModelTurn) -> bool:
    """Whether anything is left of the turn under another baseline, which rebuilds it from its text and calls."""
    return bool(turn.calls or text_of(turn.parts).strip())


def wording_of(instruction: Instruction) -> str:
    return notices.withdrawal(instruction.text) if instruction.withdrawn else instruction.text


def wire_result(call: WireCall, result: ToolResult | None) -> WireResult:
    if result is None:
        return WireResult(call, (Text(notices.NO_RESULT),), is_error=True)
    return WireResult(call, _escaped(result.parts) or (Text(notices.EMPTY_RESULT),), is_error=result.status != "ok")


def as_shown(result: ToolResult, withheld: Withheld | None) -> ToolResult:
    if withheld is None:
        return result
    if withheld == "results":
        return structs.replace(result, parts=(Text(notices.RESULT_REFUSED),))
    parts = (Text(notices.MEDIA_REFUSED) if isinstance(part, Media) else part for part in result.parts)
    return structs.replace(result, parts=tuple(parts))


def _without_refused(gap: _Gap) -> _Gap:
    def shown(parts: tuple[Content, ...]) -> tuple[Content, ...]:
        note = Text(notices.MEDIA_REFUSED)
        return tuple(note if isinstance(part, Media) and part.digest in gap.refused else part for part in parts)

    results = {call_id: structs.replace(result, parts=shown(result.parts)) for call_id, result in gap.results.items()}
    return structs.replace(gap, results=results, said=[shown(message) for message in gap.said])


def _escaped(parts: Sequence[Content]) -> tuple[Content, ...]:
    """Blank text is left out: providers reject it."""
    kept: list[Content] = []
    for part in parts:
        if not isinstance(part, Text):
            kept.append(part)
        elif part.text.strip():
            kept.append(Text(notices.escape_tags(part.text)) if "<" in part.text else part)
    return tuple(kept)
