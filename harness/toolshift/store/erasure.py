"""Takes a deleted conversation's bytes out of a SQLite store's files.

Deleting rows is not enough, even with `secure_delete`: SQLite then moves their neighbours between pages, and leaves
copies that no later deletion reaches. So events are overwritten where they lie, and removed only when the whole file
is rebuilt.
"""

import logging
import time

from sqlalchemy import Connection, LargeBinary, cast, func, select

from toolshift.store import schema
from toolshift.store.database import Database
from toolshift.store.errors import StoreUnavailable

logger = logging.getLogger("toolshift")

_SECONDS_FOR_READERS = 5

conversation, event = schema.conversations.c, schema.events.c


def overwrite_events(connection: Connection, number: int) -> None:
    """Overwrites with zeros of the same length, because SQLite then writes in place and leaves no old copy."""
    zeros = {column: func.zeroblob(func.length(cast(column, LargeBinary))) for column in (event.type, event.json)}
    connection.execute(schema.events.update().where(event.conversation == number).values(zeros))


def clean_files(database: Database) -> None:
    """Call this after a deletion is committed. A failure is only logged, since the deletion holds either way."""
    action = "clean up after a deletion"
    try:
        if database.write(action, _remove_overwritten):
            database.write(action, lambda connection: connection.exec_driver_sql("VACUUM"))
        deadline = time.monotonic() + _SECONDS_FOR_READERS
        while not database.write(action, _empty_write_ahead_log):
            if time.monotonic() > deadline:
                logger.warning(
                    "Another connection is still reading %s, so a deleted conversation's bytes stay in its files until "
                    "the next deletion, or until the last connection closes.",
                    database.address,
                )
                break
            time.sleep(0.02)
    except StoreUnavailable as error:
        logger.warning("%s", error)


def _remove_overwritten(connection: Connection) -> bool:
    """Removes overwritten rows once they outnumber the live ones, so that rebuilding the file stays rare."""
    rows = select(func.count()).select_from(schema.events).scalar_subquery()
    if not connection.scalar(select(rows > 2 * func.total(conversation.length))):
        return False
    connection.execute(schema.events.delete().where(event.conversation.not_in(select(conversation.number))))
    return True


def _empty_write_ahead_log(connection: Connection) -> bool:
    timeout = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    # The wait is kept short, because every writer is held up while a checkpoint waits for a reader.
    connection.exec_driver_sql("PRAGMA busy_timeout = 100")
    try:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {timeout}")
