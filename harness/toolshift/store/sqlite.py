"""Connections to SQLite, and who may read its files."""

import logging
import os
import re
import sqlite3
import stat
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import psutil
from sqlalchemy import Engine, StaticPool, create_engine, event

from toolshift.store.address import Address

logger = logging.getLogger("toolshift")

# macOS does not say what a FUSE mount is, so each is taken for a network disk.
_NETWORK_DISK = re.compile(
    r"nfs\d?|cifs|smb\w*|afpfs|webdav|(mac|osx)fuse.*|9p|virtiofs|vboxsf|afs|lustre|gpfs|beegfs|gfs2|ocfs2"
    r"|(fuse\.)?(ceph.*|glusterfs|sshfs|juicefs|rclone|s3fs|gcsfuse|grpcfuse)"
)
# Closing any descriptor of a file drops the process's locks on it, so no thread may connect while one creates it.
# Each process has its own lock, since a fork could copy one that is held.
_creating: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)


def engine_for(address: Address, timeout: int, *, read_only: bool) -> Engine:
    pool: dict[str, Any] = {} if address.file else {"poolclass": StaticPool}
    arguments = {"timeout": timeout, "check_same_thread": False}
    engine = create_engine(address.url, connect_args=arguments, hide_parameters=True, **pool)
    if not read_only:
        file = address.file
        # A write-ahead log is indexed in shared memory, so two machines that use one would corrupt the file.
        journal = "DELETE" if file and is_on_network_disk(file) else "WAL"
        event.listen(engine, "connect", lambda connection, _: _configure(connection, journal, timeout))
        if file:
            event.listen(engine, "do_connect", lambda *_: _create_privately(file))
    return engine


def is_on_network_disk(file: Path) -> bool:
    """A folder that a virtual machine shares with its host counts as one."""
    real = PurePath(os.path.realpath(file))
    # Windows resolves a mapped drive to its share.
    if real.drive.startswith("\\\\"):
        return True
    try:
        mounts = psutil.disk_partitions(all=True)
    except OSError:
        return False
    # Of two mounts at one place, the later hides the earlier.
    kinds = {PurePath(mount.mountpoint): mount.fstype for mount in mounts}
    kind = next((kinds[place] for place in (real, *real.parents) if place in kinds), "")
    return bool(_NETWORK_DISK.fullmatch(kind))


def stop_others_reading(file: Path) -> None:
    """Undoes SQLite's default mode, which lets everyone read. Access that someone must have given on purpose stays."""
    real = os.path.realpath(file)
    try:
        mode = stat.S_IMODE(file.stat().st_mode)
        if os.name != "posix" or not mode & stat.S_IROTH or mode & stat.S_IWOTH:
            return
        # SQLite never lets a group write, so a group that can was given the file.
        private = mode & ~stat.S_IRWXO if mode & stat.S_IWGRP else mode & stat.S_IRWXU
        for suffix in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                Path(real + suffix).chmod(private)
    except OSError as error:
        logger.warning("Every user can read %s (%s). Have its owner run chmod 600 on it.", file, error.strerror)
    else:
        logger.warning("Every user could read %s, so its mode is now %o.", file, private)


def _create_privately(file: Path) -> None:
    """Creates the file for its owner alone, where SQLite would let everyone read it.

    SQLite's side files copy this mode. A failure is left for SQLite to report.
    """
    with _creating[os.getpid()], suppress(OSError):
        Path(os.path.realpath(file)).touch(0o600, exist_ok=False)


def _configure(connection: sqlite3.Connection, journal: str, timeout: int) -> None:
    deadline = time.monotonic() + timeout
    while True:
        try:
            connection.executescript(
                f"PRAGMA journal_mode = {journal}; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
            )
            return
        except sqlite3.OperationalError as error:
            # SQLite does not wait for the lock when several workers switch a file's journal at once, so we do.
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
