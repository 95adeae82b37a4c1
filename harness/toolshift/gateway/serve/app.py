"""The ASGI application."""

import asyncio
import gc
import logging
import os
import re
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from contextlib import aclosing
from typing import Any
from urllib.parse import parse_qs

import httpx2

from toolshift.gateway.core import Gateway, refusal
from toolshift.gateway.drivers import AsyncBody, arespond, whole
from toolshift.gateway.headers import OF_ONE_HOP, relayed
from toolshift.gateway.incoming import CONVERSATION_HEADER, Incoming, Refused, api_of_errors, check_size, target_of
from toolshift.gateway.memory import LogCache, Memory
from toolshift.gateway.observing import Observer
from toolshift.gateway.serve import guard
from toolshift.gateway.serve.capacity import Capacity
from toolshift.gateway.serve.config import ANY_MODEL, Config, tokens_for
from toolshift.gateway.serve.retention import prune_regularly
from toolshift.gateway.serve.vendors import addressee
from toolshift.gateway.transports import plain_client
from toolshift.routing.routers import Router
from toolshift.store import Store
from toolshift_adapters.jsons import Json, encoded
from toolshift_capabilities import Api, nearest

logger = logging.getLogger("toolshift")

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

CONFIG_VARIABLE = "TOOLSHIFT_SERVE_CONFIG"
"""How the command hands its settings to each worker."""

_FOR_THIS_SERVER = {"host", "expect", "proxy-authorization", "accept-encoding", "cookie", CONVERSATION_HEADER}
_NOT_FORWARDED = OF_ONE_HOP | _FOR_THIS_SERVER
_UPGRADE_ADVICE = re.compile("Unsupported upgrade|WebSocket library")
_SET_BY_SERVER = ("date", "server")
# It stands in for the provider's address where there is none, and nothing is ever sent to it.
_NO_UPSTREAM = "http://routes.invalid"


class App:
    def __init__(self, config: Config) -> None:
        self._tokens, self._routers, self._forwards = tokens_for(config), config.routers(), config.forwards()
        self._capacity, self._retention_days = Capacity(config.requests_per_caller), config.retention_days
        self._store = Store(config.store) if config.store else None
        logs = LogCache(Memory(), self._store)
        observer = Observer(self._store, config.transparent, reroutes=bool(self._routers)) if config.observe else None
        self._gateway = Gateway(
            self._choose, logs, config.transparent, ANY_MODEL in self._routers, config.keep_warm, observer
        )
        self._http: httpx2.AsyncClient | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
        elif scope["type"] == "http":
            await self._serve(scope, receive, send)

    async def _live(self, receive: Receive, send: Send) -> None:
        """Runs from the worker's start to its shutdown."""
        store, days = self._store, self._retention_days
        pruning = asyncio.create_task(prune_regularly(store, days)) if store and days else None
        while (await receive())["type"] == "lifespan.startup":
            await send({"type": "lifespan.startup.complete"})
        if pruning:
            pruning.cancel()
        if self._http:
            await self._http.aclose()
        await send({"type": "lifespan.shutdown.complete"})

    async def _serve(self, scope: Message, receive: Receive, send: Send) -> None:
        headers: dict[str, str] = {}
        for name, value in ((name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]):
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        target = target_of(f"{_NO_UPSTREAM}{scope['path']}?alt=sse")
        api = target.api if target else api_of_errors(scope["path"], headers)
        try:
            guard.refuse_browsers(headers, has_token=bool(self._tokens))
            if scope["path"] == "/health":
                await _deliver(httpx2.Response(200, json={"status": "ok"}), send)
                return
            headers, token = guard.admitted(headers, self._tokens)
            if headers.get("upgrade", "").lower() == "websocket":
                # Codex turns to HTTP at once on this status, and tries several more times on any other.
                raise Refused(426, "This server takes no WebSocket. Send the request over HTTP.")
            # The account is whatever identifies the caller outside the headers that remain.
            account = " ".join(filter(None, [token, *parse_qs(scope["query_string"].decode("latin-1")).get("key", [])]))
            with self._capacity.taken_by((account, *map(headers.get, guard.KEY_HEADERS))):
                if (content := await _body(headers, receive)) is not None:
                    await _until_disconnect(self._reply(api, scope, headers, content, account, send), receive)
        except Refused as error:
            await _deliver(_refused(api, error), send)

    async def _reply(
        self, api: Api, scope: Message, headers: dict[str, str], content: bytes, account: str, send: Send
    ) -> None:
        try:
            response = await self._response(scope, headers, content, account)
        except Refused as error:
            response = _refused(api, error)
        except httpx2.HTTPError as error:
            status = 504 if isinstance(error, httpx2.TimeoutException) else 502
            response = _refused(
                api,
                Refused(status, f"The provider gave no answer ({type(error).__name__}). Try again.", transient=True),
            )
        except Exception:
            logger.exception("A request failed.")
            response = _refused(
                api, Refused(500, "toolshift could not answer this request. The server's log says why.")
            )
        await _deliver(response, send)

    async def _response(self, scope: Message, headers: dict[str, str], content: bytes, account: str) -> httpx2.Response:
        method, path, query = scope["method"], scope["path"], scope["query_string"].decode("latin-1")
        parameters = parse_qs(query)
        vendor, doubt = addressee(path, headers, parameters)
        upstream = self._forwards.get(vendor) if vendor else None

        async def forward(body: Json | None, edits: Mapping[str, str | None]) -> httpx2.Response:
            if doubt:
                raise doubt
            if upstream is None:
                raise Refused(404, f"There is no {method} {path[:200]} here. This server has no upstream for it.")
            if self._tokens and not (headers.keys() & guard.KEY_HEADERS or "key" in parameters):
                way_out = f"Send the provider's key as the API key, and the token in the {guard.TOKEN_HEADER} header."
                raise Refused(401, f"There is no key to forward. {way_out}")
            self._http = self._http or plain_client(asynchronous=True)
            base = httpx2.URL(upstream)
            tail = scope["raw_path"].partition(b"?")[0].lstrip(b"/") + (b"?" + scope["query_string"] if query else b"")
            url = base.copy_with(raw_path=base.raw_path.rstrip(b"/") + b"/" + tail)
            edited = {**headers, **edits}.items()
            kept = [(name.encode(), it.encode("latin-1")) for name, it in edited if it and name not in _NOT_FORWARDED]
            # The request is built by hand, because `build_request` would add one caller's cookies to another's request.
            request = httpx2.Request(
                method,
                url,
                headers=kept,
                content=content if body is None else encoded(body),
                extensions={"timeout": self._http.timeout.as_dict()},
            )
            return await self._http.send(request, stream=True)

        alt = "?alt=sse" if parameters.get("alt") == ["sse"] else ""
        if method == "POST" and (target := target_of(f"{upstream or _NO_UPSTREAM}{path}{alt}")):
            incoming = Incoming(target, headers, content, account)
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
    # uvicorn answers each upgrade with advice to install a WebSocket library, which would change nothing here.
    logging.getLogger("uvicorn.error").addFilter(lambda record: not _UPGRADE_ADVICE.search(str(record.msg)))
    # A request with hundreds of tools makes thousands of objects. By default every few would set off a full collection.
    gc.set_threshold(20_000)
    return App(Config.model_validate_json(os.environ[CONFIG_VARIABLE]))


def _refused(api: Api, error: Refused) -> httpx2.Response:
    return whole(refusal(api, error))


async def _body(headers: Mapping[str, str], receive: Receive) -> bytes | None:
    """Reads the whole body, or gives None if the caller has gone."""
    if (declared := headers.get("content-length", "")).isdecimal():
        check_size(int(declared))
    pieces, size = [], 0
    while (message := await receive())["type"] == "http.request":
        pieces.append(message.get("body", b""))
        check_size(size := size + len(pieces[-1]))
        if not message.get("more_body"):
            return b"".join(pieces)
    return None


async def _until_disconnect(work: Awaitable[None], receive: Receive) -> None:
    """Cancels the work if the caller disconnects, which closes the request upstream."""
    working, watching = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        working.cancel()
        await asyncio.wait([working])
    if not working.cancelled():
        working.result()


async def _deliver(response: httpx2.Response, send: Send) -> None:
    headers = [(name.lower(), it) for name, it in response.headers.raw if name.decode().lower() not in _SET_BY_SERVER]
    async with aclosing(response):
        await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
        if response.is_closed:
            await send({"type": "http.response.body", "body": response.content})
            return
        async for piece in response.aiter_raw():
            await send({"type": "http.response.body", "body": piece, "more_body": True})
    await send({"type": "http.response.body"})
