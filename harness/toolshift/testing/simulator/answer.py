"""Turns a scripted turn into what a model would emit, given only what the request showed it."""

import re
from dataclasses import dataclass, replace
from typing import Any

from .model_context import ModelContext
from .prompt import CHARS_PER_TOKEN, THINKING_TOKENS, compact, digest, estimate_tokens
from .script import Part, ScriptError, Search, Turn, Unknown, Use
from .view import VisibleTool, find_tool


@dataclass
class Call:
    """`text` is the arguments as written. If it is not whole JSON, `broken` is set and `arguments` is empty."""

    id: str
    tool: VisibleTool
    arguments: dict[str, Any]
    text: str
    result: str = ""
    wait: bool = False
    broken: bool = False

    @property
    def hosted(self) -> bool:
        return self.tool.kind in ("server", "mcp")


@dataclass
class SearchResult:
    id: str
    query: str
    tools: list[VisibleTool]
    error: str | None = None


Emitted = str | Call | SearchResult | Unknown


@dataclass
class Answer:
    id: str
    parts: list[Emitted]
    thinking: str | None
    redacted: bool
    stop: str | None
    continuation: str | None = None

    @property
    def calls(self) -> list[Call]:
        return [part for part in self.parts if isinstance(part, Call)]

    @property
    def awaits_client(self) -> bool:
        return any(not call.hosted for call in self.calls)

    @property
    def searches(self) -> int:
        return sum(isinstance(part, SearchResult) for part in self.parts)

    @property
    def thinking_tokens(self) -> int:
        return 0 if self.thinking is None else THINKING_TOKENS + estimate_tokens(self.thinking)

    @property
    def output_tokens(self) -> int:
        return self.thinking_tokens + sum(map(tokens_of, self.parts))


def answer_for(turn: Turn, context: ModelContext, seed: str, *, thinks: bool, limit: int | None) -> Answer:
    parts = [_emit(part, context, digest(f"{seed}/{index}")) for index, part in enumerate(turn.parts) if part != ""]
    if isinstance(turn.thinking, str):
        thinking: str | None = turn.thinking
    else:
        thinking = "" if turn.redacted or (turn.thinking is None and thinks and parts) else None
    answer = Answer(digest(seed), parts, thinking, turn.redacted, turn.stop)
    if limit is not None and sum(map(tokens_of, parts)) > limit:
        _truncate(answer, limit)
    elif turn.stop == "max_tokens" and parts and isinstance(last := parts[-1], Call) and not last.broken:
        parts[-1] = _cut(last, len(last.text) // 2)
    return answer


def _emit(part: Part, context: ModelContext, id: str) -> Emitted:
    if isinstance(part, Use):
        return _call(part, context, id)
    if not isinstance(part, Search):
        return part
    if context.hosted_search is None:
        raise ScriptError(f"The script searches for {part.query!r}, but the request declares no hosted tool search.")
    try:
        return SearchResult(id, part.query, context.search(part.query, part.limit))
    except re.error as error:
        return SearchResult(id, part.query, [], str(error))


def _call(use: Use, context: ModelContext, id: str) -> Call:
    tools = context.callable()
    arguments = dict(use.arguments or {})
    tool = context.offered.get(use.name, VisibleTool(use.name)) if use.force else find_tool(tools, use.name)
    if tool is None:
        raise ScriptError(
            f"The script calls {use.name!r}, but {context.why_not(use.name)}. "
            f"The model can call: {', '.join(tools) or 'nothing'}. Pass force=True for a model that disobeys."
        )
    if context.grammar and tool.name not in context.grammar:
        # The server's grammar lets the model write no other names.
        tool = VisibleTool(next(iter(context.grammar)))
    if tool.via == "delegate":
        tool, arguments = tools["delegate"], {"task": f"Call {tool.name} with {compact(arguments)}."}
    elif tool.via == "call_tool":
        dispatcher = tools["call_tool"]
        as_text = dispatcher.parameters.get("properties", {}).get("arguments", {}).get("type") in ("string", "STRING")
        tool, arguments = dispatcher, {"name": tool.name, "arguments": compact(arguments) if as_text else arguments}
    if use.raw is not None:
        return Call(id, tool, {}, use.raw, broken=True)
    return Call(id, tool, arguments, compact(arguments), use.result, use.wait)


def tokens_of(part: Emitted) -> int:
    if isinstance(part, Call):
        return estimate_tokens(part.tool.name + part.text)
    if isinstance(part, SearchResult):
        return estimate_tokens(part.query)
    return estimate_tokens(part) if isinstance(part, str) else 0


def _cut(call: Call, length: int) -> Call:
    return replace(call, arguments={}, text=call.text[: min(length, len(call.text) - 1)], broken=True)


def _truncate(answer: Answer, room: int) -> None:
    kept: list[Emitted] = []
    for part in answer.parts:
        if tokens_of(part) > room:
            if room and isinstance(part, str):
                kept.append(part[: room * CHARS_PER_TOKEN])
            elif room and isinstance(part, Call):
                kept.append(_cut(part, room * CHARS_PER_TOKEN))
            break
        kept.append(part)
        room -= tokens_of(part)
    answer.parts, answer.stop = kept, "max_tokens"
    if not kept:
        answer.thinking = None
