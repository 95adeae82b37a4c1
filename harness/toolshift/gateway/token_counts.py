"""Answers a request to count tokens when the model is on another route, whose tokenizer we do not have."""

from pydantic_core import to_json

from toolshift.gateway.effects import Head
from toolshift.planning.verdict import estimate_tokens
from toolshift_adapters.inbound.codec import InboundCodec
from toolshift_adapters.inbound.values import Passthrough, Unreadable
from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.values import Media, Text, ToolCall

_HEADERS = [("content-type", "application/json"), ("toolshift-tokens", "estimated")]


def estimated_count(codec: InboundCodec, body: Json) -> Head:
    """Counts what the route would be sent, which leaves out deferred tools and earlier thinking."""
    request = codec.read(codec.request_to_count(body), Passthrough())
    if request.previous or request.references:
        raise Unreadable("its tokens cannot be counted, since it names stored replies in place of holding them")
    tools = (tool for tool in (request.listed | request.changes).values() if tool)
    turns = [*request.turns, *filter(None, [request.tail])]
    parts: list[Text | Media | ToolCall] = [
        *(part for turn in turns for part in turn.parts),
        *(part for gap in request.gaps for part in gap.said),
        *(part for gap in request.gaps for result in gap.results for part in result.parts),
    ]
    prompt = [
        request.system,
        *((tool.name, tool.description, tool.parameters) for tool in tools),
        *(text for gap in request.gaps for text in gap.instructions),
        *map(_seen_by_model, parts),
    ]
    return Head(200, _HEADERS, to_json(codec.token_count(estimate_tokens(prompt))))


def _seen_by_model(part: Text | Media | ToolCall) -> object:
    if isinstance(part, ToolCall):
        return part.name, part.arguments
    return part.text if isinstance(part, Text) else part
