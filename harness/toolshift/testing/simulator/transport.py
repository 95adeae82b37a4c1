"""The simulator in process, as an httpx2 transport for sync and async clients."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator

import anyio
import httpx2

from .delivery import Action, Delivery, Drop, Handler, Wait


class Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, handle: Handler) -> None:
        self._handle = handle

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        delivery = self._handle(request.method, str(request.url), request.headers, request.read())
        for _ in _Playback(_before_headers(delivery), request):
            pass
        return _response(delivery, request)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        delivery = self._handle(request.method, str(request.url), request.headers, await request.aread())
        async for _ in _Playback(_before_headers(delivery), request):
            pass
        return _response(delivery, request)


def _before_headers(delivery: Delivery) -> list[Action]:
    return [Wait(delivery.wait)] if delivery.status else [Wait(delivery.wait), Drop()]


def _response(delivery: Delivery, request: httpx2.Request) -> httpx2.Response:
    return httpx2.Response(delivery.status, headers=delivery.headers, stream=_Playback(delivery.actions(), request))


class _Playback(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Carries out a delivery's actions as a socket would, including the client's read timeout."""

    def __init__(self, actions: Iterable[Action], request: httpx2.Request) -> None:
        self._request = request
        self._actions = self._within_timeout(actions)

    def _within_timeout(self, actions: Iterable[Action]) -> Iterator[bytes | Wait]:
        timeout = self._request.extensions.get("timeout", {}).get("read")
        for action in actions:
            if isinstance(action, Drop):
                raise httpx2.RemoteProtocolError("The simulator dropped the connection.", request=self._request)
            if isinstance(action, Wait) and timeout is not None and action.seconds > timeout:
                yield Wait(timeout)
                raise httpx2.ReadTimeout("The read operation timed out.", request=self._request)
            yield action

    def __iter__(self) -> Iterator[bytes]:
        for action in self._actions:
            if isinstance(action, bytes):
                yield action
            elif action.seconds:
                time.sleep(action.seconds)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        for action in self._actions:
            if isinstance(action, bytes):
                return action
            await anyio.sleep(action.seconds)
        raise StopAsyncIteration
