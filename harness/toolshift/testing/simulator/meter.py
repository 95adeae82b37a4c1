"""Bills requests whose replies are already known, by the simulator's rules. `toolshift audit` replays logs on it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, cast
from urllib.parse import urlsplit

from .answer import Answer
from .cache import Cache, SharedPrefix
from .core import WIRES
from .gemini.interactions import InteractionRequest
from .hosts import host_at
from .openai.responses import ResponsesRequest
from .prompt import Usage
from .wire import Account, Api, Json, ParsedRequest, Rejection, Request, Stored

_VENDORS = {"messages": "anthropic", "responses": "openai", "chat": "openai"}
_NO_ANSWER = Answer("", [], None, False, None)


class _TrustingAccount(Account):
    def verify(self, signature: str, issuer: str, rejection: Rejection) -> None:
        """A logged reply was signed for the logged prompt. Under another prompt it would have had another signature."""

    def remote_tools(self, url: str) -> list[Json]:
        return []


class Bill(NamedTuple):
    usage: Usage
    parsed: ParsedRequest

    def fingerprint(self, segments: int | None = None) -> tuple[int, int]:
        """The length and hash of the prompt, or of its first segments."""
        start = tuple(self.parsed.prompt.segments[:segments])
        return len(start), hash(start)


class Meter:
    """One provider's caches and stored replies."""

    def __init__(self) -> None:
        self._cache, self._stored = Cache(200_000), Stored(10_000)

    def bill(
        self,
        api: str,
        url: str,
        model: str,
        headers: Mapping[str, str],
        body: Json,
        now: float,
        lax: SharedPrefix | None,
    ) -> Bill | None:
        """Gives None if the request is rejected. With `lax`, it takes any model or field and caches by that rule."""
        address = urlsplit(url)
        platform = host_at(address.hostname or "", address.path) or _VENDORS.get(api, "gemini")
        headers = {"anthropic-version": "2023-06-01", **headers}
        request = Request(cast(Api, api), platform, "POST", "/v1beta", headers, body | {"model": model}, model, key="-")
        if api == "generate":
            del request.body["model"]
        with suppress(Rejection, LookupError, AttributeError, TypeError, ValueError, RecursionError):
            parsed = WIRES[request.api].read(request, _TrustingAccount({}, {}, bool(lax), True, self._stored))
            usage = (lax or parsed.cache_rule).charge(parsed.prompt, self._cache, platform, now)
            return Bill(parsed.bill(usage, _NO_ANSWER), parsed)
        return None

    def keep(self, bill: Bill, reply_id: str | None, items: list[Json]) -> None:
        """Stores a reply's items for later references, and with `reply_id` its history for a request to continue."""
        parsed = bill.parsed
        if isinstance(parsed, ResponsesRequest):
            for item in items:
                self._stored.keep(str(item.get("id")), item)
        if reply_id and isinstance(parsed, ResponsesRequest | InteractionRequest):
            self._stored.keep(
                reply_id, (parsed.items if isinstance(parsed, ResponsesRequest) else parsed.history) + items
            )
