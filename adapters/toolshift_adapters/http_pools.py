"""HTTP clients that share their sockets, so that a new key needs no new connection and loads no certificates."""

import asyncio
import os
import ssl
from copy import copy
from functools import lru_cache
from typing import Any
from urllib.request import getproxies

import httpx2

from toolshift_adapters.endpoint import Endpoint
from toolshift_adapters.forking import fork_safe_lock

# Connections are not limited, since one tenant's long replies would keep the others waiting.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
_pools: dict[tuple[Any, ...], Any] = {}
_lock = fork_safe_lock()


def http_client(endpoint: Endpoint, kind: type[Any]) -> Any:
    """A new client of that class. It holds no key, since the SDK puts that on each request."""
    if endpoint.transport is not None:
        return kind(transport=endpoint.transport, trust_env=False)
    # Sockets belong to one process, and async ones to one event loop.
    loop = asyncio._get_running_loop() if issubclass(kind, httpx2.AsyncClient) else None
    with _lock:
        key = (loop, os.getpid(), kind, tls := tls_context(), *getproxies().items())
        if key not in _pools:
            for stale in [it for it in _pools if it[0] and it[0].is_closed()]:
                del _pools[stale]
            _pools[key] = kind(verify=tls, limits=_LIMITS)
        client = copy(_pools[key])
    # A gateway's cookie may stand for a tenant, so each client has its own.
    client.cookies = httpx2.Cookies()
    return client


def tls_context() -> ssl.SSLContext:
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=4)
def _tls_context(*_variables: str | None) -> ssl.SSLContext:
    return httpx2.create_ssl_context()
