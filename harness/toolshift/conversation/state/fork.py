"""Starts a conversation from the first part of another's log. Events keep their positions, and so their ids."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain

from msgspec import structs

from toolshift.conversation.state.restore import checked_id
from toolshift.conversation.state.session import Session
from toolshift.errors import ConversationBusy, UsageError
from toolshift.messages import History, Message, MessageEvent, history_of, message_id
from toolshift_adapters.transcript import events as kinds
from toolshift_adapters.transcript.events import Baseline, Event, Forked, Instruction, ModelTurn, Note, ToolResult
from toolshift_adapters.transcript.log import CALLER, Log, instruction_id
from toolshift_adapters.transcript.values import Text

_LEFT_OPEN = (Text("This call was left behind when the conversation was branched. It may or may not have run."),)
_PLACEHOLDER = Note("copied", {})
# These are the parent's costs, scores and unfinished work. A placeholder keeps the position of each.
_PARENTS_OWN = (
    *(kinds.Spent, kinds.Note, kinds.RefreshBegun, kinds.Unsent, kinds.Delivery, kinds.Received),
    *(kinds.CallMarked, kinds.ChildPaused, kinds.Retracted),
)


def forked_session(parent: Session, before: Message | str | None, conversation_id: str | None) -> Session:
    if parent.family.parent:
        raise UsageError("Cannot fork a child, since the fork would escape its parent's limits. Make another child.")
    # Another worker may have removed a tool, even during a reply. That waits in the inbox until it is logged.
    known, inbox = parent.writer.stored, parent.writer.journal.inbox() if parent.writer.journal else {}
    with suppress(ConversationBusy):
        parent.writer.add_without_lease(list)
    with parent.lock:
        unlogged = parent.unlogged()
        taken = {it.number for it in (*parent.log.events[known:], *unlogged) if isinstance(it, kinds.Received)}
        unlogged += (event for number, event in inbox.items() if number not in taken)
        tools, log = parent.tools.copy(), _forked_log(parent.log, before, unlogged)
        if before is None:
            log.extend(map(kinds.Steered, parent.log.steering.values()))
            log.extend(event for event in unlogged if isinstance(event, kinds.Steered))
    tools.forget_choices()
    session = Session(checked_id(conversation_id), log, tools, parent.router, parent.options)
    session.provided, session.lacks_tools, session.is_restored = (
        {**parent.provided},
        parent.lacks_tools,
        parent.is_restored,
    )
    session.configure(parent.router)
    return session


def _position(log: Log, history: History, before: Message | str | None) -> int:
    if before is None:
        return len(log)
    wanted = before.id if isinstance(before, Message) else before
    # An id still marks its place after the message has left the history, as a refused one does.
    for position in chain(reversed(history.messages), reversed(range(len(log)))):
        if isinstance(event := log.events[position], MessageEvent) and message_id(position, event) == wanted:
            # A system prompt or a tool's rule goes into the fork anyway, so it keeps its place.
            return position + _is_as_of_now(log, event)
    raise UsageError(f"Cannot fork before {wanted!r:.80}: there is no such message. Give an id from `messages`.")


def _forked_log(parent: Log, before: Message | str | None, unlogged: list[Event]) -> Log:
    history = history_of(parent)
    cut = _position(parent, history, before)
    # A withdrawal that is copied needs its messages, or it would reach back to earlier ones.
    copied = max((at for at, it in enumerate(parent.events[:cut]) if it == kinds.Withdrawn("messages")), default=0)
    withdrawn = (at for at, it in enumerate(parent.events[:copied]) if isinstance(it, kinds.UserMessage))
    kept = {*history.messages, *history.first_logged.values(), *withdrawn}
    log = Log(_inherited(event, is_kept=at in kept) for at, event in enumerate(parent.events[:cut]))
    if log.steering:
        # These words were withdrawn, or entered the history only after the cut.
        log = Log(_PLACEHOLDER if at in log.steering else event for at, event in enumerate(log.events))
    log.extend([parent.calls[it].result or ToolResult(it, _LEFT_OPEN, "interrupted") for it in log.open_calls])
    later = [(at, event) for at, event in enumerate(parent.events[cut:], cut) if isinstance(event, ModelTurn)]
    asked = [(at, turn) for at, turn in later if turn.step.route != CALLER]
    usable = [position for route, position in log.baselines.items() if route != CALLER]
    sources: dict[int, int] = {}
    if asked and asked[0][0] == cut:
        # The turn stays without its content, as the record of a request whose prompt is cached.
        log.append(_inherited(asked.pop(0)[1], is_kept=False))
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
    log.append(Forked(read_at, opening_read_at, later[0][1].step.at if later else None))
    log.extend(event for event in (*parent.events[cut:], *unlogged) if _is_as_of_now(parent, event))
    return log


def _inherited(event: Event, *, is_kept: bool) -> Event:
    if not isinstance(event, ModelTurn):
        is_left_out = isinstance(event, _PARENTS_OWN) or (isinstance(event, kinds.UserMessage) and not is_kept)
        return _PLACEHOLDER if is_left_out else event
    turn = structs.replace(event, step=replace(event.step, purpose="history"))
    return turn if is_kept else structs.replace(turn, parts=(), raw=(), stop="empty", waiting=False, state={})


def _has_markers(baseline: Baseline) -> bool:
    return baseline.profile.cache in ("markers", "breakpoints")


def _is_as_of_now(parent: Log, event: Event) -> bool:
    """A fork has the parent's present tools, the rules that came with them, its system prompt and its arms."""
    if isinstance(event, Instruction):
        return event.from_tool and parent.instructions.get(instruction_id(event)) == event.text
    return isinstance(event, kinds.ToolsChosen | kinds.SystemPrompt | kinds.Assigned)
