"""Connections and transactions. No driver's exception gets past here."""

import os
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, Double, Engine, StaticPool, create_engine, event, literal_column
from sqlalchemy.exc import SQLAlchemyError

from toolshift.store import migration, schema
from toolshift.store.address import Address
from toolshift.store.errors import StoreUnavailable
from toolshift_adapters.extras import need_extra
from toolshift_capabilities import ConfigError

T = TypeVar("T")

_TIMEOUT_SECONDS = 20
_POSTGRES_DEFAULTS = {
    "connect_timeout": "10",
    "client_encoding": "utf8",
    # A server that vanishes without closing the connection must give an error too.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# Closing any descriptor of a file drops the process's locks on it, so no thread may connect while one creates it.
# Each process has its own lock, since a fork could copy one that is held.
_creating: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)


class Database:
    """Connects on first use, and again in a forked process."""

    def __init__(self, address: Address, *, read_only: bool) -> None:
        self.address, self._read_only = address, read_only
        self._engine = _sqlite(address, read_only) if address.is_sqlite else _postgres(address)
        self._ready, self._pid = False, os.getpid()
        self._lock = threading.RLock()
        self.version = schema.VERSION
        """The version of the tables, once connected. It is lower only in an old store that is opened to read."""
        clock = (
            "(julianday('now') - 2440587.5) * 86400" if address.is_sqlite else "date_part('epoch', clock_timestamp())"
        )
        self.now = literal_column(f"({clock})", Double)
        """Seconds since the epoch, by the database's clock, which all workers share."""

    def read(self, action: str, work: Callable[[Connection], T]) -> T:
        return self._run(action, work, exclusive=self.address.is_sqlite and not self.address.file)

    def write(self, action: str, work: Callable[[Connection], T]) -> T:
        """One transaction. Its first statement must be a write, so that SQLite locks before anything is read."""
        if self._read_only:
            raise ConfigError(f"Cannot {action}: the store was opened with read_only=True. Open it without.")
        # SQLite writers queue on our lock, which is fairer than SQLite's own sleeping and trying again.
        return self._run(action, work, exclusive=self.address.is_sqlite)

    def close(self) -> None:
        self._engine.dispose()
        self._ready = False

    def _run(self, action: str, work: Callable[[Connection], T], *, exclusive: bool) -> T:
        if self._pid != os.getpid():
            self._engine.dispose(close=False)
            self._pid, self._lock = os.getpid(), threading.RLock()
        try:
            if not self._ready:
                self._prepare(action)
            with self._turn(action) if exclusive else nullcontext(), self._engine.begin() as connection:
                return work(connection)
        except SQLAlchemyError as error:
            fault = self.address.redact_text(str(getattr(error, "orig", None) or error)).strip().partition("\n")[0]
        # This is raised outside `except`, because the driver's exception can lead to the password.
        check = "the address and the server"
        if self.address.is_sqlite:
            check = "the path" if self._read_only else "the path, and that its folder can be written"
        raise StoreUnavailable(
            f"Cannot {action}: the store at {self.address} gave an error ({fault}). Nothing stored is lost. "
            f"Check {check}, and try again."
        )

    @contextmanager
    def _turn(self, action: str) -> Iterator[None]:
        """The wait is bounded, since each thread ahead may itself wait out the timeout on a locked file."""
        if not (lock := self._lock).acquire(timeout=_TIMEOUT_SECONDS):
            raise StoreUnavailable(
                f"Cannot {action}: the store at {self.address} has been locked for {_TIMEOUT_SECONDS} seconds. Nothing "
                "stored is lost. Try again."
            )
        try:
            yield
        finally:
            lock.release()

    def _prepare(self, action: str) -> None:
        if self._read_only and (file := self.address.file) and not file.is_file():
            raise StoreUnavailable(f"Cannot {action}: there is no file {file}. Check the path.")
        with self._turn(action) if self.address.is_sqlite else nullcontext():
            with self._engine.begin() as connection:
                version = migration.version_of(connection)
            if (version or 0) < schema.VERSION and not self._read_only:
                version = migration.migrate(self._engine)
        if version is None:
            raise StoreUnavailable(f"Cannot {action}: {self.address} holds no toolshift store. Check the address.")
        if version > schema.VERSION:
            raise StoreUnavailable(
                f"Cannot {action}: the store at {self.address} has format version {version}, and this toolshift "
                f"reads up to {schema.VERSION}. Upgrade toolshift."
            )
        self.version, self._ready = version, True


def _sqlite(address: Address, read_only: bool) -> Engine:
    pool: dict[str, Any] = {} if address.file else {"poolclass": StaticPool}
    arguments = {"timeout": _TIMEOUT_SECONDS, "check_same_thread": False}
    engine = create_engine(address.url, connect_args=arguments, hide_parameters=True, **pool)
    if not read_only:
        event.listen(engine, "connect", _use_write_ahead_log)
        if file := address.file:
            event.listen(engine, "do_connect", lambda *_: _create_privately(file))
    return engine


def _create_privately(file: Path) -> None:
    """Creates the file for its owner alone, where SQLite would let everyone read it.

    SQLite's side files copy this mode. A failure is left for SQLite to report.
    """
    with _creating[os.getpid()], suppress(OSError):
        Path(os.path.realpath(file)).touch(0o600, exist_ok=False)


def _use_write_ahead_log(connection: sqlite3.Connection, _: object) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        try:
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;")
            return
        except sqlite3.OperationalError as error:
            # SQLite does not wait for the lock when several workers switch a new file to WAL at once, so we do.
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _postgres(address: Address) -> Engine:
    need_extra("postgres", "keep a store in PostgreSQL", "psycopg")
    url = address.url.set(query={**_POSTGRES_DEFAULTS, **address.url.query})
    try:
        # Leases rely on an update seeing what the writer before it committed, whatever the server's default is.
        engine = create_engine(url, pool_pre_ping=True, hide_parameters=True, isolation_level="READ COMMITTED")
    except SQLAlchemyError:
        raise ConfigError(f"Cannot use the options in the address of {address}. Check its hosts and ports.") from None
    event.listen(engine, "connect", _bound_waiting)
    return engine


def _bound_waiting(connection: Any, _: object) -> None:
    """Sets timeouts, so that a worker that freezes inside a transaction cannot keep its row locked."""
    connection.execute(f"SET idle_in_transaction_session_timeout = '{_TIMEOUT_SECONDS // 2}s'")
    connection.execute(f"SET lock_timeout = '{_TIMEOUT_SECONDS}s'")
    connection.commit()
