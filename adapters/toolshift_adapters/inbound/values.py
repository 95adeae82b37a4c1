"""A caller's request, read. Each piece keeps both its meaning and the JSON that the caller wrote."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.values import Content, Definition, Text, ToolCall
from toolshift_adapters.wire import Effort
from toolshift_capabilities import ToolshiftError


class Unreadable(ToolshiftError):
    """The request cannot be followed, so it can only be passed on as it is."""


class Passthrough(NamedTuple):
    """Which of the caller's own mechanisms every route takes as written. The others are read, and lowered afresh."""

    api: bool = False
    system_messages: bool = False
    hosted_search: bool = False


class ClientSettings(NamedTuple):
    """What a request asks of the reply, in terms that every API has."""

    max_tokens: int | None = None
    effort: Effort | None = None
    parallel_calls: bool = True
    schema: Json | None = None
    any_json: bool = False
    shows_thoughts: bool = False


class ClientResult(NamedTuple):
    call_id: str
    name: str
    parts: tuple[Content, ...]
    is_error: bool = False


@dataclass(slots=True)
class Gap:
    """All that stands between two model turns."""

    raw: list[Json] = field(default_factory=list)
    """The caller's messages, less the tool changes and instructions that are lowered afresh."""
    results: list[ClientResult] = field(default_factory=list)
    said: list[Content] = field(default_factory=list)
    instructions: list[str] = field(default_factory=list)
    opaque: list[Json] = field(default_factory=list)
    """What has no neutral form."""


@dataclass(slots=True)
class ClientTurn:
    """A model turn, as the caller holds it."""

    raw: list[Json] = field(default_factory=list)
    parts: list[Text | ToolCall] = field(default_factory=list)
    blocks: list[Json] = field(default_factory=list)
    """Its content, on an API where a later reply can continue it."""

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    def answers_in(self, gap: Gap) -> list[int | None]:
        """For each call, the index of its result: by id, or else by name and order."""
        by_id = {result.call_id: index for index, result in reversed(list(enumerate(gap.results))) if result.call_id}
        found = [by_id.pop(call.wire_id, None) for call in self.calls]
        if None not in found:
            return found
        spare: dict[str, list[int]] = {}
        for index in sorted(set(range(len(gap.results))).difference(found), reverse=True):
            spare.setdefault(gap.results[index].name, []).append(index)
        return [
            spare[call.name].pop() if index is None and spare.get(call.name) else index
            for call, index in zip(self.calls, found, strict=True)
        ]


@dataclass
class ClientRequest:
    body: Json
    settings: ClientSettings = field(default_factory=ClientSettings)
    system: str = ""
    opening: list[Json] = field(default_factory=list)
    """The leading messages that are part of the system prompt."""
    opening_text: str = ""
    gaps: list[Gap] = field(default_factory=lambda: [Gap()])
    """One more than there are turns."""
    turns: list[ClientTurn] = field(default_factory=list)
    tail: ClientTurn | None = None
    """A last model turn that the reply is to continue: a prefill, or a paused turn."""
    previous: str | None = None
    """The stored reply that this request follows, in place of a history."""

    listed: dict[str, Definition] = field(default_factory=dict)
    """The function tools that the request's own list offers."""
    deferred: dict[str, Definition] = field(default_factory=dict)
    changes: dict[str, Definition | None] = field(default_factory=dict)
    """What the history adds to the list, or withdraws from it."""
    unmanaged: list[Json] = field(default_factory=list)
    """The provider's own tools, and those that its search loads. They are sent as written."""
    has_unmanaged_changes: bool = False
    choice: str = "auto"
    """"auto", "none", "required", a tool's name, or "" for any other choice."""
    forces: bool = False
    allowed: list[str] | None = None

    markers: list[Json] = field(default_factory=list)
    """The caller's cache markers."""
    foreign: list[str] = field(default_factory=list)
    """What no other API can be given."""
    ignored: set[str] = field(default_factory=set)
    """Hints and labels that another API is not given."""

    @cached_property
    def unmanaged_names(self) -> set[str]:
        return {name for entry in self.unmanaged if isinstance(name := entry.get("name"), str)}
