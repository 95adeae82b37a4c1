"""Turns what a tool gave into the result that is logged. `on_result` sees it first, and nothing else does."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable
from typing import Any

from msgspec import structs

from toolshift.conversation.loop.effects import Await, Effects
from toolshift.conversation.loop.jobs import content_of
from toolshift.conversation.state.settings import Options
from toolshift.errors import ToolError, warn
from toolshift.messages import Call
from toolshift.text import counted
from toolshift_adapters import bridge
from toolshift_adapters.transcript.events import ToolResult
from toolshift_adapters.transcript.log import CallState
from toolshift_adapters.transcript.values import Content, Media, Text, ToolCall, text_of

logger = logging.getLogger("toolshift")


def ask_hook(options: Options, state: CallState, raw: ToolResult) -> Any:
    """What `on_result` gives, which may be awaitable."""
    hook = options["on_result"]
    return hook(Call.of(CallState(state.call, result=raw, error=state.error))) if hook else None


def replaced(state: CallState, raw: ToolResult, replacement: Any) -> ToolResult:
    if replacement is None:
        return raw
    # `[text, *call.media]` must mean the same when there are no media, so a list of strings is not taken for JSON.
    is_parts = isinstance(replacement, list | tuple) and all(isinstance(it, str | Media) for it in replacement)
    parts = tuple(
        part for it in (replacement if is_parts and replacement else [replacement]) for part in content_of(it)
    )
    media = _media_in(raw.parts)
    if parts == (Text(text_of(raw.parts, "\n")), *media):
        return raw
    if media and not is_parts and not _media_in(parts):
        # An image may show what the hook has removed from the text, so it is not kept unasked.
        attachments = counted(len(media), "attachment")
        parts += (Text(f"[Withheld: {attachments}.]"),)
        warn(
            f"The model does not get {attachments} of {state.call.name}, since on_result returned only text. "
            "Return [text, *call.media] to pass attachments on, or [text] to drop them."
        )
    return ToolResult(raw.call_id, parts, raw.status)


def _media_in(parts: tuple[Content, ...]) -> list[Media]:
    return [part for part in parts if isinstance(part, Media)]


def cut(result: ToolResult, options: Options) -> ToolResult:
    """Keeps `max_result_chars` of the text. Half are from its end, where a log has its verdict."""
    limit = options["max_result_chars"]
    texts = [part.text for part in result.parts if isinstance(part, Text)]
    if sum(map(len, texts)) <= limit:
        return result
    text, at_end = "\n".join(texts), limit // 2
    note = f"[Cut off: {len(text) - limit:,} of {len(text):,} characters are left out here. Ask for less at a time.]"
    kept = f"{text[: limit - at_end]}\n{note}\n{text[len(text) - at_end :]}"
    return ToolResult(result.call_id, (Text(kept), *_media_in(result.parts)), result.status)


def of_import(
    options: Options, loop: asyncio.AbstractEventLoop | None, state: CallState, raw: ToolResult
) -> ToolResult:
    """An async hook runs on `loop`. A failure reaches the caller, who still has the history and can try again."""
    try:
        value = ask_hook(options, state, raw)
        if inspect.isawaitable(value):
            value = bridge.wait_on(loop, _value_of(value), None)
    except ToolError as error:
        return _withheld(raw, str(error))
    return cut(replaced(state, raw, value), options)


def of_handler(options: Options, state: CallState, raw: ToolResult) -> Effects[ToolResult]:
    return cut((yield from _redacted(options, state, raw)), options)


def of_child(options: Options, call: ToolCall, index: int, answer: str) -> Effects[str]:
    """A child's answer that must be saved now, and becomes a part of the call's result later."""
    # It has an id of its own, so that a hook that stores results by id does not overwrite it with the whole.
    part = structs.replace(call, id=f"{call.id}_{index}")
    result = yield from _redacted(options, CallState(part), ToolResult(part.id, (Text(answer),), "ok"))
    return text_of(result.parts, "\n")


def _redacted(options: Options, state: CallState, raw: ToolResult) -> Effects[ToolResult]:
    """If the hook raises, the result is withheld, and the model is told not to repeat the call."""
    try:
        value = ask_hook(options, state, raw)
        if inspect.isawaitable(value):
            value = yield from _awaited(value)
        return replaced(state, raw, value)
    except ToolError as error:
        text = str(error)
    except Exception as error:
        # The exception's text may quote the result.
        logger.warning("on_result raised %s, so the result of %s is withheld.", type(error).__name__, state.call.name)
        state.error, text = error, ""
    return _withheld(raw, text)


def _withheld(raw: ToolResult, text: str) -> ToolResult:
    return ToolResult(raw.call_id, content_of(text or "The call ran, but its result is withheld."), "error")


async def _value_of(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _awaited(awaitable: Awaitable[Any]) -> Effects[Any]:
    values = []

    async def wait() -> None:
        values.append(await awaitable)

    waiting = wait()
    try:
        yield Await(waiting)
    finally:
        # Python warns of a coroutine that is dropped before it has started.
        for it in filter(inspect.iscoroutine, (waiting, awaitable)):
            if inspect.getcoroutinestate(it) == inspect.CORO_CREATED:
                it.close()
    return values[0]
