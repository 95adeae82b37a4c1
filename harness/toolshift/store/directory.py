"""Whole conversations, as users name them: finding them, changing their metadata, and deleting them."""

import json
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from toolshift.errors import ConversationBusy, UsageError
from toolshift.store import catalog, contents, erasure, schema
from toolshift.store.entries import (
    KEY_CALLER,
    UNNAMED_CALLER,
    Entry,
    Selection,
    checked_caller,
    checked_id,
    checked_metadata,
    quoted,
    shown_id,
)
from toolshift.store.logs import Logs, busy
from toolshift_adapters.jsons import Json

_CONVERSATIONS_PER_PRUNE = 200
_MOST_NAMED = 5

conversation = schema.conversations.c


class Directory:
    """`resolve` gives the id that the other methods take."""

    def __init__(self, logs: Logs) -> None:
        self._logs, self._database = logs, logs.database

    def resolve(self, verb: str, id: str, caller: str | None) -> str:
        """The id of the log that a user means by this id and caller.

        With no caller, that is the application's own conversation, or else the one that came with no token's name.
        """
        action = f"{verb} {checked_id(id)!r}"
        # A conversation that its client did not name has a random id, as the application's own have theirs.
        has_id = (conversation.id == id) | (self._database.column(conversation.chosen_id, since=3) == id)
        # The caller is tested in a column, since as a condition it leads SQLite to scan all of that caller's rows.
        query = select(conversation.id, self._database.column(conversation.caller, since=3), self._of(caller))
        # Where one caller has both, the log that it named itself comes last, and so is the one that is kept.
        rows = self._database.rows(action, query.where(has_id).order_by(func.length(conversation.id)))
        found = {sender: log_id for log_id, sender, is_meant in rows if is_meant}
        if None in found:
            return str(found[None])
        if len(found) > 1:
            names = ", ".join(map(repr, sorted(found, key=str)[:_MOST_NAMED]))
            raise UsageError(
                f"Cannot {action}: {len(found):,} callers have sent that id, such as {names}. Say whose you mean, "
                "with caller=. If they are all one application, give toolshift serve a token for it."
            )
        if found:
            return str(*found.values())
        if caller is None:
            raise self._logs.unknown(
                verb, id, "Check the id, and give the caller's name if it came through toolshift serve."
            )
        raise self._logs.unknown(verb, id, f"Check the id, and that the caller is {caller!r}.")

    def _of(self, caller: str | None) -> ColumnElement[bool]:
        """The conversations of this caller. With none, all but those of a token that has a name."""
        if caller is not None:
            self._database.need_version(3, "tell callers apart")
            return conversation.caller == checked_caller(caller)
        sender = func.coalesce(self._database.column(conversation.caller, since=3), UNNAMED_CALLER)
        return (sender == UNNAMED_CALLER) | sender.startswith(KEY_CALLER)

    def ids(self, prefix: str, caller: str | None) -> list[str]:
        """The ids that begin with `prefix` and that `resolve` takes with this caller, oldest first."""
        is_whole = self._database.column(conversation.part_of, since=2).is_(None)
        fits = conversation.id.contains(prefix and checked_id(prefix), autoescape=True)
        shown = map(shown_id, self._logs.ids_where(fits & self._of(caller) & is_whole))
        return list(dict.fromkeys(id for id in shown if id.startswith(prefix)))

    def entries(self, selection: Selection, limit: int, after: str | None) -> list[Entry]:
        return list(self._entries(selection, limit, after).values())

    def all_entries(self, selection: Selection) -> dict[str, Entry]:
        """The entries by their logs' ids. Tables of version 1 have none."""
        return self._entries(selection, None, None) if self._database.has_version(2, "list conversations") else {}

    def metadata(self, id: str) -> Json:
        rows = self._database.rows(
            f"open {quoted(id)}", select(catalog.METADATA, conversation.id).where(conversation.id == id)
        )
        if not rows:
            raise self._logs.unknown("open", id)
        return dict(json.loads(rows[0][0] or "{}"))

    def update(self, id: str, changes: Json) -> None:
        """Lays `changes` over a conversation's metadata, and removes each name whose new value is None."""
        lock = schema.conversations.update().values(length=conversation.length)
        lock = lock.where(conversation.id == id, conversation.part_of.is_(None))
        columns = (conversation.number, conversation.updated, conversation.metadata_digest)

        def work(connection: Connection) -> bool:
            if not (head := connection.execute(lock.returning(*columns)).first()):
                raise self._logs.unknown("update", id)
            number, updated, digest = head
            old = json.loads(contents.lookup(connection, contents.content.json, [digest])[digest]) if digest else {}
            new = {name: it for name, it in (old | changes).items() if it is not None or name not in changes}
            checked_metadata("metadata", new)
            if digest:
                erasure.remove_metadata(connection, number, digest, overwrite=bool(self._database.address.file))
            catalog.set_metadata(connection, number, new, updated)
            return any(name in old for name in changes)

        has_replaced_a_value = self._database.write(f"update {quoted(id)}", work)
        if has_replaced_a_value:
            erasure.clean_files(self._database)

    def delete(self, id: str) -> None:
        def work(connection: Connection) -> None:
            if not self._remove(connection, conversation.id == id):
                exists = connection.scalar(select(conversation.number).where(conversation.id == id))
                raise busy("delete", id) if exists else self._logs.unknown("delete", id)

        self._database.write(f"delete {quoted(id)}", work)
        erasure.clean_files(self._database)

    def prune(self, selection: Selection) -> int:
        """Deletes a few conversations in each transaction, so that other writers are not kept waiting."""
        action = "prune conversations"

        def work(query: Any, connection: Connection) -> int:
            # The lock makes PostgreSQL test a row again if it was written meanwhile, and pass over one in use.
            batch = query.where(self._logs.is_free).limit(_CONVERSATIONS_PER_PRUNE).with_for_update(skip_locked=True)
            return self._remove(connection, conversation.number.in_(batch.correlate(None)))

        self._database.need_version(catalog.version_for(selection), action)
        query = self._database.read(action, lambda connection: catalog.selected(connection, selection))
        count = 0
        while removed := self._database.write(action, partial(work, query)):
            count += removed
        if count:
            erasure.clean_files(self._database)
        # A conversation in use is not an idle one, but an erasure that leaves one must not pass for complete.
        if selection.updated_before is None and (left := self.entries(selection, 1, None)):
            raise ConversationBusy(
                f"Cannot delete {left[0].id!r}: a writer is at work on it. Deleted so far: {count:,}. "
                "Cancel its reply or let it finish, and prune again."
            )
        return count

    def _entries(self, selection: Selection, limit: int | None, after: str | None) -> dict[str, Entry]:
        action = "list conversations"
        self._database.need_version(catalog.version_for(selection), action)
        caller = self._database.column(conversation.caller, since=3)
        return self._database.read(
            action, lambda it: catalog.entries(it, catalog.selected(it, selection, after).limit(limit), caller)
        )

    def _remove(self, connection: Connection, which: ColumnElement[bool]) -> int:
        return erasure.remove(connection, which & self._logs.is_free, overwrite=bool(self._database.address.file))
