"""Whether a request will read the cache, and if not, why, at what cost, and the way round."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from toolshift.planning import lifetimes
from toolshift.planning.inputs import PlanInput
from toolshift.routing.route import Route
from toolshift_adapters.jsons import Json, encoded
from toolshift_adapters.lowering.preamble import CHARACTERS_PER_TOKEN
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.planning_wire import PlanningWire
from toolshift_adapters.transcript.events import Instruction, ModelTurn, UserMessage
from toolshift_adapters.transcript.history import History
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.steps import Reason
from toolshift_adapters.transcript.values import Usage
from toolshift_capabilities import Profile

# Nothing that the caller could have kept is lost to these, so they never warn or raise.
UNAVOIDABLE = frozenset({"below_minimum", "old_thinking", "compaction", "expired", "cheaper", "no_hits", "shared"})

_MISSES_TO_GIVE_UP = 2
_TOKENS_PER_ATTACHMENT = 1_500
# It finds base64 data or a link. Both start at a quote or comma, which lets the search skip all other text quickly.
_ATTACHMENT = re.compile(rb'[",](?:[A-Za-z0-9+/]{6000,}|:"http(?<=[uU]r[il]":"http))')
_THINKING = ("thinking", "redacted_thinking", "reasoning")

FACTORS = {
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
    "system": ("A system message at the top changed", "Keep what changes in `instructions`."),
    "betas": ("The beta headers changed", "Send the same ones from the first request."),
}

WEB_TOOLS = frozenset({"web_search", "web_search_preview", "web_fetch", "google_search", "url_context"})
WEB = Reason(
    "web",
    "Web search or fetch was turned on or off, which takes a new tool list here",
    "Settle it before the first message, or give the search to a fresh child.",
)


def estimate_tokens(value: object) -> int:
    text, attachments = _ATTACHMENT.subn(b"", encoded(value))
    return len(text) // CHARACTERS_PER_TOKEN + attachments * _TOKENS_PER_ATTACHMENT


def has_expired(given: PlanInput, route: Route, baseline: int) -> bool:
    read_at = given.log.cache.read_at.get(baseline)
    return read_at is not None and _outlasts_cache(given, route, given.clock() - read_at)


def _outlasts_cache(given: PlanInput, route: Route, idle: float) -> bool:
    """By the route's lifetime, and by what has been seen of it. An unknown lifetime is never guessed."""
    reads, idle = given.log.cache.reads[route.key], idle - given.log.cache.skew
    if lifetimes.stated(route) is None:
        if not reads.hits and route.capabilities.profile.cache == "unknown":
            return False
        if idle > reads.longest_hit and reads.shortest_miss == math.inf:
            # This conversation has not met such a pause, but others may have.
            reads = given.openings.table(route).traffic.pauses
    return idle > lifetimes.expiry(route, reads)


def is_likely_to_last(log: Log, route: Route, idle: float) -> bool:
    """Whether there is reason to count on the cache after this pause. Without one, it need not have expired."""
    return idle <= lifetimes.counted_on(route, log.cache.reads[route.key])


def has_opening(given: PlanInput, route: Route, baseline: int) -> bool:
    """Whether a fork's parent or other conversations have kept the start of the baseline's prompt cached."""
    now, start = given.clock(), given.log.baseline_at(baseline).start
    read_at = given.log.cache.opening_read_at.get(baseline)
    if read_at is not None and not _outlasts_cache(given, route, now - read_at):
        return True
    seen = given.openings.table(route).get(start.key) if start else None
    return seen is not None and seen.is_cached(now, lifetimes.counted_on(route))


def never_hits(log: Log, route: Route) -> bool:
    reads = log.cache.reads[route.key]
    return not reads.hits and reads.misses >= _MISSES_TO_GIVE_UP


def reasons_for(
    given: PlanInput,
    route: Route,
    wire: PlanningWire,
    baseline: int,
    prompt: Prompt,
    factors: Json,
    rebased: Reason | None,
) -> list[Reason]:
    """`baseline` is the position of the one whose prefix the request extends or, with `rebased`, gives up."""
    log, profile = given.log, prompt.table.profile
    previous = log.cache.turns.get(baseline)
    found: list[Reason] = []
    if previous is None:
        is_same_route = baseline in log.cache.opening_read_at or (rebased and rebased.cause == "compaction")
        if log.last_answer is not None and not is_same_route:
            what = f"The conversation moves from {log.last_answer.step.route} to {route}, which has no cache of it"
            found.append(Reason("model_switch", what, "Switch early, or start a fresh child there."))
        found += [rebased] if rebased and rebased.cause == "step_down" else []
    elif previous.step.context.prompt >= profile.cache_min and has_expired(given, route, baseline):
        # Nothing else can lose a cache that is already gone.
        expired = _expired(route, given.clock() - log.cache.read_at[baseline])
        keeps_opening = not rebased and has_opening(given, route, baseline)
        found.append(replace(expired, lost="messages") if keeps_opening else expired)
        found += [rebased] if rebased and rebased.cause == "step_down" else []
    elif rebased:
        found.append(rebased)
    else:
        changed = (cause for cause in wire.factors if factors.get(cause) != previous.factors.get(cause))
        found += (Reason(cause, *FACTORS[cause], lost=wire.factors[cause][0]) for cause in changed)
        if profile.drops_old_thinking and not found and _has_user_text(given, prompt, profile):
            found += _old_thinking(given.history(), previous)
        if not found and never_hits(log, route):
            found.append(_no_hits(route))
    before = previous or log.last_turn
    cached = before.step.context.prompt if before else 0
    billed_again = cached
    if rebased and (size := prompt_tokens(prompt)) < 0.8 * cached:
        # What a new prefix leaves out is not billed again. A smaller difference may be the estimate's.
        billed_again = max(size, profile.cache_min)
    priced = [with_price(reason, route, prompt, billed_again) for reason in found]
    # Estimating reads the whole prompt. So it is not repeated for a server that reports no usage, nor done where the
    # tools and system prompt alone are plainly long enough.
    may_be_short = (cached or not previous) and max(cached, prompt.preamble.total // 2) < profile.cache_min
    if may_be_short and (size := size_after(None if rebased else previous, prompt)) < profile.cache_min:
        what = f"The prompt, about {size:,} tokens, is below the {profile.cache_min:,} that {route} caches"
        priced.append(Reason("below_minimum", what, "Caching starts by itself once it is longer.", lost="nothing"))
    return priced


def is_kept(reasons: Sequence[Reason]) -> bool:
    return all(reason.lost in ("nothing", "part") for reason in reasons)


def expected_read(previous: ModelTurn | None, prompt: Prompt, reasons: Sequence[Reason]) -> int:
    """`previous` is the last turn under the baseline that the request extends or gives up."""
    if previous is None or previous.step.unmarked:
        return 0
    profile, lost = prompt.table.profile, max((reason.tokens for reason in reasons), default=0)
    before = previous.step.context
    is_late = prompt.table.baseline.system_place == "late"
    cached = before.cache_read + before.cache_write if is_late else before.prompt
    kept = cached - lost - profile.cache_tail
    return kept if kept >= max(profile.cache_min, 1) else 0


def shortfall(log: Log, route: Route, prompt: Prompt, expected: int, usage: Usage, diagnosis: str = "") -> list[Reason]:
    """A reason, if the provider reused far less than it should have."""
    if not usage.prompt or usage.cache_read >= min(expected, usage.prompt) / 2:
        return []
    if prompt.table.profile.cache == "unknown" and not log.cache.reads[route.key].hits and not usage.cache_read:
        return [with_price(_no_hits(route), route, prompt, expected)] if prompt.table.profile.reports_hits else []
    what = f"{route} read {usage.cache_read:,} tokens from its cache, where about {expected:,} were expected"
    remedy = "Providers do not promise hits. If it repeats, test the route with `toolshift probe`."
    if diagnosis.endswith("_changed"):
        what += f". Its own diagnosis is {diagnosis[:60]}"
        remedy = "toolshift did not change that, so look for a proxy, a hook or a client that edits requests."
    return [with_price(Reason("unexplained", what, remedy, "part", expected - usage.cache_read), route, prompt, 0)]


def prompt_tokens(prompt: Prompt) -> int:
    """Estimated tokens of the whole prompt."""
    return _tool_tokens(prompt) + estimate_tokens([prompt.system, prompt.messages])


def size_after(last: ModelTurn | None, prompt: Prompt) -> int:
    """The reported size of the request that the prompt extends, and an estimate of what is new."""
    if last is None or not last.step.context.prompt:
        return prompt_tokens(prompt)
    # A definition that is loaded by reference is not in the messages.
    appended = prompt.preamble.total - prompt.preamble.answered
    return last.step.context.prompt + max(appended, estimate_tokens(prompt.messages[prompt.answered :]))


def as_usage(route: Route, fresh: int, read: int = 0) -> Usage:
    """Input as the route bills it: what is not read from the cache is written to it, where writes have a price."""
    profile = route.capabilities.profile
    if profile.cache not in ("markers", "breakpoints") or fresh + read < profile.cache_min:
        return Usage(input=fresh, cache_read=read)
    long_lived = route.cache_ttl is not None and route.cache_ttl != profile.cache_ttls[0]
    return Usage(cache_read=read, cache_write=fresh, cache_write_long=fresh if long_lived else 0)


def _expired(route: Route, idle: float) -> Reason:
    limit, longest = lifetimes.stated(route), route.capabilities.profile.cache_ttls[-1:]
    longer = f", or use Route(cache_ttl={longest[0]!r})" if longest and longest[0] != route.cache_ttl else ""
    lasts = "it did not outlast such a pause before" if limit is None else f"it lasts {limit // 60} minutes"
    what = f"The cache entry has expired: {lasts}, and {idle / 60:.0f} minutes have passed"
    return Reason("expired", what, f"Send sooner{longer}.")


def _no_hits(route: Route) -> Reason:
    remedy = "Check that its cache is on. A server may also keep a cache and not report it."
    return Reason("no_hits", f"{route} has reported no cache hit in this conversation", remedy)


def _has_user_text(given: PlanInput, prompt: Prompt, profile: Profile) -> bool:
    """Whether the request ends with text in the user's role that the last request lacked."""
    if not profile.system_messages and any(change.strategy in ("notice", "dispatch") for change in prompt.changes):
        return True
    history, kinds = given.history(), UserMessage if profile.system_messages else UserMessage | Instruction
    return any(isinstance(entry.event, kinds) for entry in history.entries[history.open_from() :])


def _old_thinking(history: History, previous: ModelTurn) -> Iterator[Reason]:
    first = None
    for entry in reversed(history.entries[: history.open_from()]):
        event = entry.event
        if isinstance(event, UserMessage):
            break
        if isinstance(event, ModelTurn) and any(block.get("type") in _THINKING for block in event.raw):
            first = event
    if first and (tokens := previous.step.context.prompt - first.step.context.prompt) > 0:
        what = "This model drops the last tool loop's thinking at new text in the user's role"
        yield Reason("old_thinking", what, "Newer models keep it.", "part", tokens)


def _tool_tokens(prompt: Prompt) -> int:
    shown = (tool for tool in (*prompt.table.declared, *prompt.table.initial_inline) if not tool.deferred)
    return estimate_tokens([{"name": it.name, "description": it.description, "schema": it.parameters} for it in shown])


def with_price(reason: Reason, route: Route, prompt: Prompt, cached: int) -> Reason:
    tokens = reason.tokens or cached
    if reason.lost in ("system and messages", "messages"):
        tokens -= _tool_tokens(prompt) + (estimate_tokens(prompt.system) if reason.lost == "messages" else 0)
    if not reason.tokens and cached < prompt.table.profile.cache_min:
        tokens = 0
    tokens = max(tokens, 0)
    written, read = route.cost(as_usage(route, tokens)), route.cost(Usage(cache_read=tokens))
    return replace(reason, tokens=tokens, cost=None if written is None or read is None else written - read)
