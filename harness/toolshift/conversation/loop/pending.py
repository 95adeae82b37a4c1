"""Calls that wait for the caller, in this conversation or in a child that one of its calls is waiting for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from toolshift.conversation.loop.jobs import capped, content_of
from toolshift.conversation.state.session import Session
from toolshift.errors import UsageError
from toolshift.messages import Call, needs_of
from toolshift_adapters.transcript.events import CallMarked, ChildPaused, Event, ToolResult
from toolshift_adapters.transcript.log import CallState, Log
from toolshift_adapters.transcript.values import Text
from toolshift_capabilities import nearest

Decide = Callable[[CallState], Sequence[Event]]


def calls_of(session: Session) -> list[Call]:
    return waiting_in(session.log)


def waiting_in(log: Log) -> list[Call]:
    found: list[Call] = []
    for state in list(log.open_calls.values()):
        if state.child and "started" not in state.marks:
            found += waiting_in(child_log(log, state.child))
        elif needs_of(state):
            found.append(Call.of(state))
    return found


def child_log(parent: Log, paused: ChildPaused) -> Log:
    return Log([*parent.events[: paused.shared], *paused.events])


def approve(session: Session, call_id: str) -> None:
    def decide(state: CallState) -> Sequence[Event]:
        if "approved" in state.marks:
            return ()
        if state.result or needs_of(state) != "approval":
            raise _not_waiting("approve", state)
        return (CallMarked(call_id, "approved"),)

    _settle(session, call_id, decide)


def deny(session: Session, call_id: str, reason: str | None) -> None:
    def decide(state: CallState) -> Sequence[Event]:
        if state.result and state.result.status == "denied":
            return ()
        if state.result or "started" in state.marks or not state.marks:
            raise _not_waiting("deny", state)
        text = "The call was denied, and did not run."
        return (ToolResult(call_id, content_of(f"{text} Reason: {reason}") if reason else (Text(text),), "denied"),)

    _settle(session, call_id, decide)


def resolve(session: Session, call_id: str, value: Any, *, is_error: bool) -> None:
    parts = capped(content_of(value), session.options["max_result_chars"])
    result = ToolResult(call_id, parts, "error" if is_error else "ok")

    def decide(state: CallState) -> Sequence[Event]:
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
        return decide(log.calls[call_id])
    for state in reversed(log.calls.values()):
        events = _decided(child_log(log, state.child), call_id, decide) if state.child else None
        if state.child and events is not None:
            if events and (state.result or "started" in state.marks):
                raise _not_waiting("settle", state)
            return [replace(state.child, events=tuple(events), skipped=len(state.child.events))] if events else ()
    return None


def _not_waiting(verb: str, state: CallState) -> UsageError:
    if state.result:
        why = f"it has already ended as {state.result.status!r}"
    else:
        why = "it needs a result, so use resolve()" if needs_of(state) == "result" else "it is not waiting for you"
    return UsageError(f"Cannot {verb} the call {state.call.id} to {state.call.name}: {why}.")
