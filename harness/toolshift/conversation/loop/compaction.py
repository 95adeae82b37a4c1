"""Replaces old turns with a summary. Tools and instructions are events of their own, so they carry over."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from toolshift.arguments import expect
from toolshift.conversation.loop import budget, recovery
from toolshift.conversation.loop.effects import Effects, Save
from toolshift.conversation.loop.requests import answered
from toolshift.conversation.loop.window import Cut, choose_cut
from toolshift.conversation.state.reply import Reply
from toolshift.conversation.state.restore import new_session
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.errors import CallsPending
from toolshift_adapters.errors import ProviderError, ProviderUnavailable, RequestRejected
from toolshift_adapters.jsons import dumps, well_formed
from toolshift_adapters.transcript.events import (
    Compacted,
    CompactionAsked,
    Event,
    Excluded,
    ModelTurn,
    Spent,
    ToolResult,
    UserMessage,
)
from toolshift_adapters.transcript.history import History
from toolshift_adapters.transcript.values import Text, text_of

_REQUEST = (
    "Summarise this conversation so that the work can go on from the summary alone. Keep the user's goals and "
    "constraints, decisions, exact names and values that matter, what tools returned, and what is left to do. "
    "Call no tool, and reply with the summary only."
)
_ROOM_FOR_A_SUMMARY = 4_000
_EXCERPT_SIZES = (400_000, 100_000, 25_000, 6_000)


class NoSummary(ProviderUnavailable):
    """The model was reached, and refused to write a summary or did not finish it."""


def compact(session: Session, options: Options, instructions: str | None) -> Effects[Reply]:
    instructions = checked_instructions(instructions)
    session.check_restored()
    if session.log.open_calls:
        raise CallsPending("Cannot compact while calls are open. Settle them and call send() first.")
    has_overflowed = any(facts.get("too_large") for facts in recovery.failures(session.log, len(session.log)))
    cut = choose_cut(session.log.history, has_overflowed=has_overflowed)
    if cut is None:
        return Reply("", "end")
    try:
        return (yield from summarise(session, options, cut, "compact() was called.", instructions))
    except budget.BudgetSpent:
        return Reply("", "budget")


def ask_for(session: Session, instructions: str | None = None) -> None:
    """For a handler. The summary is made before the next request, wherever that is sent from."""
    asked = CompactionAsked(checked_instructions(instructions))
    with session.writing():
        session.record(asked)


def checked_instructions(instructions: str | None) -> str:
    expect("the instructions for a summary", instructions, str | None, "a string")
    return well_formed(instructions or "")


def summarise(
    session: Session, options: Options, cut: Cut, why: str, instructions: str = "", *, is_needed: bool = False
) -> Effects[Reply]:
    """The reply holds the summary, and the steps that it took.

    If the summary `is_needed`, one that is refused, rejected or cut short is asked for again from excerpts.
    """
    log, start = session.log, len(session.log)
    asked = log.compaction_asked.instructions if log.compaction_asked else ""
    request = "\n\n".join(filter(None, [_REQUEST, options["compact_instructions"], asked, instructions]))
    # A limit that suits the conversation's replies may be too short for a summary.
    room = options["max_tokens"] if (options["max_tokens"] or 0) >= _ROOM_FOR_A_SUMMARY else None
    quiet = cast(Options, {**options, "max_tokens": room, "output": None, "on_cache_break": "allow"})
    ahead = (Excluded(cut.unread, "unsent"),) if cut.unread else ()

    summary = None
    for asked_of, text in _requests(session, request, cut):
        try:
            summary = yield from _summary(session, asked_of, text, quiet, why, ahead if asked_of is session else ())
            break
        except ProviderError as error:
            if not (error.too_large or (is_needed and isinstance(error, NoSummary | RequestRejected))):
                raise
            failure = error
    if summary is None:
        raise failure
    task = cut.tasks[0] if cut.tasks else None
    session.record(Compacted(summary, cut.keep_from, task, cut.tasks[1:], cut.for_fallback))
    yield Save()
    spent = (event.step for event in log.events[start:] if isinstance(event, Spent))
    return Reply(summary, "end", steps=[step for step in spent if step.purpose == "compaction"])


def _requests(session: Session, request: str, cut: Cut) -> Iterator[tuple[Session, str]]:
    """The ways to ask, each smaller than the one before, as a session and the message to add to it.

    The first reads the history from the cache. The others are for a history that no longer fits.
    """
    yield session, request
    history = session.log.history
    earlier = f"Summary of what came before: {history.summary.summary}\n" if history.summary else ""
    lines = list(_lines(history, cut))
    scratch = new_session(session.id, session.router, None, None, {"clock": session.clock})
    for size in _EXCERPT_SIZES:
        each = max(200, size // len(lines))
        excerpts = "\n".join(_shortened(line, each) for line in lines)
        yield scratch, f"{_shortened(earlier, size)}{_shortened(excerpts, size)}\n\n{request}"


def _lines(history: History, cut: Cut) -> Iterator[str]:
    """A result goes with its call, though a message that is kept or may yet leave can stand between the two."""
    for entry in history.unsummarised():
        event, is_kept = entry.event, entry.at >= cut.keep_from
        if is_kept and isinstance(event, ModelTurn):
            return
        if isinstance(event, UserMessage) and not is_kept and entry.position not in cut.unread:
            yield f"user: {text_of(event.parts, ' ')}"
        elif isinstance(event, ModelTurn):
            calls = (f"[calls {call.name}({dumps(call.arguments)})]" for call in event.calls)
            yield " ".join(["assistant:", text_of(event.parts), *calls])
        elif isinstance(event, ToolResult) and event.call_id not in history.withheld:
            yield f"result: {text_of(event.parts, ' ')}"


def _shortened(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size // 2]} […] {text[-size // 2 :]}"


def _summary(
    session: Session, asked: Session, request: str, options: Options, why: str, ahead: tuple[Event, ...]
) -> Effects[str]:
    for tool_choice in ("auto", "none"):
        budget.check(session)
        with budget.reserving(asked):
            with asked.requesting():
                settings = cast(Options, {**options, "tool_choice": tool_choice})
                message = UserMessage((Text(request),))
                done = yield from answered(asked, message, settings, quiet=True, is_last=True, ahead=ahead)
            session.spend(replace(done.step, purpose="compaction", why=why, changes=()))
        if done.answer.stop == "end":
            return text_of(done.answer.parts)
        if done.answer.stop == "refusal":
            break
    raise NoSummary(
        f"Cannot compact: {done.attempt.route} gave no complete summary (it stopped with {done.answer.stop!r}). "
        "Nothing was replaced. Raise max_tokens, or try again.",
        route=done.attempt.route.model,
    )
