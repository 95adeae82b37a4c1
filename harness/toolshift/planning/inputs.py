"""All that planning knows. A conversation and the gateway each build one of these for every request."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal

from pydantic import BaseModel

from toolshift.planning.opening_table import FollowUp
from toolshift.planning.openings import Openings
from toolshift.routing.route import Route
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.renderer import Renderer
from toolshift_adapters.lowering.strategies import Preference
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.planning_wire import PlanningWire
from toolshift_adapters.transcript.events import Event, UserMessage
from toolshift_adapters.transcript.history import Entry, History
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.values import Definition
from toolshift_adapters.wire import Effort
from toolshift_capabilities import Api, Profile


@dataclass
class Offer:
    """The tools that one route is offered. A subclass adds the provider's own tools."""

    definitions: dict[str, Definition]
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each tool that the application offers cannot be used on this route."""
    search: str | None = None
    """The style of the provider's tool search, where that is used in place of ours."""

    def warn(self) -> None:
        """Tells the application of the tools that are left out."""

    def betas(self) -> tuple[str, ...]:
        """The beta headers that the tools need."""
        return ()

    def secrets(self, table: ToolTable) -> Json | None:
        """The value of each placeholder in the table's definitions, or None if one of them is no longer known."""
        return {}


@dataclass(frozen=True, slots=True)
class PlanInput:
    id: str
    log: Log
    renderers: dict[int, Renderer]
    """A cache of what has been rendered, which the owner of the log keeps from one request to the next."""
    offer: Callable[[Route, Profile], Offer]
    clock: Callable[[], float]
    message: UserMessage | None = None
    """A message that is not in the log: a gateway client's, a preview's, or the request for a summary."""
    strategy: Preference = "auto"
    tool_choice: str = "auto"
    max_tokens: int | None = None
    effort: Effort | None = None
    parallel_calls: bool = True
    output: type[BaseModel] | None = None
    wire: Callable[[Route], PlanningWire] = attrgetter("wire")
    """The gateway gives a wire that carries its client's request."""
    deps: Any = None
    """For routing functions."""
    is_restored: bool = False
    """The log came from storage, so it may be damaged."""
    drops_attachments: bool = False
    """An attachment of the history that a route refuses is left out, and the request is sent again."""
    needs_usage: bool = False
    """A limit depends on usage, so it is estimated where a server reports none."""
    can_rebase: bool = True
    """The log holds the whole history, so it can be sent anew."""
    stored_on: Api | None = None
    """The API on which the provider stores this request, so that a client can go on from it by its id."""
    follow_up: FollowUp | None = None
    """How the client goes on from an earlier reply, on an API that stores replies."""
    names_tools: bool = False
    """The client's request lists the tools that may be called."""
    system_on_top: bool = False
    """A new system prompt may be appended only on a route where later system text has full weight."""
    openings: Openings = field(default_factory=Openings)
    """What other conversations have shown of each cache."""
    skips_markers: Literal["in_time", "at_once", "never"] = "in_time"
    """When a first request may go without cache markers, where conversations seldom have a second."""
    ahead: tuple[Event, ...] = ()
    """Events that come before `message`. Both are logged only together with the answer."""
    compact_at: int | None = None
    """A prompt of this many tokens is to be summarised."""
    is_last: bool = False
    """No request will extend this one, as after the request for a summary."""

    def history(self) -> History:
        """What the request is to hold."""
        return self.log.history.after([*self.ahead, self.message] if self.message else self.ahead)

    def new_message(self) -> Entry | None:
        """The latest unanswered message that was sent and not steered."""
        return next((entry for entry in reversed(self.history().unanswered()) if not entry.is_steered), None)
