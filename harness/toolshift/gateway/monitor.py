"""Says whether the gateway is working: what it has saved so far, and when a conversation keeps losing its prefix."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Self

from toolshift.errors import CacheBreakWarning, warn
from toolshift.planning.verdict import UNAVOIDABLE
from toolshift.sized_cache import SizedCache
from toolshift_adapters.transcript.steps import Reason, Step

_LOSSES_TO_WARN, _AMONG_REQUESTS = 3, 10
_SMALLEST_LOSS = 1_024
"""In tokens. Providers cache nothing shorter."""
_MOST_MARKS = _MOST_CALLERS = 10_000
_IN_GENERAL = {
    "cheaper": (
        "So much of its tools or system prompt changes that a new prefix costs less. "
        "Keep what changes in every request, such as the time, in the user's message."
    ),
    "unexplained": (
        "The provider misses a prefix that was kept. "
        "Test the route with `toolshift probe`, and look for a proxy that edits requests."
    ),
}


@dataclass(frozen=True, slots=True)
class Savings:
    """What the shim has done since the process began. Money is in US dollars."""

    requests: int = 0
    """The requests that it has planned and answered."""
    prefixes_lost: int = 0
    """Those among them that paid again for most of their prompt, for a cause other than time or size."""
    passed_through: int = 0
    """The other requests for a model, which it could not help and sent on untouched."""
    cost: Decimal = Decimal(0)
    saved: Decimal = Decimal(0)
    """An estimate of how much more the requests would have cost as the client wrote them. It can be negative."""
    saved_tokens: int = 0
    """The same in input tokens that were not read from a cache."""
    unpriced: int = 0
    """The requests that are in neither `cost` nor `saved`, since their route has no price."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, it.name) + getattr(other, it.name) for it in fields(self)))

    def __str__(self) -> str:
        would_cost = self.cost + self.saved
        share = f" ({self.saved / would_cost:.0%})" if would_cost > 0 else ""
        text = (
            f"Requests: {self.requests:,}, costing ${self.cost:,.4f}. "
            f"Estimated saving: ${self.saved:,.4f}{share}, or {self.saved_tokens:,} uncached tokens."
        )
        others = {"Prefixes lost": self.prefixes_lost, "Passed through": self.passed_through, "Unpriced": self.unpriced}
        return " ".join([text, *(f"{label}: {count:,}." for label, count in others.items() if count)])


@dataclass(slots=True)
class _Losses:
    """One conversation's latest requests, each True if it lost its prefix."""

    latest: deque[bool] = field(default_factory=lambda: deque(maxlen=_AMONG_REQUESTS))
    has_warned: bool = False


class Monitor:
    def __init__(self) -> None:
        self._total = Savings()
        self._by_caller: SizedCache[str, Savings] = SizedCache(_MOST_CALLERS)
        self._losses: SizedCache[str, _Losses] = SizedCache(_MOST_MARKS)
        self._lock = threading.Lock()

    def savings(self, caller_name: str | None = None) -> Savings:
        """Those of one caller, or of all."""
        return self._total if caller_name is None else self._by_caller.get(caller_name) or Savings()

    def add(self, caller_name: str, more: Savings) -> None:
        with self._lock:
            self._total += more
            self._by_caller.put(caller_name, self.savings(caller_name) + more, 1)

    def watch(self, loss: Reason | None, marks: Sequence[str], next_marks: Sequence[str]) -> None:
        """Notes whether a request lost its prefix, and warns once for a conversation that keeps doing so.

        Such a conversation may have a new log each time. So it is known by any of `marks`, and its next request will
        have one of `next_marks`.
        """
        with self._lock:
            losses = next(filter(None, map(self._losses.get, marks)), None)
            if losses is None and loss is None:
                return
            losses = losses or _Losses()
            losses.latest.append(loss is not None)
            for mark in next_marks:
                self._losses.put(mark, losses, 1)
            if loss is None or losses.has_warned or sum(losses.latest) < _LOSSES_TO_WARN:
                return
            losses.has_warned = True
        # The text names no conversation and has no figures, so that by default Python shows each cause once.
        cause = "".join(filter(str.isprintable, _IN_GENERAL.get(loss.cause) or f"{loss.what}. {loss.remedy}"))
        warn(f"A conversation keeps losing its cached prefix, so the shim saves it little. {cause}", CacheBreakWarning)


def loss_of(step: Step) -> Reason | None:
    """Why the request paid again for most of its prompt, if the client could have avoided that."""
    if step.usage.cache_read * 2 > step.usage.prompt:
        return None
    # A new prefix may be the cheaper choice each time, but then the client changes too much for a cache to help.
    avoidable = (it for it in step.reasons if it.cause not in UNAVOIDABLE or it.cause == "cheaper")
    return next((it for it in avoidable if it.tokens >= _SMALLEST_LOSS), None)


SHARED = Monitor()


def shim_savings() -> Savings:
    """What every shim in this process has saved so far. It needs no store."""
    return SHARED.savings()
