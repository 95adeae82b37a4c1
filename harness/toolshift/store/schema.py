"""The tables. An event never changes while its conversation exists."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import TypeVar

from sqlalchemy import BigInteger, Column, Connection, Double, Index, Integer, MetaData, Table, Text, func, select, text
from sqlalchemy.dialects import postgresql, sqlite

T = TypeVar("T")

VERSION = 3
PAGE = 2_000
"""The most rows or values that one statement handles."""
_Number = BigInteger().with_variant(Integer, "sqlite")
_HAS_CALLER, _IS_CHOSEN = text("caller IS NOT NULL"), text("chosen_id IS NOT NULL")

metadata = MetaData()
versions = Table("toolshift_schema", metadata, Column("version", Integer, primary_key=True, autoincrement=False))
conversations = Table(
    "toolshift_conversations",
    metadata,
    # A number is never reused, so a deleted conversation's writer cannot write into a new one with the same id.
    Column("number", _Number, primary_key=True),
    # An id that a client of the gateway chose is kept as `entries.client_id` writes it.
    Column("id", Text, nullable=False, unique=True),
    Column("version", Integer, nullable=False),
    Column("length", Integer, nullable=False),
    Column("holder", Text),
    Column("held_until", Double),
    # The gateway keeps a log for each branch of a caller's history. Such a log names the conversation that it is a
    # part of, and the columns after this one are filled in on that conversation's row alone.
    Column("part_of", _Number, index=True),
    Column("metadata_digest", Text),
    Column("created", Double),
    Column("updated", Double),
    # The cost is in US dollars. It is null once a request has had no price.
    Column("cost", Double),
    # This is the name of the gateway's caller, which may be empty. It is null for the application's own conversations.
    Column("caller", Text),
    # This is the id as the gateway's client sent it, by which the conversation is found without its caller's name.
    Column("chosen_id", Text),
    Index("ix_toolshift_conversations_chosen_id", "chosen_id", sqlite_where=_IS_CHOSEN, postgresql_where=_IS_CHOSEN),
    Index("ix_toolshift_conversations_updated", "updated", "number"),
    Index(
        "ix_toolshift_conversations_caller",
        "caller",
        "updated",
        "number",
        sqlite_where=_HAS_CALLER,
        postgresql_where=_HAS_CALLER,
    ),
    sqlite_autoincrement=True,
)
events = Table(
    "toolshift_events",
    metadata,
    Column("conversation", _Number, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("type", Text, nullable=False),
    # This is text, because jsonb sorts keys, and their order is part of the cached prefix.
    Column("json", Text, nullable=False),
)
keys = Table(
    "toolshift_keys",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("conversation", _Number, nullable=False, index=True),
    Column("position", Integer, nullable=False),
)
contents = Table(
    "toolshift_contents",
    metadata,
    Column("number", _Number, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("json", Text, nullable=False),
)
# A row says that a content is needed by a conversation, or by another content, its container. The other of those two
# columns is 0. A content is erased when its last row here goes.
uses = Table(
    "toolshift_uses",
    metadata,
    Column("content", _Number, primary_key=True),
    Column("conversation", _Number, primary_key=True),
    Column("container", _Number, primary_key=True),
    Index("ix_toolshift_uses_user", "conversation", "container"),
    sqlite_with_rowid=False,
)
# Each name and value of a conversation's metadata has a row here. The row repeats `updated`, so that one index gives
# a tenant's latest conversations however many the tenant has.
labels = Table(
    "toolshift_labels",
    metadata,
    Column("conversation", _Number, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("updated", Double, nullable=False),
    Index("ix_toolshift_labels_latest", "digest", "updated", "conversation"),
    sqlite_with_rowid=False,
)
# Other workers leave messages here for the one that holds a conversation's lease. A message's JSON is kept by
# `contents.save_json` and never in this row, because a row that SQLite deletes can leave copies in the file.
inbox = Table(
    "toolshift_inbox",
    metadata,
    Column("number", _Number, primary_key=True),
    Column("conversation", _Number, nullable=False, index=True),
    Column("digest", Text, nullable=False),
    sqlite_autoincrement=True,
)
openings = Table(
    "toolshift_openings",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("updated", Double, nullable=False, index=True),
    sqlite_with_rowid=False,
)
handles = Table(
    "toolshift_handles",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    # This is null for a handle that is never forgotten.
    Column("claimed", Double, index=True),
    sqlite_with_rowid=False,
)


def key_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def insert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that can be told what to do on a conflict."""
    return sqlite.insert(table) if is_sqlite(connection) else postgresql.insert(table)


def take_turn(connection: Connection, name: str) -> None:
    """Waits for other transactions that took a turn under this name to end. Call it before any other statement."""
    if is_sqlite(connection):
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        connection.execute(select(func.pg_advisory_xact_lock(number)))


def pages(values: Iterable[T]) -> Iterator[list[T]]:
    listed = list(values)
    return (listed[start : start + PAGE] for start in range(0, len(listed), PAGE))
