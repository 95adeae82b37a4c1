"""Says why a request did not read what the one before it left in the cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from toolshift.audit.sources import LoggedRequest
from toolshift.audit.spool import pieces, read
from toolshift.planning import verdict
from toolshift.planning.verdict import ASSUMED_LIFETIME
from toolshift.routing.route import Route
from toolshift.text import listed
from toolshift_adapters.inbound.values import ClientRequest
from toolshift_adapters.jsons import Json, dumps, without
from toolshift_adapters.transcript.values import Definition, Text, Usage, text_of

REMEDIES = {cause: remedy for cause, (_, remedy) in verdict.FACTORS.items()} | {
    "tools": "The shim appends such changes, wherever that is cheaper.",
    "system": "Keep what changes out of the system prompt. The shim appends a new one where the model obeys that.",
    "expired": "Refresh the cache during a pause, or ask for a longer lifetime.",
    "history": "Only append to the history, or trim it seldom and by a lot.",
    "no_hits": "Check that caching is on. The shim places cache markers in a request that has none.",
    "model_switch": "Switch early, or stay on one model.",
    "old_thinking": "Newer models keep it.",
    "unexplained": "Providers do not promise hits. If it repeats, test the route with `toolshift probe`.",
}

# A cache without markers counts its hits in blocks of about this many tokens.
_BLOCK = 128
_QUOTED = 60


@dataclass(frozen=True, slots=True)
class Sent:
    """What is kept of a request for the ones that follow it."""

    conversation: int
    at: float
    model: str
    lifetime: int | None
    usage: Usage
    factors: Json | None
    prompt: tuple[int, int] | None
    is_lax: bool
    shimmed: Usage


class Finding(NamedTuple):
    cause: str
    what: str
    quote: str = ""
    """Text from the prompt, which is shown only on request."""


def lost_tokens(route: Route, before: Usage, usage: Usage) -> int:
    """How much of the previous prompt was billed again, where that is more than the cache's own rounding."""
    profile, held = route.capabilities.profile, min(before.prompt, usage.prompt)
    has_entries = profile.cache in ("markers", "breakpoints")
    lost = held - profile.cache_tail - usage.cache_read
    return lost if held >= profile.cache_min and lost > (_BLOCK // 8 if has_entries else _BLOCK) else 0


def findings(
    route: Route, requests: tuple[LoggedRequest, LoggedRequest], before: Sent, now: Sent, extends: bool, has_hits: bool
) -> Iterator[Finding]:
    """The causes of a loss, the weightiest first. `extends` says that the prompt begins with the previous one."""
    profile, pause, usage = route.capabilities.profile, now.at - before.at, now.usage
    has_entries, cached = profile.cache in ("markers", "breakpoints"), usage.cache_read + usage.cache_write
    lost, old, new = lost_tokens(route, before.usage, usage), read(requests[0]), read(requests[1])
    found = []
    if profile.cache == "markers" and not cached and not new.markers:
        found.append(Finding("no_hits", "Caching is off: the request has no cache_control"))
    if before.lifetime is not None and pause > before.lifetime:
        found.append(Finding("expired", f"A pause of {_span(pause)}, where the cache lasts {_span(before.lifetime)}"))
    if before.model != now.model:
        found.append(Finding("model_switch", f"The model changed from {before.model} to {now.model}"))
    elif not extends:
        found += (*_tools(old, new), *_system(old, new), *_settings(before.factors, now.factors))
        found += _history(requests, old, new) if not new.previous else ()
    yield from found
    if found:
        return
    if before.lifetime is None and pause > ASSUMED_LIFETIME and lost > 2 * _BLOCK and (has_hits or pause > 3_600):
        yield Finding("expired", f"A pause of {_span(pause)}. The host does not say how long its cache lasts")
    elif has_entries and cached < before.usage.prompt - max(profile.cache_min, 1_024) and (cached or new.markers):
        yield Finding("no_hits", "Caching is off for the history: no cache marker covers it")
    elif lost < before.usage.prompt / 2:
        return
    elif extends or before.prompt is None or before.is_lax != now.is_lax:
        if has_hits:
            yield Finding("unexplained", f"Nothing changed, yet {usage.cache_read:,} tokens were read from the cache")
        else:
            yield Finding("no_hits", f"Caching may be off: {now.model} reports no hit in the whole log")
    elif (old.choice, old.allowed) != (new.choice, new.allowed):
        yield Finding("tool_choice", "The tool choice or the list of allowed tools changed")
    elif profile.drops_old_thinking and new.gaps[-1].said:
        yield Finding("old_thinking", "This model drops the last tool loop's thinking at a new user message")
    else:
        yield Finding("history", "The history says the same but is written differently, as when thinking is left out")


def _tools(old: ClientRequest, new: ClientRequest) -> Iterator[Finding]:
    def as_text(tool: Definition) -> str:
        return dumps([without(form, "cache_control") for form in (tool.written or {}).values()])

    before, after = ({name: as_text(tool) for name, tool in it.listed.items()} for it in (old, new))
    changes = {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
        "redefined": [name for name in after if before.get(name, after[name]) != after[name]],
    }
    if told := "; ".join(f"{verb} {listed([it[:80] for it in names])}" for verb, names in changes.items() if names):
        yield Finding("tools", f"Tools changed: {told}")
    elif list(before) != list(after):
        yield Finding("tools", "The same tools were listed in another order")


def _system(old: ClientRequest, new: ClientRequest) -> Iterator[Finding]:
    if old.system != new.system:
        lines = old.system[: _shared(old.system, new.system)].split("\n")
        what = f"The system prompt first differs in its line {len(lines):,}, at character {len(lines[-1]) + 1:,}"
        yield Finding("system", what, _quote(old.system, new.system))


def _settings(old: Json | None, new: Json | None) -> Iterator[Finding]:
    if old is not None and new is not None:
        changed = (cause for cause in verdict.FACTORS if old.get(cause) != new.get(cause))
        yield from (Finding(cause, verdict.FACTORS[cause][0]) for cause in changed)


def _history(
    requests: tuple[LoggedRequest, LoggedRequest], old: ClientRequest, new: ClientRequest
) -> Iterator[Finding]:
    before, after = pieces(requests[0], old), pieces(requests[1], new)
    if (same := _shared(before, after)) < min(len(before), len(after)):
        turn, is_reply = divmod(same, 2)
        how = "trimmed" if len(after) <= len(before) else "edited"
        texts = (_words(it, turn, is_reply) for it in (old, new))
        what = f"The history was {how}: it first differs {'in' if is_reply else 'before'} reply {turn + 1:,}"
        yield Finding("history", what, _quote(*texts))


def _words(inbound: ClientRequest, turn: int, is_reply: int) -> str:
    gap = inbound.gaps[turn]
    said = [*(part for it in gap.results for part in it.parts), *map(Text, gap.instructions), *gap.said]
    return text_of(inbound.turns[turn].parts if is_reply else said, "\n")


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    differing = (index for index, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(old), len(new)))


def _quote(old: str, new: str) -> str:
    start = max(0, _shared(old, new) - _QUOTED // 3)
    return "" if old == new else f"{old[start : start + _QUOTED]!r} became {new[start : start + _QUOTED]!r}"


def _span(seconds: float) -> str:
    return f"{seconds / 60:.3g} minutes" if seconds < 7_200 else f"{seconds / 3_600:,.1f} hours"
