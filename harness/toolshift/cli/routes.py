"""Routes from what a user typed."""

from toolshift.routing.route import Route
from toolshift_adapters.errors import MissingKey


def checked_route(model: str, base_url: str | None) -> Route:
    """A route that is ready to send, so that a missing key is found before any work is done."""
    route = Route(model, base_url=base_url)
    try:
        route.connection.check()
    except MissingKey as error:
        if not route.host.key_variables:
            raise
        raise MissingKey(f"There is no key for {model}. Set {route.host.key_variables[0]}.") from error
    return route
