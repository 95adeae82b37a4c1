"""Sub-agents. A child can use only what its parent offers or could find, and new tools that are handed to it."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import takewhile
from typing import Any, cast

from msgspec import structs

from toolshift.conversation.loop import results
from toolshift.conversation.loop.effects import Effects
from toolshift.conversation.loop.jobs import Job
from toolshift.conversation.loop.pending import child_log, continued, waiting_in
from toolshift.conversation.state.calls_made import NEVER_RAN, account_of
from toolshift.conversation.state.reply import Reply
from toolshift.conversation.state.session import Family, Session
from toolshift.conversation.state.settings import Options, laid_over
from toolshift.errors import ToolError, UnknownTool
from toolshift.messages import Call, last_answer
from toolshift.routing.routers import RouteLike, Router, as_router, router_from
from toolshift.tools.catalogue import Catalogue, flattened
from toolshift.tools.choices import is_pattern
from toolshift.tools.context import Context
from toolshift.tools.state import Selector
from toolshift.tools.tool import Tool
from toolshift_adapters.errors import ProviderError
from toolshift_adapters.jsons import without
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.transcript.events import (
    CallMarked,
    ChildCall,
    ChildPaused,
    Choice,
    Event,
    ModelTurn,
    SystemPrompt,
    ToolResult,
    ToolsChosen,
    ToolsHanded,
)
from toolshift_adapters.transcript.log import CallState, Log
from toolshift_adapters.transcript.values import Text, ToolCall, text_of

_HANDED_OVER = "You are now a helper working on this call. Do the task that follows, and reply with the result."
_ELSEWHERE = "This call is being handled elsewhere."
# These shape the parent's own replies, or are checked on the parent for the whole family.
_NOT_INHERITED = {"output": None, "tool_choice": "auto", "max_cost": None, "max_total_tokens": None, "allow": None}


class _Unfinished(ToolError):
    """A child has stopped short of an answer."""


def spawn(
    parent: Session,
    *,
    only: Iterable[Selector] | None = None,
    remove: Iterable[Selector] = (),
    route: RouteLike | None = None,
    fresh: bool = False,
    system: str | None = None,
    max_cost: Decimal | float | None = None,
    call_id: str | None = None,
) -> Session:
    parent.check_restored()
    selected = list(flattened(only or ()))
    names = [name for name in selected if isinstance(name, str)]
    handed = Catalogue.of({"offered": [tool for tool in selected if not isinstance(tool, str)]})
    known = [name for name in handed.tools if parent.tools.knows(name)]
    for name in parent.tools.patterns([*names, *known]):
        if not is_pattern(name) and not _parent_permits(parent, name):
            raise UnknownTool(
                f"Cannot give a child {name!r}: its parent does not offer it. Add it to the parent first."
            )
    scope = [Choice(pattern, "forbidden") for pattern in parent.tools.patterns([remove])]
    with parent.lock:
        shared = [] if fresh else list(parent.log.events)
        opening: list[Event] = (
            [ToolsChosen(tuple(parent.tools.choices.made))] if fresh else _closed_calls(parent, call_id)
        )
    if system is not None:
        opening.append(SystemPrompt(system))
    router = parent.router if route is None else as_router(route)
    log = Log([*shared, *opening], inherited=len(shared))
    if fresh:
        log.extend(parent.log.assignments.values())
    own = [name for name, tool in handed.tools.items() if not _is_parents(parent, tool)]
    own += [f"{name}.*" for name, it in handed.sources.items() if parent.tools.catalogue.sources.get(name) is not it]
    if own := [*log.handed, *own]:
        log.append(ToolsHanded(tuple(own)))
    options = {"max_cost": max_cost} | ({"strategy": "auto"} if fresh else {})
    child = _adopted(parent, log, len(shared), router, options)
    if only is not None:
        child.tools.only(*selected)
        scope = [Choice("*", "forbidden"), *(Choice(it, "permitted") for it in (*names, *handed.visibilities)), *scope]
    child.choose(scope)
    child.configure(router)
    if call_id is None:
        parent.family.children.add(child)
    return child


def for_handler(parent: Session, job: Job, **options: Any) -> Any:
    job.children.append(child := spawn(parent, call_id=job.call.id, **options))
    child.family.job = job
    return parent.family.wrap(child)


def delegate(parent: Session, table: ToolTable) -> Callable[..., str]:
    """The handler behind the `child` strategy: a fresh child that has the delegated tools declared."""

    def run(task: str, context: Context, **_: Any) -> str:
        names = [name for name, row in table.rows.items() if row.via == "child" and parent.tools.usable(name)]
        if not names:
            raise ToolError("No tools are delegated just now. Use your own.")
        child = context.child(only=names, fresh=True, system=parent.full_system_prompt())
        return _answer(child, task)

    return run


def _answer(child: Any, task: str | None = None) -> str:
    """The answer of a child that no handler looks after. One that stops short must not pass for finished."""
    reply: Reply = child.send(task)
    if reply.stop not in ("end", "pending"):
        raise _Unfinished(f"The helper did not finish ({reply.stop}). {reply.text}".rstrip())
    return reply.text if reply.stop == "end" else ""


def _outcome_of(parent: Session, child: Session) -> str:
    """The answer of a child that is not waiting, or what it had done when it stopped short."""
    log, history, shared = child.log, child.log.history, child.family.shared
    if history.is_answered() and history.latest_turn_at() >= shared and not history.left_out:
        return last_answer(history, shared)
    own = [it for it in log.calls.values() if it.call.id not in parent.log.calls]
    made = {it.call.id: (it.call, it.result) for it in own}
    made |= {it.call.id: (it.call, it.result) for it in log.events[shared:] if isinstance(it, ChildCall)}
    was_asked = history.task(shared) or history.left_out
    return f"A helper did not finish. {account_of(made.values())}".rstrip() if was_asked or made else ""


def pause(parent: Session, options: Options, job: Job) -> Effects[bool]:
    """Holds the job's call if any of its children waits for the caller. Their answers will be the call's result."""
    if not (waiting := [child for child in job.children if waiting_in(child.log)]):
        return False
    held = [it for it in parent.log.calls[job.call.id].children if it.answer is None]
    events, paused = [], {}
    for index, child in enumerate(job.children):
        shared = child.family.shared
        earlier = held[index] if held else ChildPaused(job.call.id, shared if child in waiting else 0, (), index=index)
        new = child.log.events[shared + len(earlier.events) :]
        if child in waiting:
            paused[earlier.index] = child
            events.append(continued(earlier, new))
            continue
        # Of a child that has finished, only the answer is needed, and how the calls ended that it had waited for.
        settled = list(takewhile(lambda event: not isinstance(event, ModelTurn), new)) if held else []
        answer = yield from results.of_child(options, job.call, earlier.index, _outcome_of(parent, child))
        events.append(structs.replace(continued(earlier, settled), answer=answer))
    parent.family.paused[job.call.id] = paused
    parent.record(*events)
    return True


def resuming(parent: Session, state: CallState) -> Job:
    """The job that lets a call's paused children go on. They take turns, since one may build on another."""
    held = state.children
    resumed = {it.index: _resumed(parent, it) for it in held if it.answer is None}

    def run() -> str:
        answers = {it.index: it.answer or "" for it in held}
        for index, child in resumed.items():
            try:
                answers[index] = _answer(parent.family.wrap(child))
            except (ProviderError, _Unfinished) as error:
                if not any(answers.values()):
                    raise
                # The other children's work stands, and the model could get it back only by repeating it.
                answers[index] = str(error) if isinstance(error, _Unfinished) else type(error).__name__
                raise ToolError("\n\n".join(filter(None, answers.values()))) from None
        return "\n\n".join(filter(None, answers.values()))

    job = Job(state.call, run, {}, None, list(resumed.values()))
    for child in job.children:
        child.family.job = job
    return job


def _resumed(parent: Session, paused: ChildPaused) -> Session:
    log = child_log(parent.log, paused)
    assert log.configured
    earlier = parent.family.paused.get(paused.call_id, {}).get(paused.index)
    if earlier or log.configured.route == parent.router.spec():
        router = (earlier or parent).router
    else:
        router = router_from(log.configured.route, parent.router.routes())
    # Defaults are not saved, and a fresh child has the default strategy whatever its parent's is.
    options = {"strategy": "auto", **without(log.configured.settings, "guards")}
    child = _adopted(parent, log, paused.shared, router, options, earlier)
    if not earlier:
        # Tools that were handed to the child are gone with its process. The parent's namesakes are no substitute.
        child.choose([Choice(name, "forbidden") for name in log.handed])
    return child


def release(parent: Session, state: CallState, job: Job | None) -> None:
    """For a call that ends. What its children were waiting to run never will, and is recorded as interrupted."""
    parent.family.paused.pop(state.call.id, None)
    logs = [child.log for child in job.children] if job else [child_log(parent.log, it) for it in state.children]
    for log in logs:
        left = _left_behind(parent.log, state.call.id, log)
        parent.record(*(made for made in left if made.call.id not in parent.log.child_calls))


def _left_behind(above: Log, call_id: str, log: Log) -> Iterator[ChildCall]:
    for state in list(log.calls.values()):
        if state.call.id in above.calls:
            continue
        if state.marks and "started" not in state.marks:
            yield _child_call(call_id, state.call, state.result or ToolResult(state.call.id, NEVER_RAN, "interrupted"))
        for paused in () if state.result else state.children:
            yield from _left_behind(log, state.call.id, child_log(log, paused))


def report(child: Session, start: int) -> int:
    """Logs with each ancestor the calls that have started or ended since position `start`. Gives the next position."""
    if (parent := child.family.parent) is None:
        return start
    job, events = child.family.job, child.log.events[start:]
    for event in events:
        if isinstance(event, ChildCall):
            made = child.log.child_calls[event.call.id]
        elif isinstance(event, ToolResult) or (isinstance(event, CallMarked) and event.mark == "started"):
            state = child.log.calls[event.call_id]
            made = _child_call(job.call.id if job else "", state.call, state.result)
        else:
            continue
        for ancestor in () if made.call.id in parent.log.calls else parent.lineage():
            known = ancestor.log.child_calls.get(made.call.id)
            # A grandchild reports for itself, so a child's copy of its call may be the older.
            if known is None or (known != made and not isinstance(event, ChildCall)):
                # While an ancestor has a request out, it could not store the event before the handler starts.
                ancestor.writer.deliver(made, directly=bool(ancestor.log.open_calls))
    return start + len(events)


def _child_call(parent_id: str, call: ToolCall, result: ToolResult | None) -> ChildCall:
    """Images and PDFs are left out, since every later opening of the parent would have to read them."""
    return ChildCall(parent_id, call, result and structs.replace(result, parts=(Text(text_of(result.parts, "\n")),)))


def calls_in(log: Log, parent_id: str | None) -> list[Call]:
    """A call that has no result when the call above it has ended was interrupted, perhaps by its worker's death."""
    ended, found = {call_id for call_id in log.calls if call_id not in log.open_calls}, []
    for made in list(log.child_calls.values()):
        call = Call.of(CallState(made.call, result=made.result))
        if not made.result and made.parent_id in ended:
            call = replace(call, status="interrupted")
        ended |= {call.id} if call.status != "pending" else set()
        found += [call] if parent_id in (None, made.parent_id) else []
    return found


def _adopted(
    parent: Session, log: Log, shared: int, router: Router, options: dict[str, Any], earlier: Session | None = None
) -> Session:
    tools = (earlier or parent).tools.copy()
    tools.forget_choices()

    def allow(tool: Tool) -> bool:
        own = not parent.tools.knows(tool.name) or _parent_permits(parent, tool.name) is not None
        return own and parent.tools.is_allowed(tool)

    inherited = cast(Options, {**parent.options, **_NOT_INHERITED, "allow": allow})
    child = Session(uuid.uuid4().hex, log, tools, router, laid_over(inherited, options))
    child.family = Family(parent, shared, paused=earlier.family.paused if earlier else {})
    return child


def _parent_permits(parent: Session, name: str) -> Tool | None:
    return parent.tools.usable(name) or parent.tools.usable(name, "searchable")


def _is_parents(parent: Session, tool: Tool) -> bool:
    theirs = _parent_permits(parent, tool.name)
    return theirs is not None and (theirs.handler, theirs.definition) == (tool.handler, tool.definition)


def _closed_calls(parent: Session, call_id: str | None) -> list[Event]:
    return [
        ToolResult(open_id, (Text(_HANDED_OVER if open_id == call_id else _ELSEWHERE),), "ok")
        for open_id in parent.log.open_calls
    ]
