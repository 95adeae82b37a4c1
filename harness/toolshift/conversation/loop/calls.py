"""Settles a turn's calls. This is where only what is offered runs."""

import inspect
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import cast

from pydantic import ValidationError

from toolshift.conversation.loop import children, compaction, pending, results
from toolshift.conversation.loop.effects import RECEIVE, Await, Effects, Save, Start, Wait
from toolshift.conversation.loop.jobs import Job, content_of
from toolshift.conversation.loop.streaming import StreamEvent
from toolshift.conversation.state.calls_made import NEVER_RAN, with_calls_made
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.errors import Denied
from toolshift.limits import MAX_PARALLEL_HANDLERS
from toolshift.messages import Call, own_copy
from toolshift.planning.call_checks import CallStopped, check_offered, invalid
from toolshift.tools.context import Context
from toolshift.tools.functions import BadArguments
from toolshift.tools.tool import Tool
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering import notices
from toolshift_adapters.lowering.calls import is_own_call
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.secrets import redact_text, secrets_in
from toolshift_adapters.transcript.events import CallMarked, Event, ToolResult
from toolshift_adapters.transcript.log import CallState, Log
from toolshift_adapters.transcript.values import Status, Text, ToolCall
from toolshift_capabilities import ConfigError

_CUT_SHORT = (Text("The call was interrupted. It may or may not have taken effect."),)


def settle(session: Session, options: Options, table: ToolTable | None = None) -> Effects[None]:
    """Runs what may run, and holds what waits for the caller. `table` is given for a turn that has just come in."""
    log = session.log
    if table is None:
        interrupt(session)
    elif table.search:
        _offer_found(session, table)
    waiting = deque(state for state in log.open_calls.values() if not pending.holding_up(log, state))
    running: set[Job] = set()
    try:
        for state in waiting if table else ():
            yield StreamEvent("call", call=Call.of(state))
        while waiting or running:
            if waiting and len(running) < MAX_PARALLEL_HANDLERS:
                state = waiting.popleft()
                job = yield from _admit(session, options, state, table)
                if job:
                    job.is_private = options["on_result"] is not None
                    session.record(CallMarked(job.call.id, "started"))
                    yield Save()
                    running.add(job)
                    yield Start(job, alone=len(running) == 1 and not waiting)
                    continue
            else:
                job = yield Wait()
                assert job
                running.remove(job)
                state = log.calls[job.call.id]
                yield from _finish(session, options, job)
            yield Save()
            if state.result:
                yield StreamEvent("result", call=Call.of(state))
    finally:
        for job in running:
            if job.outcome:
                # Nothing can be awaited any more, so a result that needs an async `on_result` is dropped.
                next(_finish(session, options, job), None)
            if job.call.id in log.open_calls and "started" in log.calls[job.call.id].marks:
                _end(session, ToolResult(job.call.id, _CUT_SHORT, "interrupted"), job)
        interrupt(session)


def interrupt(session: Session, *, stopped: bool = False) -> None:
    """Closes each call that a crash or a cancellation left behind. None is ever run again.

    If the caller has `stopped` the reply, so are the approved calls, which would otherwise run unseen in the next.
    """
    for event in list(_interruptions(session.log, stopped)):
        if isinstance(event, ToolResult):
            _end(session, event)
        else:
            session.record(event)


def _interruptions(log: Log, stopped: bool) -> Iterator[Event]:
    for state in list(log.open_calls.values()):
        if "started" in state.marks:
            yield ToolResult(state.call.id, _CUT_SHORT, "interrupted")
        elif not (state.marks or state.children) or (stopped and not pending.holding_up(log, state)):
            yield ToolResult(state.call.id, _CUT_SHORT if state.children else NEVER_RAN, "interrupted")
        elif stopped:
            for paused in state.children:
                if events := list(_interruptions(pending.child_log(log, paused), stopped)):
                    yield pending.continued(paused, events)


def _offer_found(session: Session, table: ToolTable) -> None:
    """What the provider's search has loaded is offered from here on, as if ours had found it."""
    turn = session.log.last_turn
    assert turn
    names = [table.real_names.get(name, "") for name in table.dialect.hosting.found(turn.raw)]
    names += [call.name for call in turn.calls if call.name in table.rows and table.rows[call.name].via == "found"]
    if found := [name for name in dict.fromkeys(names) if session.tools.usable(name, "searchable")]:
        session.tools.add(*found)


def _admit(session: Session, options: Options, state: CallState, table: ToolTable | None) -> Effects[Job | None]:
    call = state.call
    yield RECEIVE
    if state.result:
        return None
    if state.children:
        if session.tools.usable(call.name) or call.name not in session.log.offered:
            # The second is toolshift's own `delegate`, whose child has only tools of the parent's.
            return children.resuming(session, state)
        _close(session, state, "refused", f"{call.name} is no longer available, and was stopped partway through.")
        return None
    try:
        stopped = None
        try:
            tool, arguments = _checked(session, call, table)
        except CallStopped as error:
            stopped = error
        if (table or "edited" in state.marks) and options["on_call"]:
            seen = Call(
                call.id, call.name, own_copy(call.arguments), *((stopped.text, stopped.status) if stopped else ())
            )
            verdict = options["on_call"](seen)
            if inspect.isawaitable(verdict):
                yield Await(verdict)
            if not stopped:
                # The hook may have taken a while, or changed the tools.
                yield RECEIVE
                tool, arguments = _checked(session, call, table)
        if stopped:
            raise stopped
    except CallStopped as error:
        _close(session, state, error.status, error.text)
        return None
    except Denied as error:
        _close(session, state, "denied", str(error) or "The call was denied.")
        return None

    if "approved" not in state.marks and tool.needs_approval(arguments):
        session.record(CallMarked(call.id, "needs_approval"))
        return None
    if tool.handler is None:
        session.record(CallMarked(call.id, "needs_result"))
        return None
    job = Job(call, tool.handler, arguments, tool.timeout or options["tool_timeout"])
    child = partial(children.for_handler, session, job)
    instruct = partial(session.instruct, from_tool=True)
    context = Context(session.toolset, options["deps"], call.id, child, instruct, partial(compaction.ask_for, session))
    job.arguments = tool.with_context(arguments, context)
    return job


def _checked(session: Session, call: ToolCall, table: ToolTable | None) -> tuple[Tool, Json]:
    if table and is_own_call(table, call) and not call.fault:
        tool: Tool | None = _own_tool(session, call, table)
    else:
        tool, shown = session.tools.usable(call.name), session.log.offered
        check_offered(
            call,
            shown.get(call.name),
            tool.definition if tool else None,
            lambda: [name for name in session.tools.offered if name in shown],
        )
    assert tool
    try:
        return tool, tool.checked(own_copy(call.arguments))
    except BadArguments as error:
        if not isinstance(error.__cause__, ValidationError | None):
            session.log.calls[call.id].error = cast(Exception, error.__cause__)
        raise invalid(call, str(error)) from error


def _own_tool(session: Session, call: ToolCall, table: ToolTable) -> Tool:
    wire = table.own_tools[call.wire_name]
    if call.wire_name == notices.DELEGATE:
        return Tool(wire.name, wire.description, wire.parameters, children.delegate(session, table))
    names = [row.wire.name for name, row in table.rows.items() if session.tools.usable(name)]
    return Tool(wire.name, wire.description, wire.parameters, lambda **_: names)


def _finish(session: Session, options: Options, job: Job) -> Effects[None]:
    assert job.outcome
    status, parts = job.outcome
    if error := job.error:
        session.log.calls[job.call.id].error = error
        if options["error_details"]:
            parts = content_of(f"{type(error).__name__}: {redact_text(str(error), _known_secrets(session))}")
    if status != "ok" or not (yield from children.pause(session, options, job)):
        raw = ToolResult(job.call.id, parts, status)
        _end(session, (yield from results.of_handler(options, session.log.calls[job.call.id], raw)), job)


def _known_secrets(session: Session) -> Iterator[str]:
    yield from secrets_in(dict(os.environ))
    yield from (value for name, value in os.environ.items() if name.upper().endswith("_KEY"))
    for route in session.router.routes():
        with suppress(ConfigError):
            yield from route.secrets


def _close(session: Session, state: CallState, status: Status, text: str) -> None:
    _end(session, ToolResult(state.call.id, (Text(text),), status))


def _end(session: Session, result: ToolResult, job: Job | None = None) -> None:
    children.release(session, session.log.calls[result.call_id], job)
    session.record(with_calls_made(session.log, result))
