"""LiteLLM's `completion()`: Chat Completions, in the forms that survive its translation."""

from dataclasses import replace
from typing import ClassVar

from toolshift_adapters.jsons import Json, without
from toolshift_adapters.lowering.dialect import Dialect
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.lowering.strict import strict_schema
from toolshift_adapters.openai import common
from toolshift_adapters.openai.chat.wire import Chat
from toolshift_adapters.wire import Factors, Request, RequestSettings

# Under these prefixes LiteLLM may speak Converse or Chat, which have no field of Claude's own.
_NO_FORMAT_FIELD = ("bedrock/", "openrouter/")


class LiteLLM(Chat):
    # Schemas follow Gemini's rules, since the model may be any provider's and all of them take that form.
    dialect = Dialect("gemini", expresses=("mask", "system_messages"))
    factors: ClassVar[Factors] = {
        **common.FACTORS,
        "output": ("everything", ("response_format", "output_format")),
        "tool_choice": ("messages", ("tool_choice",)),
    }

    def encode(self, prompt: Prompt, settings: RequestSettings) -> Request:
        request = super().encode(prompt, settings)
        if prompt.table.profile.cache != "markers":
            return request
        return replace(request, body=_with_claudes_format(request.body, prompt, settings))

    def with_marker(self, message: Json, marker: Json) -> Json:
        is_text = isinstance(message["content"], str)
        return {**message, "cache_control": marker} if is_text else super().with_marker(message, marker)


def _with_claudes_format(body: Json, prompt: Prompt, settings: RequestSettings) -> Json:
    """Asks for the output schema in Claude's own field.

    For a Claude that it does not know, LiteLLM would turn `response_format` into a tool that the model may ignore.
    """
    schema = settings.output and strict_schema(settings.output.parameters, "anthropic")
    if not schema or not prompt.table.profile.structured_output or settings.model.startswith(_NO_FORMAT_FIELD):
        return body
    return {**without(body, "response_format"), "output_format": {"type": "json_schema", "schema": schema}}
