"""One writer at a time: a lease is taken for each write, renewed while it lasts, and runs out if its worker dies."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Text, bindparam, or_, select

from toolshift.errors import ConversationBusy
from toolshift.store import inbox, schema
from toolshift.store.contents import SplitEvent, split
from toolshift.store.errors import StoreUnavailable
from toolshift.store.logs import Logs, busy, conversation, insert_events
from toolshift.store.openings import QueuedOpenings
from toolshift.store.reading import RawLog
from toolshift_adapters.transcript.events import Event
from toolshift_adapters.transcript.storage import VERSION, check_version, dump_event

logger = logging.getLogger("toolshift")

_RENEWALS_PER_LEASE = 4
_CANCEL_POLL_SECONDS = 0.2
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.2


class Leases:
    """The leases that one store holds in this process.

    One thread renews them all and looks for requests to cancel their replies. It ends when there are no leases.
    """

    _renewing: bool

    def __init__(self, logs: Logs, seconds: float, wait: float) -> None:
        self.logs, self.seconds, self.wait = logs, seconds, wait
        this, token = conversation.number == bindparam("log"), bindparam("token", type_=Text)
        update = schema.conversations.update()
        self._renewal = update.values(held_until=logs.database.now + seconds)
        self.acquire_sql = (
            self._renewal.values(holder=token)
            .where(this, or_(logs.is_free, conversation.holder == token))
            .returning(conversation.version, conversation.length)
        )
        self.append_sql = self._renewal.values(length=bindparam("end"), version=VERSION).where(
            this, conversation.holder == token, conversation.length == bindparam("start")
        )
        self.release_sql = update.values(holder=None, held_until=None).where(this, conversation.holder == token)
        self.lock_sql = update.values(length=conversation.length).where(this)
        self.head_sql = select(conversation.holder, conversation.length).where(this)
        self._reset()

    def journal(self, id: str, number: int) -> "LeasedJournal":
        return LeasedJournal(self, id, number)

    def keep(self, journal: "LeasedJournal", token: str) -> None:
        if self._pid != os.getpid():
            self._reset()
        with self._lock:
            self._held[journal] = token
            if not self._renewing:
                threading.Thread(target=self._renew, name="toolshift-leases", daemon=True).start()
                self._renewing = True

    def drop(self, journal: "LeasedJournal") -> None:
        with self._lock:
            self._held.pop(journal, None)

    def _reset(self) -> None:
        # The lock is reentrant, because the garbage collector can release an abandoned stream's lease at any point.
        self._pid, self._lock, self._renewing = os.getpid(), threading.RLock(), False
        self._held: WeakKeyDictionary[LeasedJournal, str] = WeakKeyDictionary()

    def _renew(self) -> None:
        interval, renewed = self.seconds / _RENEWALS_PER_LEASE, time.monotonic()
        while True:
            time.sleep(min(interval, _CANCEL_POLL_SECONDS))
            with self._lock:
                if not self._held:
                    self._renewing = False
                    return
            with suppress(StoreUnavailable):
                self._pass_on_cancels()
            if time.monotonic() - renewed < interval:
                continue
            renewed = time.monotonic()
            try:
                for page in schema.pages(self._in_use(interval)):
                    self.logs.database.write("renew leases", partial(self._extend, page))
            except StoreUnavailable as error:
                logger.warning("%s", error)

    def _in_use(self, interval: float) -> list[tuple[int, str | None]]:
        """A reply whose stream has gone unread since the last renewal is left out, so that its lease can run out."""
        with self._lock:
            held = [(it, self._held.get(it)) for ref in self._held.keyrefs() if (it := ref())]
        return [(it.number, token) for it, token in held if it.idle_seconds is None or it.idle_seconds() < interval]

    def _pass_on_cancels(self) -> None:
        # The replies are listed before the query, so that a request to cancel one cannot reach the next.
        with self._lock:
            replies = {it.number: it.on_cancel for ref in self._held.keyrefs() if (it := ref()) and it.on_cancel}
        for page in schema.pages(replies):
            for number in self.logs.database.read("look for cancels", partial(inbox.cancelled, page)):
                replies[number]()

    def _extend(self, held: Sequence[tuple[int, str | None]], connection: Connection) -> None:
        numbers, tokens = zip(*held, strict=True)
        connection.execute(self._renewal.where(conversation.number.in_(numbers), conversation.holder.in_(tokens)))


class LeasedJournal:
    """One writer's access to one log. Each append checks the lease in its own transaction, so a stale writer fails."""

    def __init__(self, leases: Leases, id: str, number: int) -> None:
        self._leases, self._logs, self._id, self.number = leases, leases.logs, id, number
        self._token: str | None = None
        """The token is kept if a release fails, so that this writer need not wait for its own lease to run out."""
        self.on_cancel: Callable[[], None] | None = None
        self.idle_seconds: Callable[[], float] | None = None
        self.openings = QueuedOpenings(leases.logs.openings)
        self.characters = 0
        """The length of the JSON of the events that this writer holds in memory."""

    @property
    def identity(self) -> Hashable:
        """It is equal for the journals of one conversation in one database, and for no others."""
        return self._logs.database.identity, self._id

    def acquire(self, known: int, *, wait: bool) -> tuple[Sequence[Event], Mapping[int, Event]]:
        self._token = token = self._token or uuid.uuid4().hex
        deadline, pause = time.monotonic() + (self._leases.wait if wait else 0), _FIRST_PAUSE
        while (taken := self._logs.database.write(f"write to {self._id!r}", partial(self._take, known))) is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise busy("write to", self._id)
            time.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE)
        try:
            self._leases.keep(self, token)
            self.characters += taken[0].characters
            return taken[0].events(), taken[1]
        except BaseException:
            self.release()
            raise

    def append(self, position: int, events: Sequence[Event]) -> None:
        new = [*map(split, events)]
        self._logs.database.write(f"write to {self._id!r}", partial(self._append, position, new))
        self.characters += sum(event.characters for event in new)
        self.openings.flush()

    def inbox(self) -> Mapping[int, Event]:
        on_cancel = self.on_cancel
        events, cancels = self._logs.database.read(f"read {self._id!r}", lambda it: inbox.waiting(it, self.number))
        if cancels and on_cancel:
            on_cancel()
        return events

    def post(self, event: Event | None) -> None:
        def work(text: str | None, connection: Connection) -> None:
            # The row is locked so that the conversation is not deleted meanwhile, and so that posts keep their order.
            if not connection.execute(self._leases.lock_sql, {"log": self.number}).rowcount:
                raise self._logs.unknown("write to", self._id)
            inbox.add(connection, self.number, text)

        self._logs.database.write(f"write to {self._id!r}", partial(work, dump_event(event) if event else None))

    def read(self, known: int) -> Sequence[Event]:
        number, raw, _ = self._logs.numbered(self._id, known)
        if number != self.number:
            raise self._logs.unknown("read", self._id)
        self.characters += raw.characters
        return raw.events()

    def append_if_free(self, position: int, events: Sequence[Event]) -> None:
        self._logs.append(self._id, events, at=position)

    def release(self) -> None:
        self._leases.drop(self)
        try:
            self._logs.database.write(f"release {self._id!r}", self._release)
            self._token = None
        except StoreUnavailable as error:
            # This is only logged: the write has already succeeded or raised, and the lease runs out by itself.
            logger.warning("%s", error)

    @property
    def _mine(self) -> dict[str, object]:
        return {"log": self.number, "token": self._token}

    def _take(self, known: int, connection: Connection) -> tuple[RawLog, Mapping[int, Event]] | None:
        head = connection.execute(self._leases.acquire_sql, self._mine).first()
        if head is None:
            if connection.execute(self._leases.head_sql, {"log": self.number}).first() is None:
                raise self._logs.unknown("write to", self._id)
            return None
        check_version(head.version)
        if head.length < known:
            raise ConversationBusy(
                f"Cannot write to {self._id!r}: the store has gone back to an earlier state of it. Open it again."
            )
        events, cancels = inbox.waiting(connection, self.number)
        inbox.remove(connection, self.number, cancels)
        return self._logs.raw(connection, self._id, self.number, known, head.length), events

    def _append(self, position: int, events: Sequence[SplitEvent], connection: Connection) -> None:
        end = position + len(events)
        if connection.execute(self._leases.append_sql, {**self._mine, "start": position, "end": end}).rowcount:
            insert_events(connection, self.number, position, events)
            return
        head = connection.execute(self._leases.head_sql, {"log": self.number}).first()
        if head is None or head.holder != self._token or not position < head.length <= end:
            raise ConversationBusy(
                f"Cannot write to {self._id!r}: this worker's lease ran out, and another has taken the conversation. "
                "What this one did since its last write is not stored. Open it again."
            )
        # An earlier append was committed although its confirmation was lost, so only the rest is written.
        self._append(head.length, events[head.length - position :], connection)

    def _release(self, connection: Connection) -> None:
        connection.execute(self._leases.release_sql, self._mine)
