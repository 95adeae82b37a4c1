"""Lowered items as Responses input items."""

from toolshift_adapters.jsons import Json, dumps, present, without
from toolshift_adapters.lowering.items import (
    Assistant,
    EffortChange,
    Item,
    Results,
    System,
    User,
    WireCall,
    WireResult,
    WireTool,
)
from toolshift_adapters.openai.responses import hosting
from toolshift_adapters.transcript.values import Content, Text, has_media, text_of
from toolshift_capabilities import Profile

_IMAGES_FOLLOW = "(What you generated above, for your reference. The user has not sent this.)"


def encode_messages(items: list[Item], profile: Profile) -> list[Json]:
    encoded: list[Json] = []
    for item in _with_images_shown(items):
        match item:
            case Assistant():
                encoded += _assistant(item, profile)
            case Results():
                encoded += map(_result, item.results)
            case User():
                encoded.append({"role": "user", "content": [_content(part) for part in item.parts]})
            case EffortChange():
                encoded.append({"type": "configuration_update", "reasoning": {"effort": item.level}})
            case System():
                encoded += map(developer, item.texts)
                if item.added:
                    encoded.append(additional_tools(item.added))
    return encoded


def _with_images_shown(items: list[Item]) -> list[Item]:
    """Repeats each generated image as user input, since the API takes one back only from a stored response."""
    shown: list[Item] = []
    waiting: list[Item] = []
    for item in items:
        if not isinstance(item, Results):
            shown += waiting
            waiting = []
        shown.append(item)
        if isinstance(item, Assistant) and (images := hosting.images_in(item.raw or ())):
            waiting = [User((Text(_IMAGES_FOLLOW), *images))]
    return shown + waiting


def developer(text: str) -> Json:
    return {"role": "developer", "content": [{"type": "input_text", "text": text}]}


def additional_tools(tools: tuple[WireTool, ...]) -> Json:
    return {"type": "additional_tools", "role": "developer", "tools": [declaration(tool) for tool in tools]}


def declaration(tool: WireTool) -> Json:
    if tool.written:
        return {**tool.written, "name": tool.name}
    if tool.provided:
        return hosting.entry(tool.provided)
    fields = {"description": tool.description, "parameters": tool.parameters}
    if tool.loader:
        return {"type": "tool_search", "execution": "client", **fields}
    # `strict` is always sent, since without it the server may make every optional argument required.
    function = {"type": "function", "name": tool.name, **fields, "strict": tool.strict}
    return {**function, "defer_loading": True} if tool.deferred else function


def is_call(item: Json) -> bool:
    kind = item.get("type")
    searches = kind == "tool_search_call" and item.get("execution") == "client"
    return kind == "function_call" or searches or bool(hosting.client_form(item))


def _content(part: Content) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.is_image:
        return {"type": "input_image", "image_url": part.link, "detail": "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": "document.pdf", "file_data": part.link}


def _result(result: WireResult) -> Json:
    if result.call.form:
        return hosting.result_item(result)
    if result.call.loads:
        fields = {"execution": "client", "call_id": result.call.id, "status": "completed"}
        return {"type": "tool_search_output", **fields, "tools": [declaration(tool) for tool in result.loaded]}
    output = [_content(part) for part in result.parts] if has_media(result.parts) else text_of(result.parts, "\n")
    return {"type": "function_call_output", "call_id": result.call.id, "output": output}


def _call(call: WireCall, profile: Profile) -> Json:
    if call.form:
        return hosting.call_item(call)
    if call.loads:
        fields = {"execution": "client", "call_id": call.id, "status": "completed"}
        return {"type": "tool_search_call", **fields, "arguments": call.arguments}
    item = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": dumps(call.arguments)}
    return {**item, "namespace": call.name} if profile.call_namespaces and not call.top_level else item


def _message(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def _assistant(turn: Assistant, profile: Profile) -> list[Json]:
    if turn.raw is None:
        return [_call(part, profile) if isinstance(part, WireCall) else _message(part.text) for part in turn.parts]
    calls = iter(turn.calls)
    items: list[Json] = []
    # The API takes a reasoning item and the next item only together. Without the first, the second loses its id.
    intact = all(item.get("encrypted_content") for item in turn.raw if item.get("type") == "reasoning") and (
        turn.own or not any(str(item.get("type")).startswith(("tool_search", "mcp_")) for item in turn.raw)
    )
    intact = intact and not any(item.get("type") == hosting.IMAGE_CALL for item in turn.raw)
    for item in turn.raw:
        kept = without(item, "created_by") if intact else without(item, "created_by", "id")
        if is_call(item):
            call = next(calls)
            if call.as_written:
                items.append({**kept, "call_id": call.id})
            else:
                rewritten = _call(call, profile)
                # The item's id is kept only if its type is unchanged, since an id belongs to one type of item.
                items.append({**present(id=kept.get("id") if rewritten["type"] == item["type"] else None), **rewritten})
        elif intact or item.get("type") == "message":
            items.append(kept)
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    return items
