"""Requests through LiteLLM."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing
from copy import deepcopy
from importlib import import_module
from itertools import count
from typing import Any

from toolshift_adapters.connection import Connection
from toolshift_adapters.extras import need_extra
from toolshift_adapters.jsons import Json, present
from toolshift_adapters.litellm.finish_reasons import FinishReasonListener
from toolshift_adapters.wire import Request

_STREAMED: Json = {"stream": True, "stream_options": {"include_usage": True}}


class LiteLLMConnection(Connection):
    """A route's own `client` is anything with `completion` and `acompletion`, such as a `litellm.Router`."""

    def build(self, *, asynchronous: bool) -> Any:
        # LiteLLM must use its bundled tables. If it downloaded them, requests could change from one start to the next.
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
        need_extra("litellm", "use a litellm route", "litellm")
        return import_module("litellm")

    def post(self, client: Any, request: Request) -> Json:
        (response,) = self._retried(client, request, streamed=False)
        return response

    async def apost(self, client: Any, request: Request) -> Json:
        (response,) = [it async for it in self._aretried(client, request, streamed=False)]
        return response

    def events(self, client: Any, request: Request) -> Generator[Json]:
        return self._retried(client, request, streamed=True)

    def aevents(self, client: Any, request: Request) -> AsyncGenerator[Json]:
        return self._aretried(client, request, streamed=True)

    def _retried(self, client: Any, request: Request, *, streamed: bool) -> Generator[Json]:
        """Yields the events of a stream, or the one response.

        The retry covers the first read too, since LiteLLM may send a stream's request only then.
        """
        for retries in count():
            reason, began = FinishReasonListener(), False
            try:
                response = client.completion(**self._arguments(request, reason, streamed=streamed))
                reason.watch(response)
                for chunk in response if streamed else [response]:
                    began = True
                    yield reason.added_to(_plain(chunk))
                return
            except Exception as error:
                if began or (seconds := self._wait_after(error, retries)) is None:
                    raise
            time.sleep(seconds)

    async def _aretried(self, client: Any, request: Request, *, streamed: bool) -> AsyncGenerator[Json]:
        for retries in count():
            reason, began = FinishReasonListener(), False
            try:
                response = await client.acompletion(**self._arguments(request, reason, streamed=streamed))
                if not streamed:
                    yield reason.added_to(_plain(response))
                    return
                reason.watch(response)
                async with aclosing(response):
                    async for chunk in response:
                        began = True
                        yield reason.added_to(_plain(chunk))
                return
            except Exception as error:
                if began or (seconds := self._wait_after(error, retries)) is None:
                    raise
            await asyncio.sleep(seconds)

    def _wait_after(self, error: Exception, retries: int) -> float | None:
        """Seconds until the next try, or None.

        We retry here, since LiteLLM does so only for providers that speak Chat.
        """
        status, limit = getattr(error, "status_code", 0), self.endpoint.max_retries
        if self.user_client is not None or retries >= limit or not (status in (408, 409, 429) or status >= 500):
            return None
        headers = getattr(error, "litellm_response_headers", None) or {}
        if headers.get("x-should-retry") == "false":
            return None
        return float(import_module("litellm.utils").calculate_retry_after(limit - retries, limit, headers))

    def _arguments(self, request: Request, reason: FinishReasonListener, *, streamed: bool) -> Json:
        endpoint = self.endpoint
        arguments = present(api_base=endpoint.base_url, api_key=endpoint.key, extra_headers=request.headers)
        # LiteLLM's retries are off unless the user gave a client, such as a Router, which then does the retrying.
        retries = 0 if self.user_client is None else endpoint.max_retries
        arguments |= {"timeout": endpoint.timeout, "max_retries": retries}
        arguments |= _STREAMED if streamed else {"logger_fn": reason.log}
        # LiteLLM edits what it is given, and the messages are shared with later requests.
        return {**arguments, **dict(endpoint.client_options), **deepcopy(request.body)}


def _plain(response: Any) -> Json:
    fields: Json = response.model_dump(mode="json", exclude_none=True, warnings=False)
    return fields
