"""The logs of recent conversations, within a fixed budget, and behind them a store if there is one."""

import logging
import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from toolshift.errors import ConversationBusy
from toolshift.store.position import LogPosition
from toolshift_adapters.lowering.renderer import Renderer
from toolshift_adapters.transcript.events import Event, ModelTurn, Note
from toolshift_adapters.transcript.log import Log
from toolshift_capabilities import ToolshiftError

if TYPE_CHECKING:
    from toolshift.store import Store

logger = logging.getLogger("toolshift")

MAX_CONVERSATIONS = 2_000
MAX_REQUEST_BYTES = 128 * 2**20
"""Of the latest request of each conversation, added up."""
SAVINGS = "shim"


class Rendered(NamedTuple):
    """A log, with all that has been rendered of it."""

    log: Log
    renderers: dict[int, Renderer]


@dataclass(slots=True)
class _Entry:
    events: list[Event]
    """Shared with the log, so it may run on past `length` while a request is out."""
    length: int
    rendered: Rendered | None
    size: int
    keys: list[str] = field(default_factory=list)


class Memory:
    def __init__(self, conversations: int = MAX_CONVERSATIONS, size: int = MAX_REQUEST_BYTES) -> None:
        self._most, self._budget, self._size = conversations, size, 0
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._index: dict[str, LogPosition] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def find(self, keys: Iterable[str]) -> dict[str, LogPosition]:
        with self._lock:
            return {key: place for key in keys if (place := self._index.get(key))}

    def events(self, place: LogPosition) -> list[Event]:
        """As many of the events up to the place as are here."""
        with self._lock:
            entry = self._entries.get(place.id)
            return entry.events[: min(place.position, entry.length)] if entry else []

    def take_rendered(self, place: LogPosition) -> Rendered | None:
        """The log, if it ends at the place. Only one request gets it."""
        with self._lock:
            entry = self._entries.get(place.id)
            if entry is None or entry.length != place.position:
                return None
            rendered, entry.rendered = entry.rendered, None
            return rendered

    def keep(
        self, start: LogPosition, rendered: Rendered, keys: Mapping[str, int], size: int, *, may_branch: bool
    ) -> None:
        with self._lock:
            entry = self._entries.get(start.id)
            if entry and entry.length != start.position and may_branch:
                start, entry = LogPosition(new_id(), 0), None
            self._size += size - (entry.size if entry else 0)
            known = [*entry.keys, *keys] if entry else [*keys]
            self._entries[start.id] = _Entry(rendered.log.events, len(rendered.log), rendered, size, known)
            self._entries.move_to_end(start.id)
            self._index.update((key, LogPosition(start.id, position)) for key, position in keys.items())
            while len(self._entries) > self._most or (self._size > self._budget and len(self._entries) > 1):
                self._forget(*self._entries.popitem(last=False))

    def _forget(self, log_id: str, entry: _Entry) -> None:
        self._size -= entry.size
        for key in entry.keys:
            if key in self._index and self._index[key].id == log_id:
                del self._index[key]


SHARED = Memory()
"""One for the process, so that an application may make a client for each request."""


@dataclass(frozen=True)
class LogCache:
    """A store that fails costs a cache miss, and never a reply."""

    memory: Memory
    store: "Store | None" = None

    def find(self, keys: Sequence[str]) -> dict[str, LogPosition]:
        if self.store is not None:
            try:
                return self.store.logs.find(keys)
            except ToolshiftError as error:
                logger.warning("The shim goes on without its store. %s", error)
        return self.memory.find(keys)

    def events(self, place: LogPosition) -> list[Event] | None:
        events = self.memory.events(place)
        if len(events) < place.position and self.store is not None:
            try:
                events += self.store.logs.read(place.id, len(events), place.position)
            except ToolshiftError as error:
                logger.warning("The shim goes on without a stored conversation. %s", error)
        return events if len(events) == place.position else None

    def keep(self, start: LogPosition, rendered: Rendered, keys: Mapping[str, int], size: int) -> None:
        """Adds what was logged since `start`. If another request got there first, this is a branch."""
        stored = None
        if self.store is not None:
            try:
                stored = _stored(self.store, start, rendered.log.events, keys)
            except ToolshiftError as error:
                logger.warning("The shim could not store a conversation. %s", error)
                # Another process may go on under the stored id, with other events.
                start = LogPosition(new_id(), 0)
        self.memory.keep(stored or start, rendered, keys, size, may_branch=stored is None)


def new_id() -> str:
    return f"shim-{uuid.uuid4().hex}"


def _stored(store: "Store", start: LogPosition, events: list[Event], keys: Mapping[str, int]) -> LogPosition:
    try:
        store.logs.append(start.id, events[start.position :], at=start.position, keys=keys)
    except ConversationBusy:
        branch = LogPosition(new_id(), 0)
        store.logs.append(branch.id, [*map(_copied, events[: start.position]), *events[start.position :]], keys=keys)
        return branch
    return start


def _copied(event: Event) -> Event:
    """A branch repeats its trunk, which reports must not count again."""
    if isinstance(event, ModelTurn):
        return replace(event, step=replace(event.step, purpose="history"))
    return Note("shim:copied", {}) if isinstance(event, Note) and event.kind == SAVINGS else event
