"""The tables. An event never changes while its conversation exists."""

from sqlalchemy import BigInteger, Column, Connection, Double, Integer, MetaData, Table, Text, inspect, select, text

VERSION = 1
_CREATION_LOCK = int.from_bytes(b"toolshft")
_Number = BigInteger().with_variant(Integer, "sqlite")

metadata = MetaData()
versions = Table("toolshift_schema", metadata, Column("version", Integer, primary_key=True, autoincrement=False))
conversations = Table(
    "toolshift_conversations",
    metadata,
    # A number is never reused, so a deleted conversation's writer cannot write into a new one with the same id.
    Column("number", _Number, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("version", Integer, nullable=False),
    Column("length", Integer, nullable=False),
    Column("holder", Text),
    Column("held_until", Double),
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


def version_of(connection: Connection) -> int | None:
    """The version of the tables, or None if the database holds no store."""
    if not inspect(connection).has_table(versions.name):
        return None
    return max(connection.scalars(select(versions.c.version)), default=None)


def create(connection: Connection) -> int:
    """Creates the tables and returns their version. It takes a lock, since several workers may start at once."""
    is_sqlite = connection.dialect.name == "sqlite"
    connection.execute(text("BEGIN IMMEDIATE" if is_sqlite else f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})"))
    if (found := version_of(connection)) is not None:
        return found
    metadata.create_all(connection)
    connection.execute(versions.insert().values(version=VERSION))
    return VERSION
