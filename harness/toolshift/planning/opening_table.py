"""What recent conversations have shown of one cache: their openings, and when each prefix was last read.

It holds digests and times, and no text. It is only ever advice, so wrong or lost rows cost at most a cache miss.
"""

import math
from array import array
from dataclasses import replace
from typing import Annotated, Literal

import msgspec

from toolshift.planning.lifetimes import seconds_in
from toolshift_adapters.forking import fork_safe_lock
from toolshift_adapters.transcript.cache_use import Reads

MOST_ROWS = 128
_MOST_ARRIVALS = 32
_TRAFFIC = "traffic"
# Each new conversation leaves this much weight to those before it.
_DECAY = 0.95
# Other workers are told of a read only if the last that they know of is this many seconds old.
_SAVE_EVERY = 60
_WIDTH = array("I").itemsize
_LOCK = fork_safe_lock()

FollowUp = Literal["whole_history", "by_id"]


class Seen(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """An opening, or a part of one that began a prompt."""

    frame: int
    tools: bytes
    lines: bytes
    """Both are packed digests, as `Opening` makes them."""
    arrivals: tuple[float, ...] = ()
    """When conversations began that had exactly this opening."""
    read_at: float | None = None
    """When it was last sent as the start of a prompt."""
    ttl: Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,4}[mh]$")] | None = None
    """The lifetime that it was given, where that is longer than its conversation's."""
    started_on: str = ""
    """The key of the part that its latest conversation started from, if the rest was cached after that part."""

    def is_cached(self, now: float, lifetime: float) -> bool:
        """`lifetime` is how long an entry is taken to last, unless this one was given a longer."""
        lasts = seconds_in(self.ttl) if self.ttl else lifetime
        return self.read_at is not None and now - self.read_at <= lasts

    def merged(self, other: "Seen") -> "Seen":
        latest = max(self, other, key=lambda it: (it.read_at is not None, it.read_at or 0))
        arrivals = max(self.arrivals, other.arrivals, key=len)
        later = (at for at in (*self.arrivals, *other.arrivals) if at not in arrivals)
        return msgspec.structs.replace(latest, arrivals=tuple(sorted([*arrivals, *later])[-_MOST_ARRIVALS:]))


class Traffic(msgspec.Struct, gc=False):
    """How conversations go on after their first request."""

    begun: float = 0
    continued: float = 0
    """How many read their first request from the cache. In both counts, older conversations weigh less."""
    continued_at: float | None = None
    """When one last did, or else when the first began."""
    pauses: Reads = msgspec.field(default_factory=Reads)
    follow_ups: frozenset[FollowUp] = frozenset()
    """How clients have gone on from a reply that the provider stores."""


class OpeningTable:
    def __init__(self, scope: str) -> None:
        self.scope = scope
        """A digest of the route, the account and the caller."""
        self.traffic = Traffic()
        self.mark = 0.0
        """How far the store's rows have been read."""
        self.loaded_at = -math.inf
        self._rows: dict[str, Seen] = {}
        """The most recently used comes last."""
        self._saved_reads: dict[str, float] = {}
        self._unsaved: set[str] = set()

    def get(self, key: str) -> Seen | None:
        return self._rows.get(key)

    def rows(self) -> list[tuple[str, Seen]]:
        with _LOCK:
            return list(self._rows.items())

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        return 2_000 + sum(len(it.tools) + len(it.lines) + 600 for _, it in self.rows())

    def add(self, key: str, seen: Seen) -> None:
        """`seen` has only what is new: an arrival, a read, or both."""
        with _LOCK:
            if known := self._rows.get(key):
                sent = seen if seen.read_at is not None else known
                arrivals = (*known.arrivals, *seen.arrivals)[-_MOST_ARRIVALS:]
                started_on = (seen if seen.arrivals else known).started_on
                seen = msgspec.structs.replace(sent, arrivals=arrivals, started_on=started_on)
            self._put(key, seen)
            self._unsaved.add(key)

    def note_read(self, key: str, at: float) -> None:
        with _LOCK:
            if known := self._rows.get(key):
                self._put(key, msgspec.structs.replace(known, read_at=max(at, known.read_at or at)))
                if at - self._saved_reads.get(key, at) > _SAVE_EVERY:
                    self._unsaved.add(key)

    def note_begun(self, at: float) -> None:
        with _LOCK:
            traffic = self.traffic
            traffic.begun, traffic.continued = _DECAY * traffic.begun + 1, _DECAY * traffic.continued
            traffic.continued_at = at if traffic.continued_at is None else traffic.continued_at
            self._unsaved.add(_TRAFFIC)

    def note_continued(self, at: float) -> None:
        with _LOCK:
            traffic = self.traffic
            traffic.continued, traffic.continued_at = traffic.continued + 1, at
            # While most go on, this changes no choice, and is not worth a write.
            if traffic.continued < traffic.begun / 2:
                self._unsaved.add(_TRAFFIC)

    def note_pause(self, seconds: float, *, was_hit: bool) -> None:
        with _LOCK:
            before = replace(self.traffic.pauses)
            self.traffic.pauses.note_pause(seconds, was_hit=was_hit)
            if self.traffic.pauses != before:
                self._unsaved.add(_TRAFFIC)

    def note_follow_up(self, how: FollowUp) -> None:
        with _LOCK:
            if how not in self.traffic.follow_ups:
                self.traffic.follow_ups |= {how}
                self._unsaved.add(_TRAFFIC)

    def take_unsaved(self) -> dict[str, str]:
        """The rows that other workers have yet to be told of, as text."""
        with _LOCK:
            keys, self._unsaved = self._unsaved, set()
            rows = {key: self._rows[key] for key in keys if key in self._rows}
            self._saved_reads |= {key: seen.read_at or 0 for key, seen in rows.items()}
            values = {**rows, _TRAFFIC: self.traffic} if _TRAFFIC in keys else rows
            return {key: msgspec.json.encode(value).decode() for key, value in values.items()}

    def load(self, key: str, text: str) -> None:
        """Takes in a row of another worker's. One that cannot be read is left out."""
        try:
            row = msgspec.json.decode(text, type=Traffic if key == _TRAFFIC else Seen)
        except msgspec.DecodeError:
            return
        with _LOCK:
            if isinstance(row, Traffic):
                follow_ups = self.traffic.follow_ups | row.follow_ups
                self.traffic = self.traffic if _TRAFFIC in self._unsaved else row
                self.traffic.follow_ups = follow_ups
            elif not (len(row.tools) % _WIDTH or len(row.lines) % _WIDTH):
                self._put(key, row.merged(self._rows[key]) if key in self._rows else row)
                self._saved_reads[key] = row.read_at or 0

    def _put(self, key: str, seen: Seen) -> None:
        self._rows.pop(key, None)
        self._rows[key] = seen
        if len(self._rows) > MOST_ROWS:
            oldest = next(iter(self._rows))
            del self._rows[oldest]
            self._saved_reads.pop(oldest, None)
            self._unsaved.discard(oldest)


def unpacked(digests: bytes) -> "array[int]":
    return array("I", digests)
