"""Starts a conversation from the first part of another's log. Events keep their positions, and so their ids."""

from collections.abc import Iterable
from dataclasses import replace

from msgspec import structs

from toolshift.conversation.state.calls_made import with_calls_made
from toolshift.conversation.state.restore import checked_id
from toolshift.conversation.state.session import Session
from toolshift.errors import UsageError
from toolshift.messages import Message, is_message, message_id
from toolshift_adapters.transcript import events as kinds
from toolshift_adapters.transcript.events import Baseline, Event, Forked, Instruction, ModelTurn, ToolResult
from toolshift_adapters.transcript.history import PLACEHOLDER, without_content
from toolshift_adapters.transcript.log import CALLER, Log, instruction_id
from toolshift_adapters.transcript.steps import total_cost
from toolshift_adapters.transcript.values import Text

_LEFT_OPEN = (Text("This call was left behind when the conversation was branched. It may or may not have run."),)
# These are the parent's costs, scores and unfinished work. A placeholder keeps the position of each.
_PARENTS_OWN = (
    kinds.Spent,
    kinds.Note,
    kinds.RefreshBegun,
    kinds.Received,
    kinds.CallMarked,
    kinds.ChildPaused,
    kinds.CompactionAsked,
)


def forked_session(parent: Session, before: Message | str | None, conversation_id: str | None) -> Session:
    if parent.family.parent:
        raise UsageError("Cannot fork a child, since the fork would escape its parent's limits. Make another child.")
    # Another worker may have removed a tool, even during a reply. That waits in the inbox until it is logged.
    parent.writer.look()
    with parent.lock:
        unlogged = parent.unlogged()
        tools, log = parent.tools.copy(), _forked_log(parent.log, before, unlogged)
        if before is None:
            if left_out := tuple(parent.log.history.left_out):
                # A fork counts only what has left in its own part of the log, and `send()` is to try these again.
                log.extend([*map(kinds.Included, left_out), kinds.Excluded(left_out, "unsent")])
            if parent.log.history.is_undelivered:
                # The same words get that answer in the fork too, so its calls are not made again.
                log.append(kinds.Delivery(lost=True))
            log.extend(map(kinds.Steered, parent.log.history.waiting.values()))
            log.extend(event for event in unlogged if isinstance(event, kinds.Steered))
    tools.forget_choices()
    session = Session(checked_id(conversation_id), log, tools, parent.router, parent.options)
    session.provided = {**parent.provided}
    session.lacks_tools, session.is_restored = parent.lacks_tools, parent.is_restored
    session.configure(parent.router)
    return session


def _position(log: Log, before: Message | str | None) -> int:
    if before is None:
        return len(log)
    wanted = before.id if isinstance(before, Message) else before
    for entry in reversed(log.history.entries):
        if is_message(entry.event) and message_id(entry.position, entry.event) == wanted:
            # A system prompt or a tool's rule goes into the fork anyway, so it keeps its place.
            return entry.at + 1 if _is_as_of_now(log, entry.event) else entry.at
    # An id still marks its place after the message has left the history, as a refused one does.
    for position in reversed(range(len(log))):
        event = log.history.message_at(position) or log.events[position]
        if is_message(event) and message_id(position, event) == wanted:
            return position
    raise UsageError(f"Cannot fork before {wanted!r:.80}: there is no such message. Give an id from `messages`.")


def _forked_log(parent: Log, before: Message | str | None, unlogged: list[Event]) -> Log:
    cut = _position(parent, before)
    left_out = parent.history.left_out if before is None else ()
    log = Log(map(_inherited, parent.history.copy_until(cut, left_out)))
    excluded = parent.history.excluded_from(cut)
    for call_id in list(log.open_calls):
        left_open = ToolResult(call_id, _LEFT_OPEN, "interrupted")
        log.append(parent.calls[call_id].result or with_calls_made(parent, left_open))
    later = [(at, event) for at, event in enumerate(parent.events[cut:], cut) if isinstance(event, ModelTurn)]
    asked = [(at, turn) for at, turn in later if turn.step.route != CALLER]
    usable = [position for route, position in log.baselines.items() if route != CALLER]
    sources: dict[int, int] = {}
    if asked and asked[0][0] == cut:
        # The turn stays without its content, as the record of a request whose prompt is cached.
        log.append(_inherited(without_content(asked.pop(0)[1])))
    elif asked and (first := asked[0][1].baseline) >= cut and log.compacted_at >= max(usable, default=-1):
        # A new baseline is needed anyway, and the tools and system prompt of the parent's are cached.
        opening = parent.events[cut:first]
        log.extend(it for it in opening if isinstance(it, kinds.ToolsChanged) or _is_as_of_now(parent, it))
        sources[len(log)] = cut = first
        log.append(parent.baseline_at(first))

    sources |= {position: position for position in log.cache.turns}
    opening_read_at = {position: parent.cache.read_at[source] for position, source in sources.items()}
    # Where entries end at markers, the parent renewed this one only with its next request.
    marked = (turn for _, turn in reversed(asked) if _has_markers(parent.baseline_at(turn.baseline)))
    next_read_at = {turn.baseline: turn.step.at for turn in marked}
    read_at = {position: next_read_at.get(position, opening_read_at[position]) for position in log.cache.turns}
    tokens = parent.spent_before.tokens + parent.spending.usage.total
    cost = total_cost([parent.spent_before.cost, parent.spending.cost])
    log.append(Forked(read_at, opening_read_at, later[0][1].step.at if later else None, tokens, cost))
    if excluded:
        log.append(kinds.Excluded(excluded, "unsent"))
    _add_present(log, parent, [*parent.events[cut:], *unlogged])
    return log


def _add_present(log: Log, parent: Log, events: Iterable[Event]) -> None:
    for event in events:
        if isinstance(event, Instruction) and event.withdrawn and instruction_id(event) not in log.instructions:
            continue
        if _is_as_of_now(parent, event):
            log.append(event)


def _inherited(event: Event) -> Event:
    if isinstance(event, ModelTurn):
        return structs.replace(event, step=replace(event.step, purpose="history"))
    if isinstance(event, kinds.Note) and event.kind in ("failure", "parent_failure"):
        # Reports count it for the parent alone, but a rejection that follows it is the second in a row here too.
        return kinds.Note("parent_failure", event.data)
    return PLACEHOLDER if isinstance(event, _PARENTS_OWN) else event


def _has_markers(baseline: Baseline) -> bool:
    return baseline.profile.cache in ("markers", "breakpoints")


def _is_as_of_now(parent: Log, event: Event) -> bool:
    """A fork has the parent's present tools, the rules that came with them, its system prompt and its arms."""
    if isinstance(event, Instruction):
        in_force = parent.instructions.get(instruction_id(event))
        return event.from_tool and in_force == (None if event.withdrawn else event.text)
    return isinstance(event, kinds.ToolsChosen | kinds.SystemPrompt | kinds.Assigned)
