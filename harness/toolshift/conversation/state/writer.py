"""Keeps a log in memory in step with its stored copy, which one writer at a time may extend."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Protocol

from toolshift.conversation.state.backlog import Backlog
from toolshift.errors import ConversationBusy
from toolshift.planning.openings import StoredOpenings
from toolshift.routing.routers import Router
from toolshift_adapters.transcript.events import Configured, Event, ModelTurn, Received, Spent
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.storage import dump_event
from toolshift_capabilities import ToolshiftError

logger = logging.getLogger("toolshift")

# A cancelled reply is wound up on another thread, and its caller may send again at once.
_WIND_UP_SECONDS = 0.5


class Journal(Protocol):
    """Durable storage for one conversation's log."""

    on_cancel: Callable[[], None] | None
    """Is called, on any thread, if another worker asks for a cancel after the latest `acquire`."""

    idle_seconds: Callable[[], float] | None
    """How long the reply has waited for its stream to be read. An idle writer's right to write may run out."""

    @property
    def identity(self) -> Hashable:
        """It is equal for the journals of one conversation in one database, and for no others."""

    @property
    def openings(self) -> StoredOpenings:
        """What all workers know of the providers' caches."""

    def acquire(self, known: int, *, wait: bool) -> tuple[Sequence[Event], Mapping[int, Event]]:
        """Takes the right to write, or raises `ConversationBusy`.

        Returns the events after the first `known`, and the inbox.
        """

    def inbox(self) -> Mapping[int, Event]:
        """The events that were posted, by number. Each stays until a `Received` with its number is appended."""

    def post(self, event: Event | None) -> None:
        """Leaves an event for whoever has or next takes the right to write. None asks for a cancel."""

    def append(self, position: int, events: Sequence[Event]) -> None:
        """Stores all of the events or none. After an error, the same position is tried again."""

    def release(self) -> None:
        """Gives up the right to write. It does not fail."""

    def read(self, known: int) -> Sequence[Event]:
        """Returns the events after the first `known`, without taking the right to write."""

    def append_if_free(self, position: int, events: Sequence[Event]) -> None:
        """Appends in one step that keeps no writer out. Raises `ConversationBusy` if one is at work or has gone on."""


class Owner(Protocol):
    """The state that is derived from the log."""

    id: str
    log: Log
    backlog: Backlog
    router: Router

    def record(self, *events: Event) -> None:
        """Adds to the log in memory."""

    def adopt(self, newer: Sequence[Event], before: Configured | None) -> None:
        """Takes in events of another writer, which are already in the log. `before` held until then."""

    def rewind(self, length: int) -> None:
        """Drops the events past `length`, and all that followed from them."""


class LogWriter:
    """Without a journal it only keeps two replies from running at once."""

    def __init__(self, owner: Owner, lock: "threading.RLock") -> None:
        self._owner, self._backlog, self._lock = owner, owner.backlog, lock
        self.journal: Journal | None = None
        self.stored = 0
        """How many events the journal holds."""
        self.before_release: Callable[[], None] | None = None
        """Is called under the lock when a reply or a hold ends, if the journal then has the whole log."""
        self.running = False
        self._holds = 0
        self._changed = threading.Condition(lock)
        self._storing: int | None = None
        """The thread that is using the journal."""

    @contextmanager
    def writing(self, *, wait: bool = True) -> Iterator[None]:
        """For a change outside the loop: up to date before it, and stored after it or else undone.

        While the conversation is held, as it is during a reply, there is no I/O: the holder stores the change.
        """
        with self._lock:
            if self.journal is None or self._holds or self._storing == threading.get_ident():
                yield
                return
        with self._exclusive_io():
            if self._holds:
                with self._lock:
                    yield
                return
            self._acquire(self.journal, wait=wait)
            length, router = len(self._owner.log), self._owner.router
            try:
                with self._lock:
                    yield
                self._store()
            except BaseException:
                with self._lock:
                    self._owner.router = router
                    self._owner.rewind(length)
                raise
            finally:
                self.journal.release()

    def deliver(self, event: Event, *, directly: bool = False) -> None:
        """Logs an event that must not wait for a reply to end. If one is running, it goes to the journal's inbox.

        With `directly`, a reply of this same writer takes it as it takes any change, and stores it later.
        """
        if directly or not (self.journal and self._holds):
            with suppress(ConversationBusy), self.writing(wait=False):
                self._take(event)
                return
        assert self.journal
        self.journal.post(event)
        self.expect([event])

    def expect(self, posted: Sequence[Event]) -> None:
        """Lets events that wait in the inbox take effect here, ahead of being logged."""
        with self._lock:
            self._backlog.add("inbox", posted)
            self._owner.adopt(posted, None)

    def look(self) -> None:
        """Learns what other writers have logged or posted, and keeps none of them waiting."""
        if self.journal is None:
            return
        # The inbox is read first, so an event that moves from there to the log meanwhile is seen in one of them.
        known, inbox = self.stored, self.journal.inbox()
        with suppress(ConversationBusy):
            self.add_without_lease(list)
        with self._lock:
            self._backlog.take("inbox")
            self.expect(list(self._not_received(inbox, known).values()))

    def add_without_lease(self, new: Callable[[], Sequence[Event]]) -> None:
        """For work in the background, which must never make another writer wait. It also logs what is owed.

        `new` is called under the lock, once the log is up to date.
        """
        with self._exclusive_io():
            journal = None if self._holds else self.journal
            newer = journal.read(self.stored) if journal else ()
            with self._lock:
                self._catch_up(newer)
                owed = self._backlog.events("lease")
                events = [*owed, *new()]
                unsaved = self._owner.log.events[self.stored :] if journal else []
            if journal and events:
                journal.append_if_free(self.stored, [*unsaved, *events])
                self.stored += len(unsaved) + len(events)
            with self._lock:
                self._owner.record(*events)
                self._backlog.take("lease", len(owed))

    def begin(self, on_cancel: Callable[[], None], idle_seconds: Callable[[], float]) -> None:
        """Starts a reply. There is one at a time."""
        with self._lock:
            if not self._changed.wait_for(lambda: not self.running, _WIND_UP_SECONDS if self.journal else 0):
                raise ConversationBusy(
                    "Cannot send: this conversation is in the middle of a reply. Wait for it, or close its stream. "
                    "In a handler, use a child."
                )
            self.running = True
        try:
            self.hold(afresh=True)
        except BaseException:
            self._stop_running()
            raise
        if self.journal:
            self.journal.on_cancel = on_cancel
            # The application's own hold lasts until it is released, whatever a stream does.
            self.journal.idle_seconds = lambda: idle_seconds() if self._holds == 1 else 0

    def end(self) -> None:
        with self._exclusive_io():
            if self.journal:
                self.journal.on_cancel = self.journal.idle_seconds = None
            self._stop_running()
            self._release()

    def hold(self, *, afresh: bool = False) -> None:
        """Catches up with other writers, and keeps them out until `release`.

        With `afresh` it acquires even if it is held already, so that an earlier cancel does not hit what follows.
        """
        with self._exclusive_io():
            if self.journal and (afresh or not self._holds):
                self._acquire(self.journal)
            with self._lock:
                self._holds += 1

    def release(self) -> None:
        with self._exclusive_io():
            self._release()

    def save(self, *, receive: bool = False) -> None:
        if self.journal:
            with self._exclusive_io():
                if self._holds:
                    if receive:
                        self._receive(self.journal.inbox())
                    self._store()

    @contextmanager
    def _exclusive_io(self) -> Iterator[None]:
        """One thread at a time uses the journal, without the lock, since an event loop may need that meanwhile."""
        # Waiting on the condition frees the lock even for a caller who came with it, as a `ToolState` does.
        with self._lock:
            self._changed.wait_for(lambda: self._storing is None)
            self._storing = threading.get_ident()
        try:
            yield
        finally:
            with self._lock:
                self._storing = None
                self._changed.notify_all()

    def _stop_running(self) -> None:
        with self._lock:
            self.running = False
            self._changed.notify_all()

    def _take(self, event: Event) -> None:
        self._owner.record(event)
        self._owner.adopt([event], None)

    def _receive(self, inbox: Mapping[int, Event]) -> None:
        with self._lock:
            self._backlog.take("inbox")
            for number, event in self._not_received(inbox, self.stored).items():
                self._owner.record(Received(number))
                self._take(event)

    def _not_received(self, inbox: Mapping[int, Event], known: int) -> dict[int, Event]:
        """A row stays in the inbox until its `Received` is stored, which may be long after it was taken."""
        later = (*self._owner.log.events[known:], *self._backlog.events())
        received = {event.number for event in later if isinstance(event, Received)}
        return {number: event for number, event in inbox.items() if number not in received}

    def _acquire(self, journal: Journal, *, wait: bool = True) -> None:
        newer, inbox = journal.acquire(self.stored, wait=wait)
        try:
            with self._lock:
                self._catch_up(newer)
                self._owner.log.extend(self._backlog.take("lease"))
                self._receive(inbox)
        except BaseException:
            journal.release()
            raise

    def _store(self) -> None:
        with self._lock:
            new = self._owner.log.events[self.stored :] if self.journal else []
        if self.journal and new:
            self.journal.append(self.stored, new)
            self.stored += len(new)

    def _release(self) -> None:
        with self._lock:
            self._holds -= 1
        try:
            self._store()
            with self._lock:
                if self.before_release and not self._holds and self.stored == len(self._owner.log):
                    self.before_release()
        except ConversationBusy:
            if self.journal and not self._holds:
                self._post_costs(self.journal)
            raise
        finally:
            if self.journal and not self._holds:
                self.journal.release()

    def _post_costs(self, journal: Journal) -> None:
        """Another writer has taken over, so the unsaved turns are lost. Their requests were billed all the same."""
        for event in self._owner.log.events[self.stored :]:
            if isinstance(event, ModelTurn | Spent):
                with suppress(ToolshiftError):
                    journal.post(Spent(replace(event.step, abandoned=True, changes=())))

    def _catch_up(self, newer: Sequence[Event]) -> None:
        # Events are left over from a write that failed. Some may have landed all the same.
        unsaved = self._owner.log.events[self.stored :]
        landed = 0
        for ours, theirs in zip(unsaved, newer, strict=False):
            if dump_event(ours) != dump_event(theirs):
                break
            landed += 1
        self.stored += landed
        if not (newer := newer[landed:]):
            return
        before = self._owner.log.configured
        if dropped := len(unsaved) - landed:
            logger.warning("Another writer has gone on with %r, without %d unsaved events.", self._owner.id, dropped)
            self._owner.rewind(self.stored)
        try:
            self._owner.log.extend(newer)
        except BaseException:
            self._owner.rewind(self.stored)
            raise
        self.stored += len(newer)
        if any(isinstance(event, Received) for event in newer):
            self._backlog.take("inbox")
        self._owner.adopt(newer, before)
