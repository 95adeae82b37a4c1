"""Settings and padding for requests that are sent only to measure something."""

import random
from typing import cast

from toolshift.routing.route import Route
from toolshift_adapters.wire import Effort


def lowest_effort(route: Route) -> Effort | None:
    """The cheapest reasoning effort. It is None if the levels are unknown, since the server may reject the setting."""
    return cast(Effort | None, next(iter(route.capabilities.profile.efforts), None))


def filler(tokens: int) -> str:
    """At least that many tokens, of text that no earlier request has cached."""
    crates = (f"Crate {random.randrange(100, 1_000)} is on shelf {line % 90 + 10}." for line in range(tokens // 6))
    return f"A stock list, which you can ignore: {' '.join(crates)}"
