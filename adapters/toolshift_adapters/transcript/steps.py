"""The account of one request: what it changed, what it cost, and why the cache missed."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from toolshift_adapters.transcript.values import Usage

Strategy = Literal["native", "search", "mask", "template", "dispatch", "notice", "child", "resend"]
BaselineChoice = Literal["extend", "return", "new", "shared"]
"""Whether a request extends the last one, goes back to an earlier prefix that is still cached, or starts a new one.

With "shared", the new one starts on a part that other conversations use too.
"""
ChangeKind = Literal["add", "remove", "restore", "redefine"]


@dataclass(frozen=True, slots=True)
class Change:
    """One change of one tool, and how the model is told."""

    tool: str
    kind: ChangeKind
    strategy: Strategy


@dataclass(frozen=True, slots=True)
class Reason:
    """Why a request misses the cache."""

    cause: str
    what: str
    remedy: str
    lost: Literal["everything", "system and messages", "messages", "part", "nothing"] = "everything"
    tokens: int = 0
    """Estimated: the tokens that are billed again."""
    cost: Decimal | None = None
    """Estimated: what they cost beyond a cache read."""

    def __str__(self) -> str:
        price = "" if self.cost is None else f", about ${self.cost:.4f}"
        loss = "" if self.lost == "nothing" else f" Lost: {self.lost} (about {self.tokens:,} tokens{price})."
        return f"{self.what}.{loss} {self.remedy}"


@dataclass(frozen=True, slots=True)
class Candidate:
    """One way to send a request, with estimates for its input."""

    baseline: BaselineChoice
    tokens: int
    cached_tokens: int
    cost: Decimal | None

    def __str__(self) -> str:
        price = "no price known" if self.cost is None else f"${self.cost:.4f}"
        return f"{self.tokens:,} tokens, {self.cached_tokens:,} cached, {price}"


@dataclass(frozen=True, slots=True)
class Step:
    """One answered request."""

    route: str
    usage: Usage
    cost: Decimal | None
    """In US dollars: what the host says that it charged, or else the reported usage at list prices."""
    seconds: float
    at: float
    """When the request began, in seconds since the epoch."""
    changes: tuple[Change, ...] = ()
    cache_kept: bool = True
    reasons: tuple[Reason, ...] = ()
    purpose: Literal["turn", "child", "compaction", "warm", "check", "history"] = "turn"
    """With "history" it was no request of this conversation's: a caller brought the turn, or a branch repeats it."""
    failed_routes: tuple[str, ...] = ()
    """Routes that were tried for this request first."""
    is_fallback: bool = False
    """The route is not the first choice: that one failed, now or while this one's cache has been warm."""
    last_pass: Usage | None = None
    """Where the provider ran a model several times for this request and `usage` is their sum, the last run's."""
    abandoned: bool = False
    """The reply was cancelled, broke off or was asked for again, so it is no turn of the conversation."""
    estimated: bool = False
    """The provider did not report all of `usage`, so it and `cost` are our estimates."""
    baseline: BaselineChoice = "extend"
    why: str = ""
    """Why that baseline was taken."""
    cost_reported: bool = False
    """`cost` is the host's own figure."""
    unmarked: bool = False
    """Its history was not written to the cache, since conversations like it had seldom had a second request."""

    @property
    def context(self) -> Usage:
        """The size of the conversation as this request left it."""
        return self.last_pass or self.usage


def total_cost(costs: Iterable[Decimal | None]) -> Decimal | None:
    known = list(costs)
    return None if None in known else sum(filter(None, known), Decimal(0))


class Spending:
    """The usage and cost of some requests. They are added up only when asked for, which most replies never do."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._known: tuple[int, Usage, Decimal | None] = (0, Usage(), Decimal(0))

    def add(self, step: Step) -> None:
        self._steps.append(step)

    @property
    def usage(self) -> Usage:
        return self._totals()[1]

    @property
    def cost(self) -> Decimal | None:
        return self._totals()[2]

    def _totals(self) -> tuple[int, Usage, Decimal | None]:
        # The sums are replaced as one value, so that threads which ask at once count nothing twice.
        count, usage, cost = self._known
        new = self._steps[count:]
        usage, cost = sum((it.usage for it in new), usage), total_cost([cost, *(it.cost for it in new)])
        self._known = known = count + len(new), usage, cost
        return known
