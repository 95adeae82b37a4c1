"""What other workers leave for the one that holds a conversation: events to log, and requests to cancel."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, Select, bindparam, select

from toolshift.store import contents, schema
from toolshift_adapters.transcript.events import Event, Received
from toolshift_adapters.transcript.storage import load_events

# This stands in place of an event's digest.
_CANCEL = "cancel"

row = schema.inbox.c
# As a subquery, it is read by index whatever the database guesses about the inbox's size. It is null for a cancel.
_JSON = select(contents.content.json).where(contents.content.digest == row.digest).scalar_subquery()
_WAITING = select(row.number, _JSON).where(row.conversation == bindparam("log")).order_by(row.number)


def add(connection: Connection, conversation: int, event: str | None) -> None:
    """With no event's JSON, it is a request to cancel."""
    digest = contents.save_json(connection, conversation, event) if event else _CANCEL
    connection.execute(schema.inbox.insert(), {"conversation": conversation, "digest": digest})


def waiting(connection: Connection, conversation: int) -> tuple[dict[int, Event], list[int]]:
    """The events by their rows' numbers, oldest first, and the numbers of the requests to cancel."""
    rows = connection.execute(_WAITING, {"log": conversation}).all()
    return {at: load_events([text])[0] for at, text in rows if text}, [at for at, text in rows if not text]


def joined(query: Select[Any]) -> Select[Any]:
    """A query of conversations, with a row for each event that waits for one. Its last column is that JSON, or null."""
    query = query.outerjoin(schema.inbox, row.conversation == schema.conversations.c.number)
    return query.add_columns(_JSON).order_by(row.number)


def rows_of(connection: Connection, conversations: list[int]) -> list[tuple[str, str, int]]:
    """The JSON, type and conversation of each event that waits for one of these, oldest first."""
    query = select(_JSON, row.conversation).where(row.conversation.in_(conversations)).order_by(row.number)
    return [(text, from_json(text)["type"], conversation) for text, conversation in connection.execute(query) if text]


def cancelled(conversations: list[int], connection: Connection) -> set[int]:
    query = select(row.conversation).where(row.conversation.in_(conversations), row.digest == _CANCEL)
    return set(connection.scalars(query))


def remove(connection: Connection, conversation: int, numbers: Iterable[int]) -> None:
    for page in schema.pages(numbers):
        connection.execute(schema.inbox.delete().where(row.conversation == conversation, row.number.in_(page)))


def remove_logged(connection: Connection, conversation: int, events: Iterable[Event]) -> None:
    remove(connection, conversation, (event.number for event in events if isinstance(event, Received)))
