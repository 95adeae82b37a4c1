"""What a test can tell the simulated model to do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

from .view import View


class ScriptError(AssertionError):
    """The script asked for something that no model could do with the request it was given."""


@dataclass(frozen=True)
class Use:
    """One tool call, named as the tool's author named it.

    `force` makes the call by exactly this name, whether or not the model was offered it. `raw` is the argument text
    as the model writes it, for malformed JSON. For a tool that the provider runs, `result` is what it returns, and
    `wait` leaves it unanswered until the next request.
    """

    name: str
    arguments: Mapping[str, Any] | None = None
    _: KW_ONLY
    force: bool = False
    raw: str | None = None
    result: str = "Done."
    wait: bool = False


@dataclass(frozen=True)
class Search:
    """One use of the provider's hosted tool search. What it finds can be called later in the same turn."""

    query: str
    limit: int = 5


@dataclass(frozen=True)
class Unknown:
    """A block of a type that no client has heard of."""

    type: str = "hologram"


Part: TypeAlias = str | Use | Search | Unknown


class Turn:
    """A whole model turn. With no parts it is an empty reply.

    `thinking` is the reasoning text, `False` for none, or `None` to do as the model would. `stop` is `"refusal"`,
    `"max_tokens"` (which cuts off a final call), `"pause_turn"`, `"malformed_call"`, or any stop reason in the
    provider's own spelling. `delay` is real seconds before the response, or before each event of a stream.
    """

    def __init__(
        self,
        *parts: Part,
        thinking: str | Literal[False] | None = None,
        redacted: bool = False,
        stop: str | None = None,
        delay: float = 0.0,
    ) -> None:
        self.parts = parts
        self.thinking = thinking
        self.redacted = redacted
        self.stop = stop
        self.delay = delay


@dataclass(frozen=True)
class Fail:
    """A request that goes wrong.

    With a `status` it is that HTTP error in the provider's shape; without one the connection drops, after `stall`
    real seconds of silence. `after` lets that many events of `turn` through first, and the error then comes as an
    event; `clean` ends such a stream properly, only too early. SDKs are told not to retry unless `retry` is set or
    `retry_after` gives a wait in seconds.
    """

    status: int | None = None
    message: str | None = None
    _: KW_ONLY
    code: str | None = None
    after: int | None = None
    stall: float = 0.0
    clean: bool = False
    turn: Turn | Part | Sequence[Part] = "This reply is long enough to be cut off before it reaches its end."
    retry: bool = False
    retry_after: float | None = None


ScriptItem: TypeAlias = "Turn | Fail | Part | Sequence[Part] | Script"
Script: TypeAlias = Callable[[View], "ScriptItem | None"]


def as_turn(item: object) -> Turn:
    if isinstance(item, Turn):
        return item
    parts = item if isinstance(item, list | tuple) else [item]
    for part in parts:
        if not isinstance(part, Part):
            raise ScriptError(f"A turn is text, Use, Search, a list of those, Turn or Fail, not {part!r}.")
    return Turn(*parts)
