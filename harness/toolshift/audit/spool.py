"""Puts a log's requests in the order of time, and links each to the one that it follows.

They are held in a temporary database, so that memory does not grow with the log. SQLite deletes it when it is closed.
"""

import pickle
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, zip_longest
from typing import Any, NamedTuple

from toolshift.audit.sources import LoggedRequest
from toolshift.gateway.evidence import proofs_in
from toolshift.gateway.matcher import ConversationMatcher, digest
from toolshift.gateway.memory import LogCache, Memory
from toolshift.gateway.proxy_routes import passthrough_of
from toolshift_adapters.api import codec_for
from toolshift_adapters.inbound.values import ClientRequest, ClientTurn, Gap, Passthrough
from toolshift_adapters.jsons import without

_TABLES = """
    create table request(
        line integer primary key, at, turns, history, answered, start, last, reply, id, keys, parent, child
    );
    create table value(kind, line, pickled, primary key (kind, line));
"""
_INDEXED = ("history", "answered", "start", "last", "reply", "id")
# Many conversations may open alike, and only the latest of them are compared, so that the work stays linear.
_CANDIDATES = 40
_NO_LOGS = LogCache(Memory())


class _Round(NamedTuple):
    """Digests of one request and its reply."""

    history: str
    start: str | None
    """The history up to its last turn, if it has one."""
    last: str
    """What follows that turn."""
    turn: str | None
    reply: str | None


class _Keys(NamedTuple):
    own: _Round
    rounds: list[_Round]
    """The latest rounds that the history holds, from the last backwards."""
    previous: str | None
    has_ids: bool
    """The last turn holds an id that only one conversation can have been given."""
    system: str
    tools: str


def read(logged: LoggedRequest) -> ClientRequest:
    api = logged.incoming.target.api
    return codec_for(api).read(without(logged.incoming.body(), "stream", "stream_options"), passthrough_of(None, api))


class _Meaning(ConversationMatcher):
    """Digests single gaps and turns as the gateway digests a history. A conversation's id is part of each."""

    def __init__(self, logged: LoggedRequest) -> None:
        codec = codec_for(logged.incoming.target.api)
        scope = codec.api, logged.incoming.conversation
        super().__init__(_NO_LOGS, scope, ClientRequest({}), ids_matter=codec.calls_have_ids, is_named=False)

    def of(self, piece: Gap | ClientTurn) -> str:
        return self._key_after(piece, ClientTurn()) if isinstance(piece, Gap) else self._key_after(Gap(), piece)


def pieces(logged: LoggedRequest, inbound: ClientRequest) -> list[str]:
    """A digest of each gap and turn of the history, in order."""
    meaning = _Meaning(logged)
    return [meaning.of(it) for it in chain.from_iterable(zip_longest(inbound.gaps, inbound.turns)) if it]


class Spool:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.row_factory = sqlite3.Row
        self._db.executescript(_TABLES)
        self.close = self._db.close

    def put(self, kind: str, line: int, value: object) -> None:
        self._db.execute("replace into value values (?, ?, ?)", (kind, line, zlib.compress(pickle.dumps(value), 1)))

    def get(self, kind: str, line: int | None) -> Any:
        row = self._db.execute("select pickled from value where kind = ? and line = ?", (kind, line)).fetchone()
        return row and pickle.loads(zlib.decompress(row[0]))

    def all(self, kind: str) -> Iterator[Any]:
        rows = self._db.execute("select pickled from value where kind = ? order by line", (kind,))
        return (pickle.loads(zlib.decompress(row[0])) for row in rows)

    def add(self, logged: LoggedRequest, inbound: ClientRequest) -> None:
        codec, response = codec_for(logged.incoming.target.api), logged.response or {}
        sent_back = codec.as_history(codec.items(response)) if response else []
        reply = codec.reader({}, Passthrough()).read_turn(sent_back)
        said = pieces(logged, inbound)
        chained = list(accumulate(said, digest, initial=inbound.previous or ""))
        replies = [*said[1::2], _Meaning(logged).of(reply) if reply else None]
        own, *rounds = (
            _Round(
                chained[at + 1], chained[at] if at else None, said[at], said[at - 1] if at else None, replies[at // 2]
            )
            for at in range(len(said) - 1, -1, -2)[:4]
        )
        has_ids = any(any(proofs_in(turn)) for turn in inbound.turns[-1:])
        keys = _Keys(own, rounds, inbound.previous, has_ids, digest(inbound.system), digest(inbound.body.get("tools")))
        indexed = (own.history, digest(own.history, own.reply), own.start, own.last, own.reply, str(response.get("id")))
        row = (logged.line, logged.at, len(inbound.turns), *indexed, pickle.dumps(keys))
        self._db.execute("insert into request values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, null, null)", row)
        self.put("request", logged.line, logged)

    def time_of(self, line: int) -> float:
        return float(self._db.execute("select at from request where line = ?", (line,)).fetchone()[0])

    def in_order(self) -> Iterable[sqlite3.Row]:
        """Each row has the `line` of a request, of the `parent` that it follows and of its first `child`."""
        return self._db.execute("select * from request order by at, turns, line")

    def link(self) -> None:
        """Exact links come first, so that an edited history never takes a request that another one plainly follows."""
        for column in ("at", *_INDEXED):
            order = "turns" if column == "at" else "at, turns"
            self._db.execute(f"create index by_{column} on request({column}, {order})")
        for find in (self._extended, self._edited):
            for row in self.in_order():
                if row["parent"] is None and (parent := find(row, pickle.loads(row["keys"]))):
                    self._db.execute("update request set parent = ? where line = ?", (parent, row["line"]))
                    self._db.execute(
                        "update request set child = ifnull(child, ?) where line = ?", (row["line"], parent)
                    )

    def _extended(self, row: sqlite3.Row, keys: _Keys) -> int | None:
        if keys.previous:
            return next((it["line"] for it in self._earlier(row, id=keys.previous)), None)
        last = keys.rounds[0] if keys.rounds else None
        found = self._earlier(row, answered=digest(last.history, last.reply), history=last.history) if last else []
        return _likeliest(found, keys)

    def _edited(self, row: sqlite3.Row, keys: _Keys) -> int | None:
        """Finds a request that nothing follows, where some requests are missing from the log or the history differs."""
        for older in keys.rounds[1:]:
            if found := [it for it in self._earlier(row, history=older.history) if it["child"] is None]:
                return _likeliest(found, keys)
        if not keys.rounds or keys.previous:
            return None
        last = keys.rounds[0]

        def fits(candidate: sqlite3.Row) -> bool:
            theirs: _Round = pickle.loads(candidate["keys"]).own
            if candidate["child"] is not None or theirs.reply not in (None, last.reply):
                return False
            return last.turn in (None, theirs.turn) or bool(keys.has_ids and theirs.reply)

        found = self._earlier(row, reply=last.reply if keys.has_ids else None, last=last.last, start=last.start)
        return _likeliest(filter(fits, found), keys)

    def _earlier(self, row: sqlite3.Row, **columns: str | None) -> list[sqlite3.Row]:
        """The latest requests before this one that match in any of the columns."""
        query = (
            "select * from request where {} = ? and (at, turns, line) < (?, ?, ?) "
            f"order by at desc, turns desc, line desc limit {_CANDIDATES}"
        )
        place = row["at"], row["turns"], row["line"]
        return [it for name, key in columns.items() for it in self._db.execute(query.format(name), (key, *place))]


def _likeliest(candidates: Iterable[sqlite3.Row], keys: _Keys) -> int | None:
    def likeness(candidate: sqlite3.Row) -> tuple[Any, ...]:
        theirs: _Keys = pickle.loads(candidate["keys"])
        same = (theirs.own.reply == keys.rounds[0].reply, theirs.system == keys.system, theirs.tools == keys.tools)
        return (*same, candidate["child"] is None, candidate["at"], candidate["line"])

    return max(map(likeness, candidates), default=[None])[-1]
