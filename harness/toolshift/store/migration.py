"""Creates the tables, or brings those of version 1 up to date.

Each step is one short transaction that is safe to repeat, and the version is raised last. So a worker can be killed at
any point, several can start at once, and until the end the store is still a valid one of version 1. No event is
rewritten.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine, inspect, select, text
from sqlalchemy.schema import CreateColumn

from toolshift.store import catalog, schema
from toolshift.store.entries import FROM_GATEWAY
from toolshift_adapters.errors import DamagedConversation
from toolshift_adapters.transcript.storage import load_events

_LOCK = int.from_bytes(b"toolshft")
_CONVERSATIONS_PER_STEP = 200

conversation, event = schema.conversations.c, schema.events.c


def version_of(connection: Connection) -> int | None:
    """The version of the tables, or None if the database holds no store."""
    if not inspect(connection).has_table(schema.versions.name):
        return None
    return max(connection.scalars(select(schema.versions.c.version)), default=None)


def migrate(engine: Engine) -> int:
    """Gives the version that the tables have afterwards."""
    with _locked(engine) as connection:
        version = version_of(connection)
        if version not in (None, 1):
            return version
        _add_what_is_missing(connection)
        if version is None:
            connection.execute(schema.versions.insert().values(version=schema.VERSION))
            return schema.VERSION
    after: int | None = 0
    while after is not None:
        after = _describe_next(engine, after)
    with _locked(engine) as connection:
        connection.execute(schema.versions.update().values(version=2).where(schema.versions.c.version == 1))
    return 2


@contextmanager
def _locked(engine: Engine) -> Iterator[Connection]:
    with engine.begin() as connection:
        is_sqlite = schema.is_sqlite(connection)
        connection.execute(text("BEGIN IMMEDIATE" if is_sqlite else f"SELECT pg_advisory_xact_lock({_LOCK})"))
        yield connection


def _add_what_is_missing(connection: Connection) -> None:
    schema.metadata.create_all(connection)
    table = schema.conversations
    present = {column["name"] for column in inspect(connection).get_columns(table.name)}
    for column in table.columns:
        if column.name not in present:
            connection.execute(text(f"ALTER TABLE {table.name} ADD {CreateColumn(column).compile(connection)}"))
    for index in table.indexes:
        index.create(connection, checkfirst=True)


def _describe_next(engine: Engine, after: int) -> int | None:
    """Fills in the times and cost of some conversations. Gives the last one's number, or None if none were left."""
    is_undescribed = (conversation.created.is_(None), conversation.part_of.is_(None))
    query = select(conversation.number, conversation.id).where(conversation.number > after, *is_undescribed)
    # The logs are read outside the lock, which leaves other workers time to take it.
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        batch = connection.execute(query.order_by(conversation.number).limit(_CONVERSATIONS_PER_STEP)).all()
        described = [(number, id, *_times_and_cost(connection, number)) for number, id in batch]
    with _locked(engine) as connection:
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
