"""The two kinds of prompt cache: entries at breakpoints, and the longest shared prefix."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from .prompt import CHARS_PER_TOKEN, Prompt, Usage

MINUTE = 60
HOUR = 60 * MINUTE
PIECE_TOKENS = 128


class Entry(NamedTuple):
    expires: float
    lifetime: float
    prompt_tokens: int = 0
    next_text: str = ""


class Cache:
    """Entries by prefix hash. Past `capacity`, the least recently used go first."""

    def __init__(self, capacity: int) -> None:
        self._entries: OrderedDict[int, Entry] = OrderedDict()
        self._capacity = capacity

    def get(self, key: int, now: float) -> Entry | None:
        entry = self._entries.get(key)
        return entry if entry and entry.expires > now else None

    def put(self, key: int, entry: Entry) -> None:
        self._entries[key] = entry
        self._entries.move_to_end(key)
        if len(self._entries) > self._capacity:
            self._entries.popitem(last=False)


@dataclass
class Breakpoints:
    """The cache of Claude, and of OpenAI from GPT-5.6.

    A boundary is a count of segments. `writes` maps each boundary that is written to its lifetime, and `lookups` holds
    those at which a hit is looked for.
    """

    minimum: int
    writes: dict[int, float] = field(default_factory=dict)
    lookups: set[int] = field(default_factory=set)

    def charge(self, prompt: Prompt, cache: Cache, scope: str, now: float) -> Usage:
        keys = list(accumulate(prompt.segments, lambda key, segment: hash((key, segment)), initial=hash(scope)))
        sizes = list(accumulate((segment.tokens for segment in prompt.segments), initial=0))
        hit = max((end for end in self.lookups if cache.get(keys[end], now)), default=0)
        writes = {end: lifetime for end, lifetime in self.writes.items() if sizes[end] >= self.minimum}
        for end in {hit, *writes} - {0}:
            held = cache.get(keys[end], now)
            lifetime = held.lifetime if held else writes[end]
            cache.put(keys[end], Entry(now + lifetime, lifetime))
        read = sizes[hit]
        written = max(read, sizes[max(writes, default=0)])
        long_lived = max(read, sizes[max((end for end in writes if writes[end] >= HOUR), default=0)])
        return Usage(prompt.tokens - written, read, written - read, cache_write_1h=long_lived - read)


@dataclass
class SharedPrefix:
    """Gemini, earlier OpenAI models and local servers: whatever an earlier request began with, at no write fee.

    Hits are rounded down to `interval`. The last `tail` tokens of the earlier request are billed again unless the
    new one adds as many. `exact` matches to the token, and not only to the last whole piece.
    """

    minimum: int
    lifetime: float
    interval: int = 1
    tail: int = 0
    exact: bool = False

    def charge(self, prompt: Prompt, cache: Cache, scope: str, now: float) -> Usage:
        key, shared, earlier = hash(scope), 0, 0
        previous, matching = cache.get(key, now), True
        for kind, text, tokens in _pieces(prompt):
            if self.exact:
                cache.put(key, Entry(now + self.lifetime, self.lifetime, prompt.tokens, text))
            key = hash((key, kind, text))
            entry = cache.get(key, now) if matching else None
            if entry:
                shared, earlier, previous = shared + tokens, entry.prompt_tokens, entry
            elif matching:
                matching = False
                shared += min(tokens, _common_tokens(previous.next_text, text)) if previous else 0
            cache.put(key, Entry(now + self.lifetime, self.lifetime, prompt.tokens))
        read = self._billed_as_read(shared, earlier, prompt.tokens)
        return Usage(prompt.tokens - read, read)

    def _billed_as_read(self, shared: int, earlier: int, total: int) -> int:
        read = min(shared, total - 1) // self.interval * self.interval
        if read < self.minimum:
            return 0
        if self.tail and total - earlier < self.tail:
            return max(0, min(read, earlier - self.tail))
        return read


@dataclass
class ExplicitCache:
    """Gemini's explicit cache: a stored prefix of known size."""

    tokens: int

    def charge(self, prompt: Prompt, cache: Cache, scope: str, now: float) -> Usage:
        return Usage(prompt.tokens - self.tokens, self.tokens)


CacheRule = Breakpoints | SharedPrefix | ExplicitCache


def _pieces(prompt: Prompt) -> Iterator[tuple[str, str, int]]:
    """Long segments in pieces, so that two prompts can share part of one."""
    width = PIECE_TOKENS * CHARS_PER_TOKEN
    for kind, text, tokens in prompt.segments:
        start = 0
        while tokens > PIECE_TOKENS and len(text) - start > width:
            yield kind, text[start : start + width], PIECE_TOKENS
            start, tokens = start + width, tokens - PIECE_TOKENS
        yield kind, text[start:], tokens


def _common_tokens(one: str, other: str) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other))) // CHARS_PER_TOKEN
