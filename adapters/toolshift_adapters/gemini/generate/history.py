"""Lowered items as generateContent contents."""

from toolshift_adapters.gemini.common import PLACEHOLDER_SIGNATURE
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.items import Assistant, Item, Results, User, WireCall, WireResult
from toolshift_adapters.lowering.placement import with_media_apart
from toolshift_adapters.transcript.values import Content, Text, text_of


def encode_messages(items: list[Item]) -> list[Json]:
    contents: list[Json] = []
    for item in with_media_apart(items):
        match item:
            case Assistant():
                contents.append({"role": "model", "parts": _assistant(item)})
            case Results():
                contents.append({"role": "user", "parts": [_result(result) for result in item.results]})
            case User():
                contents.append({"role": "user", "parts": [_content(part) for part in item.parts]})
    return contents


def _content(part: Content) -> Json:
    if isinstance(part, Text):
        return {"text": part.text}
    if part.url:
        return {"fileData": {"mimeType": part.media_type, "fileUri": part.url}}
    return {"inlineData": {"mimeType": part.media_type, "data": part.data}}


def _identified(call: WireCall) -> Json:
    return {} if call.anonymous else {"id": call.id}


def _result(result: WireResult) -> Json:
    # The result goes as text, since Gemini refuses a structured response with a `$ref` key anywhere in it.
    response = {"error" if result.is_error else "output": text_of(result.parts, "\n")}
    return {"functionResponse": {**_identified(result.call), "name": result.call.name, "response": response}}


def _call(call: WireCall, raw: Json) -> Json:
    written = raw["functionCall"] if call.as_written else {"name": call.name, "args": call.arguments}
    return {**raw, "functionCall": {**written, **_identified(call)}}


def _assistant(turn: Assistant) -> list[Json]:
    if turn.raw is None:
        parts = [_call(part, {}) if isinstance(part, WireCall) else _content(part) for part in turn.parts]
    else:
        calls = iter(turn.calls)
        parts = [_call(next(calls), part) if "functionCall" in part else part for part in turn.raw]
        parts = [part for part in parts if part not in ({}, {"text": ""})]
    first = next((index for index, part in enumerate(parts) if "functionCall" in part), None)
    if first is not None and not turn.own:
        parts[first] = {"thoughtSignature": PLACEHOLDER_SIGNATURE, **parts[first]}
    return parts
