"""Whether a request will read the cache, and if not, why, at what cost, and the way round."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic_core import to_json

from toolshift.routing.route import Route
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.transcript.events import ModelTurn, UserMessage
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.steps import Reason
from toolshift_adapters.transcript.values import Usage
from toolshift_adapters.wire import Wire

# Nothing that the caller could have kept is lost to these, so they never warn or raise.
UNAVOIDABLE = frozenset({"below_minimum", "old_thinking", "compaction"})

CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_ATTACHMENT = 1_500
_ATTACHMENT = re.compile(rb'(?<=[",])[A-Za-z0-9+/]{6000,}|[uU]r[il]":"http')
_THINKING = ("thinking", "redacted_thinking", "reasoning")
_SECONDS = {"m": 60, "h": 3_600}

_FACTORS = {
    "tool_choice": ("tool_choice changed", "Keep it the same, and steer with an instruction or by removing tools."),
    "parallel_calls": ("The setting for parallel calls changed", "Choose it once for the conversation."),
    "thinking": ("The thinking settings changed", "Choose them once for the conversation."),
    "effort": ("The reasoning effort changed", "Choose it once, or give the harder step to a fresh child."),
    "output": ("The output type changed", "Set it for the whole conversation, or ask for it in a fresh child."),
    "speed": ("The speed or service tier changed", "Choose it once for the conversation."),
    "verbosity": ("The verbosity changed", "Choose it once, and ask for other lengths in words."),
    "cache_key": ("prompt_cache_key changed", "Keep one key for the conversation."),
    "images": ("The conversation's first image was added", "Send an image with the first message if you can."),
    "citations": ("Citations were turned on", "Send a cited document with the first message if you can."),
    "provider_tools": ("The provider's own tools changed", "Send the same ones from the first request."),
    "betas": ("The beta headers changed", "Send the same ones from the first request."),
}

WEB_TOOLS = frozenset({"web_search", "web_search_preview", "web_fetch", "google_search", "url_context"})
WEB = Reason(
    "web",
    "Web search or fetch was turned on or off, which takes a new tool list here",
    "Settle it before the first message, or give the search to a fresh child.",
)


def estimate_tokens(value: object) -> int:
    text, attachments = _ATTACHMENT.subn(b"", to_json(value))
    return len(text) // CHARACTERS_PER_TOKEN + attachments * _TOKENS_PER_ATTACHMENT


def lifetime(route: Route) -> int | None:
    """How long an unused cache entry lasts, in seconds, where that is known."""
    ttl = route.cache_ttl
    return int(ttl[:-1]) * _SECONDS[ttl[-1]] if ttl else route.capabilities.profile.cache_seconds


def reasons_for(
    log: Log,
    route: Route,
    wire: Wire,
    prompt: Prompt,
    factors: Json,
    rebased: Reason | None,
    *,
    now: float,
    new_message: bool,
) -> list[Reason]:
    previous, profile = log.last_turns.get(route.key), prompt.table.profile
    found: list[Reason] = []
    if previous is None:
        if log.last_turn is not None and (rebased is None or rebased.cause != "compaction"):
            what = f"The conversation moves from {log.last_turn.step.route} to {route}, which has no cache of it"
            found.append(Reason("model_switch", what, "Switch early, or start a fresh child there."))
        found += [rebased] if rebased and rebased.cause == "step_down" else []
    elif rebased:
        found.append(rebased)
    else:
        found += _since(previous, route, wire, factors, now)
        if profile.drops_old_thinking and new_message and not found:
            found += _old_thinking(log, previous)
    before = previous or log.last_turn
    cached = before.step.context.prompt if before else 0
    priced = [_priced(reason, route, prompt, cached) for reason in found]
    # Estimating reads the whole prompt, so it is not repeated for a server that reports no usage.
    if (cached or not previous) and cached < profile.cache_min and (size := prompt_tokens(prompt)) < profile.cache_min:
        what = f"The prompt, about {size:,} tokens, is below the {profile.cache_min:,} that {route} caches"
        priced.append(Reason("below_minimum", what, "Caching starts by itself once it is longer.", lost="nothing"))
    return priced


def expected_read(log: Log, route: Route, prompt: Prompt, reasons: Sequence[Reason]) -> int:
    previous, profile = log.last_turns.get(route.key), prompt.table.profile
    if previous is None:
        return 0
    kept = previous.step.context.prompt - max((reason.tokens for reason in reasons), default=0) - profile.cache_tail
    return kept if kept >= max(profile.cache_min, 1) else 0


def shortfall(log: Log, route: Route, prompt: Prompt, expected: int, usage: Usage) -> list[Reason]:
    """A reason, if the provider reused far less than it should have."""
    # A server that has never reported a hit may just not count them.
    counts_hits = prompt.table.profile.cache != "unknown" or log.usage.cache_read > 0
    if not counts_hits or not usage.prompt or usage.cache_read >= min(expected, usage.prompt) / 2:
        return []
    what = f"{route} read {usage.cache_read:,} tokens from its cache, where about {expected:,} were expected"
    remedy = "Providers do not promise hits. If it repeats, test the route with `toolshift probe`."
    return [_priced(Reason("unexplained", what, remedy, "part", expected - usage.cache_read), route, prompt, 0)]


def prompt_tokens(prompt: Prompt) -> int:
    """Estimated tokens of the whole prompt."""
    return _tool_tokens(prompt) + estimate_tokens([prompt.system, prompt.messages])


def as_usage(route: Route, fresh: int, read: int = 0) -> Usage:
    """Input as the route bills it: what is not read from the cache is written to it, where writes have a price."""
    profile = route.capabilities.profile
    if profile.cache not in ("markers", "breakpoints") or fresh + read < profile.cache_min:
        return Usage(input=fresh, cache_read=read)
    long_lived = route.cache_ttl is not None and route.cache_ttl != profile.cache_ttls[0]
    return Usage(cache_read=read, cache_write=fresh, cache_write_long=fresh if long_lived else 0)


def _since(previous: ModelTurn, route: Route, wire: Wire, factors: Json, now: float) -> Iterator[Reason]:
    idle, limit = now - previous.step.at, lifetime(route)
    was_cached = previous.step.context.prompt >= route.capabilities.profile.cache_min
    if limit is not None and idle > limit and was_cached:
        longest = route.capabilities.profile.cache_ttls[-1:]
        longer = f", or use Route(cache_ttl={longest[0]!r})" if longest and longest[0] != route.cache_ttl else ""
        what = f"The cache entry has expired: it lasts {limit // 60} minutes, and {idle / 60:.0f} have passed"
        yield Reason("expired", what, f"Send sooner{longer}.")
    for cause, (lost, _) in wire.factors.items():
        if factors.get(cause) != previous.factors.get(cause):
            yield Reason(cause, *_FACTORS[cause], lost=lost)


def _old_thinking(log: Log, previous: ModelTurn) -> Iterator[Reason]:
    first = None
    for event in reversed(log.events):
        if isinstance(event, UserMessage):
            break
        if isinstance(event, ModelTurn) and any(block.get("type") in _THINKING for block in event.raw):
            first = event
    if first and (tokens := previous.step.context.prompt - first.step.context.prompt) > 0:
        what = "This model drops the last tool loop's thinking at a new user message"
        yield Reason("old_thinking", what, "Newer models keep it.", "part", tokens)


def _tool_tokens(prompt: Prompt) -> int:
    shown = (tool for tool in (*prompt.table.declared, *prompt.table.initial_inline) if not tool.deferred)
    return estimate_tokens([{"name": it.name, "description": it.description, "schema": it.parameters} for it in shown])


def _priced(reason: Reason, route: Route, prompt: Prompt, cached: int) -> Reason:
    tokens = reason.tokens or cached
    if reason.lost in ("system and messages", "messages"):
        tokens -= _tool_tokens(prompt) + (estimate_tokens(prompt.system) if reason.lost == "messages" else 0)
    if not reason.tokens and cached < prompt.table.profile.cache_min:
        tokens = 0
    tokens = max(tokens, 0)
    written, read = route.cost(as_usage(route, tokens)), route.cost(Usage(cache_read=tokens))
    return replace(reason, tokens=tokens, cost=None if written is None or read is None else written - read)
