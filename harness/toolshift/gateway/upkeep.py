"""When the definitions that an application has dropped or replaced are no longer worth keeping in the prefix."""

from dataclasses import dataclass
from typing import NamedTuple

from toolshift.planning import verdict
from toolshift.routing.route import Route
from toolshift_adapters.inbound.wires import RequestContext
from toolshift_adapters.transcript.events import Event, ModelTurn, ToolsChanged
from toolshift_adapters.transcript.log import apply_change
from toolshift_adapters.transcript.steps import Reason
from toolshift_adapters.transcript.values import Definition, Usage

_USUAL_READS_PER_MISS = 10
_PRICED_TOKENS = 10_000
_REMEDY = "Keep what changes in every request out of the tools' definitions."
_COSTLY = Reason("dead_tools", "The tool list is sent again, since old definitions had cost more than a miss", _REMEDY)
_TOO_LONG = Reason("overflow", "The tool list is sent again, since old definitions filled the context", _REMEDY)


class _Dead(NamedTuple):
    """Estimated tokens."""

    now: int
    carried: int
    """Added up over the requests that were answered."""
    live: int
    """The rest of the last of those requests."""


@dataclass(slots=True)
class Upkeep:
    context: RequestContext
    overflowed: bool = False
    can_shrink: bool = False
    """Whether a new baseline would make the request that was last prepared smaller."""

    def why_rebase(self, route: Route, events: list[Event], position: int) -> Reason | None:
        inbound = self.context.inbound
        # A stored chain that the log does not hold in full cannot be sent anew.
        if (inbound.previous and self.context.only_at_provider) or not (dead := _dead(events, position)).now:
            return None
        if self.overflowed:
            return _TOO_LONG
        worth = dead.carried / _reads_per_miss(route)
        if worth > dead.live and worth > verdict.estimate_tokens(inbound.body):
            return _COSTLY
        self.can_shrink = True
        return None


def _reads_per_miss(route: Route) -> float:
    """How often a token can be read from the cache for what it costs to miss it once."""
    read = route.cost(Usage(cache_read=_PRICED_TOKENS))
    missed = route.cost(verdict.as_usage(route, _PRICED_TOKENS))
    return float((missed - read) / read) if read and missed and missed > read else _USUAL_READS_PER_MISS


def _dead(events: list[Event], position: int) -> _Dead:
    offered: dict[str, Definition] = {}
    for event in events[:position]:
        if isinstance(event, ToolsChanged):
            apply_change(offered, event)
    declared, now, carried, live = dict(offered), 0, 0, 0
    for event in events[position:]:
        if isinstance(event, ToolsChanged):
            changed = (*event.withdrawn, *(tool.name for tool in event.offered))
            now += sum(_tokens(offered[name]) for name in changed if name in offered)
            # One that comes back as it was first declared is in use again.
            now -= sum(_tokens(tool) for tool in event.offered if declared.get(tool.name) == tool)
            apply_change(offered, event)
        elif isinstance(event, ModelTurn) and event.baseline == position:
            carried, live = carried + now, event.step.usage.prompt - now
    return _Dead(now, carried, live)


def _tokens(tool: Definition) -> int:
    return verdict.estimate_tokens((tool.name, tool.description, tool.parameters))
