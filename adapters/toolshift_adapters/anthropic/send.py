"""Messages requests through the Anthropic SDK."""

from contextlib import aclosing, closing
from typing import Any

import anthropic

from toolshift_adapters.anthropic.stream import MessagesAccumulator
from toolshift_adapters.decoding import count
from toolshift_adapters.extras import need_extra
from toolshift_adapters.jsons import Json
from toolshift_adapters.paths import at
from toolshift_adapters.posting import PostingConnection
from toolshift_adapters.wire import Request, with_headers

# For each platform: the SDK's client, and its argument for a key.
_CLIENTS = {
    None: ("Anthropic", "api_key"),
    "aws": ("AnthropicBedrock", "api_key"),
    "google": ("AnthropicVertex", "access_token"),
    "azure": ("AnthropicFoundry", "api_key"),
}
# Longer replies are always streamed. They can take over ten minutes, and would time out and be paid for again.
_MOST_TOKENS_UNSTREAMED = 21_333


class MessagesConnection(PostingConnection):
    sdk = anthropic
    path = "/v1/messages"

    def build(self, *, asynchronous: bool) -> Any:
        endpoint, platform = self.endpoint, self.endpoint.host.platform
        if platform == "aws":
            need_extra("bedrock", "send to bedrock", "botocore")
        if (platform == "azure" or endpoint.is_third_party) and endpoint.key is None:
            raise endpoint.missing_key()
        name, key_argument = _CLIENTS[platform]
        arguments = self.client_arguments(asynchronous=asynchronous)
        # A key from the environment is left to the SDK, which knows an API key from a token.
        if endpoint.key is not None and not endpoint.key_is_ambient:
            arguments[key_argument] = endpoint.key
        client = getattr(anthropic, f"Async{name}" if asynchronous else name)(**arguments)
        if platform is None and not (client.api_key or client.auth_token or client.credentials):
            raise endpoint.missing_key()
        return self.without_ambient_headers(client)

    def post(self, client: Any, request: Request) -> Json:
        if count(request.body, "max_tokens") <= _MOST_TOKENS_UNSTREAMED:
            return super().post(client, request)
        accumulator = MessagesAccumulator()
        with closing(self.events(client, request)) as events:
            for event in events:
                accumulator.add(event)
        return _as_unstreamed(accumulator.finish())

    async def apost(self, client: Any, request: Request) -> Json:
        if count(request.body, "max_tokens") <= _MOST_TOKENS_UNSTREAMED:
            return await super().apost(client, request)
        accumulator = MessagesAccumulator()
        async with aclosing(self.aevents(client, request)) as events:
            async for event in events:
                accumulator.add(event)
        return _as_unstreamed(accumulator.finish())

    def takes_bytes(self) -> bool:
        return super().takes_bytes() and self.endpoint.host.platform is None

    def headers(self, client: Any, request: Request) -> dict[str, str]:
        if self.user_client is None:
            return request.headers
        betas = {name: value for name, value in client.default_headers.items() if name.lower() == "anthropic-beta"}
        return with_headers(request.headers, betas)


def _as_unstreamed(message: Json) -> Json:
    """Empties the arguments of a call that was cut off.

    A stream leaves them as text, which Claude would not take back.
    """
    if message.get("stop_reason") != "max_tokens":
        return message
    blocks = [{**it, "input": {}} if isinstance(at(it, "input"), str) else it for it in message["content"]]
    return {**message, "content": blocks}
