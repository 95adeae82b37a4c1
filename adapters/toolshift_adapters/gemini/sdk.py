"""Every use of a private name of google-genai. `check` finds a release that lacks one before anything is sent.

Requests go through the SDK's private layer for two reasons. Its public generateContent drops unknown fields and
re-encodes signatures. Its public Interactions builds two pydantic classes for every request, which takes several times
the CPU of all the rest.
"""

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from copy import copy
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any

from google import genai

from toolshift_adapters.gemini.retries import obey_retry_after
from toolshift_adapters.jsons import Json
from toolshift_capabilities import ConfigError

Call = tuple[str, str, Json, Json]
"""A request's method, path, body and HTTP options."""

TESTED = "google-genai>=3.12,<3.13"
IN_PACKAGE = (
    *("client:Client._get_api_client", "_transformers:t_model"),
    *("_api_client:HttpResponse._iter_response_stream", "_api_client:HttpResponse._aiter_response_stream"),
)
IN_REQUEST_LAYER = (
    *("request", "async_request", "_build_request", "_request", "_async_request", "_retry", "_async_retry"),
    *("_http_options", "_credentials", "_use_google_auth_sync"),
    *("_httpx_client", "_async_httpx_client", "_aiohttp_sessions"),
)


def check(client: Any) -> None:
    """Raises `ConfigError` unless the SDK and this client have every private name that is used here."""
    try:
        for name in IN_PACKAGE:
            resolve_name(f"google.genai.{name}")
        attrgetter(*IN_REQUEST_LAYER)(client._api_client)
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"Cannot use google-genai {genai.__version__}: it lacks a private name that toolshift needs ({error}). "
            f"Upgrade toolshift, or run: pip install '{TESTED}'"
        ) from error


def new_client(**options: Any) -> Any:
    check(client := genai.Client(**options))
    obey_retry_after(client._api_client._retry)
    obey_retry_after(client._api_client._async_retry)
    return client


def address_of(client: Any) -> str | None:
    check(client)
    return client._api_client._http_options.base_url or None


def model_path(client: Any, model: str) -> str:
    from google.genai._transformers import t_model

    return t_model(client._api_client, model)


def post(client: Any, call: Call) -> Any:
    """The response's body, as text."""
    return client._api_client.request(*call).body


async def apost(client: Any, call: Call) -> Any:
    return (await client._api_client.async_request(*call)).body


def lines(client: Any, call: Call) -> Generator[str]:
    """The lines of a streamed response, with `data:` already taken off."""
    layer = client._api_client
    response = layer._request(layer._build_request(*call), stream=True)
    with closing(response.response_stream):
        yield from response._iter_response_stream()


async def alines(client: Any, call: Call) -> AsyncGenerator[str]:
    layer = client._api_client
    response = await layer._async_request(http_request=layer._build_request(*call), stream=True)
    async with aclosing(response._aiter_response_stream()) as stream:
        async for line in stream:
            yield line


def with_http_clients(client: Any, wrap: Callable[..., Any]) -> Any:
    """A copy of the client that sends through `wrap(http_client, account=...)`. The SDK has no public way to copy one.

    `account` says whose the requests are where the client has no key, since its tokens then rotate.
    """
    check(client)
    old = client._api_client
    if old._async_httpx_client is None or old._use_google_auth_sync() or old._http_options.aiohttp_client:
        raise ConfigError(
            "Cannot shim a Gemini client that sends through mutual TLS or its own aiohttp session. "
            "Give it httpx_client and httpx_async_client in its http_options."
        )
    account = None if old.api_key else ascii([old.project, getattr(old._credentials, "service_account_email", None)])
    layer = copy(old)
    layer._httpx_client = wrap(old._httpx_client, account=account)
    layer._async_httpx_client = wrap(old._async_httpx_client, account=account)
    layer._aiohttp_sessions = {}
    layer._http_options = old._http_options.model_copy(
        update={"httpx_client": layer._httpx_client, "httpx_async_client": layer._async_httpx_client}
    )
    clone = object.__new__(type(client))
    clone._get_api_client = lambda **_: layer
    clone.__init__()
    return clone
