"""Chooses by price among extending the prefix, going back to an earlier one that is still cached, and a new one."""

from collections.abc import Iterable, Iterator

from toolshift.planning import verdict
from toolshift.planning.inputs import PlanInput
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
# Estimates are rough, so another candidate must save this share of its price.
_MARGIN = 0.02
# The share of the input price that providers most often charge for a cached token.
_USUAL_READ_SHARE = 0.1

WHY_RETURN = "An earlier prefix that suits these tools and this system prompt is still cached."


class Pricing:
    """Prices the candidates for one request. `prompt` is that request under the route's present baseline."""

    def __init__(self, log: Log, route: Route, prompt: Prompt, change: ToolsChanged | None, now: float) -> None:
        self._alternates = verdict.is_likely_to_last(log, route, log.recurrence.round_trip(change, now))
        """Whole sets take turns, so quickly that a prefix for each would stay cached."""
        self._recurrence = 0 if self._alternates else log.recurrence.share(change)
        rows = prompt.table.rows.values()
        self._mostly_dispatched = 2 * sum(row.via == "dispatch" for row in rows) > len(rows)
        self._resumed = log.recurrence.use(change) if self._alternates and log.recurrence.is_switch(change) else None
        """If this request switches back to one of those sets, how that was used so far."""
        idle = now - log.cache.read_at.get(log.baselines[route.key], now)
        self._is_quick = verdict.is_likely_to_last(log, route, idle)
        """Requests come at a pace at which the cache is likely to hold."""
        self._read_share = 0 if route.capabilities.profile.cache == "unknown" else _USUAL_READ_SHARE
        """For a model with no price. A server of one's own reads its cache for nothing, but a provider does not."""
        self._log, self._route, self._preamble = log, route, prompt.preamble

    def candidates(
        self, kept: Iterable[tuple[BaselineChoice, int, Prompt, int, bool]], opening: int
    ) -> tuple[Candidate, ...]:
        """`kept` has each cached baseline, the present one first: its kind, position, prompt and expected read, and
        whether the request keeps all of its cache. `opening` is how many tokens a new prefix would find cached.
        """
        found, profile = [], self._route.capabilities.profile
        for kind, position, prompt, cached, is_whole in kept:
            last = self._log.cache.turns.get(position)
            size = verdict.size_after(last, prompt)
            if is_whole and last and profile.cache_tail and (before := last.step.context.prompt) >= profile.cache_min:
                cached = before - (profile.cache_tail if size - before < profile.cache_tail else 0)
            found.append(self._candidate(kind, size, cached))
        size = max(0, found[0].tokens - self._preamble.dead)
        return (*found, self._candidate("new", size, min(opening, size)))

    def _candidate(self, baseline: BaselineChoice, tokens: int, cached: int) -> Candidate:
        usage = verdict.as_usage(self._route, tokens - cached, cached)
        return Candidate(baseline, tokens, cached, self._route.cost(usage))

    def choose(self, candidates: tuple[Candidate, ...], *, expired: bool) -> tuple[Candidate, str]:
        """The first candidate is taken unless another is clearly cheaper, now and over the next few requests."""
        first, dead = candidates[0], self._preamble.dead
        horizon, switching = max(self._outlooks(), key=lambda it: it[0] * self._price(dead, dead) + it[1])
        # What a new prefix drops has to be written again if it is wanted back.
        rewrite = 0 if expired else self._recurrence * (self._price(dead, 0) - self._price(dead, dead))
        further = {"extend": switching, "return": 0, "new": rewrite}

        def total(it: Candidate) -> float:
            # A new prefix's size is only estimated, so one near the minimum is not counted on to be cached.
            later = self._later(it.tokens, 1.15 if it.baseline == "new" else 1)
            return self._now(it) + horizon * later + further[it.baseline]

        best = min(candidates, key=total)
        if best is first or (total(first) - total(best) < _MARGIN * self._now(best) and first.cached_tokens):
            return first, "Nothing else is clearly cheaper."
        if best.baseline == "return":
            why = WHY_RETURN
        elif expired and best.cached_tokens > first.cached_tokens:
            why = "The history is no longer cached, and other conversations have kept more of another opening warm."
        elif expired or not first.cached_tokens:
            why = f"Nothing was cached, so {dead:,} tokens of old tools and system prompts were dropped for free."
        elif self._now(best) <= self._now(first):
            why = "Sending the history again costs less than appending the change."
        else:
            why = f"Reading {dead:,} tokens of old tools and system prompts again and again costs more than one miss."
        return best, why

    def _outlooks(self) -> Iterator[tuple[float, float]]:
        """Each ground to expect further requests with today's set: how many, and what switches cost until then."""
        stayed = min(self._preamble.carried / max(self._preamble.dead, 1), self._preamble.age)
        # Where sets alternate, this prefix stays in use beside a new one, so less of what it cost is saved. That does
        # not hold for dispatched tools, which take less room once they are declared.
        yield _LEAST_HORIZON + (stayed / 2 if self._alternates and not self._mostly_dispatched else stayed), 0
        if use := self._resumed:
            # The rest of this phase, and a few more like it. A long phase is no sign of many more, so it is capped.
            requests = (1 + _LEAST_HORIZON) * min(use.turns / max(use.phases, 1), _LEAST_HORIZON) - 1
            # One prefix has to be told of each switch, there and back. With a prefix for each set, none is.
            told = 2 * _LEAST_HORIZON * (self._preamble.total - self._preamble.answered)
            yield requests, self._price(told, 0) + requests * self._price(told, told)

    def _price(self, tokens: int, cached: int) -> float:
        return self._now(self._candidate("new", tokens, cached))

    def _now(self, candidate: Candidate) -> float:
        """In dollars or, with no price, in uncached tokens."""
        if candidate.cost is not None:
            return float(candidate.cost)
        return candidate.tokens - (1 - self._read_share) * candidate.cached_tokens

    def _later(self, tokens: int, margin: float) -> float:
        """What each later request pays for a prefix of this size."""
        # Dead tokens can lift a prompt over the cache's minimum, but that pays only if the cache then holds.
        least = margin * self._route.capabilities.profile.cache_min if self._is_quick else 0
        is_cached = tokens >= least and not verdict.never_hits(self._log, self._route)
        usage = verdict.as_usage(self._route, 0, tokens) if is_cached else verdict.as_usage(self._route, tokens)
        cost = self._route.cost(usage)
        return self._read_share * tokens if cost is None else float(cost)


def is_worth_pricing(prompt: Prompt, *, expired: bool) -> bool:
    if not expired:
        return max(prompt.preamble.dead, prompt.preamble.total - prompt.preamble.answered) >= _FEW_TOKENS
    is_dispatching = any(row.via == "dispatch" and not row.withdrawn for row in prompt.table.rows.values())
    return prompt.preamble.dead >= _FEW_TOKENS // 2 or (is_dispatching and not prompt.table.overflow)


def earlier_baseline(given: PlanInput, route: Route, wanted: dict[str, Definition]) -> int | None:
    """The position of the route's earlier baseline that is still cached, and is nearest to what is wanted now."""
    log, now = given.log, given.clock()
    present = log.baseline_at(log.baselines[route.key])
    warm = {
        id(turn): position
        for position, turn in log.cache.turns.items()
        if (it := log.baseline_at(position)) is not present
        and (it.route, it.replay_from) == (present.route, present.replay_from)
        and not verdict.has_expired(given, route, position)
        # Where the lifetime is unknown, an older entry is not preferred to the present one on a guess.
        and verdict.is_likely_to_last(log, route, now - log.cache.read_at[position])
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
