"""Responses and Chat Completions requests through the OpenAI SDK."""

import re
from typing import Any

import openai

from toolshift_adapters.jsons import Json, merged, without
from toolshift_adapters.posting import PostingConnection
from toolshift_capabilities import ConfigError


class _OpenAIConnection(PostingConnection):
    sdk = openai

    def build(self, *, asynchronous: bool) -> Any:
        endpoint = self.endpoint
        if endpoint.key is None:
            raise endpoint.missing_key()
        arguments = self.client_arguments(asynchronous=asynchronous)
        if endpoint.host.platform == "azure":
            if endpoint.address is None:
                variable = endpoint.host.base_url_variables[0]
                raise ConfigError(f"Cannot send to azure: there is no address. Set {variable}, or pass base_url=.")
            arguments["base_url"] = re.sub(r"(/openai(/v1)?)?/*$", "/openai/v1", endpoint.address, count=1)
        client = (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(api_key=endpoint.key, **arguments)
        return self.without_ambient_headers(client)


class ResponsesConnection(_OpenAIConnection):
    path = "/responses"


class ChatConnection(_OpenAIConnection):
    path = "/chat/completions"

    def streaming(self, body: Json) -> Json:
        asked = merged({"stream": True, "stream_options": {"include_usage": True}}, body)
        return asked if self.endpoint.host.stream_options else without(asked, "stream_options")
