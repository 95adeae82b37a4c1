"""The events of the log. They are stored by field name, so a field may be added but never renamed."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Discriminator

from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.steps import Step, Strategy
from toolshift_adapters.transcript.values import Content, Definition, ModelPart, Status, Stop, ToolCall
from toolshift_capabilities import Api, Profile

Visibility = Literal["offered", "searchable", "hidden"]


@dataclass(frozen=True, slots=True)
class SystemPrompt:
    """The system prompt. After the conversation has begun, a new one is rendered as an instruction."""

    text: str
    type: Literal["system"] = "system"


@dataclass(frozen=True, slots=True)
class Instruction:
    text: str
    key: str = ""
    """It supersedes earlier instructions with this key."""
    type: Literal["instruction"] = "instruction"


@dataclass(frozen=True, slots=True)
class UserMessage:
    parts: tuple[Content, ...]
    type: Literal["user"] = "user"


@dataclass(frozen=True, slots=True)
class ToolsChanged:
    """What the model may call from the next turn on. `offered` holds new and redefined tools."""

    offered: tuple[Definition, ...] = ()
    withdrawn: tuple[str, ...] = ()
    type: Literal["tools"] = "tools"


@dataclass(frozen=True, slots=True)
class Baseline:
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
    type: Literal["baseline"] = "baseline"


@dataclass(frozen=True, slots=True)
class ModelTurn:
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
    type: Literal["turn"] = "turn"

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


@dataclass(frozen=True, slots=True)
class CallMarked:
    """A call moved on, short of its result."""

    call_id: str
    mark: Literal["needs_approval", "needs_result", "approved", "started"]
    type: Literal["call"] = "call"


@dataclass(frozen=True, slots=True)
class ChildPaused:
    """A call waits for its child agent, which waits for the caller. `events` follow the first `shared` of this log."""

    call_id: str
    shared: int
    events: tuple["Event", ...]
    skipped: int = 0
    """How many of the child's events, held by this call's earlier `ChildPaused` events, come before these."""
    type: Literal["child"] = "child"


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    parts: tuple[Content, ...]
    status: Status
    type: Literal["result"] = "result"


@dataclass(frozen=True, slots=True)
class Withdrawn:
    """The provider will not take something that has come since the last turn with content, so it is left out."""

    what: Literal["messages", "attachments", "results"]
    """The user's messages or the tool results. Format version 1 also withdrew the attachments of those results."""
    type: Literal["withdrawn"] = "withdrawn"


@dataclass(frozen=True, slots=True)
class AttachmentsRefused:
    """One route cannot read these images or PDFs, so it gets a note in their place. Other routes still get them."""

    route: str
    digests: tuple[str, ...]
    type: Literal["attachments_refused"] = "attachments_refused"


@dataclass(frozen=True, slots=True)
class Unsent:
    """The user's latest message is not in the history. `send()` with no message tries it again."""

    message: UserMessage | None = None
    """None while its request is out. If nothing follows in the log, the worker died with the message."""
    type: Literal["unsent"] = "unsent"


@dataclass(frozen=True, slots=True)
class Delivery:
    """The latest turn was logged but never reached the caller, or it has now reached them after all."""

    lost: bool
    type: Literal["delivery"] = "delivery"


@dataclass(frozen=True, slots=True)
class Compacted:
    """`summary` stands for the turns before position `keep_from`."""

    summary: str
    keep_from: int
    task: int | None = None
    """The position of a user message ahead of `keep_from` that is kept, since the reply to it is not finished."""
    type: Literal["compacted"] = "compacted"


@dataclass(frozen=True, slots=True)
class Choice:
    """What the caller wants of the tools that match a pattern."""

    pattern: str
    standing: Visibility | Literal["served", "suspended", "forbidden", "permitted"]
    """With "served", a server's own tools are offered, and no others of that prefix, until another choice matches them.

    The last two fence a child agent in, whatever else it chooses.
    """
    until: float | None = None


@dataclass(frozen=True, slots=True)
class ToolsChosen:
    """The caller's wishes, which outlast an outage, a suspension or a withheld permission."""

    choices: tuple[Choice, ...]
    type: Literal["chosen"] = "chosen"


@dataclass(frozen=True, slots=True)
class Configured:
    """Where requests go from here and with which settings, less anything secret."""

    route: Json
    settings: Json
    type: Literal["configured"] = "configured"


@dataclass(frozen=True, slots=True)
class Spent:
    """A request made for this conversation that is no turn of it: a child's, a summary, or one that was abandoned."""

    step: Step
    type: Literal["spent"] = "spent"


@dataclass(frozen=True, slots=True)
class Note:
    """A fact for reports, such as an experiment's arm or a score. The model never sees it."""

    kind: str
    data: Json
    type: Literal["note"] = "note"


Event = Annotated[
    SystemPrompt
    | Instruction
    | UserMessage
    | ToolsChanged
    | Baseline
    | ModelTurn
    | CallMarked
    | ChildPaused
    | ToolResult
    | Withdrawn
    | AttachmentsRefused
    | Unsent
    | Delivery
    | Compacted
    | ToolsChosen
    | Configured
    | Spent
    | Note,
    Discriminator("type"),
]
