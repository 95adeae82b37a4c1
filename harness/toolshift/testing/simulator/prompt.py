"""A request as the provider's cache sees it, and what it costs in tokens."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

CHARS_PER_TOKEN = 4
MEDIA_TOKENS = 1000
THINKING_TOKENS = 16

compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
compact_sorted = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


def estimate_tokens(text: str) -> int:
    """One token for every four characters, rounded up."""
    return -(-len(text) // CHARS_PER_TOKEN)


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=10).hexdigest()


def without(block: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {key: value for key, value in block.items() if key not in names}


def fields(block: Mapping[str, Any], *skipped: str) -> dict[str, Any]:
    """A block as a server parses it: its own key order and nulls are lost, the order inside its values is not."""
    return {key: block[key] for key in sorted(block) if key not in skipped and block[key] is not None}


class Segment(NamedTuple):
    kind: str
    text: str
    tokens: int


@dataclass(frozen=True)
class Usage:
    """Simulated token counts. The first four do not overlap; `cache_write_1h` is the long-lived part of the write."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    cache_write_1h: int = 0

    @property
    def prompt_tokens(self) -> int:
        return self.input + self.cache_read + self.cache_write


class Prompt:
    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self.tokens = 0
        self.sections: dict[str, int] = {}
        """Where each part ahead of the history ends, for cache diagnostics."""

    def __len__(self) -> int:
        return len(self.segments)

    def add(self, kind: str, content: object, tokens: int | None = None) -> None:
        text = content if isinstance(content, str) else compact(content)
        count = estimate_tokens(text) if tokens is None else tokens
        self.segments.append(Segment(kind, text, count))
        self.tokens += count

    def setting(self, name: str, value: object) -> None:
        """Adds a setting, which costs no tokens. If it changes, the cache is lost from this point on."""
        self.add(name, value, 0)

    def end_section(self, name: str) -> None:
        self.sections[name] = len(self)

    def media(self, kind: str, block: Mapping[str, Any]) -> None:
        self.add(kind, digest(compact_sorted(block)), MEDIA_TOKENS)

    def thinking(self, text: str, signature: str) -> None:
        self.add("thinking", f"{digest(signature)} {text}", THINKING_TOKENS + estimate_tokens(text))
