"""Keeps a server's keys and passwords out of errors, logs and results."""

import json
import logging
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from urllib.parse import quote, unquote, urlsplit

from toolshift.tools.mcp.spec import ServerSpec

# This matches names of variables and flags generously, because a false match only replaces a value with a label.
_SECRET_NAME = re.compile(
    r"key|token|secret|passw|auth(?!or(?!i))|credential|cookie|(?<![a-z])(?:pat|pass|pwd)(?![a-z])", re.I
)
_LOCATION_NAME = re.compile(r"[_-](?:file|path|dir|url|uri|host|name)$", re.I)
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_FLAG = re.compile(r"-[\w-]+")
_ASSIGNMENT = re.compile(r"-*(\w[\w-]*)[=:](.+)")
_SHORTEST_SECRET = 4
_SHORTEST_VALUE = 8
# A shorter secret is left in results, because it may be a common word such as "postgres".
_SHORTEST_IN_RESULTS = 12
_SHORTEST_IN_PATH = 20
_LIBRARY_LOGGERS = ("httpx2", "client", "mcp.client.streamable_http", "mcp.client.sse")


class Secrets:
    def __init__(self, spec: ServerSpec) -> None:
        self._in_errors: dict[str, str] = {}
        self._in_results: dict[str, str] = {}
        for name, value in _named_values(spec):
            self.add(name, value)

    def redact_error(self, text: str) -> str:
        """Hides every value but the shortest, since any of them may be a key."""
        return _redacted(text, self._in_errors)

    def redact_result(self, text: str) -> str:
        """Hides only what is plainly a key, so that paths and other settings come through."""
        return _redacted(text, self._in_results)

    @contextmanager
    def kept_from_logs(self) -> Iterator[None]:
        """Redacts what the SDK and its HTTP client log on this thread, since they log whole URLs."""
        thread = threading.get_ident()

        def hide(record: logging.LogRecord) -> bool:
            if record.thread == thread:
                cause = f": {record.exc_info[1]}" if record.exc_info else ""
                record.msg, record.args, record.exc_info = self.redact_error(record.getMessage() + cause), None, None
            return True

        for name in _LIBRARY_LOGGERS:
            logging.getLogger(name).addFilter(hide)
        try:
            yield
        finally:
            for name in _LIBRARY_LOGGERS:
                logging.getLogger(name).removeFilter(hide)

    def add(self, name: str, value: str) -> None:
        for password in _PASSWORD_IN_URL.findall(value):
            self.add("password", password)
        is_secret = _SECRET_NAME.search(name) and not _LOCATION_NAME.search(name)
        token = re.sub(r"^(?:bearer|basic|token) +", "", value.strip(), flags=re.I)
        for form in (token, unquote(token), quote(token, safe="", errors="replace"), json.dumps(token)[1:-1]):
            if len(form) >= (_SHORTEST_SECRET if is_secret else _SHORTEST_VALUE):
                self._in_errors[form] = f"[{name}]"
            if is_secret and len(form) >= _SHORTEST_IN_RESULTS:
                self._in_results[form] = f"[{name}]"


def _named_values(spec: ServerSpec) -> Iterator[tuple[str, str]]:
    yield from spec.env.items()
    yield from spec.headers.items()
    for before, argument in pairwise(("", *spec.args)):
        if _FLAG.fullmatch(before) and _SECRET_NAME.search(before):
            yield before.lstrip("-"), argument
        elif (pair := _ASSIGNMENT.match(argument)) and _SECRET_NAME.search(pair[1]):
            yield pair[1], pair[2]
    for text in (*spec.args, spec.url or ""):
        yield from (("password", password) for password in _PASSWORD_IN_URL.findall(text))
    url = urlsplit(spec.url or "")
    yield from (("path", part) for part in url.path.split("/") if len(part) >= _SHORTEST_IN_PATH)
    yield from (pair.partition("=")[::2] for pair in url.query.split("&"))


def _redacted(text: str, labels: Mapping[str, str]) -> str:
    for value in sorted(labels, key=len, reverse=True):
        text = text.replace(value, labels[value])
    return text
