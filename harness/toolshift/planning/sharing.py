"""Chooses by price how much of an opening a new prefix starts from. The rest follows as the conversation's own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from toolshift.planning import lifetimes, verdict
from toolshift.planning.demand import Demand
from toolshift.planning.opening import Opening, Part
from toolshift.planning.opening_table import OpeningTable, Seen, unpacked
from toolshift.routing.route import Route
from toolshift.text import counted
from toolshift_adapters.transcript.events import Start
from toolshift_adapters.transcript.values import Usage

# A smaller part is not worth a prompt of another shape.
_LEAST_TOKENS = 512
_MOST_COMPARED = 32
_FEW_SEEN = 12
# What it takes to send tools as a change, and each tool in it.
_CHANGE_TOKENS, _LATE_TOOL_TOKENS = 50, 10


class Rates(NamedTuple):
    """For one token: in dollars or, with no price, in uncached tokens."""

    plain: float
    write: float
    long_write: float
    read: float

    @classmethod
    def of(cls, route: Route) -> "Rates":
        tokens = max(10_000, route.capabilities.profile.cache_min)
        usages = (
            Usage(input=tokens),
            verdict.as_usage(route, tokens),
            Usage(cache_write=tokens, cache_write_long=tokens),
            Usage(cache_read=tokens),
        )
        rates = [float(route.cost(usage) or 0) / tokens for usage in usages]
        return cls(*rates) if rates[3] < rates[0] else cls(1, 1, 2, 0.1)


@dataclass(frozen=True, slots=True)
class Choice:
    opening: Opening
    part: Part
    start: Start
    """As the baseline records it."""
    cached_tokens: int = 0
    """How many of them are expected to be read from the cache."""
    reads: float = 0
    """How many other conversations are expected to read it, if it is not cached yet."""
    is_common: bool = False
    """An opening that was seen before has this part."""

    @property
    def is_whole(self) -> bool:
        return self.part == self.opening.whole

    def describe(self) -> str:
        opening, start = self.opening, self.start
        if self.is_whole:
            return f"Other conversations have the same tools and system prompt, about {start.tokens:,} tokens."
        tools = len(opening.tools) - len(self.part.own)
        shared = [counted(tools, "tool")] if tools else []
        if cut := opening.cut(self.part):
            lines = counted(opening.system.count("\n", 0, cut) + 1, "line")
            shared.append("the system prompt" if cut == len(opening.system) else f"{lines} of the system prompt")
        what = " and ".join(shared) or "the tools"
        return f"It shares {what} with other conversations, about {start.tokens:,} tokens. The rest follows."


def whole(opening: Opening) -> Choice:
    tokens = opening.tokens(opening.whole)
    return Choice(opening, opening.whole, Start(opening.key(opening.whole), tokens, tokens))


class _Option(NamedTuple):
    part: Part
    tokens: int
    share: float
    """Of later conversations, how many could start from it."""


class Chooser:
    def __init__(self, opening: Opening, table: OpeningTable, route: Route, now: float) -> None:
        self._opening, self._table, self._route, self._now = opening, table, route, now
        self._lifetime = lifetimes.longest_plausible(route, table.traffic.pauses)
        self._whole, self._least = whole(opening), least_tokens(route)

    def choose(self, *, is_first: bool) -> Choice:
        """Unless it `is_first` on its route, the conversation is itself among those that were seen."""
        opening, whole_key = self._opening, self._whole.start.key
        if (seen := self._table.get(whole_key)) and seen.is_cached(self._now, self._lifetime):
            return self._reading(opening.whole, seen)
        if not self._related or self._whole.start.tokens < self._least:
            return self._whole

        parts = list(self._cached_parts())
        if seen and self._has_rest_cached(seen):
            for part, row in parts:
                if opening.key(part) == seen.started_on:
                    return self._reading(part, row)
        cached = max(parts, key=lambda it: opening.tokens(it[0]), default=None)
        kept = opening.tokens(cached[0]) if cached else 0
        saving = self._rates.write - self._rates.read
        best, best_value = None, -self._overhead(cached[0]) if cached else 0
        has_others = self._demand.total > (0 if is_first else 1)
        for option in self._options(cached[0] if cached else None) if has_others else ():
            ttl, lifetime = self._lifetime_for(option.share)
            reads = self._demand.reads(option.share, lifetime)
            value = saving * (reads * (option.tokens - kept) - kept) - self._overhead(option.part)
            if ttl:
                value -= (self._rates.long_write - self._rates.write) * option.tokens
            if value > best_value:
                best, best_value = option, value
        if best:
            return self._writing(best)
        return self._reading(*cached) if cached else self._whole

    @cached_property
    def _related(self) -> list[tuple[str, Seen]]:
        return [(key, seen) for key, seen in self._table.rows() if seen.frame == self._opening.frame]

    @cached_property
    def _demand(self) -> Demand:
        return Demand([(at, key) for key, seen in self._related for at in seen.arrivals], self._now)

    @cached_property
    def _rates(self) -> Rates:
        return Rates.of(self._route)

    def _has_rest_cached(self, seen: Seen) -> bool:
        """Whether an opening is cached whole, as a shared part with the rest after it."""
        return bool(seen.started_on and seen.arrivals) and self._now - seen.arrivals[-1] <= self._lifetime

    def _cached_parts(self) -> Iterator[tuple[Part, Seen]]:
        opening = self._opening
        for _, seen in self._related:
            if not seen.is_cached(self._now, self._lifetime) or not opening.lines.tobytes().startswith(seen.lines):
                continue
            tools = unpacked(seen.tools)
            part = Part(opening.tools.difference(tools), len(unpacked(seen.lines)))
            has_them_all = len(tools) + len(part.own) == len(opening.tools)
            if has_them_all and self._can_start(part, opening.tokens(part)):
                yield part, seen

    def _can_start(self, part: Part, tokens: int) -> bool:
        opening = self._opening
        if opening.ways.system == "block" and not part.lines and not self._route.wire.dialect.marks_tools:
            return False
        # Most of a system prompt stays at the top, where it has the most weight.
        if opening.ways.system == "instruction" and 2 * opening.cut(part) < len(opening.system):
            return False
        return tokens >= self._least

    def _options(self, cached: Part | None) -> Iterator[_Option]:
        """The whole opening, and the parts that it has in common with recent ones."""
        opening, demand, whole_key = self._opening, self._demand, self._whole.start.key
        share = demand.recurrence(whole_key)
        # Comparing takes time, so where nearly all is cached, only one conversation in four looks for a better part.
        is_nearly_whole = cached is not None and opening.tokens(cached) > 0.9 * self._whole.start.tokens
        compares = not is_nearly_whole or (int(whole_key, 16) + demand.counts[whole_key]) % 4 == 0
        parts = [it for it in self._common_parts() if self._can_start(it.part, it.tokens)] if compares else []
        share = max([share, *(option.share for option in parts if option.part == opening.whole)])
        parts = [option for option in parts if option.part not in (opening.whole, cached)]
        if demand.total < _FEW_SEEN:
            # A small part gains little, and keeps the rest from being cached if this opening comes again.
            parts = [it for it in parts if self._caches_rest(it.part) or 2 * it.tokens > self._whole.start.tokens]
        # Where the rest is cached after a shared part, the whole opening has nothing to add.
        others = [*(option.part for option in parts), *([cached] if cached else [])]
        recurs = demand.counts[whole_key] > 0
        if not any(self._caches_rest(part) and (part.lines or not recurs) for part in others):
            yield _Option(opening.whole, self._whole.start.tokens, share)
        yield from parts

    def _caches_rest(self, part: Part) -> bool:
        return caches_rest(part, self._route)

    def _common_parts(self) -> Iterator[_Option]:
        """What this opening has in common with the most similar one, with the two most similar, and so on."""
        opening, demand = self._opening, self._demand
        compared = []
        # An opening that recurs and is cached needs no shared part. One that came once stands for those to come.
        others = [(key, seen) for key, seen in self._related if demand.counts[key] and key != self._whole.start.key]
        others = [
            (key, seen)
            for key, seen in others
            if demand.counts[key] == 1 or not (seen.is_cached(self._now, self._lifetime) or self._has_rest_cached(seen))
        ]
        for key, seen in others[-_MOST_COMPARED:]:
            missing = opening.tools.difference(unpacked(seen.tools))
            lines = opening.lines_in_common(unpacked(seen.lines))
            compared.append((opening.tokens(Part(missing, lines)), missing, lines, demand.counts[key]))
        if not compared:
            return
        compared.sort(key=lambda it: it[0], reverse=True)
        weight = sum(demand.counts[key] for key, _ in others) / sum(it[3] for it in compared) / demand.total
        # Other applications' openings say nothing of how this one's vary.
        compared = [it for it in compared if it[0] >= self._least]
        similar = sum(it[3] for it in compared)
        own = demand.counts[self._whole.start.key] / demand.total

        shares: dict[Part, float] = {}
        lacking: frozenset[int] = frozenset()
        fitting, lines = 0, opening.whole.lines
        for number, (_, missing, in_common, count) in enumerate(compared, 1):
            fitting, lines = fitting + count, min(lines, in_common)
            lacking |= missing
            narrowing = _narrowing([it[1] for it in compared[:number]])
            fitted = _discounted(fitting - narrowing, similar)
            # A part that suits few of the application's users would only add to the entries that must be written.
            if fitted >= similar / 4:
                shares[Part(lacking, lines)] = own + weight * fitted
            if lacking and number > 2:
                # Where users' tools vary too much, the system prompt alone is shared.
                shares[Part(opening.tools, lines)] = own + weight * fitting
        for part, share in shares.items():
            yield _Option(part, opening.tokens(part), min(share, 1))

    def _overhead(self, part: Part) -> float:
        late = len(part.own) if self._opening.ways.tools == "late" else 0
        return self._rates.write * (_CHANGE_TOKENS + late * _LATE_TOOL_TOKENS) if late else 0

    def _lifetime_for(self, share: float) -> tuple[str | None, float]:
        """The longer lifetime, if the writes that it saves clearly outweigh what this one costs more."""
        profile, rates = self._route.capabilities.profile, self._rates
        # Only where markers set it is a read known to renew the longer lifetime.
        if profile.cache != "markers" or self._route.cache_ttl or len(profile.cache_ttls) < 2:
            return None, self._lifetime
        ttl = profile.cache_ttls[-1]
        longer = lifetimes.seconds_in(ttl)
        with_short = (1 - self._demand.chance_of_read(share, self._lifetime)) * (rates.write - rates.read)
        with_long = (1 - self._demand.chance_of_read(share, longer)) * (rates.long_write - rates.read)
        saved = (with_short - with_long) * self._demand.expected(share)
        return (ttl, longer) if saved > 2 * (rates.long_write - rates.write) else (None, self._lifetime)

    def _reading(self, part: Part, seen: Seen) -> Choice:
        start, route = self._start(part, seen.ttl), self._route
        is_sure = seen.is_cached(self._now, lifetimes.counted_on(route, self._table.traffic.pauses))
        cached = start.tokens
        if start.own_tools and not start.is_late:
            # The system prompt may follow the tools.
            cached = self._opening.tokens(Part(part.own, 0))
        is_large = cached >= route.capabilities.profile.cache_min
        return Choice(self._opening, part, start, cached if is_sure and is_large else 0, reads=1, is_common=True)

    def _writing(self, option: _Option) -> Choice:
        ttl, lifetime = self._lifetime_for(option.share)
        reads = self._demand.reads(option.share, lifetime)
        is_common = option.part != self._opening.whole or self._demand.counts[self._whole.start.key] > 0
        return Choice(self._opening, option.part, self._start(option.part, ttl), reads=reads, is_common=is_common)

    def _start(self, part: Part, ttl: str | None) -> Start:
        opening, ways = self._opening, self._opening.ways
        own_tools, cut = tuple(opening.own_tools(part)), opening.cut(part)
        is_cut = cut < len(opening.system) and ways.system in ("block", "instruction")
        return Start(
            opening.key(part),
            opening.tokens(part),
            self._whole.start.tokens,
            is_shared=True,
            own_tools=own_tools,
            is_late=bool(own_tools) and ways.tools == "late",
            cut=cut if is_cut else None,
            is_instruction=is_cut and ways.system == "instruction",
            ttl=ttl,
        )


def least_tokens(route: Route) -> int:
    """The smallest part that is counted on to be cached. Sizes are estimates, so it is above the cache's minimum."""
    return max(_LEAST_TOKENS, int(1.15 * route.capabilities.profile.cache_min))


def caches_rest(part: Part, route: Route) -> bool:
    """Whether the rest of an opening is cached after its shared part. Tools that follow the user's words are not."""
    return not part.own or not route.wire.dialect.system_last


def _narrowing(missing: list[frozenset[int]]) -> int:
    """How many openings it takes to rule out all that they lack. Those are little sign that the next one will fit."""
    count, lacking = 0, frozenset[int]()
    for tools in reversed(missing):
        if not tools <= lacking:
            count, lacking = count + 1, lacking | tools
    return count


def _discounted(fitted: int, seen: int) -> float:
    """How many of the openings that a part fitted to count on. The best of many parts will have been lucky."""
    if seen == 1:
        # Two openings are all the evidence that there is, and what they have in common is usually right.
        return max(fitted, 0.6)
    return fitted - math.sqrt(fitted) if fitted < seen - 1 else fitted
