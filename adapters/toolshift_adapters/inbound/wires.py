"""What the gateway's two wires share. One sends a client's request on as written, and the other translates it."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from toolshift_adapters.errors import Unsupported
from toolshift_adapters.inbound.codec import InboundCodec
from toolshift_adapters.inbound.splice import AlignedTurn
from toolshift_adapters.inbound.values import ClientRequest
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.wire import DecodedResponse, StreamAccumulator, Wire
from toolshift_capabilities import Profile

_MOST_NAMED = 5


@dataclass(slots=True)
class RequestContext:
    """A client's request, and how its history corresponds to the log."""

    codec: InboundCodec
    inbound: ClientRequest
    headers: Mapping[str, str]
    declares_tools: bool = True
    aligned_turns: Sequence[AlignedTurn] = ()
    """One for the messages before the first turn, and one for each logged turn."""
    openings: Mapping[str, Json] = field(default_factory=dict)
    """The client's JSON for each system prompt, by its text. The baseline's prompt may be older than the request's."""
    previous: str | None = None
    """The provider's id of the stored reply that the request follows."""
    follows: int = 0
    """The index in `aligned_turns` of that reply."""
    only_at_provider: Sequence[str] = ()
    """A description of what the provider's stored replies hold and the log does not."""
    stored_tools: frozenset[str] = frozenset()
    """The wire names of tools that those replies declare, and that the provider would refuse in the list as well."""
    logged: int = 0
    """How many events the log holds."""


class GatewayWire:
    """The base of a `PlanningWire` that carries one client's request over a route's own `Wire`.

    It is made for that request alone, and only reads its context. What a request goes without is in `Request.ignored`.
    A renderer outlives the request, so a `message_encoder` must not hold this object, with the client's key and body.
    """

    def __init__(self, inner: Wire, context: RequestContext) -> None:
        self._inner, self._context = inner, context
        self._codec, self._inbound = context.codec, context.inbound
        self.dialect = inner.dialect

    def late_system(self, profile: Profile) -> str:
        return ""

    def read(self, response: Json) -> DecodedResponse:
        return self._inner.read(response)

    def accumulator(self) -> StreamAccumulator:
        return self._inner.accumulator()

    def _tool_facts(self) -> Json:
        return {} if self._context.declares_tools else {"tools": "no"}

    def _check_tools_left(self, missing: Set[str], table: ToolTable) -> None:
        """Refuses a request that has no tool but the `missing` ones, since its answer would pass for their work."""
        if missing and self._inbound.choice != "none" and all(row.withdrawn for row in table.rows.values()):
            tools = ", ".join(sorted(missing))
            problem = f"{tools}, which this route cannot run as asked, and without which no tool is left"
            refuse([problem], table.baseline.route)


def refuse(problems: Iterable[str], route: str) -> None:
    """Raises if there is anything that the route cannot be given, and that the request cannot do without."""
    if named := list(dict.fromkeys(problems)):
        more = f"; and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
        listed = "; ".join(problem[:200] for problem in named[:_MOST_NAMED])
        raise Unsupported(f"Cannot carry this to {route}: {listed}{more}. Leave it out, or stay on the same API.")
