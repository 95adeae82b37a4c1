"""The calls and messages of a log, as an application sees them."""

import hashlib
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from pydantic_core import from_json, to_json

from toolshift_adapters.api import hosting_for
from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.events import Forked, Instruction, ModelTurn, SystemPrompt, UserMessage
from toolshift_adapters.transcript.log import CallState, Log
from toolshift_adapters.transcript.values import Media, Status, Thought, text_of

MessageEvent = SystemPrompt | Instruction | UserMessage | ModelTurn


class _Raised:
    """The exception is no dataclass field, so nothing that copies or serialises a call can pass its text on."""

    __slots__ = ("_error",)

    @property
    def error(self) -> Exception | None:
        """The unexpected exception that the handler raised, in the process where it ran."""
        return getattr(self, "_error", None)


@dataclass(frozen=True, slots=True)
class Call(_Raised):
    """A call to a real tool, never a wire name or the dispatcher."""

    id: str
    name: str
    arguments: Json
    result: str | None = None
    status: Status | Literal["pending"] = "pending"
    media: tuple[Media, ...] = field(default=(), repr=False)
    needs: Literal["approval", "result"] | None = None
    """What a pending call is waiting for from the caller."""

    @classmethod
    def of(cls, state: CallState) -> "Call":
        call, result = state.call, state.result
        arguments = own_copy(call.arguments)
        if result is None:
            return cls(call.id, call.name, arguments, needs=needs_of(state))
        media = tuple(part for part in result.parts if isinstance(part, Media))
        made = cls(call.id, call.name, arguments, text_of(result.parts, "\n"), result.status, media)
        object.__setattr__(made, "_error", state.error)
        return made


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant"]
    text: str
    calls: tuple[Call, ...] = ()
    """An assistant's calls, each with its result."""
    media: tuple[Media, ...] = field(default=(), repr=False)
    thinking: str = field(default="", repr=False)
    id: str = field(default="", compare=False)
    """The same after a restore, and in a fork."""
    at: float | None = field(default=None, compare=False)
    """In seconds since the epoch. For an assistant's message, it is when the request began."""


def own_copy(value: Json) -> Json:
    """The log's values are shared with later requests, so callers and handlers get copies."""
    copied: Json = from_json(to_json(value))
    return copied


def needs_of(state: CallState) -> Literal["approval", "result"] | None:
    if "needs_result" in state.marks:
        return "result"
    return "approval" if "needs_approval" in state.marks and "approved" not in state.marks else None


def history_of(log: Log) -> Iterator[tuple[int, MessageEvent]]:
    """The events that are messages, with their positions."""
    for position, event in enumerate(log.events):
        if isinstance(event, MessageEvent) and position not in log.retracted:
            yield position, event


def message_id(position: int, event: MessageEvent) -> str:
    """A fork keeps positions, so the time and the words tell its own messages from those that its parent went on to."""
    text = event.text if isinstance(event, SystemPrompt | Instruction) else text_of(event.parts)
    when = (float(event.step.at), float(event.step.seconds)) if isinstance(event, ModelTurn) else float(event.at or 0)
    return f"msg_{hashlib.sha256(to_json([position, when, text], inf_nan_mode='null')).hexdigest()[:24]}"


def messages_of(log: Log) -> list[Message]:
    messages: list[Message] = []
    starts = (
        (at, it if isinstance(it, Forked) else it.step)
        for at, it in enumerate(log.events)
        if isinstance(it, Forked | ModelTurn)
    )
    times = [(position, start.at) for position, start in starts if start.at is not None]

    def time_near(position: int, *, following: bool) -> float | None:
        """Format version 1 has times only for requests."""
        index = bisect(times, (position,)) - (not following)
        return times[max(0, min(index, len(times) - 1))][1] if times else None

    for position, event in history_of(log):
        id = message_id(position, event)
        if isinstance(event, ModelTurn):
            media = tuple(hosting_for(log.baseline_at(event.baseline).api).images(event.raw))
            calls = tuple(Call.of(log.calls[call.id]) for call in event.calls)
            thinking = "\n".join(part.text for part in event.parts if isinstance(part, Thought))
            if event.parts or media:
                messages.append(Message("assistant", text_of(event.parts), calls, media, thinking, id, event.step.at))
            continue
        at = time_near(position, following=isinstance(event, UserMessage)) if event.at is None else event.at
        if isinstance(event, UserMessage):
            media = tuple(part for part in event.parts if isinstance(part, Media))
            messages.append(Message("user", text_of(event.parts, "\n"), media=media, id=id, at=at))
        else:
            if isinstance(event, SystemPrompt) and event.from_arm and len(messages) == 1:
                # The conversation's own system prompt was never sent.
                messages.clear()
            messages.append(Message("system", event.text, id=id, at=at))
    return messages
