"""Chooses by price among extending the prefix, going back to an earlier one that is still cached, and a new one."""

from collections.abc import Iterable
from decimal import Decimal

from toolshift.planning import verdict
from toolshift.routing.route import Route
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.transcript.events import AttachmentsRefused, SystemPrompt, ToolsChanged
from toolshift_adapters.transcript.log import Log, apply_change
from toolshift_adapters.transcript.steps import BaselineChoice, Candidate
from toolshift_adapters.transcript.values import Definition

# Fewer dead tokens than this never move a prefix that has not expired, so that behaviour stays predictable.
_FEW_TOKENS = 512
# Dead tokens are expected to stay for this many requests, plus as many as they have already stayed for.
_LEAST_HORIZON = 5
# Estimates are rough, so another candidate must be this much cheaper than extending.
_MARGIN = 0.98

WHY_RETURN = "An earlier prefix that suits these tools and this system prompt is still cached."


class Pricing:
    """Prices the candidates for one request. `prompt` is that request under the route's present baseline."""

    def __init__(self, log: Log, route: Route, prompt: Prompt) -> None:
        self._log, self._route, self._preamble = log, route, prompt.preamble

    def candidates(self, kept: Iterable[tuple[BaselineChoice, int, Prompt, int]]) -> tuple[Candidate, ...]:
        """`kept` has the kind, position, prompt and expected read of each cached baseline, the present one first."""
        found = [self._candidate(kind, self._size(position, prompt), cached) for kind, position, prompt, cached in kept]
        return (*found, self._candidate("new", max(0, found[0].tokens - self._preamble.dead), 0))

    def _size(self, baseline: int, prompt: Prompt) -> int:
        """The reported size of the baseline's last request, and an estimate of what is new."""
        last = self._log.cache.turns.get(baseline)
        if last is None or not last.step.context.prompt:
            return verdict.prompt_tokens(prompt)
        # A definition that is loaded by reference is not in the messages.
        appended = prompt.preamble.total - prompt.preamble.answered
        return last.step.context.prompt + max(appended, verdict.estimate_tokens(prompt.messages[prompt.answered :]))

    def _candidate(self, baseline: BaselineChoice, tokens: int, cached: int) -> Candidate:
        usage = verdict.as_usage(self._route, tokens - cached, cached)
        return Candidate(baseline, tokens, cached, self._route.cost(usage))

    def choose(self, candidates: tuple[Candidate, ...]) -> tuple[Candidate, str]:
        """The first candidate is taken unless another is clearly cheaper, now and over the next few requests."""
        first, dead = candidates[0], self._preamble.dead
        stayed = min(self._preamble.carried / max(dead, 1), self._preamble.age)
        # Tools that come back need the old prefix too. Where writes cost extra, keeping up both saves much less.
        needs_both = self._preamble.has_restored and verdict.as_usage(self._route, first.tokens).cache_write
        horizon = _LEAST_HORIZON + (stayed / 2 if needs_both else stayed)
        least = min(it.tokens for it in candidates)

        def total(it: Candidate) -> float:
            return self._now(it) + horizon * (self._later(it.tokens) - self._later(least))

        best = min(candidates, key=total)
        if best is first or (total(best) > _MARGIN * total(first) and first.cached_tokens):
            return first, "Nothing else is clearly cheaper."
        if best.baseline == "return":
            why = WHY_RETURN
        elif not first.cached_tokens:
            why = f"Nothing was cached, so {dead:,} tokens of old tools and system prompts were dropped for free."
        elif self._now(best) <= self._now(first):
            why = "Sending the history again costs less than appending the change."
        else:
            why = f"Reading {dead:,} tokens of old tools and system prompts again and again costs more than one miss."
        return best, why

    def _now(self, candidate: Candidate) -> float:
        """With no price, only uncached tokens count."""
        return candidate.tokens - candidate.cached_tokens if candidate.cost is None else float(candidate.cost)

    def _later(self, tokens: int) -> float:
        """What each later request pays for a prefix of this size."""
        is_cached = tokens >= self._route.capabilities.profile.cache_min and not verdict.never_hits(
            self._log, self._route
        )
        usage = verdict.as_usage(self._route, 0, tokens) if is_cached else verdict.as_usage(self._route, tokens)
        return float(self._route.cost(usage) or Decimal(0))


def is_worth_pricing(prompt: Prompt, *, expired: bool) -> bool:
    if not expired:
        return max(prompt.preamble.dead, prompt.preamble.total - prompt.preamble.answered) >= _FEW_TOKENS
    is_dispatching = any(row.via == "dispatch" and not row.withdrawn for row in prompt.table.rows.values())
    return prompt.preamble.dead >= _FEW_TOKENS // 2 or (is_dispatching and not prompt.table.overflow)


def earlier_baseline(log: Log, route: Route, wanted: dict[str, Definition], now: float) -> int | None:
    """The position of the route's earlier baseline that is still cached, and is nearest to what is wanted now."""
    present = log.baseline_at(log.baselines[route.key])
    warm = {
        id(turn): position
        for position, turn in log.cache.turns.items()
        if (it := log.baseline_at(position)) is not present
        and (it.route, it.replay_from) == (present.route, present.replay_from)
        and not verdict.has_expired(log, route, position, now)
        and it.profile == present.profile
    }
    distances = _distances(log, route, warm, wanted) if warm else {}
    return min(reversed(distances), key=distances.__getitem__, default=None)


def _distances(log: Log, route: Route, warm: dict[int, int], wanted: dict[str, Definition]) -> dict[int, int]:
    """For each of the baselines, how many tools and system prompts differ from those of its last request."""
    offered: dict[str, Definition] = {}
    found: dict[int, int] = {}
    system = None
    for event in log.events:
        if isinstance(event, ToolsChanged):
            apply_change(offered, event)
        elif isinstance(event, SystemPrompt):
            system = event.text
        elif isinstance(event, AttachmentsRefused) and event.route == route.key:
            # Every earlier prefix holds the attachment.
            found = {}
        elif id(event) in warm:
            differing = sum(offered.get(name) != wanted.get(name) for name in offered.keys() | wanted.keys())
            found[warm[id(event)]] = differing + (system != log.system)
    return found
