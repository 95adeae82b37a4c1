"""The two files on the user's machine: saved probe results and overrides. They share one format."""

import datetime
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from .catalog import Model, identify, known_models
from .errors import ConfigError, nearest
from .facts import Evidence, check_fact
from .hosts import host

Kind = Literal["probe", "override"]

_EXAMPLE_HEADING = '["openai-chat:granite"]'
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, slots=True)
class Entry:
    """What a file says about one route."""

    provider: str
    name: str
    base_url: str | None
    model: Model | None
    """The model behind `name`, if the entry says."""
    facts: Mapping[str, Any]
    evidence: Evidence


class FileVersion(NamedTuple):
    """Identifies one state of a file, so that what was read from it can be cached until the file changes."""

    path: str
    kind: Kind
    inode: int
    size: int
    modified_ns: int


def plain_url(base_url: object) -> str:
    """The URL in one canonical form, without credentials, query, default port or final slash."""
    try:
        parts = urlsplit(str(base_url).strip())
        if parts.scheme in _DEFAULT_PORTS and parts.hostname:
            address = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
            return f"{parts.scheme}://{address}{port}{parts.path.rstrip('/')}"
    except ValueError:
        pass
    # The value stays out of the message, since it may hold a key.
    raise ConfigError("The base URL is not a web address. Write it in full, such as 'http://localhost:8080/v1'.")


def model_behind(provider: str, name: object) -> Model:
    """The model that a `model` override names."""
    if isinstance(name, str) and (model := identify(host(provider), name)):
        return model
    hint = nearest(str(name), [model_id for where, model_id in known_models() if where == provider])
    raise ConfigError(
        f"The override 'model' names {name!r}, which the registry does not know on {provider}.{hint} "
        "Name one that `toolshift models` lists, or leave it out and set the facts themselves."
    )


def _home() -> Path:
    return _expand(os.environ.get("TOOLSHIFT_HOME") or "~/.config/toolshift")


def _expand(path: str) -> Path:
    return Path(os.path.expanduser(path))


def _version(path: Path, kind: Kind) -> FileVersion | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Fix that, or set TOOLSHIFT_HOME.") from error
    return FileVersion(str(path), kind, status.st_ino, status.st_size, status.st_mtime_ns)


def current_files() -> tuple[FileVersion, ...]:
    """The settings files that exist now. Overrides come last, since they win over probes."""
    home, chosen = _home(), os.environ.get("TOOLSHIFT_OVERRIDES")
    overrides = _version(_expand(chosen) if chosen else home / "overrides.toml", "override")
    if chosen and overrides is None:
        raise ConfigError(f"TOOLSHIFT_OVERRIDES names {chosen}, which does not exist. Correct it or unset it.")
    return tuple(file for file in (_version(home / "probes.toml", "probe"), overrides) if file)


@lru_cache(maxsize=8)
def entries(file: FileVersion) -> tuple[Entry, ...]:
    return tuple(_Reader(file).entries())


class _Reader:
    """Turns a file into entries, or into an error that names the line."""

    def __init__(self, file: FileVersion) -> None:
        self._file = file
        self._line = 0
        try:
            self._text = Path(file.path).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise ConfigError(f"Cannot read {file.path}: {error.strerror}. It must be a readable file.") from error
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ConfigError(f"{file.path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
        self._lines = self._text.split("\n")

    def entries(self) -> Iterator[Entry]:
        try:
            document = tomllib.loads(self._text + "\n")
        except (ValueError, RecursionError) as error:
            raise ConfigError(
                f"{self._file.path} is not valid TOML: {error}. Write a heading such as {_EXAMPLE_HEADING}, "
                'with straight quotes, and under it lines such as system_messages = true or mask = "declared".'
            ) from None
        for route, value in document.items():
            self._line = 0
            for table in value if isinstance(value, list) else [value]:
                yield self._entry(route, table)

    def _entry(self, route: str, table: object) -> Entry:
        with self._located(route) as self._line:
            provider, _, name = (part.strip() for part in route.partition(":"))
            if not name or not isinstance(table, dict):
                raise ConfigError(f"Expected a heading such as {_EXAMPLE_HEADING} with facts under it, not {route!r}.")
            # A saved probe must not stop every route once the package of its host has been uninstalled.
            if self._file.kind == "override":
                host(provider)
        base_url, model, facts = None, None, {}
        date = datetime.date.fromtimestamp(self._file.modified_ns / 1e9)
        for key, value in table.items():
            with self._located(key):
                if key == "base_url":
                    base_url = plain_url(value)
                elif key == "model":
                    model = model_behind(provider, value)
                elif key == "date":
                    date = _check_date(value)
                else:
                    facts[key] = check_fact(key, value)
        return Entry(provider, name, base_url, model, facts, Evidence(self._file.kind, date, self._file.path))

    @contextmanager
    def _located(self, key: str) -> Iterator[int]:
        """Finds the next line that starts with `key`, since tomllib keeps no positions, and puts it in any error."""
        start = re.compile(rf"""[\s\["']*{re.escape(key)}["']?\s*[\]=.]""")
        following = range(self._line, len(self._lines))
        line = next((index + 1 for index in following if start.match(self._lines[index])), max(self._line, 1))
        try:
            yield line
        except ConfigError as error:
            raise ConfigError(f"{self._file.path}, line {line}: {error}") from None


def _check_date(value: object) -> datetime.date:
    if type(value) is not datetime.date:
        raise ConfigError(f"'date' must be written like 2026-12-31, without quotes, not {value!r}.")
    return value


def save_probe(provider: str, model: str, base_url: str | None, facts: Mapping[str, object]) -> Path:
    """Saves what a probe found, in place of any earlier result for that route. Returns the file."""
    import tomli_w

    host(provider)
    if not model.strip():
        raise ConfigError(f"Cannot save a probe of {provider} without a model. Give the name that was probed.")
    address = None if base_url is None else plain_url(base_url)
    found = {name: check_fact(name, value) for name, value in facts.items() if value is not None}
    path = _home() / "probes.toml"
    file = _version(path, "probe")
    saved = {(old.provider, old.name, old.base_url): old for old in (entries(file) if file else ())}
    evidence = Evidence("probe", datetime.date.today())
    saved[provider, model, address] = Entry(provider, model, address, None, found, evidence)

    document: dict[str, list[dict[str, Any]]] = {}
    for entry in saved.values():
        where = {"base_url": entry.base_url} if entry.base_url else {}
        table = {**where, "date": entry.evidence.date, **entry.facts}
        document.setdefault(f"{entry.provider}:{entry.name}", []).append(table)
    _replace(path, tomli_w.dumps(document))
    return path


def _replace(path: Path, text: str) -> None:
    """Writes the file atomically, so that a reader sees the old one or the new one and never a part."""
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            # The file names private servers, so only its owner may read it.
            draft.touch(0o600, exist_ok=False)
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Set TOOLSHIFT_HOME to a writable folder.") from error
