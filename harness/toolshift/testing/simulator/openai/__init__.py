"""OpenAI's Responses and Chat Completions APIs, at OpenAI, on Azure and on other hosts."""

from ..wire import Wire, bare_event
from . import chat_hosts, chat_replies, replies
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
    chat_hosts.read,
    chat_replies.respond,
    chat_replies.stream,
    error_body,
    lambda request, rejection: bare_event(error_body(request, rejection)),
)
