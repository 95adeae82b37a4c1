"""What a conversation gives back: calls, messages, replies and previews."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from pydantic_core import from_json, to_json

from toolshift_adapters.catalog import wire_for
from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.events import Instruction, ModelTurn, SystemPrompt, UserMessage
from toolshift_adapters.transcript.log import CallState, Log
from toolshift_adapters.transcript.steps import Change, Reason, Step
from toolshift_adapters.transcript.values import Media, Status, Thought, Usage, text_of

Ending = Literal["end", "pending", "max_steps", "budget", "max_tokens", "refusal", "malformed", "incomplete", "empty"]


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


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    stop: Ending
    calls: list[Call] = field(default_factory=list)
    pending: list[Call] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list, repr=False)
    output: Any = None
    arm: str | None = None

    @property
    def usage(self) -> Usage:
        return sum((step.usage for step in self.steps), Usage())

    @property
    def cost(self) -> Decimal | None:
        """The reported usage at list prices, in US dollars. None if a route has no price."""
        return total_cost(step.cost for step in self.steps)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Preview:
    """What the next request would be. Tokens and cost are estimates, and cover its input."""

    route: str
    body: Json = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    changes: list[Change]
    cache_kept: bool
    """Nothing that the cache holds would be lost."""
    reasons: list[Reason]
    tokens: int
    cached_tokens: int
    cost: Decimal | None

    def __str__(self) -> str:
        price = "no price known" if self.cost is None else f"${self.cost:.4f}"
        verdict = "cache kept" if self.cache_kept else "cache lost"
        estimate = f"{self.tokens:,} tokens, {self.cached_tokens:,} cached, {price}"
        return "\n".join(
            [
                f"{self.route}: {verdict}. Estimated input: {estimate}.",
                *(f"  {change.kind} {change.tool}: {change.strategy}" for change in self.changes),
                *(f"  {reason}" for reason in self.reasons),
            ]
        )


def own_copy(value: Json) -> Json:
    """The log's values are shared with later requests, so callers and handlers get copies."""
    copied: Json = from_json(to_json(value))
    return copied


def total_cost(costs: Iterable[Decimal | None]) -> Decimal | None:
    known = list(costs)
    return None if None in known else sum(filter(None, known), Decimal(0))


def needs_of(state: CallState) -> Literal["approval", "result"] | None:
    if "needs_result" in state.marks:
        return "result"
    return "approval" if "needs_approval" in state.marks and "approved" not in state.marks else None


def messages_of(log: Log) -> list[Message]:
    messages = []
    for event in log.events:
        match event:
            case SystemPrompt() | Instruction():
                messages.append(Message("system", event.text))
            case UserMessage():
                media = tuple(part for part in event.parts if isinstance(part, Media))
                messages.append(Message("user", text_of(event.parts, "\n"), media=media))
            case ModelTurn():
                media = tuple(wire_for(log.baseline_at(event.baseline).api).dialect.hosting.images(event.raw))
                calls = tuple(Call.of(log.calls[call.id]) for call in event.calls)
                thinking = "\n".join(part.text for part in event.parts if isinstance(part, Thought))
                if event.parts or media:
                    messages.append(Message("assistant", text_of(event.parts), calls, media, thinking))
    return messages
