"""Lowered items as Interactions steps."""

from toolshift_adapters.gemini.common import PLACEHOLDER_SIGNATURE
from toolshift_adapters.jsons import Json, present, without
from toolshift_adapters.lowering.items import Assistant, Item, Results, System, User, WireCall, WireResult, WireTool
from toolshift_adapters.transcript.values import Content, Text, has_media, text_of


def encode_messages(items: list[Item]) -> list[Json]:
    steps: list[Json] = []
    for item in items:
        match item:
            case Assistant():
                steps += _assistant(item)
            case Results():
                steps += map(_result, item.results)
            case User():
                steps.append({"type": "user_input", "content": [_content(part) for part in item.parts]})
            case System():
                fields = present(
                    content=[_content(Text(text)) for text in item.texts],
                    added_tools=[declaration(tool) for tool in item.added],
                    removed_tools=[declaration(tool) for tool in item.removed],
                )
                steps.append({"type": "system_input", **fields})
    return steps


def declaration(tool: WireTool) -> Json:
    if tool.written:
        return {**tool.written, "name": tool.name}
    if tool.provided:
        return tool.provided.entry
    kind = {"type": "tool_search", "execution": "client"} if tool.loader else {"type": "function"}
    fields = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {**kind, **fields, **present(defer_loading=tool.deferred or None)}


def _content(part: Content) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    kind = "image" if part.is_image else "document"
    return {"type": kind, "mime_type": part.media_type, **present(data=part.data, uri=part.url)}


def _result(result: WireResult) -> Json:
    content: str | list[Json]
    if result.loaded:
        content = [declaration(tool) for tool in result.loaded]
    elif has_media(result.parts):
        content = [_content(part) for part in result.parts]
    else:
        content = text_of(result.parts, "\n")
    step = {"type": "function_result", "call_id": result.call.id, "name": result.call.name, "result": content}
    return {**step, "is_error": True} if result.is_error else step


def _call(call: WireCall, raw: Json) -> Json:
    if call.as_written:
        return {**raw, "id": call.id}
    return {**raw, "type": "function_call", "id": call.id, "name": call.name, "arguments": call.arguments}


def _assistant(turn: Assistant) -> list[Json]:
    if turn.raw is None:
        steps = [
            _call(part, {}) if isinstance(part, WireCall) else {"type": "model_output", "content": [_content(part)]}
            for part in turn.parts
        ]
    else:
        calls = iter(turn.calls)
        kept = [step for step in turn.raw if turn.own or not str(step.get("type")).startswith("tool_search")]
        steps = [_call(next(calls), step) if step.get("type") == "function_call" else step for step in kept]
        steps = [step for step in steps if without(step, "type") or step.get("type") != "thought"]
    if not turn.own and not any(step.get("signature") for step in steps):
        first = next((index for index, step in enumerate(steps) if step["type"] == "function_call"), None)
        if first is not None:
            steps[first] = {**steps[first], "signature": PLACEHOLDER_SIGNATURE}
    return steps
