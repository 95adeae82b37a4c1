"""The one fold that says what a log's history holds, and in which order. `docs/architecture.md` lists its rules.

Its state is a list of entries, and the messages that are outside that list. All else is read off the list's end.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import takewhile
from typing import Literal, NamedTuple, cast

from msgspec import Struct, structs

from toolshift_adapters.errors import DamagedConversation
from toolshift_adapters.transcript.events import (
    AttachmentsRefused,
    Baseline,
    CallEdited,
    Compacted,
    Delivery,
    Event,
    Excluded,
    Included,
    Instruction,
    ModelTurn,
    Note,
    Retracted,
    Steered,
    SystemPrompt,
    ToolResult,
    ToolsChanged,
    Unsent,
    UserMessage,
    Withdrawn,
)
from toolshift_adapters.transcript.values import text_of

Rendered = (
    SystemPrompt
    | Instruction
    | UserMessage
    | ModelTurn
    | ToolResult
    | CallEdited
    | ToolsChanged
    | Baseline
    | AttachmentsRefused
)
"""The events that a prompt is made of."""

Withheld = Literal["results", "attachments"]

PLACEHOLDER = Note("copied", {})
"""It keeps the position of an event that a copy of a log leaves out."""

_ALWAYS_ENTERED = frozenset({SystemPrompt, Instruction, ToolsChanged, Baseline, AttachmentsRefused, CallEdited})


class Entry(Struct, frozen=True, gc=False):
    """One event of the history."""

    at: int
    """The position of the event that put it here. Entries are in this order."""
    position: int
    """Where it is logged, which is its identity. It is `at`, except for a message that waited or was tried again."""
    event: Rendered
    is_steered: bool = False


class Task(NamedTuple):
    """A message of the user's, and the turns with content that follow it."""

    entry: Entry
    turns: list[ModelTurn]


class History:
    """Only `Log` adds to it. Everything else reads it."""

    def __init__(self, events: Sequence[Event] = (), inherited: int = 0) -> None:
        """The first `inherited` events are a parent's, whose messages outside the history are not this log's."""
        self._inherited = inherited
        self._events: list[Event] = []
        self._fold(events)

    def _fold(self, events: Sequence[Event]) -> None:
        self._events.clear()
        self._entries: list[Entry] = []
        self._waiting: dict[int, UserMessage] = {}
        self._left_out: dict[int, UserMessage] = {}
        self._withheld: dict[str, Withheld] = {}
        self._excluded_calls: frozenset[str] = frozenset()
        self._summaries: tuple[int, ...] = ()
        self._summary_dropped_at = -1
        self._undelivered: set[int] = set()
        # The rest is only for formats 1 and 2.
        self._retracted = _retracted_in(events)
        self._withdrawn: dict[tuple[float | None, str], int] = {}
        self._shown_for_good: frozenset[int] = frozenset()
        self._has_lost_message = False
        for event in events[: self._inherited]:
            self._take(event)
        self._waiting, self._left_out, self._has_lost_message = {}, {}, False
        self._undelivered.clear()
        for event in events[self._inherited :]:
            self._take(event)

    # What it holds.

    @property
    def events(self) -> Sequence[Event]:
        return self._events

    @property
    def entries(self) -> Sequence[Entry]:
        """The whole history, with what a summary covers."""
        return self._entries

    @property
    def waiting(self) -> Mapping[int, UserMessage]:
        """The steered messages that no request has held yet, by position."""
        return self._waiting

    @property
    def left_out(self) -> Mapping[int, UserMessage]:
        """The messages that left last, by position. They can be tried again until the conversation goes on."""
        return self._left_out

    @property
    def withheld(self) -> Mapping[str, Withheld]:
        """What the model is not shown of a call's result, by the call's id."""
        return self._withheld

    @property
    def compacted_at(self) -> int:
        """Where the latest summary was made, or one that a turn had read was dropped. It is -1 if neither."""
        return max(self.summarised_at, self._summary_dropped_at)

    @property
    def summarised_at(self) -> int:
        """Where the latest summary that stands was made, or -1."""
        return self._summaries[-1] if self._summaries else -1

    @property
    def summary(self) -> Compacted | None:
        return self.summary_before(len(self._events))

    def summary_before(self, position: int) -> Compacted | None:
        earlier = (self._events[at] for at in reversed(self._summaries) if at < position)
        return cast(Compacted | None, next(earlier, None))

    @property
    def is_undelivered(self) -> bool:
        """The latest turn has not reached the caller."""
        return bool(self._undelivered) and self.latest_turn_at() in self._undelivered

    @property
    def has_lost_message(self) -> bool:
        """The user's last message was not kept. Only formats 1 and 2 could lose one."""
        return self._has_lost_message

    def after(self, staged: Sequence[Event]) -> "History":
        """The history as it would be with these events logged."""
        if not staged:
            return self
        ahead = copy(self)
        ahead._events, ahead._entries = self._events.copy(), self._entries.copy()
        ahead._waiting, ahead._left_out = self._waiting.copy(), self._left_out.copy()
        ahead._withheld, ahead._withdrawn = self._withheld.copy(), self._withdrawn.copy()
        ahead._undelivered = self._undelivered.copy()
        for event in staged:
            ahead.add(event)
        return ahead

    def message_at(self, position: int) -> UserMessage | None:
        """The user's message that is logged there, whether or not the history holds it."""
        event = self._events[position] if 0 <= position < len(self._events) else None
        if isinstance(event, Steered | Unsent):
            return event.message
        return event if isinstance(event, UserMessage) else None

    # What the model is shown.

    def is_shown(self, index: int) -> bool:
        """Whether prompts hold the turn of this entry. A stopped turn is shown only if the user has spoken after it."""
        entry = self._entries[index]
        if type(entry.event) is not ModelTurn or not has_content(entry.event):
            return False
        if entry.event.stop != "cancelled" or entry.at in self._shown_for_good:
            return True
        return type(self._next_speech(index)) is UserMessage

    def was_asked_again(self, index: int) -> bool:
        """Whether this entry's turn was stopped, and a later turn stands in its place."""
        return not self.is_shown(index) and type(self._next_speech(index)) is ModelTurn

    def open_from(self) -> int:
        """The index after the last turn that is shown. What is ahead of that seldom changes."""
        shown = (index + 1 for index in reversed(range(len(self._entries))) if self.is_shown(index))
        return next(shown, 0)

    def index_from(self, position: int) -> int:
        """The index of the first entry that was put in at this position or later."""
        return bisect_left(self._entries, position, key=lambda entry: entry.at)

    def is_summarised(self, entry: Entry) -> bool:
        return self.summary is not None and self.summary.covers(entry.at)

    def unconfirmed_summaries(self) -> tuple[int, ...]:
        """The positions of the summaries that no whole turn has followed."""
        whole = (
            it.at for it in self._speech_backwards() if type(it.event) is ModelTurn and it.event.stop != "cancelled"
        )
        latest = next(whole, -1)
        return tuple(at for at in self._summaries if at > latest)

    def fallback_summaries(self) -> tuple[int, ...]:
        """The positions of the latest summaries, as far back as only fallbacks have needed and read them."""
        latest = list(takewhile(lambda at: cast(Compacted, self._events[at]).for_fallback, reversed(self._summaries)))
        if not latest:
            return ()
        turns = (it for it in self._entries[self.index_from(latest[-1]) :] if type(it.event) is ModelTurn)
        read_at = max((it.at for it in turns if not cast(ModelTurn, it.event).step.is_fallback), default=-1)
        return tuple(at for at in reversed(latest) if at > read_at)

    def unsummarised(self) -> list[Entry]:
        """The entries that the latest summary does not stand for."""
        summary = self.summary
        if summary is None:
            return self._entries.copy()
        first = summary.keep_from if summary.task is None else summary.task
        return [entry for entry in self._entries[self.index_from(first) :] if not summary.covers(entry.at)]

    def _next_speech(self, index: int) -> Rendered | None:
        later = (self._entries[at].event for at in range(index + 1, len(self._entries)))
        return next(filter(_is_speech, later), None)

    # Where the reply stands.

    def unanswered(self) -> list[Entry]:
        """The user's messages that have had no part of an answer, oldest first."""
        found = []
        for entry in self._speech_backwards():
            if type(entry.event) is ModelTurn:
                break
            found.append(entry)
        return found[::-1]

    def unconfirmed(self) -> list[Entry]:
        """What follows the last whole turn, with at most one stopped answer, which may have been a refusal."""
        found: list[Entry] = []
        has_answer = has_question = False
        for entry in reversed(self._entries):
            event = entry.event
            if type(event) is ModelTurn and has_content(event):
                if has_question or event.stop != "cancelled":
                    break
                has_answer = True
            elif type(event) is UserMessage:
                has_question = has_answer
            elif type(event) is not ToolResult:
                continue
            found.append(entry)
        return found[::-1]

    def task(self, since: int = 0, repeated: UserMessage | None = None) -> Task | None:
        """The latest message from position `since` on. With `repeated`, other steered words are passed over."""
        turns: list[ModelTurn] = []
        for entry in self._speech_backwards():
            if entry.at < since:
                break
            if type(entry.event) is ModelTurn:
                turns.append(entry.event)
            elif not (repeated and entry.is_steered and entry.event != repeated):
                return Task(entry, turns[::-1])
        return None

    def questions(self) -> list[Entry]:
        """The messages that the latest reply is for: those since the reply before it, and the words steered into it."""
        found: list[Entry] = []
        has_start = False
        for entry in self._speech_backwards():
            if type(entry.event) is UserMessage:
                found.append(entry)
                has_start = has_start or not entry.is_steered
            elif has_start:
                break
        return found[::-1]

    def turns_since_message(self) -> Iterator[ModelTurn]:
        """Those since the latest message that was sent and not steered, the latest first."""
        for entry in self._speech_backwards():
            if type(entry.event) is ModelTurn:
                yield entry.event
            elif not entry.is_steered:
                return

    def is_answered(self) -> bool:
        """Whether a finished answer is the last that anyone said."""
        last = next(self._speech_backwards(), None)
        return last is not None and type(last.event) is ModelTurn and last.event.stop == "end"

    def is_finished(self) -> bool:
        """Whether there is nothing to ask the model: it has answered, and has been given no instruction since."""
        if not self.is_answered():
            return False
        return not any(type(entry.event) is Instruction for entry in self._entries[self.open_from() :])

    def last_words(self) -> list[Entry]:
        """The turns since the user's latest message or the model's latest call, which a regeneration replaces."""
        found = []
        for entry in reversed(self._entries):
            event = entry.event
            if type(event) is UserMessage or (type(event) is ModelTurn and event.calls):
                break
            if type(event) is ModelTurn and event.stop != "empty":
                found.append(entry)
        return found[::-1]

    def latest_turn_at(self) -> int:
        """The position of the latest turn with content, or -1."""
        return next((entry.at for entry in self._speech_backwards() if type(entry.event) is ModelTurn), -1)

    def _speech_backwards(self) -> Iterator[Entry]:
        return (entry for entry in reversed(self._entries) if _is_speech(entry.event))

    # Copying.

    def copy_until(self, end: int, also: Iterable[int] = ()) -> list[Event]:
        """Events that give the entries ahead of position `end` as they are now, and keep nothing of what has left.

        Each event keeps its position. Waiting words are left out too. The events at `also` are copied as they are.
        """
        events = [self._as_copied(event) for event in self._events[:end]]
        for at in (*self._summaries, *also):
            if at < end:
                events[at] = self._events[at]
        for entry in self._entries[: self.index_from(end)]:
            logged = self._events[entry.position]
            events[entry.position] = logged if type(logged) is Steered else entry.event
            if entry.at != entry.position:
                events[entry.at] = Included(entry.position)
        return events

    def excluded_from(self, end: int) -> tuple[int, ...]:
        """The positions of the results and summaries ahead of `end` that were excluded from there on."""
        exclusions = (event for event in self._events[end:] if type(event) is Excluded)
        positions = (at for event in exclusions for at in event.positions if 0 <= at < end)
        return tuple(at for at in positions if type(self._events[at]) in (ToolResult, Compacted))

    def _as_copied(self, event: Event) -> Event:
        """What stands for an event, unless it is that of an entry or of a summary that holds."""
        match event:
            case ModelTurn():
                # It stays as the record of a request, whose prompt may be cached and may have been refused.
                return without_content(event, "refusal" if event.stop == "refusal" else "empty")
            case Compacted():
                # It stays until it is excluded, since the baselines that were made under it cannot be used again.
                return structs.replace(event, summary="")
            case Withdrawn(what="messages") | Retracted() | Unsent() | Delivery():
                return PLACEHOLDER
            case UserMessage() | Steered() | Included() | ToolResult():
                return PLACEHOLDER
        return event

    def _is_result(self, position: int) -> bool:
        return 0 <= position < len(self._events) and type(self._events[position]) is ToolResult

    # The fold.

    def add(self, event: Event) -> None:
        if type(event) is Retracted:
            # It changes how far earlier withdrawals reach.
            self._fold([*self._events, event])
        else:
            self._take(event)

    def _take(self, event: Event) -> None:
        at = len(self._events)
        if type(event) is ModelTurn:
            self._take_turn(event, at)
        elif type(event) is ToolResult:
            if event.call_id not in self._excluded_calls:
                self._entries.append(Entry(at, at, event))
        elif type(event) is UserMessage:
            self._take_message(event, at)
        elif type(event) in _ALWAYS_ENTERED:
            self._entries.append(Entry(at, at, event))  # type: ignore[arg-type]
        elif type(event) is Steered:
            self._waiting[at] = event.message
        elif type(event) is Included:
            self._include(event.position, at)
        elif type(event) is Excluded:
            self._exclude(event.positions)
        elif type(event) is Compacted:
            self._summaries += (at,)
        elif type(event) is Delivery:
            self._take_delivery(event)
        elif type(event) in (Withdrawn, Retracted, Unsent, Note):
            self._take_older(event, at)
        self._events.append(event)

    def _take_delivery(self, delivery: Delivery) -> None:
        """It holds for one turn, so it says nothing of the turn before if that one leaves."""
        if delivery.lost:
            self._undelivered.add(self.latest_turn_at())
        else:
            self._undelivered.discard(self.latest_turn_at())
            self._move_on()

    def _take_turn(self, turn: ModelTurn, at: int) -> None:
        if self._left_out:
            self._move_on()
        if at not in self._retracted:
            self._entries.append(Entry(at, at, turn))

    def _take_message(self, message: UserMessage, at: int) -> None:
        may_be_copy = self._waiting or self._withdrawn
        entry = self._older_entry(message, at) if may_be_copy else Entry(at, at, message)
        self._entries.append(entry)
        if not entry.is_steered:
            self._move_on()

    def _move_on(self) -> None:
        self._left_out, self._has_lost_message = {}, False

    def _include(self, position: int, at: int) -> None:
        message = self.message_at(position)
        if message is None:
            raise DamagedConversation(
                f"Cannot open the conversation: event {at} names a message that is not there. Restore it from an "
                "intact copy."
            )
        self._remove({position})
        self._withdrawn.pop(_likeness(message), None)
        self._waiting.pop(position, None)
        self._left_out.pop(position, None)
        self._entries.append(Entry(at, position, message, is_steered=type(self._events[position]) is Steered))

    def _exclude(self, positions: Sequence[int]) -> None:
        """A call must have a result, so a note stands for one that is excluded."""
        results = {position for position in positions if self._is_result(position)}
        for result in map(self._events.__getitem__, results):
            assert isinstance(result, ToolResult)
            self._withheld[result.call_id] = "results"
        self._drop_summaries([at for at in self._summaries if at in positions])
        messages: dict[int, UserMessage] = {}
        for entry in self._remove(set(positions) - results):
            if type(entry.event) is UserMessage:
                messages[entry.position] = entry.event
            elif type(entry.event) is ModelTurn:
                self._excluded_calls |= {call.id for call in entry.event.calls}
        self._left_out = messages or self._left_out

    def _drop_summaries(self, positions: Sequence[int]) -> None:
        """A turn's baseline holds the summary ahead of it, so the next request then needs a new baseline."""
        if positions and any(type(event) is ModelTurn for event in self._events[positions[0] :]):
            self._summary_dropped_at = len(self._events)
        self._summaries = tuple(at for at in self._summaries if at not in positions)

    def _remove(self, positions: set[int]) -> list[Entry]:
        start = self.index_from(min(positions, default=len(self._events)))
        tail = self._entries[start:]
        self._entries[start:] = [entry for entry in tail if entry.position not in positions]
        return [entry for entry in tail if entry.position in positions]

    # Formats 1 and 2 named no positions. They withdrew all the messages since the last turn, and logged copies.

    def _take_older(self, event: Event, at: int) -> None:
        match event:
            case Withdrawn():
                self._withdraw(event.what)
            case Retracted():
                self._has_lost_message = False
            case Unsent(message=message):
                self._has_lost_message = message is None
                self._left_out = {self._withdrawn.get(_likeness(message), at): message} if message else {}
            case Note(kind="failure") if not event.data.get("regenerating") and self.is_finished():
                # Format 1 kept only the failure of a rejected message.
                self._has_lost_message = not self._left_out

    def _withdraw(self, what: Literal["messages"] | Withheld) -> None:
        start = self.open_from()
        if start:
            self._shown_for_good |= {self._entries[start - 1].at}
        for entry in self._entries[start:]:
            if what == "messages" and type(entry.event) is UserMessage:
                self._withdrawn[_likeness(entry.event)] = entry.position
                self._remove({entry.position})
            elif what != "messages" and type(entry.event) is ToolResult:
                earlier = self._withheld.get(entry.event.call_id)
                self._withheld[entry.event.call_id] = earlier if earlier == "results" else what

    def _older_entry(self, message: UserMessage, at: int) -> Entry:
        """The entry of a message that may be the copy of a waiting or a withdrawn one."""
        steered = next((position for position, words in self._waiting.items() if words == message), None)
        if steered is not None:
            del self._waiting[steered]
        return Entry(at, self._withdrawn.pop(_likeness(message), at), message, is_steered=steered is not None)


def has_content(turn: ModelTurn) -> bool:
    """Whether the model said or did something. Thinking alone is not that, and an image that it made is."""
    if turn.stop == "end" or turn.calls or text_of(turn.parts).strip():
        return True
    return turn.is_unfinished and bool(turn.raw)


def without_content(turn: ModelTurn, stop: Literal["empty", "refusal"] = "empty") -> ModelTurn:
    return structs.replace(turn, parts=(), raw=(), stop=stop, waiting=False, state={})


def _is_speech(event: Rendered) -> bool:
    return type(event) is UserMessage or (type(event) is ModelTurn and has_content(event))


def _likeness(message: UserMessage) -> tuple[float | None, str]:
    return message.at, text_of(message.parts)


def _retracted_in(events: Sequence[Event]) -> set[int]:
    retracted: set[int] = set()
    for event in [event for event in events if type(event) is Retracted]:
        if event.undone:
            retracted.difference_update(event.turns)
        else:
            retracted.update(event.turns)
    return retracted
