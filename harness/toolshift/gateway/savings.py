"""Estimates what a request would have cost if the client had sent it straight to the provider."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import takewhile

from toolshift.gateway.matcher import digest
from toolshift.gateway.memory import SAVINGS
from toolshift.gateway.monitor import Savings, loss_of
from toolshift.planning import lifetimes, verdict
from toolshift.planning.completion import CompletedRequest
from toolshift_adapters.anthropic.breakpoints import markers_in
from toolshift_adapters.inbound.values import ClientRequest
from toolshift_adapters.jsons import encoded
from toolshift_adapters.lowering.preamble import CHARACTERS_PER_TOKEN, tokens_of
from toolshift_adapters.transcript.events import ClientReply, DirectRequest, Note
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.steps import Step, total_cost
from toolshift_adapters.transcript.values import Usage
from toolshift_adapters.wire import Pass

# Claude and OpenAI look for an earlier entry among the last 20 blocks, which is about this many requests.
_LOOKBACK = 8


def savings(
    log: Log, inbound: ClientRequest, first: CompletedRequest, steps: Sequence[Step], *, is_known: bool
) -> tuple[Savings, DirectRequest]:
    """The saving is negative where the gateway cost more, as for a round that the client never saw.

    `first` is the request that the client asked for, and `steps` are all that the reply took. Without `is_known`, the
    log does not hold the client's earlier requests.
    """
    route, prompt = first.attempt.route, first.attempt.prompt
    # A client that changes tools in its history carries the old definitions itself.
    dead = 0 if inbound.changes else prompt.preamble.dead
    ours = dead + sum(map(tokens_of, prompt.table.own_tools.values()))
    passes = first.answer.passes or [Pass(first.step.usage)]
    sent, *later = [it.usage for it in passes if not it.aside] or [Usage()]
    tools = inbound.body.get("tools")
    if tools and first.attempt.wire.dialect.declares_loaded:
        # There a deferred tool is outside the prefix, so a client that only adds such tools keeps its own cache.
        tools = [tool for tool in tools if not tool.get("defer_loading")]
    late = first.attempt.wire.late_system(prompt.table.profile)
    # A checksum is enough for an estimate, and several times as fast as a digest of hundreds of tools.
    direct = DirectRequest(
        f"{zlib.crc32(encoded(tools)):x}",
        digest(inbound.system.removeprefix(late)),
        max(0, sent.prompt - ours),
        first.step.at,
    )

    cached = _cacheable(inbound, first, direct, sent)
    if late and prompt.table.baseline.system_place == "moved":
        cached -= len(late) // CHARACTERS_PER_TOKEN
        cached = cached if cached >= prompt.table.profile.cache_min else 0
    read = _read(log, inbound, first, direct) if is_known else 0
    if read and prompt.table.profile.cache == "intervals" and first.step.baseline == "extend":
        # Such a cache ends at a fixed interval, so the client would have read no further than we did.
        read = min(read, max(0, sent.cache_read - ours))
    if not read and _would_have_read_too(inbound, first, is_known=is_known):
        read = max(0, sent.cache_read - ours)
    read = min(cached, read)
    alone = verdict.as_usage(route, cached - read, read) + Usage(direct.tokens - cached, output=sent.output)
    # Later runs of the model for the same request read what the first one wrote.
    rest = [it if cached else Usage(it.prompt, output=it.output) for it in later]
    asides = (route.cost(it.usage, it.model) for it in passes if it.aside)
    without = total_cost([*map(route.cost, (alone, *rest)), *asides])
    paid = total_cost(step.cost for step in steps)
    uncached = sum(it.prompt - it.cache_read for it in (alone, *rest, *(it.usage for it in passes if it.aside)))
    tokens = uncached - sum(step.usage.prompt - step.usage.cache_read for step in steps)
    counts = Savings(requests=1, prefixes_lost=int(loss_of(steps[0]) is not None))
    return counts + _compared(paid, without, tokens), replace(direct, tokens=cached)


def cost_of_refresh(step: Step) -> Savings:
    """The client would have sent no refresh. What one saves shows in the request that follows it."""
    return _compared(step.cost, Decimal(0), -step.usage.input)


def _compared(paid: Decimal | None, without: Decimal | None, tokens: int) -> Savings:
    if paid is None or without is None:
        return Savings(saved_tokens=tokens, unpriced=1)
    return Savings(cost=paid, saved=without - paid, saved_tokens=tokens)


def note_of(saving: Savings) -> Note:
    """One request's saving, as reports read it from a store."""
    return Note(
        SAVINGS, {"saved": None if saving.unpriced else f"{saving.saved:f}", "saved_tokens": saving.saved_tokens}
    )


def _cacheable(inbound: ClientRequest, first: CompletedRequest, direct: DirectRequest, sent: Usage) -> int:
    """How many tokens of the client's own request the provider would cache. `sent` is the usage of ours."""
    cache = first.attempt.prompt.table.profile.cache
    is_late = first.attempt.prompt.table.baseline.system_place == "late"
    if is_late or (cache == "breakpoints" and inbound.changes and (sent.cache_read or sent.cache_write)):
        # A client with late instructions, or that changes tools in its history, has the same uncached end as we do.
        return max(0, direct.tokens - sent.input)
    if cache != "markers":
        return direct.tokens
    if not inbound.markers:
        return 0
    latest = inbound.body.get("messages", [])[-_LOOKBACK:]
    marks_history = "cache_control" in inbound.body or any(markers_in(latest))
    return direct.tokens if marks_history else min(direct.tokens, first.attempt.prompt.preamble.needed)


def _would_have_read_too(inbound: ClientRequest, first: CompletedRequest, *, is_known: bool) -> bool:
    """Whether the client's own request would have found what ours read from requests that this log does not hold."""
    choice = first.attempt.choice
    if choice is None:
        return not is_known
    if choice.start.own_tools or choice.start.cut is not None:
        return False
    if not is_known:
        return True
    if first.attempt.prompt.answered or inbound.previous or len(inbound.gaps) > 1:
        return False
    if first.attempt.prompt.table.profile.cache not in ("markers", "breakpoints"):
        return True
    # Unless the client marks its opening, no entry ends there.
    opening = encoded([inbound.opening, inbound.body.get("system")])
    return b"cache_control" in opening or b"prompt_cache_breakpoint" in opening


def _read(log: Log, inbound: ClientRequest, first: CompletedRequest, direct: DirectRequest) -> int:
    route, profile = first.attempt.route, first.attempt.prompt.table.profile
    if any(reason.cause in ("expired", "unexplained", "no_hits") for reason in first.step.reasons):
        # What took our cache would have taken the client's too.
        return 0
    oldest = direct.at - (lifetimes.stated(route) or direct.at)
    requests = (event.direct for event in reversed(log.events) if isinstance(event, ClientReply))
    warm = [(age, it) for age, it in enumerate(requests) if it and it.at >= oldest and it.tools == direct.tools]
    age, same = next(((age, it) for age, it in warm if it.system == direct.system), (0, None))
    has_entries, top = profile.cache in ("markers", "breakpoints"), first.attempt.prompt.preamble.needed
    if same and (age < _LOOKBACK or not has_entries):
        read = same.tokens - (profile.cache_tail if direct.tokens - same.tokens < profile.cache_tail else 0)
    elif same:
        # Only the entry after the tools and the system prompt is in reach.
        read = top
    elif has_entries:
        read = 0
    elif warm:
        read = top - len(inbound.system) // CHARACTERS_PER_TOKEN
    else:
        read = _before_first_change(inbound, first.step) if profile.cache == "intervals" else 0
    return read if read >= profile.cache_min else 0


def _before_first_change(inbound: ClientRequest, step: Step) -> int:
    """The tokens of the tools that stand as they did. Where one was removed, its place is no longer known."""
    if not step.changes or any(change.kind == "remove" for change in step.changes):
        return 0
    changed = {change.tool for change in step.changes}
    return sum(map(tokens_of, takewhile(lambda tool: tool.name not in changed, inbound.listed.values())))
