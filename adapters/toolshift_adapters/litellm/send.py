"""Requests through LiteLLM."""

import os
from collections.abc import AsyncGenerator, Generator
from copy import deepcopy
from importlib import import_module
from typing import Any

from toolshift_adapters.connection import Connection
from toolshift_adapters.extras import need_extra
from toolshift_adapters.jsons import Json, present
from toolshift_adapters.wire import Request

_STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


class LiteLLMConnection(Connection):
    """A caller's own `client` is anything with `completion` and `acompletion`, such as a `litellm.Router`."""

    def build(self, *, asynchronous: bool) -> Any:
        # Otherwise the import downloads a model map, and what is sent could change from one start to the next.
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
        need_extra("litellm", "use a litellm route", "litellm")
        return import_module("litellm")

    def post(self, client: Any, request: Request) -> Json:
        return _plain(client.completion(**self._arguments(request)))

    async def apost(self, client: Any, request: Request) -> Json:
        return _plain(await client.acompletion(**self._arguments(request)))

    def events(self, client: Any, request: Request) -> Generator[Json]:
        for chunk in client.completion(**self._arguments(request), **_STREAMED):
            yield _plain(chunk)

    async def aevents(self, client: Any, request: Request) -> AsyncGenerator[Json]:
        chunks = await client.acompletion(**self._arguments(request), **_STREAMED)
        try:
            async for chunk in chunks:
                yield _plain(chunk)
        finally:
            await chunks.aclose()

    def _arguments(self, request: Request) -> Json:
        endpoint = self.endpoint
        where = present(api_base=endpoint.base_url, api_key=endpoint.key, extra_headers=request.headers)
        # LiteLLM edits what it is given, and the messages are shared with later requests.
        where |= endpoint.client_options
        return {"timeout": endpoint.timeout, "max_retries": endpoint.max_retries, **where, **deepcopy(request.body)}


def _plain(response: Any) -> Json:
    fields: Json = response.model_dump(mode="json", exclude_none=True, warnings=False)
    return fields
