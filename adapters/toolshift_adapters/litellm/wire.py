"""LiteLLM's `completion()`: Chat Completions, with cache markers for the models that need them."""

from dataclasses import replace
from typing import ClassVar

from toolshift_adapters.jsons import Json, present, without
from toolshift_adapters.lowering.dialect import Dialect
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.lowering.strict import strict_schema
from toolshift_adapters.openai import common
from toolshift_adapters.openai.chat.wire import Chat
from toolshift_adapters.wire import Factors, Request, RequestSettings

# Under this prefix LiteLLM may speak Converse, which has no field of Claude's own.
_CONVERSE = "bedrock/"


class LiteLLM(Chat):
    # Schemas follow Gemini's rules, since the model may be any provider's and all of them take that form.
    dialect = Dialect("gemini", expresses=Chat.dialect.expresses)
    factors: ClassVar[Factors] = {
        **common.FACTORS,
        "output": ("everything", ("response_format", "output_format")),
        "tool_choice": ("messages", ("tool_choice",)),
    }

    def encode(self, prompt: Prompt, settings: RequestSettings) -> Request:
        request = super().encode(prompt, settings)
        if prompt.table.profile.cache != "markers":
            return request
        messages = list(request.body["messages"])
        opening = len(messages) - len(prompt.messages)
        marker = {"type": "ephemeral", **present(ttl=settings.cache_ttl)}
        for index in {opening - 1, opening + prompt.answered - 1, len(messages) - 1} - {-1}:
            messages[index] = _marked(messages[index], marker)
        return replace(request, body={**_with_claudes_format(request.body, prompt, settings), "messages": messages})


def _with_claudes_format(body: Json, prompt: Prompt, settings: RequestSettings) -> Json:
    """Asks for the output schema in Claude's own field.

    For a Claude that it does not know, LiteLLM would turn `response_format` into a tool that the model may ignore.
    """
    schema = settings.output and strict_schema(settings.output.parameters, "anthropic")
    if not schema or not prompt.table.profile.structured_output or settings.model.startswith(_CONVERSE):
        return body
    return {**without(body, "response_format"), "output_format": {"type": "json_schema", "schema": schema}}


def _marked(message: Json, marker: Json) -> Json:
    if isinstance(message["content"], list):
        *earlier, last = message["content"]
        return {**message, "content": [*earlier, {**last, "cache_control": marker}]}
    return {**message, "cache_control": marker}
