"""Anthropic's Messages API, on the Claude API, Bedrock, Vertex and Foundry."""

from ..wire import Wire
from .replies import respond
from .request import ClaudeRequest
from .streaming import error_body, error_event, stream

MESSAGES = Wire(
    ClaudeRequest,
    respond,
    stream,
    error_body,
    error_event,
    lambda request, tokens: {"inputTokens" if request.platform == "bedrock" else "input_tokens": tokens},
)
