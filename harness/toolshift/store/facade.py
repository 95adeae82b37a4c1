"""The store that users hold."""

import asyncio
import builtins
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, Unpack

from toolshift.arguments import is_seconds
from toolshift.conversation.facade import imported_session, score_note
from toolshift.conversation.state.history import HistoryApi, ImportedHistory
from toolshift.conversation.state.restore import Tools, new_session, restored_session
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.errors import UsageError
from toolshift.routing.routers import RouteLike
from toolshift.sized_cache import SizedCache
from toolshift.store import recent
from toolshift.store.conversation import StoredConversation
from toolshift.store.entries import Entry, Metadata, Selection, Time, checked_id, checked_metadata
from toolshift.store.errors import UnknownConversation
from toolshift.store.recent import CachedLog
from toolshift_adapters.extras import need_extra
from toolshift_adapters.lowering.renderer import Renderer
from toolshift_adapters.transcript.events import ClientReply, Event, Note
from toolshift_adapters.transcript.storage import dump_event
from toolshift_capabilities import ConfigError

if TYPE_CHECKING:
    from toolshift.store.leases import LeasedJournal


class Store:
    """Conversations in a SQLite file, given by its path, or in PostgreSQL, given by its URL.

    It connects and makes its tables on first use, and one serves every thread. A dead worker keeps a conversation
    from others for up to `lease` seconds. A second writer waits `wait` seconds, then gets `ConversationBusy`.
    The conversations that it has lately replied in stay in memory, up to about `cache_bytes`, and open faster.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        lease: float = 30,
        wait: float = 0.25,
        read_only: bool = False,
        cache_bytes: int = 100_000_000,
    ) -> None:
        if not is_seconds(lease):
            raise ConfigError(f"Cannot use lease={lease!r:.80}. Give a number of seconds above 0.")
        if not isinstance(wait, int | float) or not wait >= 0:
            raise ConfigError(f"Cannot use wait={wait!r:.80}. Give a number of seconds, 0 or more.")
        if not isinstance(cache_bytes, int) or cache_bytes < 0:
            raise ConfigError(f"Cannot use cache_bytes={cache_bytes!r:.80}. Give a whole number, or 0 for no cache.")
        need_extra("store", "use a store", "sqlalchemy", "psutil")
        from toolshift.store import address, database, directory, leases, logs

        self.logs = logs.Logs(database.Database(address.Address.of(url), read_only=read_only))
        """The events themselves, for code that keeps a log without a `Conversation`."""
        self.directory = directory.Directory(self.logs)
        """Whole conversations, by the ids of their logs."""
        self._leases = leases.Leases(self.logs, lease, wait)
        self._cache = SizedCache[str, CachedLog](cache_bytes, seconds=recent.KEPT_SECONDS)

    def __repr__(self) -> str:
        return f"Store({str(self.logs.database.address)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        """The file's name, or the URL without its user and password."""
        address = self.logs.database.address
        return address.file.name if address.file else str(address)

    def create(
        self,
        id: str,
        route: RouteLike,
        tools: Tools = None,
        *,
        system: str | None = None,
        metadata: Metadata | None = None,
        messages: Sequence[Any] | None = None,
        api: HistoryApi | None = None,
        **options: Unpack[Options],
    ) -> StoredConversation:
        """Like `Conversation(...)`. Raises `ConversationExists` if the id is taken. `list` finds it by `metadata`.

        With `messages` and `api`, it is like `Conversation.from_messages(...)`.
        """
        return self._add(id, _new_session(id, route, tools, system, messages, api, options), metadata)

    def _add(self, id: str, session: Session, metadata: Metadata | None) -> StoredConversation:
        events = list(session.log.events)
        number = self.logs.create(id, events, checked_metadata("metadata", metadata))
        journal = self._leases.journal(id, number)
        journal.characters = sum(len(dump_event(event)) for event in events)
        session.keep_in(journal, len(events))
        return self._conversation(session, journal)

    def open(
        self,
        id: str,
        tools: Tools = None,
        *,
        route: RouteLike | None = None,
        system: str | None = None,
        **options: Unpack[Options],
    ) -> StoredConversation:
        """Like `Conversation.from_json(...)`. It writes only if the route, system prompt or options have changed."""
        (number, events, renderers, characters), posted = self._read(id)
        # The gateway's logs end with a reply, or hold only notes.
        last = next((event for event in reversed(events) if not isinstance(event, Note)), None)
        if last is None or isinstance(last, ClientReply):
            raise UsageError(
                f"Cannot open {id!r}: it came through the shim, so its client holds the history. Use store.score(), "
                "store.delete() or toolshift report with this id."
            )
        journal = self._leases.journal(id, number)
        journal.characters = characters
        session = restored_session(id, events, tools, route, system, options, journal, posted)
        session.renderers = _copies(renderers)
        return self._conversation(session, journal)

    def _read(self, id: str) -> tuple[CachedLog, Sequence[Event]]:
        """The log, and the events that wait in its inbox."""
        if cached := self._cache.get(checked_id(id)):
            # The last known event is read again, in case the database has gone back to a backup since.
            with suppress(UnknownConversation):
                number, raw, posted = self.logs.numbered(id, len(cached.events) - 1)
                if number == cached.number and (newer := raw.events())[:1] == [cached.events[-1]]:
                    characters = cached.characters + raw.characters - len(raw.texts[0])
                    return CachedLog(number, (*cached.events, *newer[1:]), cached.renderers, characters), posted
            self._cache.drop(id)
        number, raw, posted = self.logs.numbered(id)
        return CachedLog(number, tuple(raw.events()), {}, raw.characters), posted

    def _conversation(self, session: Session, journal: "LeasedJournal") -> StoredConversation:
        def remember() -> None:
            events, renderers = tuple(session.log.events), _copies(session.renderers)
            recent.keep(self._cache, session.id, CachedLog(journal.number, events, renderers, journal.characters))

        def add_fork(fork: Session, metadata: Metadata | None) -> StoredConversation:
            inherited = self.directory.metadata(session.id)
            return self._add(fork.id, fork, inherited | checked_metadata("metadata", metadata))

        chat = StoredConversation._over(session)
        chat._add_fork, session.writer.before_release = add_fork, remember
        return chat

    def score(self, id: str, name: str, value: float, *, caller: str | None = None) -> None:
        """Like `Conversation.score`, without opening the log. It also takes a conversation of the gateway's."""
        note = score_note(name, value)
        self.logs.deliver(self.directory.resolve("score", id, caller), note)

    def update(self, id: str, *, metadata: Metadata, caller: str | None = None) -> None:
        """Lays `metadata` over the conversation's own. A value of None removes its name.

        It works during a reply, and does not count as a write for `updated`.
        """
        changes = checked_metadata("metadata", metadata)
        self.directory.update(self.directory.resolve("update", id, caller), changes)

    def delete(self, id: str, *, caller: str | None = None) -> None:
        """Raises `ConversationBusy` while a writer holds the conversation.

        Each caller of the gateway has ids of its own. With no `caller`, the id means the application's own
        conversation, or else the only one that came through the gateway with no token's name.
        """
        try:
            self.directory.delete(self.directory.resolve("delete", id, caller))
        finally:
            self._cache.drop(checked_id(id))

    def list(
        self,
        *,
        where: Metadata | None = None,
        updated_before: Time | None = None,
        caller: str | None = None,
        limit: int = 50,
        after: Entry | str | None = None,
    ) -> builtins.list[Entry]:
        """The conversations whose metadata holds all of `where`, the latest updated first. No log is opened.

        For the next page, give the last entry, or its `cursor`, as `after`.
        """
        if not isinstance(limit, int) or not 0 < limit < 2**63:
            raise ConfigError(f"Cannot use limit={limit!r:.80}. Give a whole number above 0.")
        cursor = after.cursor if isinstance(after, Entry) else after
        return self.directory.entries(Selection(where, updated_before, caller=caller), limit, cursor)

    def prune(
        self, *, where: Metadata | None = None, updated_before: Time | None = None, caller: str | None = None
    ) -> int:
        """Deletes the conversations that `list` would give, and gives their count.

        One that a writer holds is left. Without `updated_before`, that raises `ConversationBusy` at the end.
        """
        if not (selection := Selection(where, updated_before, caller=caller)):
            raise ConfigError(
                "Cannot prune with no condition: that would delete all. Give where=, updated_before= or caller=."
            )
        count = None
        try:
            count = self.directory.prune(selection)
        finally:
            # An error may come after some were deleted.
            if count != 0:
                self._cache.clear()
        return count

    def ids(self, prefix: str = "", *, caller: str | None = None) -> builtins.list[str]:
        """The ids that begin with `prefix`, oldest first. Those of a token's name are given only with `caller`."""
        return self.directory.ids(prefix, caller)

    def close(self) -> None:
        """Closes idle connections, and empties the cache."""
        self._cache.clear()
        self.logs.database.close()

    async def acreate(
        self,
        id: str,
        route: RouteLike,
        tools: Tools = None,
        *,
        system: str | None = None,
        metadata: Metadata | None = None,
        messages: Sequence[Any] | None = None,
        api: HistoryApi | None = None,
        **options: Unpack[Options],
    ) -> StoredConversation:
        loop = asyncio.get_running_loop()
        session = await asyncio.to_thread(_new_session, id, route, tools, system, messages, api, options, loop)
        return await asyncio.to_thread(self._add, id, session, metadata)

    async def aopen(
        self,
        id: str,
        tools: Tools = None,
        *,
        route: RouteLike | None = None,
        system: str | None = None,
        **options: Unpack[Options],
    ) -> StoredConversation:
        return await asyncio.to_thread(lambda: self.open(id, tools, route=route, system=system, **options))

    async def ascore(self, id: str, name: str, value: float, *, caller: str | None = None) -> None:
        await asyncio.to_thread(self.score, id, name, value, caller=caller)

    async def aupdate(self, id: str, *, metadata: Metadata, caller: str | None = None) -> None:
        await asyncio.to_thread(self.update, id, metadata=metadata, caller=caller)

    async def adelete(self, id: str, *, caller: str | None = None) -> None:
        await asyncio.to_thread(self.delete, id, caller=caller)

    async def alist(
        self,
        *,
        where: Metadata | None = None,
        updated_before: Time | None = None,
        caller: str | None = None,
        limit: int = 50,
        after: Entry | str | None = None,
    ) -> builtins.list[Entry]:
        return await asyncio.to_thread(
            self.list, where=where, updated_before=updated_before, caller=caller, limit=limit, after=after
        )

    async def aprune(
        self, *, where: Metadata | None = None, updated_before: Time | None = None, caller: str | None = None
    ) -> int:
        return await asyncio.to_thread(self.prune, where=where, updated_before=updated_before, caller=caller)

    async def aids(self, prefix: str = "", *, caller: str | None = None) -> builtins.list[str]:
        return await asyncio.to_thread(self.ids, prefix, caller=caller)


def _new_session(
    id: str,
    route: RouteLike,
    tools: Tools,
    system: str | None,
    messages: Sequence[Any] | None,
    api: HistoryApi | None,
    options: Options,
    loop: asyncio.AbstractEventLoop | None = None,
) -> Session:
    if messages is None:
        return new_session(id, route, tools, system, options)
    return imported_session(id, route, tools, ImportedHistory(messages, api, system), options, loop)


def _copies(renderers: Mapping[int, Renderer]) -> dict[int, Renderer]:
    return {position: renderer.copy() for position, renderer in renderers.items()}
