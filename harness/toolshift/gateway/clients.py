"""Makes a copy of an SDK's client whose requests pass through the gateway."""

from functools import partial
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
        from toolshift_adapters.gemini.sdk import with_http_clients

        return with_http_clients(client, partial(http_client, gateway=gateway, owner=client))
    raise ConfigError(
        f"Cannot shim a {type(client).__name__}. Pass a client from anthropic, openai or google-genai. "
        "For a framework, give it shim_http() as its HTTP client."
    )


def _anthropic(client: Any, gateway: Gateway) -> Any:
    from toolshift.gateway.middleware import Shim, shimmed_copy

    others = (it for it in client.middleware if not isinstance(it, Shim))
    return shimmed_copy(client, gateway, middleware=[*others, Shim(gateway)])
