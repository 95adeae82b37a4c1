"""The events of the log. They are stored by field name, so a field may be added but never renamed."""

from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

from msgspec import field, structs

from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.steps import Step, Strategy
from toolshift_adapters.transcript.values import (
    Content,
    Definition,
    Media,
    ModelPart,
    Record,
    SavedMedia,
    Status,
    Stop,
    Text,
    ToolCall,
)
from toolshift_capabilities import Api, Profile

Visibility = Literal["offered", "searchable", "hidden"]

OUTPUT_KEY = "toolshift.output"
"""The key of the instruction that tells the model of the output type. It is no message of the application's."""

if TYPE_CHECKING:
    _Content = Content
else:
    _Content = Text | SavedMedia


def _restore_media(event: "UserMessage | ToolResult") -> None:
    if SavedMedia in map(type, event.parts):
        parts: tuple[object, ...] = event.parts
        restored = (Media(*structs.astuple(it)) if isinstance(it, SavedMedia) else it for it in parts)
        structs.force_setattr(event, "parts", tuple(restored))


class _Timed(Record, frozen=True):
    """An event whose time, `at`, is left out of comparisons."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and _untimed(self) == _untimed(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(_untimed(self))


def _untimed(event: _Timed) -> tuple[object, ...]:
    return structs.astuple(structs.replace(event, at=None))


class SystemPrompt(_Timed, frozen=True, tag="system"):
    """The system prompt. After the conversation has begun, a new one is rendered as an instruction."""

    text: str
    at: float | None = None
    """When it was given, as on the next two events. Format version 1 has no times."""
    from_arm: bool = False
    """It is that of a `Split`'s arm, and stands in for the conversation's own."""


class Instruction(_Timed, frozen=True, tag="instruction"):
    text: str
    key: str = ""
    """It supersedes earlier instructions with this key."""
    at: float | None = None
    from_tool: bool = False
    """A handler gave it, so it goes into a fork along with the tools."""
    withdrawn: bool = False
    """The instruction with this key, whose text this repeats, no longer holds."""


class UserMessage(_Timed, frozen=True, tag="user"):
    parts: tuple[_Content, ...]
    at: float | None = None
    id: str | None = None
    """The caller's own id for it. The same words under another id are another message."""

    def __post_init__(self) -> None:
        _restore_media(self)


class ToolsChanged(Record, frozen=True, tag="tools"):
    """What the model may call from the next turn on. `offered` holds new and redefined tools."""

    offered: tuple[Definition, ...] = ()
    withdrawn: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Start:
    """The part of a baseline's tools and system prompt that its prompt starts with. By default that is all of them."""

    key: str
    """A digest of that part, which is the same in every conversation that has it."""
    tokens: int
    whole_tokens: int
    """Estimates for that part, and for all of the tools and system prompt."""
    is_shared: bool = False
    """It was chosen because other prompts start with it too."""
    own_tools: tuple[str, ...] = ()
    """The tools that are not in it. They go last in the list of tools."""
    is_late: bool = False
    """They go as a change with the first message instead."""
    cut: int | None = None
    """How many characters of the system prompt are in it, if not all. The rest is a second block."""
    is_instruction: bool = False
    """The rest goes as an instruction with the first message instead."""
    ttl: str | None = None
    """Its cache entry's lifetime, where that is longer than the history's."""


SystemPlace = Literal["top", "moved", "late"]
"""Where the system prompt stands. The last two are for a client's field that its provider puts after the history.

That field is "moved" into a message at the top, or stays "late", where each request has the latest prompt uncached.
"""


class Baseline(Record, frozen=True, tag="baseline"):
    """From here, this route declares the tools offered here, under these facts."""

    route: str
    issuer: str
    """Whose opaque state (signatures, encrypted reasoning) this route can read."""
    api: Api
    profile: Profile
    strategy: Strategy | Literal["auto"] = "auto"
    terms: Json = field(default_factory=dict)
    """The caller's choices that shaped `profile`. Other choices need another baseline."""
    replay_from: int = 0
    """Opaque state from before this position was rejected, and is not sent again."""
    betas: tuple[str, ...] = ()
    """The beta headers that the provider's own tools need."""
    cache_key: str | None = None
    """A digest of how the conversation opened. Its later baselines keep it, unless they share another start."""
    start: Start | None = None
    system_place: SystemPlace = "top"


class ModelTurn(Record, frozen=True, gc=False, tag="turn"):
    parts: tuple[ModelPart, ...]
    raw: tuple[Json, ...]
    """The provider's own content, which goes back untouched where it is valid."""
    baseline: int
    """The position of the baseline that the request was rendered under."""
    stop: Stop
    step: Step
    factors: Json = field(default_factory=dict)
    """The request's settings that are part of the provider's cache key."""
    waiting: bool = False
    """A tool that the provider runs has yet to give its result."""
    state: Json = field(default_factory=dict)
    """What the provider needs back beside the history, such as the id of a container."""
    effort: str = ""
    """The request's effort, where the route can change that in the history."""
    response_id: str | None = None
    """For the provider's cache diagnostics."""
    reworded: bool = False
    """The parts are as a client of the gateway sent the reply back, so there is no raw content."""

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if type(part) is ToolCall]

    @property
    def is_unfinished(self) -> bool:
        """The provider goes on with this turn in the next request."""
        return self.waiting or self.stop == "paused"


class CallMarked(Record, frozen=True, tag="call"):
    """A call moved on, short of its result."""

    call_id: str
    mark: Literal["needs_approval", "needs_result", "approved", "started"]


class CallEdited(Record, frozen=True, tag="edited"):
    """The caller replaced a waiting call's arguments. The turn stays as it was written, and the result tells of it."""

    call_id: str
    arguments: Json


class ChildPaused(Record, frozen=True, tag="child"):
    """A call waits for its child agent, which waits for the caller. `events` follow the first `shared` of this log."""

    call_id: str
    shared: int
    events: tuple["Event", ...]
    skipped: int = 0
    """How many of the child's events, held by this call's earlier `ChildPaused` events, come before these."""
    index: int = 0
    """Which of the call's children it is, in the order in which the handler made them."""
    answer: str | None = None
    """This child has finished, and the call waits for another."""


class ToolResult(Record, frozen=True, tag="result"):
    call_id: str
    parts: tuple[_Content, ...]
    status: Status

    def __post_init__(self) -> None:
        _restore_media(self)


class ChildCall(Record, frozen=True, tag="child_call"):
    """A call that a child agent made. It is logged before its handler starts, and again with its result."""

    parent_id: str
    """The call whose handler made the child, or empty if the application did."""
    call: ToolCall
    result: ToolResult | None = None


class Steered(Record, frozen=True, tag="steered"):
    """The user's words wait outside the history, until an `Included` names this position."""

    message: UserMessage


class Received(Record, frozen=True, tag="received"):
    """The next event came through a store's inbox. Storing this removes its row there, so it is logged only once."""

    number: int


class Included(Record, frozen=True, tag="included"):
    """The message at this position enters the history here. It has waited, or it has left and is tried again."""

    position: int


class Excluded(Record, frozen=True, tag="excluded"):
    """The messages, turns, results and summaries at these positions leave the prompt."""

    positions: tuple[int, ...]
    reason: Literal["rejected", "refused", "replaced", "unsent"]
    """The provider rejected them, the model refused them, a new answer replaced them, or no request could be made."""


class Withdrawn(Record, frozen=True, tag="withdrawn"):
    """Formats 1 and 2 only. What has come since the last turn that the model is shown leaves the prompt."""

    what: Literal["messages", "attachments", "results"]
    """The user's messages, the tool results, or the attachments of those results."""


class Retracted(Record, frozen=True, tag="retracted"):
    """Format 2 only. The turns at these positions leave the history, so that they can be asked for again."""

    turns: tuple[int, ...]
    undone: bool = False
    """No other reply came, so they are back."""


class Forked(Record, frozen=True, tag="forked"):
    """The events so far are copied from another conversation, whose later requests have kept some of them cached."""

    read_at: dict[int, float]
    """When each baseline's prefix was last read, by the baseline's position."""
    opening_read_at: dict[int, float]
    """The same for only its tools and system prompt."""
    at: float | None = None
    """When the other conversation's next turn began."""
    tokens: int = 0
    cost: Decimal | None = Decimal(0)
    """What the other conversation and its own parents had spent. It counts against this one's budget."""


class AttachmentsRefused(Record, frozen=True, tag="attachments_refused"):
    """One route cannot read these images or PDFs, so it gets a note in their place. Other routes still get them."""

    route: str
    digests: tuple[str, ...]


class Unsent(Record, frozen=True, tag="unsent"):
    """Format 2 only. The user's latest message is not in the history, and can be tried again."""

    message: UserMessage | None = None
    """None while its request is out. If nothing follows in the log, the worker died with the message."""


class Delivery(Record, frozen=True, tag="delivery"):
    """The latest turn was logged but never reached the caller, or the caller has now taken up that reply again."""

    lost: bool


class Compacted(Record, frozen=True, tag="compacted"):
    """`summary` stands for what entered the history before position `keep_from`."""

    summary: str
    keep_from: int
    task: int | None = None
    """Where a message entered that is kept although it is ahead of `keep_from`, since its reply is not finished."""
    later_tasks: tuple[int, ...] = ()
    """The same for that reply's other messages, such as steered words."""
    for_fallback: bool = False
    """Only a fallback's window called for it."""

    def covers(self, position: int) -> bool:
        return position < self.keep_from and position != self.task and position not in self.later_tasks


class CompactionAsked(Record, frozen=True, tag="compaction_asked"):
    """A handler wants a summary before the next request."""

    instructions: str = ""


@dataclass(frozen=True, slots=True)
class Choice:
    """What the caller wants of the tools that match a pattern."""

    pattern: str
    standing: Visibility | Literal["served", "suspended", "forbidden", "permitted"]
    """With "served", a server's own tools are offered, and no others of that prefix, until another choice matches them.

    The last two fence a child agent in, whatever else it chooses.
    """
    until: float | None = None


class ToolsChosen(Record, frozen=True, tag="chosen"):
    """The caller's wishes, which outlast an outage, a suspension or a withheld permission."""

    choices: tuple[Choice, ...]


class Configured(Record, frozen=True, tag="configured"):
    """Where requests go from here and with which settings, less anything secret."""

    route: Json
    settings: Json


class Spent(Record, frozen=True, tag="spent"):
    """A request made for this conversation that is no turn of it: a child's, a summary, or one that was abandoned."""

    step: Step
    renews: int | None = None
    """For a refresh of the cache, the position of the turn whose prompt it sent again."""


class RefreshBegun(Record, frozen=True, tag="refresh"):
    """A worker is about to send the prompt of the turn at this position again. If no `Spent` follows, that failed."""

    turn: int


class Assigned(Record, frozen=True, tag="assigned"):
    """The arm of a `Split` that the conversation is on."""

    split: str
    name: str
    unit: str
    """A digest of the key that chose the arm, since the key may be personal."""
    shares: dict[str, float]


class ToolsHanded(Record, frozen=True, tag="handed"):
    """The tools that a child was given and that its parent does not have. Their handlers die with the process."""

    names: tuple[str, ...]


class ClientSystem(Record, frozen=True, tag="client_system"):
    """The system prompt that follows in the log, as a client of the gateway wrote it."""

    field: Any
    """The value of the API's field for it, where it has one."""
    messages: list[Json]


@dataclass(frozen=True, slots=True)
class DirectRequest:
    """What a client's request would have left in the provider's cache without the gateway."""

    tools: str
    system: str
    """Both are digests."""
    tokens: int
    at: float


class ClientReply(Record, frozen=True, tag="client_reply"):
    """Ends each reply of the gateway, with what it needs to recognise the conversation and go on with it."""

    as_written: bool = False
    """The client got the provider's reply unchanged."""
    hidden: tuple[int, ...] = ()
    """The indexes of the calls that the gateway answered itself."""
    direct: DirectRequest | None = None
    tools: int = 0
    """The fingerprint of all the tools that the log has offered."""
    proofs: tuple[str, ...] = ()
    """Digests of ids and signatures that only this conversation was given."""
    wordings: tuple[list[Any], ...] = ()
    """A digest of the text of each turn since the last reply."""
    unmanaged: tuple[str, ...] = ()
    """The names of tools that were sent as the client wrote them."""
    items: tuple[Json, ...] = ()
    """The items that a later request may name by their id in place of repeating them."""

    # The other fields are for a reply that the provider stores, which a later request may name in place of a history.
    id: str | None = None
    calls: tuple[str, ...] = ()
    """The ids by which the client knows the calls."""
    changes: tuple[str, ...] = ()
    """The tools that the client's own history has added or withdrawn."""
    opening_text: str = ""
    foreign: tuple[str, ...] = ("a stored reply that this process has no record of",)
    """What the stored history holds that no other API can be given."""
    adrift: bool = True
    """The provider holds a start of the conversation that the log does not."""
    stored_tools: tuple[str, ...] = ()
    """The wire names of tools that this unknown start has turned out to declare."""


class Note(Record, frozen=True, tag="note"):
    """A fact about the conversation, such as a score or a failure. No prompt shows it."""

    kind: str
    data: Json


Event = (
    SystemPrompt
    | Instruction
    | UserMessage
    | ToolsChanged
    | Baseline
    | ModelTurn
    | CallMarked
    | CallEdited
    | ChildPaused
    | ChildCall
    | Steered
    | Received
    | ToolResult
    | Included
    | Excluded
    | Withdrawn
    | Retracted
    | Forked
    | AttachmentsRefused
    | Unsent
    | Delivery
    | Compacted
    | CompactionAsked
    | ToolsChosen
    | Configured
    | Spent
    | RefreshBegun
    | Assigned
    | ToolsHanded
    | ClientSystem
    | ClientReply
    | Note
)
