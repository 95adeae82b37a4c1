"""The Starlette application behind `toolshift serve`."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TypeVar
from urllib.parse import parse_qs

import httpx2
from pydantic_core import to_json
from starlette import routing
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from toolshift.gateway.core import Gateway, refusal
from toolshift.gateway.drivers import AsyncBody, arespond, whole
from toolshift.gateway.headers import OF_ONE_HOP, relayed
from toolshift.gateway.incoming import CONVERSATION_HEADER, Incoming, Refused, api_of_errors, check_size, target_of
from toolshift.gateway.memory import LogCache, Memory
from toolshift.gateway.serve import guard
from toolshift.gateway.serve.config import ANY_MODEL, Config, token_for
from toolshift.gateway.serve.vendors import addressee
from toolshift.gateway.transports import plain_client
from toolshift.routing.routers import Router
from toolshift.store import Store
from toolshift_adapters.jsons import Json
from toolshift_capabilities import nearest

logger = logging.getLogger("toolshift")
T = TypeVar("T")

CONFIG_VARIABLE = "TOOLSHIFT_SERVE_CONFIG"
"""The environment variable through which the command hands its settings to each worker process."""

_FOR_THIS_SERVER = {"host", "expect", "proxy-authorization", "accept-encoding", "cookie", CONVERSATION_HEADER}
_NOT_FORWARDED = OF_ONE_HOP | _FOR_THIS_SERVER
_SET_BY_SERVER = (b"date", b"server")
# A placeholder for the provider's address, for requests that only a route can answer. Nothing is ever sent to it.
_NO_UPSTREAM = "http://routes.invalid"


class App(routing.Router):
    """One endpoint takes every method and path, because whatever the gateway does not know is forwarded."""

    def __init__(self, config: Config) -> None:
        super().__init__(default=routing.request_response(self._endpoint), lifespan=self._lifespan)
        self._token, self._routers, self._forwards = token_for(config), config.routers(), config.forwards()
        logs = LogCache(Memory(), Store(config.store) if config.store else None)
        self._gateway = Gateway(self._choose, logs, config.transparent, reroutes=ANY_MODEL in self._routers)
        self._http: httpx2.AsyncClient | None = None

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        yield
        if self._http:
            await self._http.aclose()

    async def _endpoint(self, request: Request) -> Response:
        path, headers = request["path"], dict[str, str]()
        for name, value in request.headers.items():
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        try:
            guard.refuse_browsers(headers, has_token=self._token is not None)
            if path == "/health":
                return JSONResponse({"status": "ok"})
            answer = self._answer(request, guard.admitted(headers, self._token), await _body(request))
            return _response(await _until_disconnect(answer, request.receive))
        except ClientDisconnect:
            return Response(status_code=499)
        except Exception as error:
            target = target_of(f"{_NO_UPSTREAM}{path}?alt=sse")
            return _response(whole(refusal(target.api if target else api_of_errors(path, headers), _as_refusal(error))))

    async def _answer(self, request: Request, headers: dict[str, str], content: bytes) -> httpx2.Response:
        method, path, query = request.method, request["path"], request["query_string"]
        parameters = parse_qs(query.decode("latin-1"))
        vendor, doubt = addressee(path, headers, parameters)
        upstream = self._forwards.get(vendor) if vendor else None

        async def forward(body: Json | None, edits: Mapping[str, str | None]) -> httpx2.Response:
            if doubt:
                raise doubt
            if upstream is None:
                raise Refused(404, f"There is no {method} {path[:200]} here. This server has no upstream for it.")
            if self._token and not (headers.keys() & guard.KEY_HEADERS or "key" in parameters):
                way_out = f"Send the provider's key as the API key, and the token in the {guard.TOKEN_HEADER} header."
                raise Refused(401, f"There is no key to forward. {way_out}")
            self._http = self._http or plain_client(asynchronous=True)
            base = httpx2.URL(upstream)
            tail = request["raw_path"].partition(b"?")[0].lstrip(b"/") + (b"?" + query if query else b"")
            url = base.copy_with(raw_path=base.raw_path.rstrip(b"/") + b"/" + tail)
            edited = {**headers, **edits}.items()
            kept = [(name.encode(), it.encode("latin-1")) for name, it in edited if it and name not in _NOT_FORWARDED]
            # The request is built by hand, because `build_request` would add one caller's cookies to another's.
            outgoing = httpx2.Request(
                method,
                url,
                headers=kept,
                content=content if body is None else to_json(body),
                extensions={"timeout": self._http.timeout.as_dict()},
            )
            return await self._http.send(outgoing, stream=True)

        alt = "?alt=sse" if parameters.get("alt") == ["sse"] else ""
        if method == "POST" and (target := target_of(f"{upstream or _NO_UPSTREAM}{path}{alt}")):
            incoming = Incoming(target, headers, content, "".join(parameters.get("key", [])))
            return await arespond(self._gateway.answer(incoming), forward)
        if objection := self._gateway.objection(method, path, headers):
            return whole(objection)
        if upstream is None and (method, path) == ("GET", "/v1/models"):
            models = [{"id": name, "object": "model", "type": "model"} for name in self._routers if name != ANY_MODEL]
            return httpx2.Response(200, json={"object": "list", "data": models, "has_more": False})
        response = await forward(None, {})
        body = AsyncBody(response.aiter_bytes(), response.aclose)
        return httpx2.Response(response.status_code, headers=relayed(response), stream=body)

    def _choose(self, incoming: Incoming, model: str) -> Router | None:
        router = self._routers.get(model) or self._routers.get(ANY_MODEL)
        if router is None and incoming.target.base_url.startswith(_NO_UPSTREAM):
            known = (
                f"This server has: {', '.join(self._routers)}." if self._routers else "It has no upstream for this API."
            )
            message = f"There is no route for the model {model!r:.100}.{nearest(model[:100], self._routers)} {known}"
            raise Refused(404, message, "model_not_found")
        return router


def from_environment() -> App:
    return App(Config.model_validate_json(os.environ[CONFIG_VARIABLE]))


class _Stream(StreamingResponse):
    """Streams an httpx2 response to the caller, and closes it however that ends."""

    def __init__(self, source: httpx2.Response) -> None:
        super().__init__(source.aiter_raw(), source.status_code)
        self._source = source

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # From ASGI 2.4, Starlette notices a disconnect only at its next write, which a silent provider never causes.
        async with aclosing(self._source):
            with suppress(ClientDisconnect):
                await _until_disconnect(self.stream_response(send), receive)


def _response(source: httpx2.Response) -> Response:
    response = Response(source.content, source.status_code) if source.is_closed else _Stream(source)
    headers = ((name.lower(), value) for name, value in source.headers.raw)
    response.raw_headers = [(name, value) for name, value in headers if name not in _SET_BY_SERVER]
    return response


def _as_refusal(error: Exception) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, httpx2.HTTPError):
        status = 504 if isinstance(error, httpx2.TimeoutException) else 502
        return Refused(status, f"The provider gave no answer ({type(error).__name__}). Try again.", transient=True)
    logger.error("A request failed.", exc_info=error)
    return Refused(500, "toolshift could not answer this request. The server's log says why.")


async def _body(request: Request) -> bytes:
    """Starlette's own size limit answers in plain text, and an SDK needs the error in its API's format."""
    if (declared := request.headers.get("content-length", "")).isdecimal():
        check_size(int(declared))
    pieces, size = [], 0
    async for piece in request.stream():
        check_size(size := size + len(piece))
        pieces.append(piece)
    return b"".join(filter(None, pieces))


async def _until_disconnect(work: Awaitable[T], receive: Receive) -> T:
    """If the caller goes first, this cancels the work, which closes the request upstream, and raises."""
    working, watching = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        working.cancel()
        await asyncio.wait([working])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()
