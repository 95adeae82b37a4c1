"""Creates the tables, or brings those of an earlier version up to date.

Each step is one transaction that is safe to repeat, and the version is raised in the last. So a worker can be killed
at any point, several can start at once, and until the end the store is still a valid one of its old version. No event
is rewritten.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy import Connection, exists, inspect, select, text
from sqlalchemy.schema import CreateColumn

from toolshift.store import catalog, schema, sqlite
from toolshift.store.entries import FROM_GATEWAY, UNNAMED_CALLER, client_prefix
from toolshift_adapters.errors import DamagedConversation
from toolshift_adapters.transcript.storage import load_events

Transactions = Callable[[], AbstractContextManager[Connection]]

_CONVERSATIONS_PER_STEP = 200

conversation, event = schema.conversations.c, schema.events.c


def version_of(connection: Connection) -> int | None:
    """The version of the tables, or None if the database holds no store."""
    if not inspect(connection).has_table(schema.versions.name):
        return None
    return max(connection.scalars(select(schema.versions.c.version)), default=None)


def migrate(transaction: Transactions, file: Path | None) -> int:
    """Gives the version that the tables have afterwards."""
    with _locked(transaction) as connection:
        version = version_of(connection)
        if version is not None and version >= schema.VERSION:
            return version
        if file and (version == 1 or _was_upgraded_from_version_1(connection)):
            sqlite.stop_others_reading(file)
        _add_what_is_missing(connection)
        if version is None:
            connection.execute(schema.versions.insert().values(version=schema.VERSION))
            return schema.VERSION
    after = 0 if version == 1 else None
    while after is not None:
        after = _describe_next(transaction, after)
    with _locked(transaction) as connection:
        raising = schema.versions.update().values(version=schema.VERSION)
        if connection.execute(raising.where(schema.versions.c.version < schema.VERSION)).rowcount:
            _set_clients_apart(connection)
    return schema.VERSION


@contextmanager
def _locked(transaction: Transactions) -> Iterator[Connection]:
    with transaction() as connection:
        schema.take_turn(connection, "migration")
        yield connection


def _was_upgraded_from_version_1(connection: Connection) -> bool:
    """SQLite keeps a table's SQL. A column that was added later follows its comma on the same line."""
    query = text("SELECT sql FROM sqlite_master WHERE name = :name")
    return ", part_of " in (connection.scalar(query, {"name": schema.conversations.name}) or "")


def _set_clients_apart(connection: Connection) -> None:
    """Version 2 had no callers, and kept the ids that the gateway's clients chose among the application's own."""
    update = schema.conversations.update()
    connection.execute(update.values(caller=UNNAMED_CALLER).where(catalog.has_metadata(FROM_GATEWAY)))
    # A conversation that a client named keeps its requests in parts, and has only scores of its own.
    part = schema.conversations.alias().c
    has_parts = exists().where(part.part_of == conversation.number)
    has_history = exists().where(event.conversation == conversation.number, event.type != "note")
    renaming = update.values(id=client_prefix(UNNAMED_CALLER) + conversation.id, chosen_id=conversation.id)
    connection.execute(renaming.where(conversation.caller == UNNAMED_CALLER, has_parts, ~has_history))


def _add_what_is_missing(connection: Connection) -> None:
    schema.metadata.create_all(connection)
    table = schema.conversations
    present = {column["name"] for column in inspect(connection).get_columns(table.name)}
    for column in table.columns:
        if column.name not in present:
            connection.execute(text(f"ALTER TABLE {table.name} ADD {CreateColumn(column).compile(connection)}"))
    for index in table.indexes:
        index.create(connection, checkfirst=True)


def _describe_next(transaction: Transactions, after: int) -> int | None:
    """Fills in the times and cost of some conversations. Gives the last one's number, or None if none were left."""
    is_undescribed = (conversation.created.is_(None), conversation.part_of.is_(None))
    query = select(conversation.number, conversation.id).where(conversation.number > after, *is_undescribed)
    # The logs are read outside the lock, which leaves other workers time to take it.
    with transaction() as connection:
        batch = connection.execute(query.order_by(conversation.number).limit(_CONVERSATIONS_PER_STEP)).all()
        described = [(number, id, *_times_and_cost(connection, number)) for number, id in batch]
    with _locked(transaction) as connection:
        for number, id, created, updated, cost in described:
            update = schema.conversations.update().where(conversation.number == number, *is_undescribed)
            is_first = connection.execute(update, {"created": created, "updated": updated, "cost": cost}).rowcount
            if is_first and re.fullmatch(r"shim-[0-9a-f]{32}", id):
                catalog.set_metadata(connection, number, FROM_GATEWAY, updated)
    return batch[-1].number if batch else None


def _times_and_cost(connection: Connection, number: int) -> tuple[float, float, float | None]:
    """Version 1 kept times only on requests, so a conversation that made none counts as made now."""
    query = select(event.json).where(event.conversation == number, event.type.in_(("turn", "spent")))
    try:
        steps = catalog.steps_in(load_events(connection.scalars(query).all()))
    except DamagedConversation:
        return time.time(), time.time(), None
    times = [step.at for step in steps] or [time.time()]
    return min(times), max(times), catalog.cost_of(steps)
