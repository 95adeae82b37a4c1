"""Interactions and generateContent requests through the Google SDK."""

import json
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import Any

import httpx2
from google import genai
from google.genai import _transformers, types

from toolshift_adapters.connection import Connection
from toolshift_adapters.jsons import Json, present
from toolshift_adapters.wire import Request

# The SDK defaults to v1, which has no tool changes.
_API_VERSION = "v1beta"


class _GoogleConnection(Connection):
    def build(self, *, asynchronous: bool) -> Any:
        endpoint, on_vertex = self.endpoint, self.endpoint.host.name == "vertex"
        if endpoint.key is None and not on_vertex:
            raise endpoint.missing_key()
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
        return genai.Client(enterprise=on_vertex, api_key=key, http_options=options)


class InteractionsConnection(_GoogleConnection):
    def post(self, client: Any, request: Request) -> Json:
        response: Json = client.interactions.with_raw_response.create(**_arguments(client, request)).json()
        return response

    async def apost(self, client: Any, request: Request) -> Json:
        raw = await client.aio.interactions.with_raw_response.create(**_arguments(client, request))
        response: Json = json.loads(await raw.http_response.aread())
        return response

    def events(self, client: Any, request: Request) -> Generator[Json]:
        with client.interactions.with_streaming_response.create(stream=True, **_arguments(client, request)) as raw:
            for event in httpx2.EventSource(raw.http_response, max_event_size=None):
                if event.data != "[DONE]":
                    yield json.loads(event.data)

    async def aevents(self, client: Any, request: Request) -> AsyncGenerator[Json]:
        streaming = client.aio.interactions.with_streaming_response
        async with streaming.create(stream=True, **_arguments(client, request)) as raw:
            async for event in httpx2.EventSource(raw.http_response, max_event_size=None):
                if event.data != "[DONE]":
                    yield json.loads(event.data)


def _arguments(client: Any, request: Request) -> Json:
    """The body goes as `extra_body`, which the SDK sends as it is. Typed, it would cost thirty times the CPU."""
    optional = present(extra_headers=request.headers, api_version=None if client.vertexai else _API_VERSION)
    return {"model": request.model, "input": [], "extra_body": request.body, **optional}


class GenerateConnection(_GoogleConnection):
    """Uses the SDK's private request layer: the public one drops unknown fields and re-encodes signatures."""

    def post(self, client: Any, request: Request) -> Json:
        response: Json = json.loads(client._api_client.request(*_call(client, request, "generateContent")).body)
        return response

    async def apost(self, client: Any, request: Request) -> Json:
        raw = await client._api_client.async_request(*_call(client, request, "generateContent"))
        response: Json = json.loads(raw.body)
        return response

    def events(self, client: Any, request: Request) -> Generator[Json]:
        api = client._api_client
        http_request = api._build_request(*_call(client, request, "streamGenerateContent?alt=sse"))
        response = api._request(http_request, stream=True)
        with closing(response.response_stream):
            yield from response.segments()

    async def aevents(self, client: Any, request: Request) -> AsyncGenerator[Json]:
        api = client._api_client
        http_request = api._build_request(*_call(client, request, "streamGenerateContent?alt=sse"))
        response = await api._async_request(http_request=http_request, stream=True)
        async with aclosing(response._aiter_response_stream()) as chunks:
            async for chunk in chunks:
                yield json.loads(chunk)


def _call(client: Any, request: Request, method: str) -> tuple[str, str, Json, Json]:
    path = f"{_transformers.t_model(client._api_client, request.model)}:{method}"
    return "post", path, dict(request.body), present(headers=request.headers)
