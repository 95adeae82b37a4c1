"""The shim as middleware of the Anthropic SDK. It runs before requests are signed, so it suits every platform."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import anthropic
import httpx2
from pydantic_core import PydanticSerializationError, to_json

from toolshift.shim.drivers import arespond, respond
from toolshift.shim.effects import Effects
from toolshift.shim.gateway import Gateway
from toolshift.shim.incoming import Incoming, Target
from toolshift_adapters.jsons import Json, well_formed

_PROVIDERS = {"Bedrock": "bedrock", "Vertex": "vertex-anthropic", "Foundry": "foundry"}
# Where a client signs its requests or fetches its tokens, these say whose they are.
_ACCOUNT = ("api_key", "auth_token", "aws_access_key", "aws_profile", "project_id")


class Shim(anthropic.Middleware):
    def __init__(self, client: Any, gateway: Gateway) -> None:
        classes = " ".join(kind.__name__ for kind in type(client).__mro__)
        provider = next((name for platform, name in _PROVIDERS.items() if platform in classes), "anthropic")
        self.client, self._gateway = client, gateway
        self._target = Target("messages", provider, str(client.base_url))
        self._account = ascii([vars(client).get(name) for name in _ACCOUNT])

    def handle(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        def send(body: Json | None, edits: Mapping[str, str | None]) -> httpx2.Response:
            response: httpx2.Response = call_next(_edited(request, body, edits)).http_response
            return response

        if (effects := self._effects(request)) is None:
            return call_next(request)
        response = respond(effects, send)
        if not request.stream:
            response.read()
        return self._wrapped(anthropic.APIResponse, request, response)

    async def handle_async(self, request: anthropic.APIRequest, call_next: Any) -> Any:
        async def send(body: Json | None, edits: Mapping[str, str | None]) -> httpx2.Response:
            response: httpx2.Response = (await call_next(_edited(request, body, edits))).http_response
            return response

        if (effects := self._effects(request)) is None:
            return await call_next(request)
        response = await arespond(effects, send)
        if not request.stream:
            await response.aread()
        return self._wrapped(anthropic.AsyncAPIResponse, request, response)

    def _effects(self, request: anthropic.APIRequest) -> Effects[None] | None:
        headers = {name.lower(): value for name, value in request.headers.items() if isinstance(value, str)}
        method, path = request.method.upper(), request.path
        if method == "POST" and path == "/v1/messages" and request.json is not None:
            return self._gateway.answer(Incoming(self._target, headers, _as_json(request.json), self._account))
        objection = self._gateway.objection(method, path, headers)
        return (head for head in [objection]) if objection else None

    def _wrapped(self, kind: Any, request: anthropic.APIRequest, response: httpx2.Response) -> Any:
        response.request = httpx2.Request(request.method, self.client.base_url.join(request.path.lstrip("/")))
        fields = {
            name: getattr(request, name) for name in ("cast_to", "stream", "stream_cls", "options", "retries_taken")
        }
        return kind(raw=response, client=self.client, **fields)


def _as_json(body: Any) -> bytes:
    try:
        return to_json(body)
    except PydanticSerializationError:
        return to_json(well_formed(body))


def _edited(request: anthropic.APIRequest, body: Json | None, edits: Mapping[str, str | None]) -> anthropic.APIRequest:
    """The request's own `copy` would first make a deep copy of the body that is being replaced."""
    edited, options = copy(request), copy(request.options)
    kept = {name: value for name, value in request.headers.items() if name.lower() not in edits}
    options.headers = {**kept, **{name: anthropic.omit if value is None else value for name, value in edits.items()}}
    options.json_data = options.json_data if body is None else dict(body)
    edited.options = options
    return edited
