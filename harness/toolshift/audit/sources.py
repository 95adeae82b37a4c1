"""Reads requests from JSON Lines, a HAR file or a store, one at a time."""

import base64
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, TextIO

import ijson

from toolshift.gateway.incoming import MAX_BODY_BYTES, Incoming, Target, target_of
from toolshift.gateway.observing import OBSERVED, cache_headers, records_in
from toolshift.store import Store
from toolshift_adapters.jsons import Json, dumps, parse_object, well_formed
from toolshift_adapters.saved_responses import whole_response
from toolshift_capabilities import ConfigError, ToolshiftError
from toolshift_capabilities.settings import plain_url

Progress = Callable[[float], None]
"""Is told which share of the work is done."""

# How each kind of JSON document begins, and the path of its entries. Anything else is read as JSON Lines.
_DOCUMENTS = {r'\s*\{\s*"log"\s*:\s*\{': "log.entries.item", r"\s*\[\s*\{": "item", r"\s*\{\s*\n": ""}
_BLANK = object()
_LONGEST_LINE = 2 * MAX_BODY_BYTES
# A count of seconds reaches this in the year 5138, so a larger time is in a smaller unit.
_MOST_SECONDS = 1e11


class LoggedRequest(NamedTuple):
    line: int
    at: float
    incoming: Incoming
    response: Json | None
    transparent: bool
    is_simulated: bool
    """The log says that a simulator wrote the response."""


class Skipped(NamedTuple):
    line: int
    why: str


Entry = LoggedRequest | Skipped | None
"""None stands for a request that is not billed as a reply, such as a token count or one that failed."""


def from_store(store: Store, progress: Progress) -> Iterator[Entry]:
    total = sum(1 for _ in store.logs.ids(OBSERVED))
    for line, log_id in enumerate(store.logs.ids(OBSERVED), 1):
        try:
            yield from (_entry(line, it, Target(**it["target"])) for it in records_in(store, log_id))
        except ToolshiftError:
            yield Skipped(line, "it is damaged, or has just been deleted")
        progress(line / total)


def from_file(path: Path, progress: Progress) -> Iterator[Entry]:
    with path.open("rb") as file:
        size, line = path.stat().st_size, 0
        data: Any = gzip.GzipFile(fileobj=file) if path.suffix == ".gz" else file
        try:
            with io.TextIOWrapper(data, json.detect_encoding(head := data.peek(4_096)), "replace") as text:
                for line, value in enumerate(_values(text, head.decode(text.encoding, "replace")), 1):
                    if value is not _BLANK:
                        yield (
                            _entry(line, value) if isinstance(value, dict) else Skipped(line, "it is not a JSON object")
                        )
                    progress(file.tell() / size if size else 0)
        except (ijson.JSONError, UnicodeError, EOFError, zlib.error):
            # The parser's own message quotes the file, which may hold a key.
            yield Skipped(line + 1, "the file is damaged or cut off here, so the rest of it was not read")


def _values(text: TextIO, start: str) -> Iterator[object]:
    """The value of each line or entry. A blank line gives `_BLANK`, and one that is not JSON gives its text."""
    if (prefix := next((path for opening, path in _DOCUMENTS.items() if re.match(opening, start)), None)) is not None:
        as_utf8 = SimpleNamespace(read=lambda size: text.read(size).encode())
        yield from ijson.items(as_utf8, prefix, multiple_values=True, use_float=True)
        return
    while line := text.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise ConfigError(f"Cannot read a line of over {_LONGEST_LINE // 2**20} MiB. Put each request on its own.")
        try:
            yield json.loads(line.lstrip("\ufeff")) if line.strip() else _BLANK
        except (ValueError, RecursionError):
            yield line


def _entry(line: int, fields: Json, target: Target | None = None) -> Entry:
    try:
        fields = well_formed(fields)
        request, response = _unwrapped(fields.get("request")), _unwrapped(fields.get("response"))
        url, at = request.get("url") or fields.get("url"), _seconds(fields.get("time"), fields.get("startedDateTime"))
        if not (target or url) or at is None:
            return Skipped(line, 'it has no "time" in seconds or ISO form' if target or url else 'it has no "url"')
        target = target or _target(str(url))
        saved, status = response.get("body"), response.get("status") or fields.get("status") or 200
        if not target or target.counts or request.get("method", "POST").upper() != "POST" or _has_failed(status, saved):
            return None
        if not (body := request.get("body")):
            return Skipped(line, 'it has no "request" body')
        headers = request.get("headers") or fields.get("headers") or {}
        pairs = headers.items() if isinstance(headers, dict) else ((it["name"], it["value"]) for it in headers)
        content = (body if isinstance(body, str) else dumps(body)).encode()
        sent = Incoming(target, {name.lower(): str(value) for name, value in pairs}, content)
        flags = (fields.get("transparent") is True, fields.get("simulated") is True)
        incoming = Incoming(target, cache_headers(sent), content)
        return LoggedRequest(line, at, incoming, whole_response(target.api, saved), *flags)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError, ToolshiftError):
        return Skipped(line, "a field has the wrong type or form")


def _unwrapped(message: Any) -> Json:
    """A request or a response as `body` beside its HTTP fields, whether or not the log has those."""
    if not isinstance(message, dict) or message.keys().isdisjoint(("body", "headers", "postData", "method")):
        return {"body": message}
    if har := message.get("postData") or message.get("content"):
        text = har.get("text") or ""
        is_encoded = har.get("encoding") == "base64"
        return message | {"body": base64.b64decode(text).decode(errors="replace") if is_encoded else text}
    return message


def _has_failed(status: Any, saved: Any) -> bool:
    body = parse_object(saved) if isinstance(saved, str) else saved
    is_error = isinstance(body, dict) and body.get("error") and not body.get("usage")
    return bool(is_error) or (str(status).isdecimal() and int(status) >= 300)


def _target(url: str) -> Target | None:
    address = url.strip().partition("?")[0]
    is_whole = "://" in address
    target = target_of(f"{address if is_whole else 'https://host/' + address.lstrip('/')}?alt=sse")
    # A bare path is taken for the provider's own.
    return target and target._replace(base_url=plain_url(target.base_url) if is_whole else "")


def _seconds(time: Any, har_time: Any) -> float | None:
    """In a HAR file, `time` is how long the request took."""
    text = str(har_time or time).strip()
    with suppress(ValueError):
        seconds = float(text)
        return next((it for power in range(4) if 0 <= (it := seconds / 1_000**power) < _MOST_SECONDS), None)
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
