"""A twin of an SDK's client, whose requests pass through the shim."""

from copy import copy
from typing import Any

from toolshift.gateway.core import Gateway
from toolshift.gateway.transports import http_client
from toolshift_capabilities import ConfigError


def shimmed(client: Any, gateway: Gateway) -> Any:
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    if "anthropic" in packages and hasattr(client, "with_middleware"):
        return _anthropic(client, gateway)
    if "openai" in packages and hasattr(client, "with_options"):
        return client.with_options(http_client=http_client(client._client, gateway, owner=client))
    if "google" in packages and hasattr(client, "aio"):
        return _google(client, gateway)
    raise ConfigError(
        f"Cannot shim a {type(client).__name__}. Pass a client from anthropic, openai or google-genai. "
        "For a framework, give it shim_http() as its HTTP client."
    )


def _anthropic(client: Any, gateway: Gateway) -> Any:
    from toolshift.gateway.middleware import Shim, shimmed_copy

    others = (it for it in client.middleware if not isinstance(it, Shim))
    return shimmed_copy(client, gateway, middleware=[*others, Shim(gateway)])


def _google(client: Any, gateway: Gateway) -> Any:
    """The SDK has no way to copy a client, so this uses its private request layer."""
    api = client._api_client
    if api._async_httpx_client is None or api._use_google_auth_sync() or api._http_options.aiohttp_client:
        raise ConfigError(
            "Cannot shim a Gemini client that sends through mutual TLS or its own aiohttp session. "
            "Give it httpx_client and httpx_async_client in its http_options."
        )
    account = None if api.api_key else ascii([api.project, getattr(api._credentials, "service_account_email", None)])
    layer = copy(api)
    layer._httpx_client = http_client(api._httpx_client, gateway, owner=client, account=account)
    layer._async_httpx_client = http_client(api._async_httpx_client, gateway, owner=client, account=account)
    layer._aiohttp_sessions = {}
    layer._http_options = api._http_options.model_copy(
        update={"httpx_client": layer._httpx_client, "httpx_async_client": layer._async_httpx_client}
    )
    twin = object.__new__(type(client))
    twin._get_api_client = lambda **_: layer
    twin.__init__()
    return twin
