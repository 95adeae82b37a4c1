"""The history for the caller's own API: its messages as written, with what lowering adds put in among them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from toolshift_adapters.inbound.codec import Form
from toolshift_adapters.inbound.values import Gap, Spoken
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.items import Assistant, Item, Results, System, User, WireCall, WireResult
from toolshift_adapters.lowering.notices import CONTINUE
from toolshift_adapters.lowering.tool_table import Board
from toolshift_adapters.paths import at, put
from toolshift_adapters.transcript.values import Text
from toolshift_adapters.wire import Wire

_STAND_IN = (Text("-"),)


class Stretch(NamedTuple):
    """The caller's side of one logged turn and the gap after it. A round that the caller never saw has neither."""

    gap: Gap | None = None
    spoken: Spoken | None = None
    position: int = 0
    issuer: str | None = None
    """None for a turn that the caller brought."""
    as_written: bool = True
    """The caller was given the turn as the model wrote it."""
    hidden: Sequence[int] = ()
    """Which of the turn's calls the caller was not given."""


class Splicer:
    def __init__(self, form: Form, wire: Wire, board: Board) -> None:
        self._form, self._board = form, board
        self._system_last = wire.dialect.system_last
        self._spell: Callable[[list[Item]], list[Json]] = lambda items: (
            wire.spell(items, board.profile) if items else []
        )

    def messages(self, items: list[Item], stretch: Stretch, *, with_turn: bool = True) -> list[Json]:
        """`items` is what lowering made of the stretch."""
        turn = items[0] if items and isinstance(items[0], Assistant) else None
        rest = items[1:] if turn else items
        if stretch.gap is None:
            return self._spell(items)
        if turn and self._is_plain(turn, rest, stretch) and with_turn and stretch.spoken:
            return stretch.spoken.raw + stretch.gap.raw
        results = rest[0].results if turn and rest and isinstance(rest[0], Results) else ()
        spoken: list[Json] = []
        theirs, calls = stretch.gap.raw, None
        if turn:
            spoken, calls = self._turn(turn, stretch)
        if calls is not None and results and stretch.spoken:
            theirs = self._with_results(
                stretch, [replace(it, call=call) for it, call in zip(results, calls, strict=True)]
            )
        ours = list(self._without_theirs(rest[1:] if results else rest, stretch.gap))
        return [*(spoken if with_turn else ()), *(self._among(theirs, ours) if ours else theirs)]

    def _is_plain(self, turn: Assistant, rest: list[Item], stretch: Stretch) -> bool:
        """Most stretches are: the caller's copy of the turn stands as it is, and we have added nothing."""
        assert stretch.gap
        if stretch.issuer is None:
            stands = stretch.position >= self._board.baseline.replay_from and not turn.calls
        else:
            stands = turn.own and stretch.as_written and not (self._board.profile.call_namespaces and turn.calls)
        if not stands:
            return False
        said = len(stretch.gap.said)
        own = rest[1:] if rest and isinstance(rest[0], Results) else rest
        return len(own) == 1 and isinstance(own[0], User) and len(own[0].parts) == said if said else not own

    def _turn(self, turn: Assistant, stretch: Stretch) -> tuple[list[Json], list[WireCall] | None]:
        """The turn's messages, and its calls unless the caller's results already fit them."""
        baseline, spoken = self._board.baseline, stretch.spoken
        usable = spoken is not None and stretch.as_written and stretch.issuer in (None, baseline.issuer)
        messages = spoken.raw if spoken and usable else None
        stale = stretch.position < baseline.replay_from or (stretch.issuer is not None and not turn.thinking_valid)
        if messages and stale:
            messages = self._form.without_thinking(messages)
        if spoken is None or messages is None or len(spoken.calls) != len(turn.calls):
            return self._spell([turn]), turn.calls
        if not turn.calls:
            return messages, None
        pairs = list(zip(spoken.calls, turn.calls, strict=True))
        calls = [
            replace(wire, id=theirs.wire_id, anonymous=not theirs.wire_id, name=self._name(theirs.name, wire))
            for theirs, wire in pairs
        ]
        renamed = [call.name != theirs.name for call, (theirs, _) in zip(calls, pairs, strict=True)]
        originals = [it for it in turn.raw or () if self._form.is_call(it)] if self._form.calls_in is None else []
        edits = enumerate(zip(calls, renamed, spoken.calls, strict=True))

        def respelt(block: Json) -> Json:
            index, (wire, is_renamed, theirs) = next(edits)
            block = self._form.renamed(block, wire.name, wire.arguments) if is_renamed else block
            if theirs.name not in self._board.slots:
                return block
            return self._form.replayed(block, wire, originals[index] if originals else None, self._board.profile)

        if any(renamed) or self._form.calls_in is None:
            messages = [self._with_calls(message, respelt) for message in messages]
        return messages, calls if any(renamed) else None

    def _name(self, theirs: str, wire: WireCall) -> str:
        """A call to a tool that is not ours to declare keeps its name."""
        return wire.name if theirs in self._board.slots and not wire.as_written else theirs

    def _with_calls(self, message: Json, change: Callable[[Json], Json]) -> Json:
        field, is_call = self._form.calls_in, self._form.is_call
        if field is None:
            return change(message) if is_call(message) else message
        if not isinstance(message.get(field), list):
            return message
        return {**message, field: [change(block) if is_call(block) else block for block in message[field]]}

    def _with_results(self, stretch: Stretch, lowered: list[WireResult]) -> list[Json]:
        """The gap with one result for each call, in their order and under their names on the wire."""
        assert stretch.gap and stretch.spoken
        form, field, messages = self._form, self._form.results_in, stretch.gap.raw
        theirs = [block for message in messages for block in self._blocks(message) if form.is_result(block)]
        answers = iter(stretch.spoken.answers_in(stretch.gap))
        results = []
        for index, result in enumerate(lowered):
            answer = None if index in stretch.hidden else next(answers, None)
            spelt = self._spell([Results((result if answer is None else replace(result, parts=_STAND_IN),))])
            block = ours = self._blocks(spelt[0])[0]
            if answer is not None:
                block = theirs[answer]
                for path in form.result_address:
                    block = put(block, path, at(ours, path))
            results.append(block)
        if field is None:
            return [*results, *(message for message in messages if not form.is_result(message))]
        others = ((it, [block for block in self._blocks(it) if not form.is_result(block)]) for it in messages)
        rest = [{**it, field: blocks} if isinstance(it[field], list) else it for it, blocks in others if blocks]
        return [{"role": "user", field: results}, *rest]

    def _blocks(self, message: Json) -> list[Json]:
        inner = message.get(self._form.results_in) if self._form.results_in else None
        return inner if isinstance(inner, list) else [message]

    @staticmethod
    def _without_theirs(items: list[Item], gap: Gap) -> Iterator[Item]:
        for item in items:
            if not isinstance(item, User):
                yield item
                continue
            parts = item.parts[: len(item.parts) - len(gap.said)]
            if parts and parts != (Text(CONTINUE),):
                yield User(parts)

    def _among(self, theirs: list[Json], ours: list[Item]) -> list[Json]:
        """Notices go ahead of the user's words, a search exchange after them, and on Claude system sections last."""
        end = len(theirs)
        while self._system_last and end and theirs[end - 1].get("role") == "system":
            end -= 1
        words = end
        while words and self._is_only_words(theirs[words - 1]):
            words -= 1
        last: list[Item] = [item for item in ours if isinstance(item, System) and self._system_last]
        search: list[Item] = [item for item in ours if isinstance(item, Assistant | Results)]
        first = [item for item in ours if item not in last and item not in search]
        spell = self._spell
        return [*theirs[:words], *spell(first), *theirs[words:end], *spell(search), *theirs[end:], *spell(last)]

    def _is_only_words(self, message: Json) -> bool:
        return self._form.is_user(message) and not any(map(self._form.is_result, self._blocks(message)))
