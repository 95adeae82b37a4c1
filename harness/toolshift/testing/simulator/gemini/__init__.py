"""Gemini's Interactions and generateContent APIs, on the Developer API and Vertex."""

from ..wire import Wire, bare_event
from . import generate_replies, interaction_replies
from .cached_contents import manage_cache
from .generate import GenerateRequest
from .interactions import InteractionRequest

__all__ = ["GENERATE", "INTERACTIONS", "manage_cache"]

INTERACTIONS = Wire(
    InteractionRequest,
    interaction_replies.respond,
    interaction_replies.stream,
    interaction_replies.error_body,
    interaction_replies.error_event,
)
GENERATE = Wire(
    GenerateRequest,
    generate_replies.respond,
    generate_replies.stream,
    generate_replies.error_body,
    lambda request, rejection: bare_event(generate_replies.error_body(request, rejection)),
    lambda request, tokens: {"totalTokens": tokens},
)
