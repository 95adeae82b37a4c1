"""Lowered items as Messages API messages."""

from dataclasses import replace

from toolshift_adapters.anthropic import hosting
from toolshift_adapters.jsons import Json, present, without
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
from toolshift_adapters.transcript.values import Content, Text, has_media, text_of

THINKING = ("thinking", "redacted_thinking")
_FAILED = "The call failed."


def encode_messages(items: list[Item]) -> list[Json]:
    messages: list[Json] = []
    for item in items:
        match item:
            case Assistant():
                if content := _assistant(item):
                    messages.append({"role": "assistant", "content": content})
            case Results():
                messages.append({"role": "user", "content": [*map(_result, item.results)]})
            case User():
                if messages and messages[-1]["role"] == "user":
                    messages[-1]["content"] += map(_content, item.parts)
                else:
                    messages.append({"role": "user", "content": [*map(_content, item.parts)]})
            case EffortChange():
                messages.append({"role": "system", "content": [], "output_config": {"effort": item.level}})
            case System():
                messages.append({"role": "system", "content": _system(item)})
    return messages


def declaration(tool: WireTool) -> Json:
    if tool.provided:
        return hosting.entry(tool.provided)
    if tool.written:
        return {**tool.written, "name": tool.name, **present(defer_loading=tool.deferred or None)}
    optional = present(description=tool.description, strict=tool.strict or None, defer_loading=tool.deferred or None)
    return {"name": tool.name, **optional, "input_schema": tool.parameters}


def unanswered_server_calls(blocks: tuple[Json, ...]) -> set[str]:
    calls = {block["id"] for block in blocks if str(block.get("type")).endswith("_tool_use")}
    return calls - {block.get("tool_use_id") for block in blocks}


def _content(part: Content) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    inline = {"type": "base64", "media_type": part.media_type, "data": part.data}
    source = {"type": "url", "url": part.url} if part.url else inline
    if part.is_image:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, **({"citations": {"enabled": True}} if part.citations else {})}


def _result(result: WireResult) -> Json:
    content: str | list[Json]
    if result.is_error and has_media(result.parts):
        # Claude takes only text under `is_error`, so a result with attachments tells of its failure in words.
        result = replace(result, parts=(Text(_FAILED), *result.parts), is_error=False)
    if result.loaded:
        content = [{"type": "tool_reference", "tool_name": tool.name} for tool in result.loaded]
    elif has_media(result.parts):
        content = [_content(part) for part in result.parts]
    else:
        content = text_of(result.parts, "\n") or _FAILED
    block = {"type": "tool_result", "tool_use_id": result.call.id, "content": content}
    if result.call.form:
        block["toolset_name"] = result.call.name
    return {**block, "is_error": True} if result.is_error else block


def _system(section: System) -> list[Json]:
    return [
        *({"type": "text", "text": text} for text in section.texts),
        *({"type": "tool_removal", "tool": _reference(tool)} for tool in section.removed),
        *({"type": "tool_addition", "tool": _reference(tool)} for tool in section.referenced),
        *({"type": "tool_addition", "tool": _definition(tool)} for tool in section.added),
    ]


def _definition(tool: WireTool) -> Json:
    # The definition's own marker is dropped, since it would take one of the four places in every later request.
    return {"type": "tool_definition", "definition": without(declaration(tool), "cache_control")}


def _reference(tool: WireTool) -> Json:
    if tool.member:
        return {"type": "mcp_tool_reference", "server_name": tool.name, "name": tool.member}
    if tool.provided and tool.provided.is_server:
        return {"type": "mcp_toolset_reference", "server_name": tool.name}
    return {"type": "tool_reference", "name": tool.name}


def _call(call: WireCall) -> Json:
    if call.form:
        member = {"name": call.arguments["action"], "input": without(call.arguments, "action")}
        return {"type": "tool_use", "id": call.id, **member, "toolset_name": call.name}
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}


def _assistant(turn: Assistant) -> list[Json]:
    if turn.raw is None:
        return [_call(part) if isinstance(part, WireCall) else _content(part) for part in turn.parts]
    calls = iter(turn.calls)
    abandoned = unanswered_server_calls(turn.raw) if turn.abandoned else set()
    blocks: list[Json] = []
    follows_dropped = False
    for block in turn.raw:
        kind, kept = block.get("type"), len(blocks)
        if kind == "tool_use":
            call = next(calls)
            blocks.append({**block, "id": call.id} if call.as_written else _call(call))
        elif kind == "text":
            # Citations are dropped under another baseline, since the server results that they point to are dropped too.
            if block["text"].strip() or (block["text"] and turn.own and len(turn.raw) > 1):
                blocks.append(block if turn.own else without(block, "citations"))
        elif kind in THINKING:
            # Thinking is dropped if dropping a block would put it next to other thinking, since Claude refuses that.
            joins = follows_dropped and blocks and blocks[-1].get("type") in THINKING
            if turn.thinking_valid and (block.get("signature") or block.get("data")) and not joins:
                blocks.append(block)
        elif turn.own and block.get("id") not in abandoned:
            blocks.append(block)
        follows_dropped = len(blocks) == kept
    while blocks and blocks[-1].get("type") in THINKING:
        blocks.pop()
    return blocks
