"""The check that only offered tools run. A conversation and the gateway both put each call through it."""

from collections.abc import Callable

from toolshift_adapters.jsons import Json, without
from toolshift_adapters.lowering import notices
from toolshift_adapters.lowering.references import rewrite
from toolshift_adapters.transcript.events import ToolResult
from toolshift_adapters.transcript.values import Definition, Status, Text, ToolCall


class CallStopped(Exception):
    """The call does not run, and the model gets `text` as its result."""

    def __init__(self, status: Status, text: str) -> None:
        self.status, self.text = status, text

    def result(self, call: ToolCall) -> ToolResult:
        return ToolResult(call.id, (Text(self.text),), self.status)


def check_offered(
    call: ToolCall, shown: Definition | None, current: Definition | None, available: Callable[[], list[str]]
) -> None:
    """`shown` is the tool as the model was told of it, and `current` as it is offered at this moment."""
    if call.fault:
        raise CallStopped(call.fault, call.problem)
    if current is None or shown is None or (shown.provided and shown.provided.on_server):
        # A hidden tool gets the same answer as one that does not exist.
        raise CallStopped("refused", notices.not_available(call.name, available()))
    if not _takes_same_calls(current, shown):
        text = f"{call.name} was redefined after this call, and did not run. Use its new definition."
        raise CallStopped("refused", text)


def invalid(call: ToolCall, problems: str) -> CallStopped:
    return CallStopped("invalid", notices.invalid_arguments(call.name, problems))


def _takes_same_calls(new: Definition, old: Definition) -> bool:
    """Whether two definitions differ in nothing but their wording."""
    if new.provided != old.provided:
        return False
    return new.parameters == old.parameters or _without_wording(new.parameters) == _without_wording(old.parameters)


def _without_wording(schema: Json) -> object:
    return rewrite(schema, lambda node: without(node, "description", "title", "examples", "$comment"))
