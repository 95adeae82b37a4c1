"""Interactions and generateContent requests through the Google SDK."""

import json
import math
from abc import abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import Any, ClassVar

import httpx2
from google.genai import types

from toolshift_adapters.connection import Connection
from toolshift_adapters.gemini import sdk
from toolshift_adapters.gemini.continuation import Continuation, GenerateContinuation, InteractionsContinuation
from toolshift_adapters.http_pools import http_client, tls_context
from toolshift_adapters.jsons import Json, present, without
from toolshift_adapters.wire import Request
from toolshift_capabilities import ConfigError

# We ask for v1beta, since the SDK's default, v1, has no tool changes.
_API_VERSION = "v1beta"
# In seconds: the least deadline that the server takes, and the one that Google advises for a long reply.
_LEAST_DEADLINE, _STREAM_DEADLINE = 10, 20 * 60


class _GoogleConnection(Connection):
    """Sends each request as often as it takes to get the whole reply. See `continuation.py`."""

    continuation: ClassVar[type[Continuation]]
    address_of = staticmethod(sdk.address_of)

    def build(self, *, asynchronous: bool) -> Any:
        endpoint, on_vertex = self.endpoint, self.endpoint.host.platform == "google"
        if endpoint.key is None and not on_vertex:
            raise endpoint.missing_key()
        if endpoint.query:
            raise ConfigError("Cannot use a base URL with a query for Gemini. Leave it out, and pass api_key=.")
        options = types.HttpOptions(
            base_url=endpoint.base_url,
            api_version=None if on_vertex else _API_VERSION,
            timeout=round(endpoint.timeout * 1_000),
            retry_options=types.HttpRetryOptions(attempts=endpoint.max_retries + 1),
            httpx_client=http_client(endpoint, httpx2.Client),
            httpx_async_client=http_client(endpoint, httpx2.AsyncClient),
            # Otherwise each client loads the certificates again, for a websocket that we never open.
            async_client_args={"ssl": tls_context()},
        )
        # On Vertex a key from the environment is left to the SDK, which may prefer a project from the environment.
        key = None if on_vertex and endpoint.key_is_ambient else endpoint.key
        more: Json = dict(endpoint.client_options)
        return sdk.new_client(enterprise=on_vertex, api_key=key, http_options=options, **more)

    def send(self, request: Request) -> Json:
        reply = self.continuation(request)
        with reply.keeping_partial_reply():
            for each in reply.requests():
                reply.add(super().send(each))
        return reply.response

    async def asend(self, request: Request) -> Json:
        reply = self.continuation(request)
        with reply.keeping_partial_reply():
            for each in reply.requests():
                reply.add(await super().asend(each))
        return reply.response

    def stream(self, request: Request) -> Generator[Json]:
        reply = self.continuation(request)
        for each in reply.requests():
            with closing(super().stream(each)) as events:
                yield from map(reply.relay, events)

    async def astream(self, request: Request) -> AsyncGenerator[Json]:
        reply = self.continuation(request)
        for each in reply.requests():
            async with aclosing(super().astream(each)) as events:
                async for event in events:
                    yield reply.relay(event)

    def headers(self, request: Request, *, streamed: bool) -> Json:
        """Sets the server's deadline for the whole reply.

        The SDK would set it to the timeout, which we mean only as a limit on silence. It keeps our header only if the
        name is written with exactly these capitals.
        """
        deadline = math.ceil(max(self.endpoint.timeout, _STREAM_DEADLINE if streamed else _LEAST_DEADLINE))
        sent = request.headers.get("x-server-timeout") or (str(deadline) if self.user_client is None else None)
        return without(request.headers, "x-server-timeout") | present(**{"X-Server-Timeout": sent})

    @abstractmethod
    def call(self, client: Any, request: Request, *, streamed: bool) -> sdk.Call:
        """The request in the form that the SDK's request layer takes."""

    def post(self, client: Any, request: Request) -> Json:
        response: Json = json.loads(sdk.post(client, self.call(client, request, streamed=False)))
        return response

    async def apost(self, client: Any, request: Request) -> Json:
        response: Json = json.loads(await sdk.apost(client, self.call(client, request, streamed=False)))
        return response

    def events(self, client: Any, request: Request) -> Generator[Json]:
        with closing(sdk.lines(client, self.call(client, request, streamed=True))) as lines:
            yield from map(json.loads, filter(_is_data, lines))

    async def aevents(self, client: Any, request: Request) -> AsyncGenerator[Json]:
        async with aclosing(sdk.alines(client, self.call(client, request, streamed=True))) as lines:
            async for line in lines:
                if _is_data(line):
                    yield json.loads(line)


class InteractionsConnection(_GoogleConnection):
    continuation = InteractionsContinuation

    def call(self, client: Any, request: Request, *, streamed: bool) -> sdk.Call:
        body = {**present(stream=streamed or None), "model": request.model, **request.body}
        headers = self.headers(request, streamed=streamed)
        options = present(headers=headers, api_version=None if client.vertexai else _API_VERSION)
        return "post", "interactions", body, options


class GenerateConnection(_GoogleConnection):
    continuation = GenerateContinuation

    def call(self, client: Any, request: Request, *, streamed: bool) -> sdk.Call:
        method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
        path = f"{sdk.model_path(client, request.model)}:{method}"
        return "post", path, dict(request.body), present(headers=self.headers(request, streamed=streamed))


def _is_data(line: str) -> bool:
    """Whether a line is an event's data. The SDK also yields event names, comments and the closing `[DONE]`."""
    return not line.startswith(("event:", "id:", "retry:", ":", "[DONE]"))
