"""Lowered items as Chat Completions messages."""

from collections.abc import Sequence

from toolshift_adapters.jsons import Json, dumps, present, without
from toolshift_adapters.lowering.items import Assistant, Item, Results, System, User, WireCall, WireResult, WireTool
from toolshift_adapters.lowering.placement import with_media_apart
from toolshift_adapters.transcript.values import Content, Text, text_of
from toolshift_capabilities import Profile

_OUTPUT_ONLY = ("annotations", "audio", "refusal", "function_call", "tool_calls", "channel", "executed_tools")


def encode_messages(items: list[Item], profile: Profile) -> list[Json]:
    messages: list[Json] = []
    for item in with_media_apart(items, alternating_roles=profile.alternating_roles):
        match item:
            case Assistant():
                messages.append(_assistant(item))
            case Results():
                messages += map(_result, item.results)
            case User():
                messages.append({"role": "user", "content": _user_content(item.parts)})
            case System():
                messages += ({"role": "system", "content": text} for text in item.texts)
                # Kimi refuses a message that has both tools and content.
                messages += [{"role": "system", "tools": list(map(declaration, item.added))}] if item.added else []
    return messages


def declaration(tool: WireTool) -> Json:
    plain = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    entry = tool.written or {"type": "function", "function": {**plain, "strict": True} if tool.strict else plain}
    deferral = {"defer_loading": True} if tool.deferred else {}
    return {**entry, "function": {**entry["function"], "name": tool.name, **deferral}}


def _result(result: WireResult) -> Json:
    references = [{"type": "tool_reference", "name": tool.name} for tool in result.loaded]
    return {"role": "tool", "tool_call_id": result.call.id, "content": references or text_of(result.parts, "\n")}


def _user_content(parts: Sequence[Content]) -> str | list[Json]:
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    return [_content(part) for part in parts]


def _content(part: Content) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.is_image:
        return {"type": "image_url", "image_url": {"url": part.link}}
    if part.url:
        return {"type": "text", "text": f"(A PDF that cannot be shown here: {part.url})"}
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": part.link}}


def _call(call: WireCall, raw: Json) -> Json:
    function = raw["function"] if call.as_written else {"name": call.name, "arguments": dumps(call.arguments)}
    return {**without(raw, "index", "custom"), "id": call.id, "type": "function", "function": function}


def _assistant(turn: Assistant) -> Json:
    raw = turn.raw[0] if turn.raw else {}
    written = raw.get("tool_calls") or [{}] * len(turn.calls)
    calls = [_call(call, original) for call, original in zip(turn.calls, written, strict=True)]
    extras = {key: value for key, value in without(raw, *_OUTPUT_ONLY).items() if value is not None}
    if not turn.thinking_valid:
        extras = {}
    content = _with_thinking(text_of(turn.parts), extras.get("content"))
    return {**extras, "role": "assistant", "content": content or None, **present(tool_calls=calls)}


def _with_thinking(text: str, written: object) -> str | list[Json]:
    """Mistral's thinking is among the parts of `content`, and goes back there."""
    parts = written if isinstance(written, list) else []
    thinking = [without(part, "closed") for part in parts if part.get("type") == "thinking"]
    return [*thinking, *([{"type": "text", "text": text}] if text else [])] if thinking else text
