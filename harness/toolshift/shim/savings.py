"""An estimate of what the same request would have cost without the shim."""

from collections.abc import Sequence

from toolshift.conversation.verdict import as_usage
from toolshift.routing.route import Route
from toolshift.shim.memory import SAVINGS
from toolshift_adapters.transcript.events import Note
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.transcript.values import Usage


def savings(route: Route, steps: Sequence[Step], *, would_miss: bool, would_cache: bool) -> Note:
    """Negative where the shim cost more: a first cache write, or a round that the application never saw."""
    first, *others = steps
    usage = first.usage
    alone = usage
    if not would_cache:
        alone = Usage(input=usage.prompt, output=usage.output)
    elif would_miss:
        alone = as_usage(route, usage.prompt) + Usage(output=usage.output)
    costs = [step.cost for step in (first, *others)]
    without = first.cost if alone is usage else route.cost(alone)
    saved = None if without is None or None in costs else without - sum(filter(None, costs))
    tokens = usage.cache_read - alone.cache_read
    return Note(SAVINGS, {"saved": None if saved is None else f"{saved:f}", "saved_tokens": tokens})
