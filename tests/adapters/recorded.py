"""Recorded provider traffic, and what each provider's own SDK makes of a recorded response."""

import json
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import anthropic
import httpx2
import openai
from google import genai

from tests.support.shared import RECORDINGS

ENDPOINTS = {
    "/messages": "messages",
    "/responses": "responses",
    "/chat/completions": "chat",
    "/interactions": "interactions",
    ":generateContent": "generate",
    ":streamGenerateContent": "generate",
}


@dataclass(eq=False)
class Exchange:
    name: str
    api: str | None
    """None for token counting and explicit caches, which toolshift never calls."""
    request: dict
    response: dict
    later: list
    url: str

    @property
    def streamed(self):
        return isinstance(self.response["body"], str)

    def events(self):
        lines = (line[5:] for line in self.response["body"].split("\n") if line.startswith("data:"))
        return [json.loads(line) for line in lines if line.strip() != "[DONE]"]

    def error_message(self):
        body = self.response["body"]
        return (json.loads(body) if isinstance(body, str) else body)["error"]["message"]


class Reading(NamedTuple):
    text: str
    calls: list
    prompt: int
    cache_read: int
    cache_write: int
    output: int


class Player(httpx2.MockTransport):
    """Answers every request with the exchange that is set."""

    exchange = None

    def __init__(self):
        super().__init__(self._answer)

    def _answer(self, request):
        response = self.exchange.response
        body = response["body"] if self.exchange.streamed else json.dumps(response["body"])
        kind = "text/event-stream" if self.exchange.streamed else "application/json"
        return httpx2.Response(response["status"], headers={"content-type": kind}, text=body)


@cache
def exchanges(folder=RECORDINGS):
    found = []
    for path in sorted(folder.glob("*/*.json")):
        earlier = []
        for index, recorded in enumerate(json.loads(path.read_text())["exchanges"]):
            url = recorded["request"]["url"].partition("?")[0]
            api = next((api for ending, api in ENDPOINTS.items() if url.endswith(ending)), None)
            name = f"{path.parent.name}/{path.stem}#{index}"
            exchange = Exchange(name, api, recorded["request"]["body"], recorded["response"], [], url)
            for other in earlier:
                other.later.append(exchange)
            earlier.append(exchange)
        found += earlier
    return found


class Oracle:
    """Reads a response with the SDK's own types and stream accumulators, and nothing of ours."""

    def __init__(self, player):
        http = httpx2.Client(transport=player)
        self._anthropic = anthropic.Anthropic(api_key="dummy", http_client=http)
        self._openai = openai.OpenAI(api_key="dummy", http_client=http)
        self._google = genai.Client(api_key="dummy", http_options={"httpx_client": http})

    def messages(self, streamed):
        api, request = self._anthropic.beta.messages, {"model": "m", "max_tokens": 1, "messages": []}
        if streamed:
            with api.stream(**request) as stream:
                message = stream.get_final_message()
        else:
            message = api.create(**request)
        usage = message.usage
        read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        return Reading(text, calls, usage.input_tokens + read + written, read, written, usage.output_tokens)

    def responses(self, streamed):
        response = self._openai.responses.create(model="m", input="-", stream=streamed)
        if streamed:
            response = [event.response for event in response if hasattr(event, "response")][-1]
        calls = [
            (item.name, parsed(item.arguments)) if item.type == "function_call" else ("available_tools", item.arguments)
            for item in response.output
            if item.type == "function_call" or (item.type == "tool_search_call" and item.execution == "client")
        ]
        messages = (item for item in response.output if item.type == "message")
        refusals = "".join(part.refusal for item in messages for part in item.content if part.type == "refusal")
        usage, details = response.usage, response.usage.input_tokens_details
        counts = (usage.input_tokens, details.cached_tokens, details.cache_write_tokens or 0, usage.output_tokens)
        return Reading(response.output_text + refusals, calls, *counts)

    def chat(self, streamed):
        api = self._openai.chat.completions
        if streamed:
            with api.stream(model="m", messages=[]) as stream:
                state = stream._state
                for chunk in stream._raw_stream:
                    # The accumulator itself, since the stream helper raises on a reply that was cut off.
                    state._ChatCompletionStreamState__current_completion_snapshot = state._accumulate_chunk(chunk)
                completion = stream.current_completion_snapshot
        else:
            completion = api.create(model="m", messages=[])
        message, usage = completion.choices[0].message, completion.usage
        calls = [(call.function.name, parsed(call.function.arguments)) for call in message.tool_calls or []]
        details = usage and usage.prompt_tokens_details
        cached = (details.cached_tokens or 0, details.cache_write_tokens or 0) if details else (0, 0)
        prompt, output = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
        return Reading(message.content or message.refusal or "", calls, prompt, *cached, output)

    def generate(self, streamed):
        api = self._google.models
        request = {"model": "m", "contents": "-", "config": {"automatic_function_calling": {"disable": True}}}
        chunks = list(api.generate_content_stream(**request)) if streamed else [api.generate_content(**request)]
        parts = [part for chunk in chunks for part in chunk.parts or []]
        text = "".join(part.text for part in parts if part.text and not part.thought)
        calls = [(part.function_call.name, part.function_call.args or {}) for part in parts if part.function_call]
        usage = next((it.usage_metadata for it in reversed(chunks) if it.usage_metadata), None)
        usage = usage or genai.types.GenerateContentResponseUsageMetadata()
        prompt = (usage.prompt_token_count or 0) + (usage.tool_use_prompt_token_count or 0)
        # From the total, where ours adds up the parts.
        output = (usage.total_token_count or 0) - prompt
        return Reading(text, calls, prompt, usage.cached_content_token_count or 0, 0, output)


def parsed(arguments):
    """Arguments that were cut off count as none."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}
