"""OpenAI's Responses and Chat Completions APIs, at OpenAI and on Azure."""

from ..wire import Wire, bare_event
from . import chat_replies, replies
from .chat import ChatRequest
from .common import error_body
from .responses import ResponsesRequest

RESPONSES = Wire(
    ResponsesRequest,
    replies.respond,
    replies.stream,
    error_body,
    replies.error_event,
    lambda request, tokens: {"object": "response.input_tokens", "input_tokens": tokens},
)
CHAT = Wire(
    ChatRequest,
    chat_replies.respond,
    chat_replies.stream,
    error_body,
    lambda request, rejection: bare_event(error_body(request, rejection)),
)
