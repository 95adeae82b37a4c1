"""Settings for requests that are sent only to measure something."""

from typing import cast

from toolshift.routing.route import Route
from toolshift_adapters.wire import Effort


def lowest_effort(route: Route) -> Effort | None:
    """None where the levels are unknown, since such a server may reject the setting."""
    return cast(Effort | None, next(iter(route.capabilities.profile.efforts), None))
