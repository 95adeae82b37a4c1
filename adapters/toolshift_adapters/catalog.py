"""Finds the wire and the connection for an API. An SDK is imported when its first connection is made."""

from functools import cache, lru_cache
from pkgutil import resolve_name
from typing import Any

from toolshift_adapters.connection import Connection
from toolshift_adapters.endpoint import Endpoint
from toolshift_adapters.wire import Wire
from toolshift_capabilities import Api

_ADAPTERS: dict[Api, tuple[str, str]] = {
    "messages": ("anthropic.wire:Messages", "anthropic.send:MessagesConnection"),
    "responses": ("openai.responses.wire:Responses", "openai.send:ResponsesConnection"),
    "chat": ("openai.chat.wire:Chat", "openai.send:ChatConnection"),
    "interactions": ("gemini.interactions.wire:Interactions", "gemini.send:InteractionsConnection"),
    "generate": ("gemini.generate.wire:Generate", "gemini.send:GenerateConnection"),
    "litellm": ("litellm.wire:LiteLLM", "litellm.send:LiteLLMConnection"),
}


@cache
def wire_for(api: Api) -> Wire:
    wire: Wire = resolve_name(f"toolshift_adapters.{_ADAPTERS[api][0]}")()
    return wire


def connect(endpoint: Endpoint, client: Any = None) -> Connection:
    connection: Connection = resolve_name(f"toolshift_adapters.{_ADAPTERS[endpoint.host.api][1]}")(endpoint, client)
    return connection


shared_connection = lru_cache(maxsize=256)(connect)
