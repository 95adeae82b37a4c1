"""The Starlette application behind `toolshift serve`."""

import asyncio
import gc
import logging
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import asdict
from urllib.parse import parse_qs

import httpx2
from starlette import routing
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from toolshift.gateway.core import Gateway, refusal
from toolshift.gateway.drivers import AsyncBody, arespond, whole
from toolshift.gateway.headers import OF_ONE_HOP, relayed
from toolshift.gateway.incoming import (
    CONVERSATION_HEADER,
    KEY_HEADERS,
    Incoming,
    Refused,
    api_of_errors,
    check_size,
    keys_in,
    target_of,
)
from toolshift.gateway.memory import LogCache, Memory
from toolshift.gateway.monitor import Monitor
from toolshift.gateway.observing import Observer
from toolshift.gateway.ownership import Sharing
from toolshift.gateway.serve import console, endpoints, guard
from toolshift.gateway.serve.capacity import Capacity
from toolshift.gateway.serve.config import ANY_MODEL, Config, tokens_for
from toolshift.gateway.serve.responses import response_from, until_disconnect
from toolshift.gateway.serve.retention import prune_regularly
from toolshift.gateway.serve.tokens import Caller, caller_with
from toolshift.gateway.serve.vendors import addressee
from toolshift.gateway.transports import plain_client
from toolshift.routing.routers import Router
from toolshift.store import Store
from toolshift_adapters.jsons import Json, encoded
from toolshift_capabilities import nearest

logger = logging.getLogger("toolshift")

CONFIG_VARIABLE = "TOOLSHIFT_SERVE_CONFIG"
"""How the command hands its settings to each worker."""

_FOR_THIS_SERVER = {"host", "expect", "proxy-authorization", "accept-encoding", "cookie", CONVERSATION_HEADER}
_NOT_FORWARDED = OF_ONE_HOP | _FOR_THIS_SERVER
_UPGRADE_ADVICE = re.compile("Unsupported upgrade|WebSocket library")
# It stands in for the provider's address where there is none, and nothing is ever sent to it.
_NO_UPSTREAM = "http://routes.invalid"


class App(routing.Router):
    """One endpoint takes every method and path, because whatever the gateway does not know is forwarded."""

    def __init__(self, config: Config) -> None:
        super().__init__(default=routing.request_response(self._endpoint), lifespan=self._lifespan)
        self._tokens, self._routers, self._forwards = tokens_for(config), config.routers(), config.forwards()
        self._capacity, self._retention_days = Capacity(config.requests_per_caller), config.retention_days
        self._store = store = Store(config.store) if config.store else None
        self._monitor = Monitor()
        self._gateway = Gateway(
            self._choose,
            LogCache(Memory(), store, self._monitor),
            transparent=config.transparent,
            reroutes=ANY_MODEL in self._routers,
            keep_warm=config.keep_warm,
            observer=Observer(store, config.transparent, reroutes=bool(self._routers)) if config.observe else None,
            sharing=Sharing(len(set(self._tokens.values())), config.shared_handles),
        )
        self._http: httpx2.AsyncClient | None = None

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        store, days = self._store, self._retention_days
        tasks = [asyncio.create_task(console.log_savings(self._monitor))]
        if store and days:
            tasks.append(asyncio.create_task(prune_regularly(store, days)))
        yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        if self._http:
            await self._http.aclose()

    async def _endpoint(self, request: Request) -> Response:
        path, headers = request["path"], dict[str, str]()
        for name, value in request.headers.items():
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        try:
            guard.refuse_browsers(headers, has_token=bool(self._tokens))
            if path == "/health":
                return JSONResponse({"status": "ok"})
            return await self._admitted(request, *guard.admitted(headers, self._tokens))
        except ClientDisconnect:
            return Response(status_code=499)
        except Exception as error:
            target = target_of(f"{_NO_UPSTREAM}{path}?alt=sse")
            api = target.api if target else api_of_errors(path, headers)
            return response_from(whole(refusal(api, _as_refusal(error))))

    async def _admitted(self, request: Request, headers: dict[str, str], caller: Caller) -> Response:
        if headers.get("upgrade", "").lower() == "websocket":
            # Codex turns to HTTP at once on this status, and tries several more times on any other.
            raise Refused(426, "This server takes no WebSocket. Send the request over HTTP.")
        keys = keys_in(headers, *request.query_params.getlist("key"))
        if not self._tokens:
            caller = caller_with(keys)
        if request["path"] == "/savings":
            figures = asdict(self._monitor.savings(caller.name))
            return JSONResponse({name: it if isinstance(it, int) else float(it) for name, it in figures.items()})
        with ExitStack() as held:
            held.enter_context(self._capacity.taken_by(caller.name or tuple(keys)))
            answer = self._answer(request, headers, await _body(request), caller)
            source = await until_disconnect(answer, request.receive)
            return response_from(source, when_sent=held.pop_all().close)

    async def _answer(
        self, request: Request, headers: dict[str, str], content: bytes, caller: Caller
    ) -> httpx2.Response:
        method, path, gateway = request.method, request["path"], self._gateway
        parameters = parse_qs(request["query_string"].decode("latin-1"))
        vendor, doubt = addressee(path, headers, parameters)
        upstream = self._forwards.get(vendor) if vendor else None

        async def forward(body: Json | None, edits: Mapping[str, str | None]) -> httpx2.Response:
            if doubt:
                raise doubt
            if upstream is None:
                raise Refused(404, f"There is no {method} {path[:200]} here. This server has no upstream for it.")
            if self._tokens and not (headers.keys() & KEY_HEADERS or "key" in parameters):
                way_out = f"Send the provider's key as the API key, and the token in the {guard.TOKEN_HEADER} header."
                raise Refused(401, f"There is no key to forward. {way_out}")
            return await self._send(request, upstream, {**headers, **edits}, content if body is None else encoded(body))

        alt = "?alt=sse" if parameters.get("alt") == ["sse"] else ""
        if method == "POST" and (target := target_of(f"{upstream or _NO_UPSTREAM}{path}{alt}")):
            keys = parameters.get("key", [])
            account = " ".join(filter(None, [caller.account, *keys]))
            incoming = Incoming(target, headers, content, account, caller.name, other_key="".join(keys))
            return await arespond(gateway.answer(incoming), forward)
        if objection := gateway.objection(method, path, headers):
            return whole(objection)
        if upstream is None and (method, path) == ("GET", "/v1/models"):
            models = [{"id": name, "object": "model", "type": "model"} for name in self._routers if name != ANY_MODEL]
            return httpx2.Response(200, json={"object": "list", "data": models, "has_more": False})
        if handle_guard := gateway.sharing.guard_of_forwarded(gateway.logs, caller.name):
            return await arespond(endpoints.guarded(handle_guard, method, path, content), forward)
        response = await forward(None, {})
        body = AsyncBody(response.aiter_bytes(), response.aclose)
        return httpx2.Response(response.status_code, headers=relayed(response), stream=body)

    async def _send(
        self, request: Request, upstream: str, headers: Mapping[str, str | None], content: bytes
    ) -> httpx2.Response:
        self._http = self._http or plain_client(asynchronous=True)
        base, query = httpx2.URL(upstream), request["query_string"]
        tail = request["raw_path"].partition(b"?")[0].lstrip(b"/") + (b"?" + query if query else b"")
        kept = {name: value for name, value in headers.items() if value and name not in _NOT_FORWARDED}
        # The request is built by hand, because `build_request` would add one caller's cookies to another's request.
        outgoing = httpx2.Request(
            request.method,
            base.copy_with(raw_path=base.raw_path.rstrip(b"/") + b"/" + tail),
            headers=[(name.encode(), value.encode("latin-1")) for name, value in kept.items()],
            content=content,
            extensions={"timeout": self._http.timeout.as_dict()},
        )
        return await self._http.send(outgoing, stream=True)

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
    console.print_log()
    # uvicorn answers each upgrade with advice to install a WebSocket library, which would change nothing here.
    logging.getLogger("uvicorn.error").addFilter(lambda record: not _UPGRADE_ADVICE.search(str(record.msg)))
    # A request with hundreds of tools makes thousands of objects. By default every few would set off a full collection.
    gc.set_threshold(20_000)
    return App(Config.model_validate_json(os.environ[CONFIG_VARIABLE]))


def _as_refusal(error: Exception) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, httpx2.HTTPError):
        status = 504 if isinstance(error, httpx2.TimeoutException) else 502
        return Refused(status, f"The provider gave no answer ({type(error).__name__}). Try again.", transient=True)
    logger.error("A request failed.", exc_info=error)
    return Refused(500, "toolshift could not answer this request. The server's log says why.")


async def _body(request: Request) -> bytes:
    """Starlette's own size limit answers in plain text, and an SDK needs the error in its API's form."""
    if (declared := request.headers.get("content-length", "")).isdecimal():
        check_size(int(declared))
    pieces, size = [], 0
    async for piece in request.stream():
        size += len(piece)
        check_size(size)
        pieces.append(piece)
    # Without the last piece, which is empty, a body of one piece is not copied.
    return b"".join(filter(None, pieces))
