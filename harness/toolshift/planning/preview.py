"""What the next request would be."""

from dataclasses import dataclass, field
from decimal import Decimal

from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.steps import BaselineChoice, Candidate, Change, Reason


@dataclass(frozen=True, slots=True)
class Preview:
    """What the next request would be. Tokens and cost are estimates, and cover its input."""

    route: str
    body: Json = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    changes: list[Change]
    cache_kept: bool
    """Nothing that the cache holds would be lost."""
    reasons: list[Reason]
    tokens: int
    cached_tokens: int
    cost: Decimal | None
    baseline: BaselineChoice
    why: str
    candidates: list[Candidate]
    """The ways to send the request that were priced, with the one that `baseline` names."""

    def __str__(self) -> str:
        price = "no price known" if self.cost is None else f"${self.cost:.4f}"
        verdict = "cache kept" if self.cache_kept else "cache lost"
        estimate = f"{self.tokens:,} tokens, {self.cached_tokens:,} cached, {price}"
        return "\n".join(
            [
                f"{self.route}: {verdict}. Estimated input: {estimate}.",
                *(f"  {change.kind} {change.tool}: {change.strategy}" for change in self.changes),
                *(f"  {reason}" for reason in self.reasons),
                *(
                    f"  {it.baseline}: {it}.{f' Taken. {self.why}' if it.baseline == self.baseline else ''}"
                    for it in self.candidates
                    if len(self.candidates) > 1
                ),
            ]
        )
