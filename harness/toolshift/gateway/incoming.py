"""A request as it reaches the gateway by any way: which API it is for, whose it is, and its body."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from toolshift.json_input import PastLimit, parse_json
from toolshift_adapters.api import api_names, api_spec
from toolshift_adapters.jsons import Json
from toolshift_capabilities import Api, ToolshiftError, hosts_for

CONVERSATION_HEADER = "toolshift-conversation"
_ID_HEADERS = (
    CONVERSATION_HEADER,
    "x-claude-code-session-id",
    "x-opencode-session-id",
    # Codex sends both of these.
    "thread-id",
    "session-id",
    "x-session-id",
)
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
MAX_BODY_BYTES = 128 * 2**20

_CREDENTIALS = re.compile(r"authorization|key|token|organization|project|workspace")
_NOT_CREDENTIALS = re.compile(r"idempotency|^x-amz|^x-stainless")
_OTHER_MODEL_WORK = re.compile(
    r"(count_tokens|input_tokens|countTokens|/batches|batchGenerateContent|/compact|/completions?|/complete"
    r"|/invoke[\w-]*|[rR]awPredict|[gG]enerateContent|/cachedContents)$"
)


class Refused(ToolshiftError):
    """A request that the gateway itself answers with an error, in the form of the client's API."""

    def __init__(self, status: int, message: str, code: str | None = None, *, transient: bool = False) -> None:
        """`transient` says that the same request may succeed if it is sent again."""
        super().__init__(message)
        self.status, self.code, self.transient = status, code, transient


class Target(NamedTuple):
    api: Api
    provider: str
    base_url: str
    model: str | None = None
    """The model, on an API that names it in the address."""
    streams: bool = False
    """The address asks for a stream."""
    counts: bool = False
    """The address asks for a count of the request's tokens, and not for a reply."""


@dataclass(frozen=True, slots=True)
class Incoming:
    target: Target
    headers: Mapping[str, str] = field(repr=False)
    content: bytes = field(repr=False)
    account: str = field(default="", repr=False)
    """Anything apart from the headers that tells one client's account from another's."""
    caller_name: str = ""
    """The name that the server has for the caller's token or key, if any. The store keeps each name's ids apart."""
    other_key: str = field(default="", repr=False)
    """The caller's key, where that is not among the headers."""

    @property
    def conversation(self) -> str:
        """The client's own id for the conversation, or an empty string."""
        text = next(filter(None, map(self.headers.get, _ID_HEADERS)), "")
        # A server reads a header's bytes as Latin-1, although a client that writes other letters sends UTF-8.
        with suppress(UnicodeError):
            return text.encode("latin-1").decode()
        return text

    @property
    def caller(self) -> str:
        """A digest of the credentials. Requests with different digests never share a conversation."""
        found = credentials_in(self.headers)
        return hashlib.sha256(ascii([self.target.base_url, self.account, found]).encode()).hexdigest()

    @property
    def keys(self) -> list[str]:
        """The provider's keys that the caller has sent."""
        return keys_in(self.headers, self.other_key)

    def body(self) -> Json:
        return body_of(self.content)


def body_of(content: bytes) -> Json:
    check_size(len(content))
    try:
        body = parse_json(content)
    except PastLimit as error:
        raise Refused(413, f"The request {error}. Send less, or put large data in a string or a file.") from None
    except ValueError as error:
        raise Refused(400, f"The request is not valid JSON: {error}. Send one JSON object, in UTF-8.") from None
    if not isinstance(body, dict):
        raise Refused(400, "The request is JSON, but not an object. Send one JSON object.")
    return body


def keys_in(headers: Mapping[str, str], *others: str) -> list[str]:
    in_headers = [headers[name].rpartition(" ")[2] for name in KEY_HEADERS if name in headers]
    return list(filter(None, [*in_headers, *others]))


def credentials_in(fields: Mapping[str, str]) -> list[tuple[str, str]]:
    return [
        (name, value)
        for name, value in sorted(fields.items())
        if _CREDENTIALS.search(name) and not _NOT_CREDENTIALS.search(name) and not value.startswith("AWS4-")
    ]


def check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Refused(413, f"The request is over {MAX_BODY_BYTES // 2**20} MiB. Send less, or upload files apart.")


@lru_cache(maxsize=512)
def target_of(url: str) -> Target | None:
    """The API and host that a POST to this address is for, or None if the gateway does not speak that API."""
    address = urlsplit(url)
    for api in api_names():
        if not (inbound := api_spec(api).inbound):
            continue
        paths = filter(None, (inbound.path, inbound.count_path))
        matches = ((it, re.fullmatch(f"(?P<base>.*)(?:{it})", address.path.rstrip("/"))) for it in paths)
        path, found = next((pair for pair in matches if pair[1]), ("", None))
        if not found:
            continue
        named = found.groupdict()
        streams = bool(named.get("stream"))
        if streams and parse_qs(address.query).get("alt") != ["sse"]:
            return None
        base_url = f"{address.scheme}://{address.netloc}{found['base']}"
        provider = next((it.name for it in hosts_for(api) if it.is_official(base_url)), inbound.default_host)
        model = named.get("model") and unquote(named["model"])
        return Target(api, provider, base_url, model, streams, counts=path == inbound.count_path)
    return None


def is_other_model_work(path: str) -> bool:
    """Whether the endpoint sends a prompt to a model in a way that cannot be rerouted, such as a batch."""
    return bool(_OTHER_MODEL_WORK.search(path))


def api_of_errors(path: str, headers: Mapping[str, str]) -> Api:
    """The API whose form an error takes at an endpoint that the gateway does not handle."""
    if "anthropic-version" in headers or "x-api-key" in headers or "/v1/messages" in path:
        return "messages"
    return "generate" if "x-goog-api-key" in headers or path.startswith("/v1beta") else "chat"
