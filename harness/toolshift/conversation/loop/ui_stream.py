"""A reply's events in the UI message stream protocol of the Vercel AI SDK, which its `useChat` reads."""

import logging
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing
from typing import Any, assert_never, overload

from toolshift.conversation.loop.streaming import StreamEvent
from toolshift.conversation.state.reply import Reply
from toolshift.messages import Call
from toolshift_adapters.jsons import dumps
from toolshift_capabilities import ToolshiftError

logger = logging.getLogger("toolshift")

_FINISH_REASONS = {"end": "stop", "pending": "tool-calls", "max_tokens": "length", "refusal": "content-filter"}
_END = "data: [DONE]\n\n"


@overload
def ui_message_stream(events: Generator[StreamEvent]) -> Generator[str]: ...
@overload
def ui_message_stream(events: AsyncGenerator[StreamEvent]) -> AsyncGenerator[str]: ...
def ui_message_stream(events: Generator[StreamEvent] | AsyncGenerator[StreamEvent]) -> Any:
    """Server-sent events for the body of a response, from `chat.stream()` or `chat.astream()`."""
    writer = _Writer()

    def lines(events: Generator[StreamEvent]) -> Generator[str]:
        with closing(events):
            try:
                for event in events:
                    yield from writer.write(event)
            except ToolshiftError as error:
                yield from writer.fail(error)

    async def alines(events: AsyncGenerator[StreamEvent]) -> AsyncGenerator[str]:
        async with aclosing(events):
            try:
                async for event in events:
                    for line in writer.write(event):
                        yield line
            except ToolshiftError as error:
                for line in writer.fail(error):
                    yield line

    return alines(events) if isinstance(events, AsyncGenerator) else lines(events)


def _line(kind: str, **fields: Any) -> str:
    return f"data: {dumps({'type': kind, **fields})}\n\n"


class _Writer:
    def __init__(self) -> None:
        self._has_started = self._has_step = self._is_answering = False
        self._part, self._parts = "", 0
        """The kind of text that is open, and the count that gives it its id."""
        self._shown: set[str] = set()
        self._open: dict[str, bool] = {}
        """The calls that have no outcome yet, and whether each is whole."""

    def write(self, event: StreamEvent) -> Iterator[str]:
        if not self._has_started:
            self._has_started = True
            yield _line("start")
        part = {"text": "text", "thinking": "reasoning"}.get(event.type, "")
        if self._part and part != self._part:
            yield _line(f"{self._part}-end", id=str(self._parts))
        if (part or event.type in ("arguments", "step")) and not self._is_answering:
            yield from [_line("finish-step")] * self._has_step + [_line("start-step")]
            self._has_step = self._is_answering = True
        if part and part != self._part:
            self._parts += 1
            yield _line(f"{part}-start", id=str(self._parts))
        self._part = part
        match event.type:
            case "text" | "thinking":
                yield _line(f"{part}-delta", id=str(self._parts), delta=event.text)
            case "arguments" | "call" | "result" | "settled" | "child":
                yield from self._call(event, {})
            case "step":
                self._is_answering = False
            case "steered":
                yield _line("data-steered", data={"text": event.delta})
            case "restart":
                yield _line("data-restart", data={})
            case "compacting" | "compacted":
                yield _line("data-compaction", data={"done": event.type == "compacted"}, transient=True)
            case "done":
                assert event.reply
                yield from self._finish(event.reply)
            case "tools_changed":
                pass
            case _:
                assert_never(event.type)

    def fail(self, error: ToolshiftError) -> Iterator[str]:
        # An error's text can name routes and databases, which a browser has no need of.
        logger.error("A streamed reply failed. %s", error)
        yield from self._close_calls()
        yield from (_line("error", errorText=type(error).__name__), _END)

    def _call(self, event: StreamEvent, origin: dict[str, Any]) -> Iterator[str]:
        """A child's calls are shown as the parent's are, and the rest of its events are left out."""
        if event.event:
            yield from self._call(event.event, {"toolMetadata": {"parentCallId": event.call and event.call.id}})
        elif (call := event.call) and event.type == "arguments":
            if call.id not in self._open:
                self._open[call.id] = False
                yield _line("tool-input-start", toolCallId=call.id, toolName=call.name, **origin)
            yield _line("tool-input-delta", toolCallId=call.id, inputTextDelta=event.delta)
        elif call:
            yield from self._state(call, origin)

    def _state(self, call: Call, origin: dict[str, Any]) -> Iterator[str]:
        if call.id not in self._shown or call.needs == "result":
            self._shown.add(call.id)
            self._open[call.id] = True
            # `useChat` passes a call to the page's `onToolCall` unless it is marked as run by the server.
            fields = {"input": call.arguments, "providerExecuted": call.needs != "result", **origin}
            yield _line("tool-input-available", toolCallId=call.id, toolName=call.name, **fields)
        if call.needs == "approval":
            yield _line("tool-approval-request", toolCallId=call.id, approvalId=call.id)
        elif call.status == "ok":
            yield _line("tool-output-available", toolCallId=call.id, output=call.result)
        elif call.status == "denied":
            yield _line("tool-output-denied", toolCallId=call.id)
        elif call.status != "pending":
            yield _line("tool-output-error", toolCallId=call.id, errorText=call.result)
        if call.needs or call.status != "pending":
            self._open.pop(call.id, None)

    def _finish(self, reply: Reply) -> Iterator[str]:
        for call in (*(it for it in reply.calls if it.id in self._open and not it.needs), *reply.pending):
            yield from self._state(call, {})
        yield from self._close_calls(keeps_whole=bool(reply.pending))
        yield from [_line("finish-step")] * self._has_step
        reason = _FINISH_REASONS.get(reply.stop, "other")
        yield from (_line("abort") if reply.stop == "cancelled" else _line("finish", finishReason=reason), _END)

    def _close_calls(self, *, keeps_whole: bool = False) -> Iterator[str]:
        """A call that waits for its child's approval is still under way when the stream ends."""
        for call_id, is_whole in self._open.items():
            if not (is_whole and keeps_whole):
                yield _line("tool-output-error", toolCallId=call_id, errorText="The call was interrupted.")
