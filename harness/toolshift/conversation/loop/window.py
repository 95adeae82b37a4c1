"""Says when the prompt is to be summarised, and what is then kept word for word."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.planning import verdict
from toolshift.planning.attempt import Attempt, room_for_reply
from toolshift.planning.compaction import is_cheaper
from toolshift_adapters.jsons import encoded
from toolshift_adapters.lowering.preamble import CHARACTERS_PER_TOKEN
from toolshift_adapters.transcript.events import Excluded, Instruction, ModelTurn, ToolResult, UserMessage
from toolshift_adapters.transcript.history import Entry, History, has_content
from toolshift_adapters.transcript.values import Media, Text, ToolCall

# Where tools and system alone pass a threshold, compacting on every turn would gain nothing.
_LEAST_GROWTH = 1.25
_LARGEST_KEPT_SHARE = 1 / 3
_ROOM_FOR_STEERED_WORDS = 1_000
_TOKENS_PER_ATTACHMENT = 1_500


class Cut(NamedTuple):
    """What a summary is to stand for."""

    keep_from: int
    tasks: tuple[int, ...]
    """Where the messages entered that the model is working on, and that are kept from ahead of `keep_from`."""
    unread: tuple[int, ...]
    """What is kept, and left out of the request for the summary, since it may not fit, or may yet be regenerated."""
    for_fallback: bool = False
    """Only a fallback's window calls for it."""


@dataclass
class CompactionDue(Exception):
    why: str
    cut: Cut
    is_needed: bool
    """The request may not fit without the summary."""


class Watch:
    """Looks at each form of one request before it is sent, and raises `CompactionDue` if a summary should go first."""

    def __init__(self, session: Session, options: Options, replacing: tuple[int, ...]) -> None:
        self._session, self._options, self._replacing = session, options, replacing
        self._attempt: Attempt | None = None

    def before(self, attempt: Attempt) -> None:
        self._attempt = attempt
        log, setting = self._session.log, self._options["compact_at"]
        window = attempt.route.capabilities.profile.context_window
        # The provider can finish a paused turn only under the baseline that it began under.
        if log.last_turn is None or attempt.prompt.resumes:
            return
        if setting is not None and (window or setting != "full"):
            self._check_size(attempt, window)
        if log.compaction_asked:
            self._raise("A handler asked for a summary.")

    def after_overflow(self) -> None:
        if self._options["compact_at"] is not None:
            self._raise("The provider says that the request is too large.", is_needed=True, has_overflowed=True)

    def _check_size(self, attempt: Attempt, window: int | None) -> None:
        log, setting = self._session.log, self._options["compact_at"]
        tokens = _tokens(log.history, attempt, self._replacing)
        size = _size_after_summary(log.history)
        has_grown = size is not None and tokens >= _LEAST_GROWTH * size
        if window:
            # Old tools and system prompts go with a new baseline, which needs no summary.
            needed = tokens - attempt.prompt.preamble.dead
            room = room_for_reply(window, self._options["max_tokens"])
            if needed > window or (needed + room > window and has_grown):
                why = f"The request, about {tokens:,} tokens, and its reply would not fit the window of {window:,}."
                self._raise(why, is_needed=True)
        if isinstance(setting, int) and tokens >= setting and has_grown:
            self._raise(f"The request, about {tokens:,} tokens, reaches compact_at={setting:,}.")
        if setting == "cheapest" and size is not None and (saving := is_cheaper(log, attempt, tokens)):
            self._raise(saving)

    def _raise(self, why: str, *, is_needed: bool = False, has_overflowed: bool = False) -> None:
        """It returns if there is nothing that a summary could usefully stand for."""
        assert self._attempt
        history = self._session.log.history
        window = self._attempt.route.capabilities.profile.context_window
        room = window - self._attempt.prompt.preamble.needed if window else None
        cut = choose_cut(history, self._replacing, room, has_overflowed=has_overflowed, keeps_results=True)
        if cut:
            for_fallback = is_needed and self._attempt.is_fallback and not self._session.log.compaction_asked
            raise CompactionDue(why, cut._replace(for_fallback=for_fallback), is_needed)


def choose_cut(
    history: History,
    replacing: tuple[int, ...] = (),
    room: int | None = None,
    *,
    has_overflowed: bool = False,
    keeps_results: bool = False,
) -> Cut | None:
    """The cut that keeps most, of those that cover a turn and keep no more than `room` tokens. None if there is none.

    Unanswered messages are always kept, and so is an answer that is being regenerated, since that may stay. With
    `keeps_results`, so are results that the model has yet to read, unless the user has sent a new message. With
    `has_overflowed`, nothing else is kept, since our estimates have just proved too low.
    """
    unanswered = history.unanswered()
    unread = (*replacing, *(entry.position for entry in unanswered))
    answered = history.after([Excluded(unread, "unsent")]) if unread else history
    shown = answered.unsummarised()
    turns = [entry for entry in shown if type(entry.event) is ModelTurn and has_content(entry.event)]
    if not turns:
        return None
    limit = min([len(history.events), *replacing, *(entry.at for entry in unanswered)])
    # An approved call runs after a new message has entered, and its result must be summarised with the call.
    limit = max([limit, *(entry.at + 1 for entry in shown if type(entry.event) is ToolResult)])
    task, last = answered.task(), cast(ModelTurn, turns[-1].event)
    has_moved_on = any(not entry.is_steered for entry in unanswered)
    is_latest = task is None or bool(task.turns)
    has_results = is_latest and bool(last.calls)
    is_half_written = is_latest and not has_moved_on and last.stop in ("paused", "max_tokens", "incomplete")
    is_open = has_results or is_half_written

    must_keep_results = has_results and keeps_results and not has_moved_on

    def starts() -> Iterator[int]:
        if task and not has_overflowed:
            exchange = [entry for entry in shown if entry.at >= task.entry.at]
            if _estimate(exchange) <= _LARGEST_KEPT_SHARE * _estimate(shown):
                yield task.entry.at
        if must_keep_results or (is_open and not has_overflowed):
            yield turns[-1].at
        if not must_keep_results:
            yield limit

    answered_at = max((entry.at for entry in turns if cast(ModelTurn, entry.event).stop == "end"), default=-1)
    questions = () if has_moved_on else answered.questions()
    open_questions = [entry for entry in questions if entry.at > answered_at and not history.is_summarised(entry)]
    working_on = _first_and_newest(open_questions, 0 if has_overflowed else _ROOM_FOR_STEERED_WORDS)
    working_on += [entry.at for entry in unanswered]
    for keep_from in starts():
        tasks = tuple(at for at in working_on if at < keep_from)
        kept = [entry for entry in shown if entry.at >= keep_from or entry.at in tasks]
        if turns[0].at < keep_from and (room is None or _estimate([*kept, *unanswered]) <= room):
            latest = [turns[-1]] if is_open else answered.last_words()
            return Cut(keep_from, tasks, (*unread, *(entry.position for entry in latest if entry.at >= keep_from)))
    return None


def _first_and_newest(questions: Sequence[Entry], room: int) -> list[int]:
    """Where the first entered, and the newest others that fit. A long reply may be steered without end."""
    newest = []
    for entry in reversed(questions[1:]):
        room -= _estimate([entry]) + 1
        if room < 0:
            break
        newest.append(entry.at)
    return [questions[0].at, *reversed(newest)] if questions else []


def _tokens(history: History, attempt: Attempt, replacing: tuple[int, ...]) -> int:
    """What the provider counted of the last request, and an estimate of what has come since."""
    index = history.open_from() - 1
    entry = history.entries[index] if index >= 0 else None
    if entry is None or entry.at < history.compacted_at or not cast(ModelTurn, entry.event).step.context.prompt:
        return verdict.prompt_tokens(attempt.prompt)
    context, preamble = cast(ModelTurn, entry.event).step.context, attempt.prompt.preamble
    counted = context.prompt if entry.position in replacing else context.total
    new_tools = preamble.total - preamble.answered if preamble.answered else 0
    return counted + new_tools + _estimate(history.entries[index + 1 :])


def _size_after_summary(history: History) -> int | None:
    """The tokens of the first request since the last summary, or since the start. None if there has been none."""
    for index in range(history.index_from(history.summarised_at), len(history.entries)):
        event = history.entries[index].event
        if type(event) is ModelTurn:
            return event.step.context.prompt
    return None


def _estimate(entries: Sequence[Entry]) -> int:
    characters = attachments = 0
    for entry in entries:
        event = entry.event
        if isinstance(event, Instruction):
            characters += len(event.text)
        for part in event.parts if isinstance(event, UserMessage | ModelTurn | ToolResult) else ():
            if isinstance(part, Text):
                characters += len(part.text.encode(errors="replace"))
            elif isinstance(part, ToolCall):
                characters += len(part.name) + len(encoded(part.arguments))
            elif isinstance(part, Media):
                attachments += 1
    return characters // CHARACTERS_PER_TOKEN + attachments * _TOKENS_PER_ATTACHMENT
