"""Calls that wait for the caller, in this conversation or in a child that one of its calls is waiting for."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import structs

from toolshift.conversation.loop import results
from toolshift.conversation.loop.jobs import content_of
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import check_guards
from toolshift.errors import UsageError
from toolshift.messages import Call, needs_of, own_copy
from toolshift.tools.functions import BadArguments
from toolshift.tools.validation import problems_with
from toolshift_adapters import bridge
from toolshift_adapters.jsons import Json, dumps, parse_object, well_formed
from toolshift_adapters.transcript.events import CallEdited, CallMarked, ChildPaused, Event, ToolResult
from toolshift_adapters.transcript.log import CallState, Log
from toolshift_adapters.transcript.values import Text
from toolshift_capabilities import nearest

Decide = Callable[[Log, CallState], Sequence[Event]]


def calls_of(session: Session) -> list[Call]:
    return waiting_in(session.log)


def waiting_in(log: Log) -> list[Call]:
    return [call for state in list(log.open_calls.values()) for call in holding_up(log, state)]


def holding_up(log: Log, state: CallState) -> list[Call]:
    """The calls that the caller must settle before this open one can go on: itself, or those of its children."""
    if state.children and "started" not in state.marks:
        return [call for paused in state.children for call in waiting_in(child_log(log, paused))]
    return [Call.of(state)] if needs_of(state) else []


def child_log(parent: Log, paused: ChildPaused) -> Log:
    return Log([*parent.events[: paused.shared], *paused.events], inherited=paused.shared)


def continued(paused: ChildPaused, events: Sequence[Event]) -> ChildPaused:
    """The parent's event that adds `events` to a paused child's log."""
    return structs.replace(paused, events=tuple(events), skipped=len(paused.events))


def approve(session: Session, call_id: str, arguments: Mapping[str, Any] | None) -> None:
    edited = None if arguments is None else _as_json(arguments)

    def decide(log: Log, state: CallState) -> Sequence[Event]:
        edits = [] if edited is None or edited == state.call.arguments else [CallEdited(call_id, edited)]
        if "approved" in state.marks and not edits:
            return ()
        if state.result or needs_of(state) != "approval":
            raise _not_waiting("approve", state)
        if edits and (problems := _problems(session, log, state.call.name, edits[0].arguments)):
            raise UsageError(f"Cannot approve {state.call.name} with these arguments: {problems}. Fix them.")
        return (*edits, CallMarked(call_id, "approved"))

    _settle(session, call_id, decide)


def _problems(session: Session, log: Log, name: str, arguments: Json) -> str:
    """Where this worker has the tool, its function's types are checked as well as its schema."""
    problems = "; ".join(problems_with(arguments, log.offered[name].parameters))
    if not problems and log is session.log and (tool := session.tools.usable(name)):
        try:
            tool.checked(own_copy(arguments))
        except BadArguments as error:
            return str(error)
    return problems


def _as_json(arguments: Mapping[str, Any]) -> Json:
    with suppress(TypeError, ValueError):
        if (found := parse_object(dumps(well_formed({**arguments})))) is not None:
            return found
    raise UsageError("Cannot approve a call with these arguments. Give a dict of JSON values.")


def deny(session: Session, call_id: str, reason: str | None) -> None:
    def decide(log: Log, state: CallState) -> Sequence[Event]:
        if state.result and state.result.status == "denied":
            return ()
        if state.result or "started" in state.marks or not state.marks:
            raise _not_waiting("deny", state)
        text = "The call was denied, and did not run."
        return (ToolResult(call_id, content_of(f"{text} Reason: {reason}") if reason else (Text(text),), "denied"),)

    _settle(session, call_id, decide)


def resolve(session: Session, call_id: str, value: Any, *, is_error: bool) -> None:
    raw = ToolResult(call_id, content_of(value), "error" if is_error else "ok")
    found: list[CallState] = []

    def find(log: Log, state: CallState) -> Sequence[Event]:
        check_guards(session.options, "resolve a call", ["on_result"])
        found.append(state)
        return ()

    if session.options["on_result"]:
        # The hook runs between two writes, since it may be slow, or use the conversation from another thread.
        _settle(session, call_id, find)
        replacement = results.ask_hook(session.options, found[0], raw)
        replacement = bridge.wait_for(replacement) if inspect.isawaitable(replacement) else replacement
        raw = results.replaced(found[0], raw, replacement)
    result = results.cut(raw, session.options)

    def decide(log: Log, state: CallState) -> Sequence[Event]:
        check_guards(session.options, "resolve a call", ["on_result"])
        if state.result == result:
            return ()
        if state.result or "started" in state.marks or not state.marks:
            raise _not_waiting("resolve", state)
        return (result,)

    _settle(session, call_id, decide)


def _settle(session: Session, call_id: str, decide: Decide) -> None:
    with session.writing():
        events = _decided(session.log, call_id, decide)
        if events is not None:
            session.record(*events)
            return
    for child in list(session.family.children):
        if call_id in child.log.calls:
            _settle(child, call_id, decide)
            return
    waiting = [call.id for call in calls_of(session)]
    raise UsageError(
        f"There is no call {call_id!r:.80}.{nearest(str(call_id), waiting)} `pending` lists those that wait."
    )


def _decided(log: Log, call_id: str, decide: Decide) -> Sequence[Event] | None:
    if call_id in log.calls:
        return decide(log, log.calls[call_id])
    for state in reversed(list(log.calls.values())):
        for paused in state.children:
            if (events := _decided(child_log(log, paused), call_id, decide)) is not None:
                if events and (state.result or "started" in state.marks):
                    raise _not_waiting("settle", state)
                return [continued(paused, events)] if events else ()
    return None


def _not_waiting(verb: str, state: CallState) -> UsageError:
    if state.result:
        why = f"it has already ended as {state.result.status!r}"
    elif verb == "approve" and "approved" in state.marks:
        why = "it is already approved, with other arguments"
    else:
        why = "it needs a result, so use resolve()" if needs_of(state) == "result" else "it is not waiting for you"
    return UsageError(f"Cannot {verb} the call {state.call.id} to {state.call.name}: {why}.")
