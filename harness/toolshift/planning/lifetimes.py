"""How long a route's cache lasts: by what its host states, and by the pauses that it has been seen to outlast."""

from toolshift.routing.route import Route
from toolshift_adapters.transcript.cache_use import Reads

# The shortest that any provider states.
ASSUMED_LIFETIME = 300
_DAY = 86_400
_SECONDS = {"m": 60, "h": 3_600}


def seconds_in(ttl: str) -> int:
    return int(ttl[:-1]) * _SECONDS[ttl[-1]]


def stated(route: Route) -> int | None:
    """How long an unused cache entry lasts, in seconds, where that is known."""
    return seconds_in(route.cache_ttl) if route.cache_ttl else route.capabilities.profile.cache_seconds


def counted_on(route: Route, reads: Reads | None = None) -> float:
    """The longest pause after which there is reason to expect a hit."""
    return max(stated(route) or ASSUMED_LIFETIME, reads.longest_hit if reads else 0)


def expiry(route: Route, reads: Reads) -> float:
    """The pause after which a miss is expected. It is infinite if there is no reason to expect one."""
    return max(reads.longest_hit, stated(route) or 0.9 * reads.shortest_miss)


def longest_plausible(route: Route, reads: Reads) -> float:
    """`expiry`, but at most a day, for sums that need a finite lifetime."""
    return min(_DAY, expiry(route, reads))
