"""What a call returns, as content that every provider accepts."""

import base64
import json
import re
from typing import Any

from mcp import types

from toolshift_adapters.jsons import Json, dumps
from toolshift_adapters.transcript.values import Media

# An attachment that a provider refuses would stay in the history, and fail every later request.
MAX_IMAGE_BYTES = 3_750_000
MAX_ATTACHED_BYTES = 10_000_000
MAX_ATTACHMENTS = 20

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}
_READ_FOR_LIMITS = 2_000
_RATE_LIMIT = re.compile(
    r"too many requests|\brate[ _-]?limited\b|\brate[ _-]?limits?[ _](?:has been |was )?(?:exceeded|reached|hit|error)"
    r"|\b(?:exceeded|hit|reached) (?:\w+ ){0,3}rate limit",
    re.IGNORECASE,
)
_WAIT = re.compile(r"(?:retry|try again)[ _-](?:after|in)\W{0,3}(\d{1,6}(?:\.\d+)?) ?(ms|milli|m|h)?", re.IGNORECASE)
_UNITS = {"": 1, "ms": 0.001, "milli": 0.001, "m": 60, "h": 3_600}


def content_of(result: types.CallToolResult) -> list[str | Media]:
    parts: list[str | Media] = []
    attached: list[int] = []
    files: list[str] = []
    for block in result.content:
        item = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(item, types.TextContent | types.TextResourceContents):
            parts.append(item.text)
        elif isinstance(item, types.ResourceLink):
            parts.append(" ".join(filter(None, [f"[Resource {item.name}: {item.uri}]", item.description])))
        else:
            data = item.blob if isinstance(item, types.BlobResourceContents) else item.data
            files.append(data)
            parts.append(_attachment(data, item.mime_type or "unknown", attached))
    structured = result.structured_content
    if structured is not None and not _is_repeated(structured, [it for it in parts if isinstance(it, str)]):
        parts.append(_without_files(dumps(structured), files))
    return parts


def _without_files(text: str, files: list[str]) -> str:
    """Servers repeat a file's base64 in their structured content, where it would be billed as text."""
    for data in filter(None, files[:MAX_ATTACHMENTS]):
        text = text.replace(dumps(data)[1:], '[file]"')
    return text


def is_rate_limit(error: str, arguments: Json) -> bool:
    """Whether the error reports a rate limit.

    It does not count if the arguments hold such words too. An error may quote them, and one caller could then have the
    server withdrawn for everyone.
    """
    return bool(_RATE_LIMIT.search(error[:_READ_FOR_LIMITS])) and not _RATE_LIMIT.search(dumps(arguments))


def seconds_asked(error: str) -> float | None:
    found = _WAIT.search(error[:_READ_FOR_LIMITS])
    return float(found[1]) * _UNITS[(found[2] or "").lower()] if found else None


def _attachment(data: str, claimed_type: str, attached: list[int]) -> str | Media:
    try:
        content = base64.b64decode(data)
    except ValueError:
        return f"[Left out: {claimed_type:.80} data that is not valid base64.]"
    kind = next((kind for kind, signature in _SIGNATURES.items() if signature.match(content)), None)
    if kind is None and claimed_type.startswith(("text/", "application/json")):
        return content.decode(errors="replace")
    what = f"{len(content):,} bytes of {kind or claimed_type:.80}"
    if kind is None:
        return f"[Left out: {what}. Only PNG, JPEG, GIF, WebP and PDF can be shown.]"
    room = MAX_ATTACHED_BYTES - sum(attached) if len(attached) < MAX_ATTACHMENTS else 0
    if len(content) > (min(room, MAX_IMAGE_BYTES) if kind.startswith("image/") else room):
        return f"[Left out: {what}, which is more than can be shown. Ask for fewer or smaller ones.]"
    attached.append(len(content))
    return Media.from_bytes(content, kind)


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """Whether the text blocks already hold the structured content: whole, unwrapped, or one item to a block."""
    inner = next(iter(structured.values())) if isinstance(structured, dict) and len(structured) == 1 else structured
    parsed = [_parsed(text) for text in texts]
    return any(form in ([structured], [inner], inner) for form in (texts, parsed))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
