import logging
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

import pytest

from toolshift import ConfigError, Store, StoreUnavailable, ToolshiftError

MODEL = "anthropic:claude-opus-5"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("address", ["a b?#%41.db", Path("a b?#%41.db"), "sqlite:///a.db", "sqlite+aiosqlite:///a.db"])
def test_a_path_means_sqlite_and_stays_put(address, tmp_path, monkeypatch):
    store = Store(address)
    monkeypatch.chdir(tmp_path.parent)
    with store:
        store.create("a", MODEL)
    assert [file.name for file in tmp_path.iterdir()] == [str(address).rpartition("/")[2]]


@pytest.mark.anyio
async def test_a_store_in_memory_serves_every_thread(tmp_path):
    store = Store(":memory:")
    await store.acreate("a", MODEL)
    assert list(store.ids()) == ["a"] and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgres://me:hunter2%40%2F@127.0.0.1:{port}/db",
        "postgresql+asyncpg://me@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://me:x@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2",
        "postgresql:/me:hunter2@127.0.0.1:{port}/db",
        "me:hunter2@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=hunter2",
        "mysql://me:hunter2@127.0.0.1:{port}/db",
        "sqlite://me:hunter2@127.0.0.1/db",
    ],
)
def test_a_database_that_is_down_or_mistyped_never_shows_its_password(address, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "sqlalchemy")
    with socket.socket() as closed, pytest.raises(ToolshiftError) as raised:
        closed.bind(("127.0.0.1", 0))
        store = Store(address.format(port=closed.getsockname()[1]))
        logging.info("%r %s %r", store, store.name, store.logs.database.address)
        store.open("a")
    assert raised.value.__context__ is None and raised.value.__cause__ is None
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not list(tmp_path.iterdir())


def test_a_password_that_the_driver_repeats_is_masked():
    with pytest.raises(StoreUnavailable, match=r'sslmode value: "\*\*\*"'):
        Store("postgresql://me:hunter2@127.0.0.1:1/db?sslmode=hunter2").open("a")


@pytest.mark.parametrize(
    ("address", "fault"),
    [
        ("postgresql://me@127.0.0.1:1/db?prepare_threshold=None", "'prepare_threshold'.*pooler with no option"),
        ("postgresql://me@127.0.0.1:1/db?autocommit=true", "'autocommit'.*not one of PostgreSQL's"),
        ("postgresql://me@127.0.0.1:1/db?sslmod=require", "'sslmod'.*not one of PostgreSQL's"),
        ("postgresql://me@127.0.0.1:1/db?sslmode=require&sslmode=disable", "Give it once"),
        ("postgresql://me@/db?host=127.0.0.1&port=one", "hosts and ports"),
        ("sqlite:///a.db?mode=ro", "read_only=True"),
    ],
)
def test_an_option_that_cannot_work_is_refused_at_once(address, fault):
    with pytest.raises(ConfigError, match=fault):
        Store(address)


@pytest.mark.parametrize(
    ("kind", "journal"),
    [("ext4", "wal"), ("apfs", "wal"), ("nfs4", "delete"), ("smbfs", "delete"), ("afpfs", "delete")],
)
def test_a_file_on_a_network_disk_gets_no_write_ahead_log(tmp_path, monkeypatch, kind, journal):
    (disk := tmp_path / "a disk").mkdir()
    with Store(disk / "a.db") as store:
        store.create("a", MODEL)
    kinds = {"/": "ext4", f"{tmp_path}/a": "nfs", str(disk): kind}
    mounts = [SimpleNamespace(mountpoint=place, fstype=it) for place, it in kinds.items()]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts if all else mounts[:1])
    Path("link.db").symlink_to(disk / "a.db")
    with Store("link.db") as first, Store(disk / "a.db") as second:
        first.create("b", MODEL)
        second.delete("a")
        assert first.ids() == ["b"]
        assert first.logs.database.read("ask", lambda it: it.exec_driver_sql("PRAGMA journal_mode").scalar()) == journal


def test_a_conversations_identity_is_its_database_and_its_id():
    def identity(address, id="a"):
        return Store(address)._leases.journal(id, 1).identity

    server = "postgresql://me@127.0.0.1:1/db"
    addresses = ["a.db", "b.db", ":memory:", ":memory:", server, f"{server}?options=-csearch_path%3Dother"]
    assert len({*map(identity, addresses), identity("a.db", "b")}) == 7
    assert identity("a.db") == identity("sqlite:///a.db") and identity(server) == identity(server)


def test_a_file_that_cannot_be_a_store_is_left_alone():
    Path("notes.txt").write_text("Not a database. " * 20)
    for path in ("notes.txt", "missing/a.db", "."):
        with pytest.raises(StoreUnavailable, match="Check the path"):
            Store(path).create("a", MODEL)
    assert Path("notes.txt").read_text() == "Not a database. " * 20


@pytest.mark.parametrize("options", [{"url": ""}, {"url": None}, {"lease": 0}, {"lease": "1"}, {"wait": -1}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ConfigError):
        Store(**{"url": "a.db", **options})


def test_sqlalchemy_is_needed_only_once_a_store_is_made():
    code = "import sys; sys.modules['sqlalchemy'] = None; from toolshift import Store; print('imported'); Store('a')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "imported\n" and "pip install 'toolshift[store]'" in done.stderr
