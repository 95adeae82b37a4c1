"""LiteLLM reports a finish reason that it does not know as "stop". This recovers the provider's own."""

from typing import Any

from toolshift_adapters.jsons import Json, parse_object
from toolshift_adapters.paths import at, put


class FinishReasonListener:
    """Listens for the provider's own finish reason during one request."""

    def __init__(self) -> None:
        self._reason: object = None
        self._stream: Any = None

    def log(self, details: Json) -> None:
        """Serves as LiteLLM's `logger_fn`, which is given the text of Claude's unstreamed response."""
        if isinstance(text := details.get("original_response"), str):
            self._reason = at(parse_object(text), "stop_reason")

    def watch(self, stream: Any) -> None:
        """Wraps the parser of this stream, since LiteLLM has no hook that is given a stream's raw events."""
        self._stream, source = stream, getattr(stream, "completion_stream", None)
        if source is None or not (parse := getattr(source, "chunk_parser", None)):
            return

        def listen(chunk: Json) -> Any:
            self._reason = at(chunk, "delta.stop_reason") or self._reason
            return parse(chunk)

        source.chunk_parser = listen

    def added_to(self, response: Json) -> Json:
        """The response or event, with the reason in the field where LiteLLM itself keeps Gemini's."""
        choices, path = response.get("choices"), "provider_specific_fields.native_finish_reason"
        if not choices or not choices[0].get("finish_reason") or at(choices[0], path):
            return response
        reason = self._reason or getattr(self._stream, "received_finish_reason", None)
        return {**response, "choices": [put(choices[0], path, reason), *choices[1:]]}
