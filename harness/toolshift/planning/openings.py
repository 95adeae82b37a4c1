"""The process's tables of openings, one for each cache, and their exchange with other workers through a store."""

import logging
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from toolshift.planning.opening_table import MOST_ROWS, OpeningTable
from toolshift.routing.route import Route
from toolshift.sized_cache import SizedCache
from toolshift_adapters.forking import fork_safe_lock
from toolshift_capabilities import ToolshiftError

logger = logging.getLogger("toolshift")

_MOST_BYTES = 4 * 2**20
_FRESH_SECONDS = 1


class StoredOpenings(Protocol):
    def read(self, scope: str, since: float = 0) -> Sequence[tuple[str, str, float]]:
        """The key, the value and the mark of each row that was written after the mark `since`, oldest first."""

    def write_later(self, scope: str, rows: Mapping[str, str], *, keep: int) -> None:
        """It neither blocks nor raises, since an answer that is paid for has yet to be logged."""


# A worker may be forked while another thread is planning.
_TABLES: SizedCache[Hashable, OpeningTable] = SizedCache(_MOST_BYTES, lock=fork_safe_lock())


def forget_all() -> None:
    _TABLES.clear()


@dataclass(frozen=True, slots=True)
class Openings:
    """The tables that one caller's conversations may use."""

    caller: str = ""
    """A digest that tells the gateway's callers apart."""
    stored: StoredOpenings | None = None

    def table(self, route: Route) -> OpeningTable:
        key = self._key(route)
        if (table := _TABLES.get(key)) is None:
            table = OpeningTable(key[0])
            self.grew(route, table)
        return table

    def grew(self, route: Route, table: OpeningTable) -> None:
        _TABLES.put(self._key(route), table, table.size)

    def is_stale(self, route: Route, now: float) -> bool:
        """Whether to ask the store again. One read serves all the conversations that begin just after it."""
        return abs(now - self.table(route).loaded_at) >= _FRESH_SECONDS

    def load(self, route: Route, now: float) -> None:
        """Takes in what other workers have seen. It blocks."""
        assert self.stored
        table = self.table(route)
        table.loaded_at = now
        try:
            rows = self.stored.read(table.scope, table.mark)
        except ToolshiftError as error:
            logger.warning("Going on without what other workers know of the cache. %s", error)
            return
        for key, text, mark in rows:
            table.load(key, text)
            table.mark = mark
        self.grew(route, table)

    def share(self, table: OpeningTable) -> None:
        """Tells other workers what is new in the table."""
        if self.stored and (rows := table.take_unsaved()):
            self.stored.write_later(table.scope, rows, keep=MOST_ROWS + 1)

    def _key(self, route: Route) -> tuple[str, object]:
        """A transport may lead anywhere, so routes with different ones share nothing in a process."""
        return route.account + self.caller, route.transport and weakref.ref(route.transport)
