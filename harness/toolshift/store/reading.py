"""Turns stored rows back into events. An image or PDF that no request needs stays in the database until it is read."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any, NamedTuple

from msgspec import structs
from pydantic_core import from_json
from sqlalchemy import Connection

from toolshift.store import contents
from toolshift.store.database import Database
from toolshift.store.errors import UnknownConversation
from toolshift_adapters.transcript.events import Compacted, Event, ToolResult, UserMessage
from toolshift_adapters.transcript.storage import check_version, load_events
from toolshift_adapters.transcript.values import Content, Media

_WITH_MEDIA = ("user", "result")
_MEDIA_REFERENCE = re.compile(r'"data":\t"(\w+)"\t')


class RawLog(NamedTuple):
    """Events that are not yet parsed, so that parsing holds no lock, and one damaged log need not end a scan."""

    id: str
    version: int
    texts: list[str]
    is_complete: bool
    unread_media: dict[str, Callable[[], str]]
    """How to read each attachment whose digest stands in `texts` in place of its data."""

    @property
    def characters(self) -> int:
        return sum(map(len, self.texts))

    def events(self) -> list[Event]:
        check_version(self.version)
        events = load_events(self.texts)
        return [self._with_media(event) for event in events] if self.unread_media else events

    def _with_media(self, event: Event) -> Event:
        if not isinstance(event, UserMessage | ToolResult):
            return event
        return structs.replace(event, parts=tuple(map(self._part, event.parts)))

    def _part(self, part: Content) -> Content:
        if not isinstance(part, Media) or part.data not in self.unread_media:
            return part
        stored = object.__new__(StoredMedia)
        for name in ("media_type", "url", "citations", "type"):
            object.__setattr__(stored, name, getattr(part, name))
        object.__setattr__(stored, "_read", self.unread_media[part.data])
        return stored


class StoredMedia(Media):
    """A `Media` that reads its data from the store each time it is asked for. A copy of it is a plain `Media`."""

    __slots__ = ("_read",)
    _read: Callable[[], str]

    def __new__(cls, *values: Any, **fields: Any) -> Media:  # type: ignore[misc]
        return Media(*values, **fields)

    @property
    def data(self) -> str:
        return self._read()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Media) and astuple(self) == astuple(other)

    __hash__ = Media.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return Media, astuple(self)


def raw_log(
    database: Database, connection: Connection, id: str, version: int, rows: Sequence[Any], start: int | None = None
) -> RawLog:
    """Each row begins with an event's JSON and type. Media that is compacted away is left unread.

    `start` is the position of the first row. Without it, the rows may have gaps, and all media is left unread.
    """
    texts, types, *_ = map(list, zip(*rows, strict=True)) if rows else ([], [])
    unread: dict[str, Callable[[], str]] = {}
    for index in _not_shown(texts, types, start):
        if types[index] in _WITH_MEDIA:
            digests = _MEDIA_REFERENCE.findall(texts[index])
            unread |= {digest: partial(_media_data, database, id, digest) for digest in digests}
            texts[index] = _MEDIA_REFERENCE.sub(r'"data":"\1"', texts[index])
    return RawLog(id, version, *contents.joined(connection, texts), unread)


def _not_shown(texts: list[str], types: list[str], start: int | None) -> Iterable[int]:
    if start is None:
        return range(len(texts))
    summary = load_events([texts[~types[::-1].index("compacted")]])[0] if "compacted" in types else None
    if not isinstance(summary, Compacted):
        return ()
    return (index for index in range(min(len(texts), summary.keep_from - start)) if start + index != summary.task)


def _media_data(database: Database, id: str, digest: str) -> str:
    action = f"read an attachment of {id!r}"
    found = database.read(action, lambda connection: contents.lookup(connection, contents.content.json, [digest]))
    if not found:
        raise UnknownConversation(f"Cannot {action}: the conversation has been deleted. Read it before deleting.")
    return str(from_json(found[digest]))
