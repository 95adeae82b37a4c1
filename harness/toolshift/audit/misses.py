"""A cache miss as the audit reports it: where, when and why, what it cost, and whether the shim avoids it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from toolshift.audit.replay import Replayed
from toolshift.planning import verdict
from toolshift.routing.route import Route
from toolshift_adapters.transcript.values import Usage

_SETTINGS = verdict.FACTORS.keys() - {"system"}
_OUT_OF_REACH = dict.fromkeys(_SETTINGS, "the shim sends that setting as the client wrote it") | {
    "model_switch": "each model has a cache of its own",
    "old_thinking": "the provider drops that thinking itself",
    "history": "the shim sends the history as the client edited it",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Miss:
    """Each file is a path inside the folder that is audited, and None for a single file."""

    line: int
    file: str | None
    cause: str
    what: str
    also: list[str]
    """Other causes, each of which would have lost the cache as well."""
    previous_line: int
    """The request that this one follows or, for `opening`, that had just sent what this one paid for."""
    previous_file: str | None
    conversation: int
    """The line of the conversation's first request."""
    conversation_file: str | None
    conversation_id: str | None
    time: float
    model: str
    tokens: int
    cost: float | None
    avoided: bool
    """Through the shim, most of those tokens would have been read from the cache."""
    why_not_avoided: str | None
    text: str | None


def why_not_avoided(causes: Sequence[str], replayed: Replayed, *, is_kept_warm: bool) -> str:
    """`is_kept_warm` says that refreshes would have bridged the pause before the request."""
    if replayed.shimmed is None:
        return "the request could not be replayed through the shim"
    if "opening" in causes and not replayed.was_denied:
        return _why_not_shared(causes, replayed)
    if "expired" in causes:
        if is_kept_warm:
            return 'the shim refreshes the cache only with keep_warm="always", which would bridge this pause'
        return "refreshes would cost more than they save over this pause, or the cache's lifetime is unknown"
    if replayed.was_denied:
        return "the provider missed where its rules promise a hit, and is taken to miss through the shim too"
    if reason := next((it for it in replayed.reasons if it.cause not in (*_OUT_OF_REACH, "expired")), None):
        return reason.what[0].lower() + reason.what[1:]
    if cause := next((it for it in causes if it in _OUT_OF_REACH), None):
        return _OUT_OF_REACH[cause]
    if not replayed.is_recognised:
        return "the shim would not know this conversation by its history. Give it the conversation's id"
    return "the shim's request would not be read from the cache either"


def _why_not_shared(causes: Sequence[str], replayed: Replayed) -> str:
    assert replayed.shimmed is not None
    if cause := next((it for it in causes if it in _OUT_OF_REACH), None):
        return _OUT_OF_REACH[cause]
    if replayed.is_shared and not replayed.shimmed.cache_read:
        return "the shim caches the shared part with this request, for the conversations that follow"
    if "system" in causes:
        return "the shim shares a system prompt only up to its first difference, and only where that pays"
    return "this route has no way to share that part, or too few conversations would read it"


def cost_of(route: Route, usage: Usage, tokens: int) -> float | None:
    """What so many tokens of the prompt cost beyond a hit."""
    paid, due = route.cost(usage), route.cost(with_hit(usage, tokens))
    return None if paid is None or due is None else float(paid - due)


def with_hit(usage: Usage, tokens: int) -> Usage:
    """The usage, had so many more of its tokens been read from the cache."""
    written = min(tokens, usage.cache_write)
    return replace(
        usage,
        input=usage.input - (tokens - written),
        cache_read=usage.cache_read + tokens,
        cache_write=usage.cache_write - written,
        cache_write_long=min(usage.cache_write_long, usage.cache_write - written),
    )
