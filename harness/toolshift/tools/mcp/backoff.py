"""How long to leave a server alone, after a failure or a rate limit."""

import logging
import time

from toolshift.tools.mcp.spec import ServerSpec

logger = logging.getLogger("toolshift")

LONGEST_BACKOFF = 60
_LONGEST_PAUSE = 3_600
_RATE_LIMIT_FACTOR = 20


class RateLimitPause:
    """A rate limit withdraws the tools and keeps the connection, with whatever state the server has for it."""

    def __init__(self, spec: ServerSpec) -> None:
        self.in_a_row = 0
        self._spec, self._until = spec, 0.0

    @property
    def seconds_left(self) -> float:
        return max(self._until - time.monotonic(), 0)

    def begin(self, seconds: float | None) -> None:
        if self.seconds_left:
            return
        if seconds is None or not seconds > 0:
            seconds = doubled(self._spec.backoff * _RATE_LIMIT_FACTOR, self.in_a_row)
        seconds = min(seconds, _LONGEST_PAUSE)
        self.in_a_row += 1
        self._until = time.monotonic() + seconds
        logger.warning("Withdrew the MCP server %r for %g seconds: it is rate limited", self._spec.name, seconds)


def doubled(seconds: float, times: int) -> float:
    return min(seconds * 2.0 ** min(times, 30), max(seconds, LONGEST_BACKOFF))
