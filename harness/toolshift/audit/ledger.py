"""Goes through a log, and adds up its misses and its three costs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass, field, replace
from sqlite3 import Row

from toolshift.audit import causes
from toolshift.audit.causes import Sent
from toolshift.audit.replay import Replay, reply_from
from toolshift.audit.sources import Entry, LoggedRequest, Progress, Skipped
from toolshift.audit.spool import Spool, read
from toolshift.planning import refresh, verdict
from toolshift.routing.route import Route
from toolshift_adapters.api import codec_for
from toolshift_adapters.inbound.values import ClientTurn, Unreadable
from toolshift_adapters.transcript.values import Usage
from toolshift_adapters.wire import Pass
from toolshift_capabilities import ToolshiftError

_MOST_TOKENS = 10**9


@dataclass(frozen=True, slots=True)
class Miss:
    line: int
    cause: str
    what: str
    also: list[str]
    """Other causes, each of which would have lost the cache as well."""
    previous_line: int
    conversation: int
    """The line of the conversation's first request."""
    time: float
    model: str
    tokens: int
    cost: float | None
    avoided: bool
    """Through the shim, most of those tokens would have been read from the cache."""
    text: str | None


@dataclass(slots=True)
class Total:
    cost: float = 0
    uncached_tokens: int = 0

    def add(self, route: Route, usage: Usage, times: int = 1, model: str = "") -> None:
        self.cost += times * float(route.cost(usage, model) or 0)
        self.uncached_tokens += times * (usage.prompt - usage.cache_read)


@dataclass(slots=True)
class Loss:
    misses: int = 0
    avoided: int = 0
    tokens: int = 0
    cost: float = 0


@dataclass
class Ledger:
    """The misses and the skipped lines stay in the spool, since there may be any number of them."""

    spool: Spool
    transparent: bool = False
    with_text: bool = False
    counts: Counter[str] = field(default_factory=Counter)
    losses: defaultdict[str, Loss] = field(default_factory=lambda: defaultdict(Loss))
    as_it_was: Total = field(default_factory=Total)
    with_toolshift: Total = field(default_factory=Total)
    with_refreshes: Total = field(default_factory=Total)

    def __post_init__(self) -> None:
        self._replay = Replay(self.transparent)
        self._has_hits: dict[str, bool] = {}
        self._uncached: set[str] = set()
        """The routes that report no hit in the whole log, though by their rules they should have."""
        self.misses: Callable[[], Iterator[Miss]] = lambda: self.spool.all("miss")
        self.skipped: Callable[[], Iterator[Skipped]] = lambda: self.spool.all("skipped")

    def read(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry is None:
                self.counts["ignored"] += 1
            elif skipped := entry if isinstance(entry, Skipped) else self._take(entry):
                self.spool.put("skipped", skipped.line, skipped)
                self.counts["skipped"] += 1

    def _take(self, logged: LoggedRequest) -> Skipped | None:
        try:
            route = self._replay.route(logged, inbound := read(logged))
            usage = route.wire.read(logged.response).usage if logged.response else Usage()
            if not all(0 <= count < _MOST_TOKENS for count in astuple(usage)):
                return Skipped(logged.line, "its response has a token count that no request can have")
            self.spool.add(logged, inbound)
        except (ToolshiftError, LookupError, TypeError, AttributeError, ValueError) as error:
            why = str(error) if isinstance(error, Unreadable) else "its request is not in its API's form, with a model"
            return Skipped(logged.line, why)
        if usage.prompt:
            self._has_hits[route.key] = self._has_hits.get(route.key) or usage.cache_read > 0
        self.counts["requests"] += 1
        return None

    def replay(self, progress: Progress) -> None:
        self.spool.link()
        for done, row in enumerate(self.spool.in_order(), 1):
            self._add(row)
            progress(done / self.counts["requests"])

    def _add(self, row: Row) -> None:
        logged: LoggedRequest = self.spool.get("request", row["line"])
        before: Sent | None = self.spool.get("sent", row["parent"])
        inbound, codec = read(logged), codec_for(logged.incoming.target.api)
        route, reply = self._replay.route(logged, inbound), logged.response
        later = read(self.spool.get("request", row["child"])) if row["child"] and codec.previous_field else None
        if reply is None:
            later = later or (read(self.spool.get("request", row["child"])) if row["child"] else None)
            reply = reply_from(codec, inbound, later.turns[-1] if later and later.turns else ClientTurn())
        answer, has_hits = route.wire.read(reply), self._has_hits.get(route.key, True)
        first, *others = sorted(answer.passes or [Pass(answer.usage)], key=lambda it: it.aside)
        replayed = self._replay.request(
            logged,
            inbound,
            reply,
            first.usage if first.usage.prompt else None,
            is_lax=bool(before and before.is_lax),
            is_continued=bool(later and later.previous),
            has_cache=has_hits or not (route.capabilities.profile.cache == "unknown" or route.key in self._uncached),
        )
        usage, shimmed, bill = replayed.as_it_was, replayed.shimmed or replayed.as_it_was, replayed.direct
        for total, it in ((self.as_it_was, usage), (self.with_toolshift, shimmed), (self.with_refreshes, shimmed)):
            for run in (Pass(it, first.model), *others):
                total.add(route, run.usage, model=run.model)
        if not has_hits and bill and bill.usage.cache_read and not replayed.is_lax:
            self._uncached.add(route.key)
        self.counts.update(
            conversations=before is None,
            reported=bool(first.usage.prompt) and not logged.is_simulated,
            without_usage=not first.usage.prompt,
            unpriced=route.cost(usage) is None,
            unknown_host=route.key != route.model and not route.host.is_official(route.base_url),
            approximate=replayed.is_lax and replayed.shimmed is not None,
            not_replayed=replayed.shimmed is None,
            below_minimum=usage.prompt < route.capabilities.profile.cache_min,
        )
        now = Sent(
            before.conversation if before else logged.line,
            logged.at,
            route.model,
            verdict.lifetime(route),
            usage,
            replayed.factors,
            bill and bill.fingerprint(),
            replayed.is_lax,
            shimmed,
        )
        self.spool.put("sent", logged.line, now)
        if before and (bill or first.usage.prompt) and causes.lost_tokens(route, before.usage, usage):
            extends = bool(bill and before.prompt and bill.fingerprint(before.prompt[0]) == before.prompt)
            requests = self.spool.get("request", row["parent"]), logged
            if found := list(causes.findings(route, requests, before, now, extends, has_hits)):
                self._add_miss(row, route, before, now, found)
        self._add_refreshes(row, route, now, is_running=answer.stop == "calls")

    def _add_miss(self, row: Row, route: Route, before: Sent, now: Sent, found: list[causes.Finding]) -> None:
        tokens = causes.lost_tokens(route, before.usage, now.usage)
        paid, due = route.cost(now.usage), route.cost(_with_hit(now.usage, tokens))
        cost = None if paid is None or due is None else float(paid - due)
        avoided = causes.lost_tokens(route, before.shimmed, now.shimmed) < tokens / 2
        (cause, *also), what = (it.cause for it in found), ". ".join(it.what for it in found) + "."
        text = "; ".join(it.quote for it in found if it.quote) if self.with_text else ""
        where = row["parent"], now.conversation, now.at, now.model
        self.spool.put(
            "miss", row["line"], Miss(row["line"], cause, what, also, *where, tokens, cost, avoided, text or None)
        )
        loss = self.losses[cause]
        self.losses[cause] = Loss(
            loss.misses + 1, loss.avoided + avoided, loss.tokens + tokens, loss.cost + (cost or 0)
        )
        is_kept_warm = now.at < (self.spool.get("warm until", row["parent"]) or 0)
        if is_kept_warm and "expired" in (cause, *also) and {cause, *also} <= {"expired", "no_hits", "tools"}:
            self.with_refreshes.add(route, now.shimmed, -1)
            self.with_refreshes.add(
                route, _with_hit(now.shimmed, causes.lost_tokens(route, before.shimmed, now.shimmed))
            )

    def _add_refreshes(self, row: Row, route: Route, now: Sent, *, is_running: bool) -> None:
        """Those that would follow this request. After a conversation's last, all that pay are sent in vain."""
        tokens, is_cached = now.shimmed.prompt, now.shimmed.cache_read or now.shimmed.cache_write
        if now.lifetime is None or (route.capabilities.profile.cache == "markers" and not is_cached):
            return
        count = refresh.refreshes_that_pay(route, tokens, is_running=is_running)
        interval = refresh.interval(now.lifetime)
        if row["child"]:
            count = min(count, int((self.spool.time_of(row["child"]) - now.at) // interval))
        if count:
            self.with_refreshes.add(route, refresh.expected_usage(route, tokens), count)
            self.spool.put("warm until", row["line"], now.at + count * interval + now.lifetime)


def _with_hit(usage: Usage, tokens: int) -> Usage:
    """The usage, had so many more of its tokens been read from the cache."""
    written = min(tokens, usage.cache_write)
    fewer = {"input": usage.input - (tokens - written), "cache_write": usage.cache_write - written}
    return replace(usage, cache_read=usage.cache_read + tokens, **fewer)
