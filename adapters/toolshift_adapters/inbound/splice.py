"""Builds the history for the client's own API: its messages as written, with what lowering adds among them."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

from toolshift_adapters.inbound.codec import InboundCodec
from toolshift_adapters.inbound.values import ClientTurn, Gap
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.items import Assistant, Item, Results, System, User, WireCall, WireResult
from toolshift_adapters.lowering.notices import CONTINUE, DISPATCHER, LOADER, escape_tags
from toolshift_adapters.lowering.placement import FILLER_TURN
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.paths import at, put
from toolshift_adapters.transcript.values import Text, text_of
from toolshift_adapters.wire import Wire

_PLACEHOLDER = (Text("-"),)


class AlignedTurn(NamedTuple):
    """The client's copy of one logged turn and of the gap after it. Both are None if the client never saw the turn."""

    gap: Gap | None = None
    client_turn: ClientTurn | None = None
    position: int = 0
    issuer: str | None = None
    """The issuer of the turn, or None if it came in the client's history and we never saw it being made."""
    as_written: bool = True
    """The client was given the turn as the model wrote it."""
    hidden: Sequence[int] = ()
    """The indexes of the calls that the gateway answered itself, and that the client was not given."""


class Splicer:
    def __init__(
        self, codec: InboundCodec, wire: Wire, table: ToolTable, unmanaged: Set[str], *, needs_filler: bool
    ) -> None:
        """It must be shown the gaps in their order.

        `unmanaged` names the tools that are sent as written. With `needs_filler`, a model turn of ours parts the
        client's results from its words.
        """
        self._codec, self._table, self._unmanaged, self._needs_filler = codec, table, unmanaged, needs_filler
        self._declared = {tool.name for tool in (*table.declared, *table.initial_inline) if not tool.deferred}
        """The wire names of the tools that the prompt has declared so far."""
        self._system_last = wire.dialect.system_last
        self._encode_messages: Callable[[list[Item]], list[Json]] = lambda items: (
            wire.encode_messages(items, table.profile) if items else []
        )

    def note_declarations(self, items: list[Item]) -> None:
        """Records the tools that a gap declares. `messages` does so too."""
        for item in items:
            if isinstance(item, System):
                self._declared.update(tool.name for tool in (*item.added, *item.referenced))
            elif isinstance(item, Results):
                self._declared.update(tool.name for result in item.results for tool in result.loaded)

    def messages(self, items: list[Item], aligned: AlignedTurn) -> tuple[list[Json], list[Json]]:
        """The messages for one turn, and those for its gap. `items` is what lowering made of them."""
        spliced = self._spliced(items, aligned)
        self.note_declarations(items)
        return spliced

    def _spliced(self, items: list[Item], aligned: AlignedTurn) -> tuple[list[Json], list[Json]]:
        turn = items[0] if items and isinstance(items[0], Assistant) else None
        rest = items[1:] if turn else items
        if aligned.gap is None:
            return [], self._encode_messages(items)
        results = rest[0].results if turn and rest and isinstance(rest[0], Results) else ()
        turn_messages: list[Json] = []
        theirs, calls = aligned.gap.raw, None
        if turn:
            turn_messages, calls = self._turn(turn, aligned)
        if calls is not None and results and aligned.client_turn:
            theirs = self._with_results(
                aligned, [replace(it, call=call) for it, call in zip(results, calls, strict=True)]
            )
        ours = list(self._without_theirs(rest[1:] if results else rest, aligned.gap))
        return turn_messages, self._interleaved(theirs, ours) if ours else theirs

    def _turn(self, turn: Assistant, aligned: AlignedTurn) -> tuple[list[Json], list[WireCall] | None]:
        """The turn's messages, and its calls as they are sent.

        The calls are None if the client's results already fit.
        """
        baseline, client_turn = self._table.baseline, aligned.client_turn
        usable = client_turn is not None and aligned.as_written and aligned.issuer in (None, baseline.issuer)
        messages = client_turn.raw if client_turn and usable else None
        if messages and aligned.issuer is None:
            messages = self._codec.without_own_signatures(messages)
        stale = aligned.position < baseline.replay_from or (aligned.issuer is not None and not turn.thinking_valid)
        if messages and stale:
            messages = self._codec.without_thinking(messages)
        if client_turn is None or messages is None or len(client_turn.calls) != len(turn.calls):
            return self._encode_messages([turn]), turn.calls
        if not turn.calls:
            return messages, None
        pairs = list(zip(client_turn.calls, turn.calls, strict=True))
        calls = [
            replace(wire, id=theirs.wire_id, anonymous=not theirs.wire_id, name=self._name(theirs.name, wire))
            for theirs, wire in pairs
        ]
        renamed = [call.name != theirs.name for call, (theirs, _) in zip(calls, pairs, strict=True)]
        originals = [it for it in turn.raw or () if self._codec.is_call(it)] if self._codec.calls_field is None else []
        managed = [self._is_managed(theirs.name, wire) for theirs, wire in pairs]
        edits = enumerate(zip(calls, renamed, managed, strict=True))

        def with_wire_call(block: Json) -> Json:
            index, (wire, is_renamed, is_managed) = next(edits)
            block = self._codec.renamed(block, wire.name, wire.arguments) if is_renamed else block
            if not is_managed:
                return block
            return self._codec.call_to_replay(block, wire, originals[index] if originals else None, self._table.profile)

        if any(renamed) or self._codec.calls_field is None:
            messages = [self._with_calls(message, with_wire_call) for message in messages]
        return messages, calls if any(renamed) or self._table.profile.alternating_roles else None

    def _name(self, theirs: str, wire: WireCall) -> str:
        """The name under which a call is sent. A call to a tool that we do not manage keeps the client's name."""
        return wire.name if self._is_managed(theirs, wire) and not wire.as_written else theirs

    def _is_managed(self, theirs: str, wire: WireCall) -> bool:
        """Whether the call is to a tool of our table. A tool that is added later must not change an earlier call."""
        if wire.name == DISPATCHER:
            return theirs not in self._unmanaged and theirs != LOADER
        return wire.name in self._declared

    def _with_calls(self, message: Json, change: Callable[[Json], Json]) -> Json:
        field, is_call = self._codec.calls_field, self._codec.is_call
        if field is None:
            return change(message) if is_call(message) else message
        if not isinstance(message.get(field), list):
            return message
        return {**message, field: [change(block) if is_call(block) else block for block in message[field]]}

    def _with_results(self, aligned: AlignedTurn, lowered: list[WireResult]) -> list[Json]:
        """The gap with its results in the order of their calls, and under their names on the wire.

        The only results that are added are those of the calls that the gateway answered itself. If the client has left
        a call unanswered, or answered one that is not there, that is between it and the provider.
        """
        assert aligned.gap and aligned.client_turn
        codec, field, messages = self._codec, self._codec.results_field, aligned.gap.raw
        theirs = dict(enumerate(block for it in messages for block in self._blocks(it) if codec.is_result(block)))
        answers = iter(aligned.client_turn.result_indexes(aligned.gap))
        results = []
        for index, result in enumerate(lowered):
            if index in aligned.hidden:
                results.append(self._result_block(result))
            elif (answer := next(answers, None)) is not None:
                results.append(self._as_answer(theirs.pop(answer), result))
        results += theirs.values()
        if not results:
            return messages
        if field is None:
            return [*results, *(message for message in messages if not codec.is_result(message))]
        others = ((it, [block for block in self._blocks(it) if not codec.is_result(block)]) for it in messages)
        rest = [{**it, field: blocks} if isinstance(it[field], list) else it for it, blocks in others if blocks]
        return [{"role": "user", field: results}, *rest]

    def _result_block(self, result: WireResult) -> Json:
        return self._blocks(self._encode_messages([Results((result,))])[0])[0]

    def _as_answer(self, block: Json, lowered: WireResult) -> Json:
        """The client's result, naming its call as that is sent."""
        ours = self._result_block(replace(lowered, parts=_PLACEHOLDER))
        for path in self._codec.result_id_paths:
            block = put(block, path, at(ours, path))
        if not self._table.profile.alternating_roles:
            return block
        # Our notices stand inside results here, so a tool's own text must not pass for one.
        return self._with_text(_with_tags_escaped(block), after=lowered.appended)

    def _with_text(self, block: Json, *, before: str = "", after: str = "") -> Json:
        """A client's message or result, with text of ours around its content."""
        if not before and not after:
            return block
        field = "output" if "output" in block else "content"
        content = block.get(field) or ""
        if isinstance(content, str) and not before:
            return {**block, field: f"{content}\n\n{after}"}
        parts = [before, *([content] if isinstance(content, str) else content), after]
        parts = [{"type": self._codec.text_type, "text": it} if isinstance(it, str) else it for it in parts if it]
        return {**block, field: parts}

    def _blocks(self, message: Json) -> list[Json]:
        inner = message.get(self._codec.results_field) if self._codec.results_field else None
        return inner if isinstance(inner, list) else [message]

    @staticmethod
    def _without_theirs(items: list[Item], gap: Gap) -> Iterator[Item]:
        """The items that lowering added, which is all of them but the client's own user content."""
        for item in items:
            if not isinstance(item, User):
                yield item
                continue
            added = item.parts[: len(item.parts) - len(gap.said)]
            # Lowering finds no words in a message of blocks that only this API reads, but the model will.
            if parts := tuple(part for part in added if part != Text(CONTINUE)):
                yield User(parts)

    def _interleaved(self, theirs: list[Json], ours: list[Item]) -> list[Json]:
        """Puts notices before the user's text and a search exchange after it. On Claude, system sections go last."""
        end = len(theirs)
        while self._system_last and end and theirs[end - 1].get("role") == "system":
            end -= 1
        user_start = end
        while user_start and self._is_plain_user_message(theirs[user_start - 1]):
            user_start -= 1
        has_words = user_start < end
        # The client's history may already have a turn between its results and its words, such as an empty one.
        before_words = theirs[user_start - 1] if has_words and user_start else {}
        follows_results = any(map(self._codec.is_result, self._blocks(before_words))) if before_words else False
        filler: list[Item] = [FILLER_TURN] if self._needs_filler and follows_results and FILLER_TURN in ours else []
        ours = [item for item in ours if item is not FILLER_TURN]
        if has_words and self._table.profile.alternating_roles:
            text = text_of([part for item in ours if isinstance(item, User) for part in item.parts], "\n")
            theirs = [
                self._with_text(it, before=text) if index == user_start else it for index, it in enumerate(theirs)
            ]
            ours = [item for item in ours if not isinstance(item, User)]
        last: list[Item] = [item for item in ours if isinstance(item, System) and self._system_last]
        search: list[Item] = [item for item in ours if isinstance(item, Assistant | Results)]
        first = [item for item in ours if item not in last and item not in search]
        encode_messages = self._encode_messages
        return [
            *theirs[:user_start],
            *encode_messages(filler + first),
            *theirs[user_start:end],
            *encode_messages(search),
            *theirs[end:],
            *encode_messages(last),
        ]

    def _is_plain_user_message(self, message: Json) -> bool:
        return self._codec.is_user(message) and not any(map(self._codec.is_result, self._blocks(message)))


def _with_tags_escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tags_escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_tags_escaped(item) for item in value]
    return escape_tags(value) if isinstance(value, str) else value
