"""What a handler can reach of its conversation."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from toolshift.conversation.facade import Conversation
    from toolshift.routing.routers import RouteLike
    from toolshift.tools.state import Selector
    from toolshift.tools.toolset import ToolSet


class ChildFactory(Protocol):
    def __call__(
        self,
        *,
        only: "Iterable[Selector] | None" = None,
        remove: "Iterable[Selector]" = (),
        route: "RouteLike | None" = None,
        fresh: bool = False,
        system: str | None = None,
    ) -> "Conversation": ...


class Instruct(Protocol):
    def __call__(self, text: str, *, key: str = "") -> None: ...


@dataclass(frozen=True, slots=True)
class Context:
    """Annotate a handler's parameter with it. The model is not told of that parameter."""

    tools: "ToolSet"
    """The conversation's own set. A change shows in the very next request."""
    deps: Any
    call_id: str
    """Unique to this call, and the same after a restore: fit to be an idempotency key."""
    child: ChildFactory = field(repr=False)
    """Starts a sub-agent, as `Conversation.child` does."""
    instruct: Instruct = field(repr=False)
    """Adds system text, as `Conversation.instruct` does. Text that is already in force is not sent again."""
