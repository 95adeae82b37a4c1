"""The two files on the user's machine: saved probe results and overrides. They share one format."""

import datetime
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from . import shipped
from .catalog import Model, identify, known_models
from .errors import ConfigError, nearest
from .facts import Evidence, check_fact
from .hosts import Host, built_in, host_among

Kind = Literal["probe", "override"]

ANY_MODEL = "*"
RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")

_HOST_KEYS = ("base_url", "key_variable", "api")
_HOST_APIS = ("chat", "responses", "messages")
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
    rates: Mapping[str, Decimal] = field(default_factory=dict)
    """Its price, in US dollars for a million tokens."""


class Contents(NamedTuple):
    hosts: tuple[Host, ...]
    entries: tuple[Entry, ...]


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


def model_behind(where: Host, name: object) -> Model:
    """The model that a `model` override names."""
    if isinstance(name, str) and (model := identify(where, name)):
        return model
    hint = nearest(str(name), [model_id for provider, model_id in known_models() if provider == where.name])
    raise ConfigError(
        f"The override 'model' names {name!r}, which the registry does not know on {where.name}.{hint} "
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
def contents(file: FileVersion) -> Contents:
    return _Reader(file).contents()


class _Reader:
    """Turns a file into hosts and entries, or into an error that names the line."""

    def __init__(self, file: FileVersion) -> None:
        self._file = file
        self._line = 0
        self._hosts: list[Host] = []
        try:
            self._text = Path(file.path).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise ConfigError(f"Cannot read {file.path}: {error.strerror}. It must be a readable file.") from error
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ConfigError(f"{file.path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
        self._lines = self._text.split("\n")

    def contents(self) -> Contents:
        try:
            document = tomllib.loads(self._text + "\n")
        except (ValueError, RecursionError) as error:
            raise ConfigError(
                f"{self._file.path} is not valid TOML: {error}. Write a heading such as {_EXAMPLE_HEADING}, "
                'with straight quotes, and under it lines such as system_messages = true or mask = "declared".'
            ) from None
        added, entries = document.pop("hosts", {}), []
        tables: dict[str, Any] = added if isinstance(added, dict) else {"": added}
        for name, table in tables.items():
            self._line = 0
            with self._located(f"hosts.{name}") as self._line:
                self._hosts.append(_added_host(name, table))
            entries.append(self._facts(name, ANY_MODEL, {k: v for k, v in table.items() if k not in _HOST_KEYS}))
        for route, value in document.items():
            self._line = 0
            for table in value if isinstance(value, list) else [value]:
                entries.append(self._entry(route, table))
        return Contents(tuple(self._hosts), tuple(entries))

    def _entry(self, route: str, table: object) -> Entry:
        with self._located(route) as self._line:
            provider, _, name = (part.strip() for part in route.partition(":"))
            if not name or not isinstance(table, dict):
                raise ConfigError(f"Expected a heading such as {_EXAMPLE_HEADING} with facts under it, not {route!r}.")
            # A saved probe must not stop every route once the package of its host has been uninstalled.
            if self._file.kind == "override":
                host_among(provider, self._hosts)
        return self._facts(provider, name, table)

    def _facts(self, provider: str, name: str, table: dict[str, Any]) -> Entry:
        base_url, model, facts, rates = None, None, {}, {}
        date = datetime.date.fromtimestamp(self._file.modified_ns / 1e9)
        for key, value in table.items():
            with self._located(key):
                if key == "base_url":
                    base_url = plain_url(value)
                elif key == "model":
                    model = model_behind(host_among(provider, self._hosts), value)
                elif key == "date":
                    date = _check_date(value)
                elif key.endswith("_mtok"):
                    rates[key] = _check_rate(key, value)
                else:
                    facts[key] = check_fact(key, value)
        if rates and not rates.keys() >= {"input_mtok", "output_mtok"}:
            with self._located(next(iter(rates))):
                raise ConfigError("A price needs both input_mtok and output_mtok. Add the one that is missing.")
        return Entry(provider, name, base_url, model, facts, Evidence(self._file.kind, date, self._file.path), rates)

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


def _added_host(name: str, table: object) -> Host:
    if not (re.fullmatch(r"[\w-]+", name) and isinstance(table, dict) and "base_url" in table):
        raise ConfigError('A host needs a heading such as [hosts.baseten], and under it base_url = "https://...".')
    if name in built_in():
        raise ConfigError(f'There is already a host named {name!r}. Rename yours, or set facts under ["{name}:*"].')
    variable, api = table.get("key_variable"), table.get("api", "chat")
    if variable is not None and not (isinstance(variable, str) and re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable)):
        # The value stays out of the message, since people paste the key itself there.
        raise ConfigError("key_variable must name an environment variable, such as MY_API_KEY, and not hold the key.")
    if api not in _HOST_APIS:
        raise ConfigError(f"A host's api must be one of {', '.join(_HOST_APIS)}, not {api!r}.")
    if re.search("[@?]", str(table["base_url"])):
        raise ConfigError("A host's base_url cannot hold credentials or a query. Pass such an address to Route.")
    address, keys = plain_url(table["base_url"]), (variable,) if variable else ()
    return Host(name=name, api=api, folder=shipped.DATA, base_url=address, key_variables=keys)


def _check_rate(name: str, value: object) -> Decimal:
    if name not in RATES:
        raise ConfigError(f"There is no rate named {name!r}. The rates are: {', '.join(RATES)}.")
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < float("inf"):
        raise ConfigError(
            f"{name} must be US dollars for a million tokens, such as 1.25 without quotes, not {value!r}."
        )
    return Decimal(str(value))


def _check_date(value: object) -> datetime.date:
    if type(value) is not datetime.date:
        raise ConfigError(f"'date' must be written like 2026-12-31, without quotes, not {value!r}.")
    return value


def save_probe(provider: str, model: str, base_url: str | None, facts: Mapping[str, object]) -> Path:
    """Saves what a probe found, in place of any earlier result for that route. Returns the file."""
    import tomli_w

    host_among(provider, [it for file in current_files() for it in contents(file).hosts])
    if not model.strip():
        raise ConfigError(f"Cannot save a probe of {provider} without a model. Give the name that was probed.")
    address = None if base_url is None else plain_url(base_url)
    found = {name: check_fact(name, value) for name, value in facts.items() if value is not None}
    path = _home() / "probes.toml"
    file = _version(path, "probe")
    saved = {(old.provider, old.name, old.base_url): old for old in (contents(file).entries if file else ())}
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
