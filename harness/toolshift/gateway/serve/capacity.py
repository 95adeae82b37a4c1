"""How many requests a worker has open, so that one caller cannot take all of its connections."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from toolshift.gateway.incoming import Refused

MOST_REQUESTS = 1_000
"""The size of each pool of upstream connections. A request beyond it would wait, with no answer, for one to end."""


class Capacity:
    """It needs no lock, because it is used only on the event loop."""

    def __init__(self, per_caller: int) -> None:
        self._per_caller, self._total = per_caller, 0
        self._open: Counter[Hashable] = Counter()

    @contextmanager
    def taken_by(self, caller: Hashable) -> Iterator[None]:
        if self._open[caller] >= self._per_caller:
            way_out = "Wait for one to end, or raise the server's requests_per_caller."
            message = f"This key already has {self._per_caller:,} requests open. {way_out}"
            raise Refused(429, message, "rate_limit_exceeded", transient=True)
        if self._total >= MOST_REQUESTS:
            message = f"This server already has {MOST_REQUESTS:,} requests open. Try again, or give it more workers."
            raise Refused(503, message, transient=True)
        self._open[caller] += 1
        self._total += 1
        try:
            yield
        finally:
            self._total -= 1
            self._open[caller] -= 1
            if not self._open[caller]:
                del self._open[caller]
