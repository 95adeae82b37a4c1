"""Brings a conversation's log up to date with the client's history, and saves it with the reply."""

import time
from collections.abc import Sequence
from itertools import pairwise

from msgspec import structs

from toolshift.gateway import copies
from toolshift.gateway.evidence import proofs_in, wording_of
from toolshift.gateway.incoming import Incoming
from toolshift.gateway.matcher import ConversationMatcher, Known, ever_offered, fingerprint, scope_of
from toolshift.gateway.memory import LogCache, Rendered, new_id
from toolshift.gateway.monitor import Savings, loss_of
from toolshift.store.position import LogPosition
from toolshift_adapters.inbound.history import log_results, log_turn
from toolshift_adapters.inbound.splice import AlignedTurn
from toolshift_adapters.inbound.values import ClientTurn, Passthrough
from toolshift_adapters.inbound.wires import RequestContext
from toolshift_adapters.transcript.events import (
    Assigned,
    Baseline,
    ClientReply,
    ClientSystem,
    Instruction,
    ModelTurn,
    SystemPrompt,
    UserMessage,
)
from toolshift_adapters.transcript.log import CALLER, Log
from toolshift_adapters.transcript.steps import Reason, Step
from toolshift_adapters.transcript.values import Definition, ToolCall

_OTHER_HISTORY = Reason(
    "history",
    "The history is not the one that was last sent, or its record is gone",
    "Only append to it, and give the shim a store if requests reach more than one process.",
)
_UNCERTAIN = Reason(
    "history",
    "A tool was removed or changed, or the system prompt was, and nothing shows whose conversation this is",
    "Give it an id, with toolshift.conversation_id or the toolshift-conversation header.",
)


class HistorySync:
    def __init__(self, logs: LogCache, incoming: Incoming, context: RequestContext, passthrough: Passthrough) -> None:
        """Looks the conversation up, which may wait for the store."""
        self._conversation = incoming.conversation
        self._logs, self.context, self._passthrough = logs, context, passthrough
        inbound = self._inbound = context.inbound
        scope = scope_of(incoming, passthrough, has_store=logs.store is not None)
        self._matcher = ConversationMatcher(
            logs, scope, inbound, ids_matter=context.codec.calls_have_ids, is_named=bool(self._conversation)
        )
        self._changes = inbound.changes
        self.offered = self._offered()
        self._scope_without_id = scope_of(incoming, passthrough, has_store=logs.store is not None, with_id=False)
        own = self._matcher.find(self.offered)
        self.known = known = own or self._original()
        self.before = known.reply if known else ClientReply()
        """The record of the reply that this request follows."""
        self._start = known.end if known else LogPosition(new_id(), 0)
        self.log_id = self._start.id
        if known and known.replaces:
            # No request will extend that log, so its rendering is dropped and its refreshes end.
            logs.memory.take_rendered(known.replaces)
        cached = logs.memory.take_rendered(known.end) if known else None
        self.log, self.renderers = cached or Rendered(Log(known.events if known else ()), {})
        if self._conversation and not own:
            self.log.append(copies.scope_note(scope))
        if not known and (lookalike := self._matcher.lookalike):
            # The history was answered on an arm of a `Split`, and it stays there although its log starts afresh.
            self.log.extend(event for event in lookalike.events if isinstance(event, Assigned))
        if inbound.previous and known:
            earlier = {name: self.log.offered.get(name) for name in self.before.changes}
            self._changes = earlier | inbound.changes
            self.offered = self._offered()
        self.offered = context.codec.as_offered_before(self.offered, self.log.offered)
        self.history_is_partial: bool = bool(inbound.previous) and self.before.adrift
        """The provider holds a start of the conversation that the log does not."""
        self.brought = len(inbound.turns) - (known.turns if known else 0)
        """How many turns of the client's history the log did not hold."""
        self.message = self._catch_up()
        self.withdrawn = {tool.name for tool in ever_offered(self.log.events)} | self._changes.keys()

    def _original(self) -> Known | None:
        if not self._conversation or self._inbound.previous:
            return None
        scope = copies.original_scope(self._logs, self._scope_without_id, self._inbound.turns)
        return self._matcher.find_copied(scope, self.offered) if scope else None

    @property
    def why_brought(self) -> Reason:
        """Why the log did not hold all of the client's history."""
        is_uncertain = self.known is None and self._matcher.lookalike and not self._conversation
        return _UNCERTAIN if is_uncertain else _OTHER_HISTORY

    def _offered(self) -> dict[str, Definition]:
        inbound = self._inbound
        offered = {name: it for name, it in (inbound.listed | self._changes).items() if it is not None}
        if inbound.allowed is not None and not self._passthrough.api:
            return {name: offered[name] for name in inbound.allowed if name in offered}
        return offered

    def _catch_up(self) -> UserMessage | None:
        """Logs all that the caller has added, but for its last words, which go with the request."""
        inbound, log, context = self._inbound, self.log, self.context
        system = inbound.system
        if inbound.previous and self.known:
            system = "\n\n".join(filter(None, [system, self.before.opening_text]))
        if system != log.system:
            field = context.codec.system_field
            earlier = (it.messages for it in reversed(log.events) if isinstance(it, ClientSystem))
            messages = next(earlier) if inbound.previous and self.known else inbound.opening
            log.append(ClientSystem(inbound.body.get(field) if field else None, messages))
            log.append(SystemPrompt(system))
        if self.known and (inbound.previous or system != self.known.systems[0] or len(self.known.systems) > 1):
            context.openings = {
                prompt.text: {"field": written.field, "messages": written.messages}
                for written, prompt in pairwise(log.events)
                if isinstance(prompt, SystemPrompt) and isinstance(written, ClientSystem)
            }
        if inbound.previous:
            context.previous = self.before.id or inbound.previous
            context.only_at_provider = self.before.foreign
            context.stored_tools = frozenset(self.before.stored_tools)
        last = log.baseline_at(log.last_turn.baseline) if log.last_turn else None
        context.declares_tools = self._declares_tools(last)

        first = len(inbound.turns) - self.brought
        for index in range(first, len(inbound.turns)):
            if message := self._log_gap(index):
                log.append(message)
            log_turn(log, inbound.turns[index], context.codec.api, time.time())
        return self._log_gap(len(inbound.turns))

    def _declares_tools(self, last: Baseline | None) -> bool:
        """A conversation that has never had function tools is sent none of ours."""
        inbound = self._inbound
        if self.offered or inbound.deferred or inbound.changes:
            return True
        if inbound.settings.schema or inbound.settings.any_json:
            # Some models take no tools together with a format, and on the others a new format is a miss anyway.
            return False
        return last.profile.tools != "no" if last else inbound.body.get("tools") == []

    def _log_gap(self, index: int) -> UserMessage | None:
        log, gap = self.log, self._inbound.gaps[index]
        calls = [state.call for state in log.open_calls.values()]
        if log_results(log, self._spoken_before(index, calls), gap) and not self.history_is_partial:
            self._inbound.foreign.append("a tool result without its call")
        log.extend(map(Instruction, gap.instructions))
        return UserMessage(tuple(gap.said)) if gap.said else None

    def _spoken_before(self, index: int, calls: Sequence[ToolCall]) -> ClientTurn:
        """The turn that the gap answers, with its calls under the ids that the caller knows."""
        if index:
            return self._inbound.turns[index - 1]
        ids = self.before.calls
        return ClientTurn(parts=[structs.replace(call, wire_id=shown) for call, shown in zip(calls, ids, strict=True)])

    def align(self) -> None:
        """Pairs each logged turn with the caller's copy of it, from the end."""
        log, inbound, context = self.log, self._inbound, self.context
        aligned_turns: list[AlignedTurn] = []
        index, record = len(inbound.turns), None
        context.follows = 0
        for position in reversed(range(len(log))):
            event = log.events[position]
            if isinstance(event, ClientReply):
                record = event
            elif isinstance(event, ModelTurn):
                origin = log.baseline_at(event.baseline)
                if index < 0 or (record is None and origin.route != CALLER):
                    aligned_turns.append(AlignedTurn())
                    continue
                spoken = inbound.turns[index - 1] if index else self._stored_turn(event)
                known = (origin.issuer, record.as_written and index > 0, record.hidden) if record else ()
                # A reworded turn is the client's own, like one that it has brought.
                known = () if event.reworded else known
                aligned_turns.append(AlignedTurn(inbound.gaps[index], spoken, position, *known))
                context.follows = len(aligned_turns) if not index else 0
                index, record = index - 1, None
        aligned_turns.append(AlignedTurn(inbound.gaps[0] if index == 0 else None))
        context.aligned_turns, context.logged = aligned_turns[::-1], len(log)
        context.follows = context.follows and len(aligned_turns) - context.follows

    def _stored_turn(self, turn: ModelTurn) -> ClientTurn:
        shown = [call for index, call in enumerate(turn.calls) if index not in self.before.hidden]
        return self._spoken_before(0, shown)

    def keep(self, reply: ClientTurn | None, ids: Sequence[str], record: ClientReply, more_keys: Sequence[str]) -> None:
        """Ends the log with a record of the reply, and makes it findable. It may wait for the store."""
        inbound, log, before = self._inbound, self.log, self.before
        new_turns = (*inbound.turns[len(inbound.turns) - self.brought :], reply)
        record = structs.replace(
            record,
            tools=fingerprint(ever_offered(log.events[self._start.position :]), before.tools),
            proofs=tuple(self._proofs(reply)),
            wordings=tuple(wording_of(turn) for turn in new_turns if turn),
            unmanaged=tuple(sorted({*before.unmanaged, *inbound.unmanaged_names})),
        )
        if ids:
            record = structs.replace(
                record,
                id=ids[-1],
                calls=tuple(call.wire_id for call in reply.calls) if reply else (),
                changes=tuple(self._changes),
                opening_text=before.opening_text if inbound.previous else inbound.opening_text,
                foreign=tuple(dict.fromkeys([*self.context.only_at_provider, *inbound.foreign]))[:5],
                adrift=self.history_is_partial,
                stored_tools=tuple(sorted(self.context.stored_tools)),
            )
        log.append(record)
        keys = [*self._matcher.keys_for(reply, ids, record.tools), *more_keys]
        if self._conversation and reply and not inbound.previous:
            keys += copies.copy_keys(self._scope_without_id, [*inbound.turns, reply])
        self._logs.keep(self._start, Rendered(log, self.renderers), dict.fromkeys(keys, len(log)), self._conversation)

    def report(self, saving: Savings, first: Step, reply: ClientTurn | None, ids: Sequence[str]) -> None:
        """Tells the monitor, if there is one, how the request went. That may warn."""
        self._logs.count(saving)
        if monitor := self._logs.monitor:
            turns, previous = self._inbound.turns, self._inbound.previous
            marks = self._matcher.marks(turns[-1] if turns else None, [previous] if previous else [])
            monitor.watch(loss_of(first), marks, self._matcher.marks(reply, ids))

    def _proofs(self, reply: ClientTurn | None) -> list[str]:
        """The reply's own proofs, and one earlier proof if this client has sent it back.

        The other earlier proofs are dropped, since the log may have been another user's until now.
        """
        shown = self._matcher.echoed(self.known) if self.known else None
        written = set(proofs_in(self._inbound.tail)) if self._inbound.tail else set()
        issued = [proof for proof in proofs_in(reply) if proof not in written] if reply else []
        return [*issued, *([shown] if shown else [])]
