"""Logs turns that a caller brought, and that we never saw being made. The gateway and `from_messages` both use it."""

import hashlib
from collections.abc import Callable, Iterable
from decimal import Decimal

from msgspec import structs
from pydantic_core import to_json

from toolshift_adapters.inbound.values import ClientTurn, Gap
from toolshift_adapters.lowering.notices import RESULT_MISSING
from toolshift_adapters.transcript.events import Baseline, ModelTurn, ToolResult
from toolshift_adapters.transcript.log import CALLER, CallState, Log
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.transcript.values import ModelPart, Text, ToolCall, Usage, text_of
from toolshift_capabilities import Api, Profile

Screen = Callable[[CallState, ToolResult], ToolResult]
"""Gives what to log in place of a call's result."""

_NO_WORDS = Text("(no text)")


def log_turn(log: Log, turn: ClientTurn, api: Api, at: float) -> None:
    if CALLER not in log.baselines:
        log.append(Baseline(CALLER, CALLER, api, Profile()))
    parts: list[ModelPart] = [
        structs.replace(part, id=f"call_{hashlib.sha256(to_json((len(log), index, part.wire_id))).hexdigest()[:24]}")
        if isinstance(part, ToolCall)
        else part
        for index, part in enumerate(turn.parts)
    ]
    step = Step(CALLER, Usage(), Decimal(0), 0, at, purpose="history")
    log.append(ModelTurn(with_words(parts), (), log.baselines[CALLER], "calls" if turn.calls else "end", step))


def log_results(log: Log, turn: ClientTurn, gap: Gap, screen: Screen = lambda _, result: result) -> list[int]:
    """Closes the open calls, which are those of `turn`. Gives the indexes of the gap's results that have no call."""
    answers = turn.result_indexes(gap)
    for call_id, answer in zip(list(log.open_calls), answers, strict=True):
        if answer is None:
            log.append(ToolResult(call_id, (Text(RESULT_MISSING),), "interrupted"))
        else:
            result = gap.results[answer]
            given = ToolResult(call_id, result.parts, "error" if result.is_error else "ok")
            log.append(screen(log.calls[call_id], given))
    return sorted(set(range(len(gap.results))).difference(answers))


def with_words(parts: Iterable[ModelPart]) -> tuple[ModelPart, ...]:
    """Lowering leaves out a turn with neither text nor calls, but the caller's history has it."""
    kept = tuple(parts)
    return kept if text_of(kept).strip() or any(isinstance(part, ToolCall) for part in kept) else (*kept, _NO_WORDS)
