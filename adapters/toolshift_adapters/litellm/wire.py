"""LiteLLM's `completion()`: Chat Completions, with cache markers for the models that need them."""

from dataclasses import replace
from typing import ClassVar

from toolshift_adapters.jsons import Json, present
from toolshift_adapters.lowering.dialect import Dialect
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.openai import common
from toolshift_adapters.openai.chat import Chat
from toolshift_adapters.wire import Ask, Factors, Request


class LiteLLM(Chat):
    # The model behind it may be anyone's, and Gemini's form of a schema suits them all.
    dialect = Dialect("gemini")
    factors: ClassVar[Factors] = {
        **common.FACTORS,
        "tool_choice": ("messages", ("tool_choice",)),
    }

    def encode(self, prompt: Prompt, ask: Ask) -> Request:
        request = super().encode(prompt, ask)
        if prompt.board.profile.cache != "markers":
            return request
        messages = list(request.body["messages"])
        opening = len(messages) - len(prompt.messages)
        marker = {"type": "ephemeral", **present(ttl=ask.cache_ttl)}
        for index in {opening - 1, opening + prompt.answered - 1, len(messages) - 1} - {-1}:
            messages[index] = _marked(messages[index], marker)
        return replace(request, body={**request.body, "messages": messages})


def _marked(message: Json, marker: Json) -> Json:
    if isinstance(message["content"], list):
        *earlier, last = message["content"]
        return {**message, "content": [*earlier, {**last, "cache_control": marker}]}
    return {**message, "cache_control": marker}
