"""Logs by id, and an index of keys into them.

`Store` builds conversations on this, and the gateway uses it directly.
"""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, null, or_, select

from toolshift.errors import ConversationBusy
from toolshift.store import catalog, contents, inbox, scanning, schema
from toolshift.store.contents import SplitEvent, split
from toolshift.store.database import Database
from toolshift.store.entries import (
    UNNAMED_CALLER,
    Metadata,
    Selection,
    checked_caller,
    checked_id,
    chosen_id,
    quoted,
    shown_id,
)
from toolshift.store.errors import ConversationExists, UnknownConversation
from toolshift.store.handles import Handles
from toolshift.store.openings import Openings
from toolshift.store.position import LogPosition
from toolshift.store.reading import RawLog, raw_log
from toolshift_adapters.errors import DamagedConversation
from toolshift_adapters.transcript.events import Event
from toolshift_adapters.transcript.storage import VERSION, check_version, dump_event, load_events

_HELD_BY_CLIENT = (
    "One with this id came through the shim, so its client holds the history. Use store.score(), store.delete() or "
    "toolshift report with that one."
)

conversation, event, key = schema.conversations.c, schema.events.c, schema.keys.c
_HEAD = select(conversation.number, conversation.version, conversation.length).where(conversation.id == bindparam("id"))
_CHOSEN = select(conversation.number).where(conversation.chosen_id == bindparam("id"))
# One statement reads both, so an event that moves from the inbox to the log meanwhile is not missed.
_HEAD_AND_INBOX = inbox.joined(_HEAD)
_EVENTS = (
    select(event.json, event.type)
    # The join leaves out the rows of a deleted conversation, which may still be there, overwritten.
    .where(event.conversation == conversation.number, conversation.number == bindparam("number"))
    .where(event.position >= bindparam("start"), event.position < bindparam("stop"))
    .order_by(event.position)
)
_INSERT = schema.events.insert()


class Logs:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.openings = Openings(database)
        self.handles = Handles(database)
        self.is_free: ColumnElement[bool] = or_(conversation.holder.is_(None), conversation.held_until < database.now)

    def create(self, id: str, events: Sequence[Event], metadata: Metadata | None = None) -> int:
        """Starts a log, and gives its number."""
        new = [*map(split, events)]

        def work(connection: Connection) -> int:
            number = _start(connection, id, metadata)
            if number is None:
                raise ConversationExists(f"Cannot create {id!r}: the store already has it. Open it, or use another id.")
            self._extend(connection, id, 0, new)
            return number

        return self.database.write(f"create {checked_id(id)!r}", work)

    def append(
        self,
        id: str,
        events: Sequence[Event],
        *,
        at: int | None = None,
        keys: Mapping[str, int] | None = None,
        part_of: str | None = None,
        metadata: Metadata | None = None,
        caller: str | None = None,
    ) -> int:
        """Adds events, starting the log if it is new, and points each key at a position in it. All or nothing.

        Gives the new length. A log that is `part_of` a conversation is listed, reported and deleted with that one. A
        new conversation gets `metadata` and `caller`. Raises `ConversationBusy` if the log is held, if its length is
        not `at`, or if it is a part of another conversation.
        """
        new = [*map(split, events)]

        def work(connection: Connection) -> int:
            whole = _start(connection, part_of or id, metadata, caller)
            while part_of and whole is None:
                # The row is locked so that it is not deleted under its new part. If it has just gone, it is made again.
                locked = _HEAD.with_for_update()
                whole = connection.scalar(locked, {"id": part_of}) or _start(connection, part_of, metadata, caller)
            if part_of:
                _start(connection, id, part_of=whole)
            head = self._extend(connection, id, at, new)
            if part_of and head.part_of != whole:
                raise ConversationBusy(f"Cannot append to {id!r}: it is a part of another conversation. Use a new id.")
            if keys:
                _point_keys(connection, head.number, keys)
            return int(head.length)

        checked_id(shown_id(part_of or id))
        checked_caller(caller or UNNAMED_CALLER)
        return self.database.write(f"append to {checked_id(id)!r}", work)

    def deliver(self, id: str, event: Event) -> None:
        """Appends to a log that exists. If it is held, or earlier events wait in its inbox, the event goes there."""
        lock = schema.conversations.update().values(length=conversation.length).where(conversation.id == id)

        def work(new: SplitEvent, connection: Connection) -> None:
            if not (head := connection.execute(lock.returning(*_HEAD.selected_columns, self.is_free)).first()):
                raise self.unknown("append to", id)
            check_version(head.version)
            if head[-1] and not inbox.waiting(connection, head.number)[0]:
                self._extend(connection, id, None, [new])
            else:
                inbox.add(connection, head.number, dump_event(event))

        self.database.write(f"append to {quoted(id)}", partial(work, split(event)))

    def read(self, id: str, start: int = 0, stop: int | None = None) -> list[Event]:
        return self.numbered(id, start, stop)[1].events()

    def numbered(self, id: str, start: int = 0, stop: int | None = None) -> tuple[int, RawLog, list[Event]]:
        """The log's number, its events, and those that wait in its inbox."""

        def work(connection: Connection) -> tuple[int, RawLog, list[Event]]:
            query = _HEAD.add_columns(null()) if self.database.version == 1 else _HEAD_AND_INBOX
            if not (rows := connection.execute(query, {"id": id}).all()):
                is_clients = self.database.version >= 3 and connection.scalar(_CHOSEN, {"id": id})
                raise self.unknown("open", id, _HELD_BY_CLIENT if is_clients else "Check the id.")
            head = rows[0]
            check_version(head.version)
            posted = load_events([row[-1] for row in rows if row[-1]])
            end = head.length if stop is None else min(stop, head.length)
            return head.number, self.raw(connection, id, head.number, start, end), posted

        return self.database.read(f"open {quoted(id)}", work)

    def find(self, keys: Iterable[str]) -> dict[str, LogPosition]:
        """Where each of the keys points, if it is known."""
        wanted = {schema.key_digest(text): text for text in keys}
        query = select(key.digest, conversation.id, key.position).where(key.conversation == conversation.number)
        pages = (self.database.rows("look up keys", query.where(key.digest.in_(page))) for page in schema.pages(wanted))
        return {wanted[digest]: LogPosition(id, at) for page in pages for digest, id, at in page}

    def ids(self, prefix: str = "") -> Iterator[str]:
        """The ids of the logs that begin with `prefix`, oldest first. Parts of conversations are among them."""
        fits = conversation.id.startswith(prefix, autoescape=True)
        # The prefix is checked again, because SQLite's LIKE ignores case.
        return (id for id in self.ids_where(fits) if id.startswith(prefix))

    def ids_where(self, which: ColumnElement[bool]) -> Iterator[str]:
        query = select(conversation.number, conversation.id).where(which).order_by(conversation.number)
        after = 0
        while page := self.database.rows(
            "list conversations", query.where(conversation.number > after).limit(schema.PAGE)
        ):
            yield from (row.id for row in page)
            after = page[-1].number

    def scan(self, types: Collection[str], only: Selection | str | None = None) -> Iterator[RawLog]:
        """Each conversation that has events of these types, with only those: its own, and then those of its parts.

        Events that wait in a log's inbox follow those in the log. `only` is a selection, or the id of one conversation.
        """
        return scanning.scan(self.database, types, only)

    def raw(self, connection: Connection, id: str, number: int, start: int, stop: int) -> RawLog:
        span = {"number": number, "start": start, "stop": stop}
        rows = connection.execute(_EVENTS, span).all() if start < stop else []
        found = raw_log(self.database, connection, id, VERSION, rows, start)
        if len(rows) >= stop - start and found.is_complete:
            return found
        if connection.scalar(_HEAD, {"id": id}) != number:
            raise self.unknown("open", id)
        raise DamagedConversation(
            f"Cannot open {quoted(id)}: some of its events are missing. Restore it from a backup."
        )

    def unknown(self, verb: str, id: str, advice: str = "Check the id.") -> UnknownConversation:
        return UnknownConversation(
            f"Cannot {verb} {quoted(id)}: the store at {self.database.address} has no such conversation. {advice}"
        )

    def _extend(self, connection: Connection, id: str, at: int | None, events: Sequence[SplitEvent]) -> Row[Any]:
        """Gives the log's number, version, new length and `part_of`."""
        # The holder is cleared, so that a writer whose lease has run out can no longer append.
        growth = schema.conversations.update().values(length=conversation.length + len(events), holder=None)
        growth = growth.where(conversation.id == id, self.is_free)
        if at is not None:
            growth = growth.where(conversation.length == at)
        head = connection.execute(growth.returning(*_HEAD.selected_columns, conversation.part_of)).first()
        if head is None:
            raise busy("append to", id) if connection.scalar(_HEAD, {"id": id}) else self.unknown("append to", id)
        check_version(head.version)
        if head.version < VERSION:
            connection.execute(schema.conversations.update().values(version=VERSION).where(conversation.id == id))
        insert_events(connection, head.number, head.length - len(events), events, head.part_of)
        return head


def _point_keys(connection: Connection, number: int, keys: Mapping[str, int]) -> None:
    insert = schema.insert(connection, schema.keys)
    moved = {"conversation": insert.excluded.conversation, "position": insert.excluded.position}
    # Keys are written in sorted order, so that two writers cannot deadlock.
    targets = sorted((schema.key_digest(text), position) for text, position in keys.items())
    rows = [{"digest": digest, "conversation": number, "position": position} for digest, position in targets]
    connection.execute(insert.on_conflict_do_update(index_elements=[key.digest], set_=moved), rows)


def _start(
    connection: Connection,
    id: str,
    metadata: Metadata | None = None,
    caller: str | None = None,
    part_of: int | None = None,
) -> int | None:
    """Adds an empty log and gives its number, or gives None if the id is taken."""
    now = time.time()
    whole = {"created": now, "updated": now, "cost": 0, "caller": caller, "chosen_id": chosen_id(id)}
    row = {"part_of": part_of} if part_of else whole
    insert = schema.insert(connection, schema.conversations).on_conflict_do_nothing().returning(conversation.number)
    number: int | None = connection.scalar(insert, {"id": id, "version": VERSION, "length": 0, **row})
    if number and metadata:
        catalog.set_metadata(connection, number, metadata, now)
    return number


def insert_events(
    connection: Connection, number: int, position: int, events: Sequence[SplitEvent], part_of: int | None = None
) -> None:
    rows = [
        {"conversation": number, "position": at, "type": new.event.type, "json": new.json}
        for at, new in enumerate(events, position)
    ]
    if rows:
        catalog.record_write(connection, part_of or number, (new.event for new in events), time.time())
        contents.save(connection, number, [content for new in events for content in new.contents])
        connection.execute(_INSERT, rows)
        inbox.remove_logged(connection, number, (new.event for new in events))


def busy(verb: str, id: str) -> ConversationBusy:
    return ConversationBusy(
        f"Cannot {verb} {quoted(id)}: another writer is at work on it. Try again when it has finished."
    )
