"""Replaces old turns with a summary. Tools and instructions are events of their own, so they carry over."""

from dataclasses import replace
from typing import cast

from toolshift.arguments import expect
from toolshift.conversation.loop import budget, recovery
from toolshift.conversation.loop.effects import Effects, Save
from toolshift.conversation.loop.requests import answered
from toolshift.conversation.state.reply import Reply
from toolshift.conversation.state.restore import new_session
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.errors import CallsPending
from toolshift.messages import messages_of
from toolshift_adapters.errors import ContextOverflow, ProviderUnavailable, RequestRejected
from toolshift_adapters.jsons import dumps, well_formed
from toolshift_adapters.transcript.events import Compacted, Event, ModelTurn, Retracted, Spent, UserMessage
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.values import Text, text_of

_REQUEST = (
    "Summarise this conversation so that the work can go on from the summary alone. Keep the user's goals and "
    "constraints, decisions, exact names and values that matter, what tools returned, and what is left to do. "
    "Call no tool, and reply with the summary only."
)
_ROOM_FOR_A_SUMMARY = 4_000
_LEAST_GROWTH = 1.25
_LARGEST_KEPT_SHARE = 1 / 3
_EXCERPT_SIZES = (400_000, 100_000, 25_000, 6_000)


def is_due(log: Log, threshold: int | None) -> bool:
    if threshold is None or log.last_turn is None or log.last_turn.step.context.total < threshold:
        return False
    # Where tools and system alone pass the threshold, compacting on every turn would gain nothing.
    turns = _turns_after(log, log.compacted_at)
    return bool(turns) and turns[-1][1].step.context.total >= _LEAST_GROWTH * turns[0][1].step.context.prompt


def compact(session: Session, options: Options, instructions: str | None) -> Effects[Reply]:
    expect("the instructions for a summary", instructions, str | None, "a string")
    request = f"{_REQUEST}\n\n{well_formed(instructions or '')}".rstrip()
    log, start = session.log, len(session.log)
    session.check_restored()
    if log.open_calls:
        raise CallsPending("Cannot compact while calls are open. Settle them and call send() first.")
    try:
        summary = (yield from summarise(session, options, request)) if _turns_after(log, log.compacted_at) else ""
    except budget.BudgetSpent:
        return Reply("", "budget")
    return Reply(summary, "end", steps=[event.step for event in log.events[start:] if isinstance(event, Spent)])


def summarise(session: Session, options: Options, request: str = _REQUEST) -> Effects[str]:
    log = session.log
    keep_from = _cut(log)
    # A limit that suits the conversation's replies may be too short for a summary.
    room = options["max_tokens"] if (options["max_tokens"] or 0) >= _ROOM_FOR_A_SUMMARY else None
    quiet = cast(Options, {**options, "max_tokens": room, "output": None, "on_cache_break": "allow"})
    try:
        summary = yield from _summary(session, session, request, quiet)
    except ContextOverflow:
        summary, keep_from = (yield from _summary_of_excerpts(session, request, quiet)), len(log)
    except RequestRejected as error:
        if not (suspects := recovery.suspects(log, error)):
            raise
        # They stay out of the summary. The next turn finds out which of them the provider will take.
        summary = yield from _summary(session, session, request, quiet, *recovery.withdrawal(log, suspects))
        keep_from = min(keep_from, suspects[0])
    keep_from = min(keep_from, _regenerated_at(log))
    session.record(Compacted(summary, keep_from, _task(log, keep_from)))
    yield Save()
    return summary


def _summary(session: Session, asked: Session, request: str, options: Options, *ahead: Event) -> Effects[str]:
    """Asked as one more message, so that the history is read from the cache."""
    for tool_choice in ("auto", "none"):
        with budget.reserving(asked):
            with asked.requesting():
                settings = cast(Options, {**options, "tool_choice": tool_choice})
                done = yield from answered(asked, UserMessage((Text(request),)), settings, quiet=True, ahead=ahead)
            session.spend(replace(done.step, purpose="compaction"))
        if done.answer.stop == "end":
            return text_of(done.answer.parts)
    raise ProviderUnavailable(
        f"Cannot compact: {done.attempt.route} gave no complete summary (it stopped with {done.answer.stop!r}). "
        "Nothing was replaced. Raise max_tokens, or try again.",
        route=done.attempt.route.model,
    )


def _summary_of_excerpts(session: Session, request: str, options: Options) -> Effects[str]:
    """For a history that no longer fits: the start of each message, shorter each time until it does."""
    lines = []
    for message in messages_of(session.log):
        lines.append(f"{message.role}: {message.text}")
        lines += (f"tool {call.name}({dumps(call.arguments)}): {call.result}" for call in message.calls)
    scratch = new_session(session.id, session.router, None, None, {"clock": session.clock})
    for size in _EXCERPT_SIZES:
        each = max(200, size // len(lines))
        excerpts = "\n".join(line[:each] for line in lines)
        if len(excerpts) > size:
            excerpts = f"{excerpts[: size // 4]}\n[…]\n{excerpts[-size * 3 // 4 :]}"
        try:
            return (yield from _summary(session, scratch, f"{excerpts}\n\n{request}", options))
        except ContextOverflow:
            if size == _EXCERPT_SIZES[-1]:
                raise
    raise AssertionError("unreachable")


def _turns_after(log: Log, position: int) -> list[tuple[int, ModelTurn]]:
    later = enumerate(log.events[position + 1 :], position + 1)
    return [(at, event) for at, event in later if isinstance(event, ModelTurn)]


def _task(log: Log, keep_from: int) -> int | None:
    """The position of the message that the model has yet to finish answering, if the summary would stand for it."""
    task = recovery.latest_task(log)
    if task is None or task.position >= keep_from or (task.turns and task.turns[-1].stop in ("end", "refusal")):
        return None
    return task.position


def _regenerated_at(log: Log) -> int:
    """Where the answer that is being regenerated is, or else the end. No summary sees it, and it may come back."""
    for event in reversed(log.events):
        if isinstance(event, Retracted) and not event.undone:
            return min(event.turns)
        if isinstance(event, Retracted) or (isinstance(event, ModelTurn) and recovery.has_content(event)):
            break
    return len(log)


def _cut(log: Log) -> int:
    """The latest exchange is kept word for word if it is small. A tool loop under way keeps its last turn."""
    turns = _turns_after(log, log.compacted_at)
    last_at, last = turns[-1]
    asked_at = task.position if (task := recovery.latest_task(log)) else 0
    if asked_at > last_at:
        return asked_at
    earlier = [turn for at, turn in turns if at < asked_at]
    if (
        earlier
        and last.step.context.total - earlier[-1].step.context.total <= _LARGEST_KEPT_SHARE * last.step.context.total
    ):
        return asked_at
    return last_at if last.calls else len(log)
