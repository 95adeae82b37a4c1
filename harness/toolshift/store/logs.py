"""Logs by id, and an index of keys into them.

`Store` builds conversations on this, and the gateway uses it directly.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Executable, bindparam, or_, select, tuple_

from toolshift.errors import ConversationBusy
from toolshift.store import erasure, schema
from toolshift.store.database import Database
from toolshift.store.errors import ConversationExists, UnknownConversation
from toolshift.store.position import LogPosition
from toolshift_adapters.errors import DamagedConversation
from toolshift_adapters.transcript.events import Event
from toolshift_adapters.transcript.storage import VERSION, check_version, dump_event, load_events
from toolshift_capabilities import ConfigError

MAX_ID_LENGTH = 255
PAGE = 2_000
_ID = re.compile(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{MAX_ID_LENGTH}}}")

conversation, event, key = schema.conversations.c, schema.events.c, schema.keys.c
_HEAD = select(conversation.number, conversation.version, conversation.length).where(conversation.id == bindparam("id"))
_EVENTS = (
    select(event.json)
    # The join leaves out the rows of a deleted conversation, which may still be there, overwritten.
    .where(event.conversation == conversation.number, conversation.number == bindparam("number"))
    .where(event.position >= bindparam("start"), event.position < bindparam("stop"))
    .order_by(event.position)
)
_INSERT = schema.events.insert()


class RawLog(NamedTuple):
    """A conversation's events, not yet parsed, so that one damaged conversation need not end a scan."""

    id: str
    version: int
    texts: list[str]

    def events(self) -> list[Event]:
        check_version(self.version)
        return load_events(self.texts)


class Logs:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.is_free: ColumnElement[bool] = or_(conversation.holder.is_(None), conversation.held_until < database.now)

    def create(self, id: str, events: Sequence[Event]) -> int:
        """Starts a log, and gives its number."""

        def work(connection: Connection) -> int:
            number = self._start(connection, id)
            if number is None:
                raise ConversationExists(f"Cannot create {id!r}: the store already has it. Open it, or use another id.")
            self._extend(connection, id, 0, events)
            return number

        return self.database.write(f"create {checked_id(id)!r}", work)

    def append(
        self, id: str, events: Sequence[Event], *, at: int | None = None, keys: Mapping[str, int] | None = None
    ) -> int:
        """Adds events, starting the log if it is new, and points each key at a position in it. All or nothing.

        Gives the new length. Raises `ConversationBusy` if the log is held, or if its length is not `at`.
        """

        def work(connection: Connection) -> int:
            self._start(connection, id)
            number, length = self._extend(connection, id, at, events)
            if keys:
                insert = self.database.insert(schema.keys)
                moved = {"conversation": insert.excluded.conversation, "position": insert.excluded.position}
                # Keys are written in sorted order, so that two writers cannot deadlock.
                places = sorted((_digest(text), position) for text, position in keys.items())
                connection.execute(
                    insert.on_conflict_do_update(index_elements=[key.digest], set_=moved),
                    [{"digest": digest, "conversation": number, "position": position} for digest, position in places],
                )
            return length

        return self.database.write(f"append to {checked_id(id)!r}", work)

    def read(self, id: str, start: int = 0, stop: int | None = None) -> list[Event]:
        return self.numbered(id, start, stop)[1]

    def numbered(self, id: str, start: int = 0, stop: int | None = None) -> tuple[int, list[Event]]:
        def work(connection: Connection) -> tuple[int, list[str]]:
            head = connection.execute(_HEAD, {"id": id}).first()
            if head is None:
                raise self.unknown("open", id)
            check_version(head.version)
            end = head.length if stop is None else min(stop, head.length)
            return head.number, self.texts(connection, id, head.number, start, end)

        number, texts = self.database.read(f"open {checked_id(id)!r}", work)
        return number, load_events(texts)

    def find(self, keys: Iterable[str]) -> dict[str, LogPosition]:
        """Where each of the keys points, if it is known."""
        wanted = {_digest(text): text for text in keys}
        digests = list(wanted)
        query = select(key.digest, conversation.id, key.position).where(key.conversation == conversation.number)
        pages = (query.where(key.digest.in_(digests[at : at + PAGE])) for at in range(0, len(digests), PAGE))
        return {
            wanted[digest]: LogPosition(id, at) for page in pages for digest, id, at in self._rows("look up keys", page)
        }

    def ids(self, prefix: str = "") -> Iterator[str]:
        """The ids that begin with `prefix`, oldest first."""
        query = select(conversation.number, conversation.id).order_by(conversation.number).limit(PAGE)
        if prefix:
            query = query.where(conversation.id.startswith(checked_id(prefix), autoescape=True))
        after = 0
        while page := self._rows("list conversations", query.where(conversation.number > after)):
            # The prefix is checked again, because SQLite's LIKE ignores case.
            yield from (id for _, id in page if id.startswith(prefix))
            after = page[-1].number

    def scan(self, types: Collection[str]) -> Iterator[RawLog]:
        """Every conversation that has events of these types, with only those, read a page at a time."""
        for (id, version), rows in groupby(self._scanned(types), itemgetter(0, 1)):
            yield RawLog(id, version, [row[2] for row in rows])

    def delete(self, id: str) -> None:
        def work(connection: Connection) -> None:
            removal = schema.conversations.delete().where(conversation.id == id, self.is_free)
            number = connection.scalar(removal.returning(conversation.number))
            if number is None:
                exists = connection.execute(_HEAD, {"id": id}).first()
                raise busy("delete", id) if exists else self.unknown("delete", id)
            if self.database.address.file:
                erasure.overwrite_events(connection, number)
            else:
                connection.execute(schema.events.delete().where(event.conversation == number))
            connection.execute(schema.keys.delete().where(key.conversation == number))

        self.database.write(f"delete {checked_id(id)!r}", work)
        if self.database.address.file:
            erasure.clean_files(self.database)

    def texts(self, connection: Connection, id: str, number: int, start: int, stop: int) -> list[str]:
        if start >= stop:
            return []
        found = list(connection.scalars(_EVENTS, {"number": number, "start": start, "stop": stop}).all())
        if len(found) == stop - start:
            return found
        if connection.scalar(_HEAD, {"id": id}) != number:
            raise self.unknown("open", id)
        raise DamagedConversation(f"Cannot open {id!r}: some of its events are missing. Restore it from a backup.")

    def unknown(self, verb: str, id: str) -> UnknownConversation:
        return UnknownConversation(
            f"Cannot {verb} {id!r}: the store at {self.database.address} has no such conversation. Check the id."
        )

    def _start(self, connection: Connection, id: str) -> int | None:
        insert = self.database.insert(schema.conversations).values(id=id, version=VERSION, length=0)
        number: int | None = connection.scalar(insert.on_conflict_do_nothing().returning(conversation.number))
        return number

    def _extend(self, connection: Connection, id: str, at: int | None, events: Sequence[Event]) -> tuple[int, int]:
        # The holder is cleared, so that a writer whose lease has run out can no longer append.
        growth = schema.conversations.update().values(length=conversation.length + len(events), holder=None)
        growth = growth.where(conversation.id == id, self.is_free, *([] if at is None else [conversation.length == at]))
        head = connection.execute(growth.returning(*_HEAD.selected_columns)).first()
        if head is None:
            raise busy("append to", id)
        check_version(head.version)
        if head.version < VERSION:
            connection.execute(schema.conversations.update().values(version=VERSION).where(conversation.id == id))
        insert_events(connection, head.number, head.length - len(events), events)
        return head.number, head.length

    def _scanned(self, types: Collection[str]) -> Iterator[Any]:
        order = (event.conversation, event.position)
        query = select(*order, event.json).where(event.type.in_(types)).order_by(*order).limit(PAGE)
        after = (0, 0)
        while True:
            page = query.where(tuple_(*order) > after).subquery()
            joined = select(conversation.id, conversation.version, page.c.json, page.c.conversation, page.c.position)
            joined = joined.join_from(page, schema.conversations, conversation.number == page.c.conversation)
            rows = self._rows("read conversations", joined.order_by(page.c.conversation, page.c.position))
            if not rows:
                return
            yield from rows
            after = rows[-1][3:]

    def _rows(self, action: str, query: Executable) -> Sequence[Any]:
        return self.database.read(action, lambda connection: connection.execute(query).all())


def insert_events(connection: Connection, number: int, position: int, events: Sequence[Event]) -> None:
    rows = [
        {"conversation": number, "position": at, "type": new.type, "json": dump_event(new)}
        for at, new in enumerate(events, position)
    ]
    if rows:
        connection.execute(_INSERT, rows)


def checked_id(id: str) -> str:
    if not isinstance(id, str) or not _ID.fullmatch(id):
        raise ConfigError(
            f"Cannot use {id!r:.80} as a conversation's id. Give a string of 1 to {MAX_ID_LENGTH} characters, "
            "with no control characters."
        )
    return id


def busy(verb: str, id: str) -> ConversationBusy:
    return ConversationBusy(f"Cannot {verb} {id!r}: another writer is at work on it. Try again when it has finished.")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
