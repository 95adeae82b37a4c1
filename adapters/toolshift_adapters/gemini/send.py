"""Interactions and generateContent requests through the Google SDK."""

import json
from abc import abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import Any

import httpx2
from google import genai
from google.genai import _transformers, types

from toolshift_adapters.connection import Connection
from toolshift_adapters.jsons import Json, present
from toolshift_adapters.wire import Request
from toolshift_capabilities import ConfigError

# The SDK defaults to v1, which has no tool changes.
_API_VERSION = "v1beta"


class _GoogleConnection(Connection):
    """Uses the SDK's private request layer.

    The public generateContent drops unknown fields and re-encodes signatures, and the public Interactions builds two
    pydantic classes for every request, which takes several times the CPU of all the rest.
    """

    def build(self, *, asynchronous: bool) -> Any:
        endpoint, on_vertex = self.endpoint, self.endpoint.host.name == "vertex"
        if endpoint.key is None and not on_vertex:
            raise endpoint.missing_key()
        if endpoint.query:
            raise ConfigError("Cannot use a base URL with a query for Gemini. Leave it out, and pass api_key=.")
        http = {"transport": endpoint.transport, "trust_env": False} if endpoint.transport else {}
        http["limits"] = httpx2.Limits(max_connections=1_000, max_keepalive_connections=100)
        options = types.HttpOptions(
            base_url=endpoint.base_url,
            api_version=None if on_vertex else _API_VERSION,
            timeout=round(endpoint.timeout * 1_000),
            retry_options=types.HttpRetryOptions(attempts=endpoint.max_retries + 1),
            httpx_client=httpx2.Client(**http),
            httpx_async_client=httpx2.AsyncClient(**http),
        )
        # On Vertex the SDK weighs an ambient key against an ambient project.
        key = None if on_vertex and endpoint.key_is_ambient else endpoint.key
        more: Json = dict(endpoint.client_options)
        return genai.Client(enterprise=on_vertex, api_key=key, http_options=options, **more)

    @abstractmethod
    def call(self, client: Any, request: Request, *, streamed: bool) -> tuple[str, str, Json, Json]:
        """The method, path, body and HTTP options."""

    def post(self, client: Any, request: Request) -> Json:
        response: Json = json.loads(client._api_client.request(*self.call(client, request, streamed=False)).body)
        return response

    async def apost(self, client: Any, request: Request) -> Json:
        raw = await client._api_client.async_request(*self.call(client, request, streamed=False))
        response: Json = json.loads(raw.body)
        return response

    def events(self, client: Any, request: Request) -> Generator[Json]:
        api = client._api_client
        response = api._request(api._build_request(*self.call(client, request, streamed=True)), stream=True)
        with closing(response.response_stream):
            yield from map(json.loads, filter(_is_data, response._iter_response_stream()))

    async def aevents(self, client: Any, request: Request) -> AsyncGenerator[Json]:
        api = client._api_client
        http_request = api._build_request(*self.call(client, request, streamed=True))
        response = await api._async_request(http_request=http_request, stream=True)
        async with aclosing(response._aiter_response_stream()) as chunks:
            async for chunk in chunks:
                if _is_data(chunk):
                    yield json.loads(chunk)


class InteractionsConnection(_GoogleConnection):
    def call(self, client: Any, request: Request, *, streamed: bool) -> tuple[str, str, Json, Json]:
        body = {**present(stream=streamed or None), "model": request.model, **request.body}
        options = present(headers=request.headers, api_version=None if client.vertexai else _API_VERSION)
        return "post", "interactions", body, options


class GenerateConnection(_GoogleConnection):
    def call(self, client: Any, request: Request, *, streamed: bool) -> tuple[str, str, Json, Json]:
        method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
        path = f"{_transformers.t_model(client._api_client, request.model)}:{method}"
        return "post", path, dict(request.body), present(headers=request.headers)


def _is_data(chunk: str) -> bool:
    """The SDK also yields an event's name, comments and the closing mark."""
    return not chunk.startswith(("event:", "id:", "retry:", ":", "[DONE]"))
