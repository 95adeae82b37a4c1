"""Tells a parent's model which calls its children have made, where it gets no answer from them."""

from collections import Counter
from collections.abc import Iterable

from msgspec import structs

from toolshift_adapters.transcript.events import ToolResult
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.values import Text, ToolCall

NEVER_RAN = (Text("The call was interrupted before it ran."),)


def with_calls_made(log: Log, result: ToolResult) -> ToolResult:
    """A call that has failed looks safe to repeat, so the model is told what its children had done by then."""
    if result.status == "ok" or not log.child_calls:
        return result
    above, made = {result.call_id}, []
    for child_call in log.child_calls.values():
        if child_call.parent_id in above:
            above.add(child_call.call.id)
            made.append((child_call.call, child_call.result))
    return structs.replace(result, parts=(*result.parts, Text(account_of(made)))) if made else result


def account_of(made: Iterable[tuple[ToolCall, ToolResult | None]]) -> str:
    """It has no arguments or results, since a child may be there to keep those from the parent's model."""
    counts = Counter(f"{call.name} ({_ending_of(result)})" for call, result in made)
    calls = [name if count == 1 else f"{name} {count} times" for name, count in counts.items()]
    return f"Calls by helpers so far: {', '.join(calls)}. Any that ran may have taken effect." if calls else ""


def _ending_of(result: ToolResult | None) -> str:
    if result is None:
        return "interrupted"
    return "never ran" if result.parts == NEVER_RAN else result.status
