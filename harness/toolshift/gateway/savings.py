"""An estimate of what the same request would have cost without the shim."""

from collections.abc import Sequence

from toolshift.gateway.memory import SAVINGS
from toolshift.planning.verdict import as_usage
from toolshift.routing.route import Route
from toolshift_adapters.transcript.events import Note
from toolshift_adapters.transcript.steps import Step, total_cost
from toolshift_adapters.transcript.values import Usage
from toolshift_adapters.wire import Pass


def savings(
    route: Route, steps: Sequence[Step], passes: Sequence[Pass], *, would_miss: bool, would_cache: bool
) -> Note:
    """Negative where the shim cost more: a first cache write, or a round that the application never saw.

    `passes` are the runs of a model in the first step, which is the one that the application asked for.
    """
    replies = [it for it in passes if not it.aside]
    # After a miss, the later runs read what the first one wrote.
    changed = replies if not would_cache else replies[:1] if would_miss else []

    def alone(usage: Usage) -> Usage:
        return (as_usage(route, usage.prompt) if would_cache else Usage(usage.prompt)) + Usage(output=usage.output)

    without = total_cost(route.cost(alone(it.usage), it.model) for it in changed)
    paid = total_cost([*(route.cost(it.usage, it.model) for it in changed), *(step.cost for step in steps[1:])])
    saved = None if without is None or paid is None or steps[0].cost is None else f"{without - paid:f}"
    return Note(SAVINGS, {"saved": saved, "saved_tokens": sum(it.usage.cache_read for it in changed)})
