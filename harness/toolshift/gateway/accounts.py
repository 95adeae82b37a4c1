"""Whose a request is, where the caller's HTTP client adds the credentials only as it sends."""

import uuid
from contextlib import aclosing, closing
from typing import Any
from weakref import WeakKeyDictionary

import httpx2

from toolshift.gateway.incoming import credentials_in

_NAMES: WeakKeyDictionary[object, str] = WeakKeyDictionary()


def account_of(http: Any, url: object) -> str:
    """Asks the client's `auth` what it would add, since one object may serve many tenants. Nothing is sent."""
    if (auth := getattr(http, "auth", None)) is None:
        return ""
    with closing(auth.sync_auth_flow(_probe(http, url))) as flow:
        return _account(auth, url, next(flow))


async def async_account_of(http: Any, url: object) -> str:
    if (auth := getattr(http, "auth", None)) is None:
        return ""
    async with aclosing(auth.async_auth_flow(_probe(http, url))) as flow:
        return _account(auth, url, await anext(flow))


def _probe(http: Any, url: object) -> Any:
    probe = http.build_request("POST", str(url), content=b"{}")
    for name, _ in credentials_in(probe.headers):
        del probe.headers[name]
    return probe


def _account(auth: object, url: object, signed: httpx2.Request) -> str:
    asked = httpx2.URL(str(url))
    found = credentials_in(signed.headers) + credentials_in(signed.url.params)
    if found and (signed.url.host, signed.url.path) == (asked.host, asked.path):
        return ascii(found)
    # It first fetches a token or awaits a challenge, so only the object itself tells callers apart.
    return _NAMES.setdefault(auth, uuid.uuid4().hex)
