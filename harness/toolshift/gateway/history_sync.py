"""One request's hold on a conversation: its log brought up to the caller's history, and kept with the reply."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from types import SimpleNamespace
from typing import cast

from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import DEFAULTS
from toolshift.gateway.evidence import proofs_in, wording_of
from toolshift.gateway.matcher import REPLY, Known, Recogniser, digest, ever_offered, fingerprint
from toolshift.gateway.memory import Logs, new_id
from toolshift.routing.routers import Router
from toolshift.store.place import Place
from toolshift.tools.tool import Tool
from toolshift.tools.toolset import ToolSet
from toolshift_adapters.inbound.splice import Stretch
from toolshift_adapters.inbound.values import Keeps, Spoken
from toolshift_adapters.inbound.wires import Passage
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.notices import NO_RESULT
from toolshift_adapters.transcript.events import (
    Baseline,
    Instruction,
    ModelTurn,
    Note,
    SystemPrompt,
    ToolResult,
    UserMessage,
)
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.transcript.values import Definition, Said, Text, ToolCall, Usage, text_of
from toolshift_capabilities import Profile

CALLER = "caller"
"""The route of turns that the caller brought."""
_OPENING = "shim:opening"
_NO_WORDS = Text("(no text)")
_UNKNOWN_REPLY = "a stored reply that this process has no record of"
_BROUGHT = Step(CALLER, Usage(), Decimal(0), 0, 0, purpose="history")


class _Offered(ToolSet):
    """The caller runs its own tools, so they are definitions and no more."""

    definitions: Mapping[str, Definition] = {}

    def on_offer(self) -> dict[str, Tool]:
        return {name: cast(Tool, SimpleNamespace(definition=it)) for name, it in self.definitions.items()}


class Thread:
    def __init__(
        self, logs: Logs, scope: Sequence[object], passage: Passage, keeps: Keeps, router: Router, *, is_named: bool
    ) -> None:
        """Looks the conversation up, which may wait for the store."""
        self._logs, self.passage, self._keeps = logs, passage, keeps
        asked = self._asked = passage.asked
        # Gemini's calls may have no id, and then frameworks make one up.
        ids_matter = passage.form.api != "generate"
        self._recogniser = Recogniser(logs, [*scope, *keeps], asked, ids_matter=ids_matter, is_named=is_named)
        self._changes = asked.changes
        self.offered = self._offered()
        self.known = known = self._recogniser.find(self.offered)
        self.before: Json = known.reply if known else {}
        """The note on the reply that this request follows."""
        self._start = known.place if known else Place(new_id(), 0)
        self.session = self._session(known, router)
        if asked.previous and known:
            earlier = {name: self.session.log.offered.get(name) for name in self.before["changes"]}
            self._changes = earlier | asked.changes
            self.offered = self._offered()
        cast(_Offered, self.session.tools).definitions = self.offered
        self.is_adrift: bool = bool(asked.previous) and self.before.get("adrift", True)
        """The provider holds a start of the conversation that the log does not."""
        self.brought = len(asked.turns) - (known.turns if known else 0)
        self.message = self._catch_up()
        self.withdrawn = {tool.name for tool in ever_offered(self.session.log.events)} | self._changes.keys()

    def _offered(self) -> dict[str, Definition]:
        asked = self._asked
        offered = {name: it for name, it in (asked.listed | self._changes).items() if it is not None}
        if asked.allowed is not None and not self._keeps.api:
            return {name: offered[name] for name in asked.allowed if name in offered}
        return offered

    def _session(self, known: Known | None, router: Router) -> Session:
        session = self._logs.memory.take_session(known.place) if known else None
        if session is None:
            session = Session(self._start.id, Log(known.events if known else ()), _Offered(), router, DEFAULTS)
            # Its tie to the tools is a cycle, which would keep a forgotten conversation until the collector ran.
            session.tools.recorder = None
        session.router = router
        return session

    def _catch_up(self) -> UserMessage | None:
        """Logs all that the caller has added, but for its last words, which go with the request."""
        asked, log, passage = self._asked, self.session.log, self.passage
        system = asked.system
        if asked.previous and self.known:
            system = "\n\n".join(filter(None, [system, self.before["opening_text"]]))
        if system != log.system:
            field = passage.form.system_field
            messages = log.notes[_OPENING].data["messages"] if asked.previous and self.known else asked.opening
            log.append(Note(_OPENING, {"field": asked.body.get(field) if field else None, "messages": messages}))
            log.append(SystemPrompt(system))
        if self.known and (asked.previous or system != self.known.systems[0] or len(self.known.systems) > 1):
            passage.openings = {
                prompt.text: note.data
                for note, prompt in pairwise(log.events)
                if isinstance(prompt, SystemPrompt) and isinstance(note, Note) and note.kind == _OPENING
            }
        if asked.previous:
            passage.previous = self.before.get("id") or asked.previous
            passage.unseen = self.before.get("foreign", [_UNKNOWN_REPLY])
        last = log.baseline_at(log.last_turn.baseline) if log.last_turn else None
        passage.declares_tools = self._declares_tools(last)

        first = len(asked.turns) - self.brought
        for index in range(first, len(asked.turns)):
            if message := self._log_gap(index):
                log.append(message)
            self._log_turn(asked.turns[index])
        return self._log_gap(len(asked.turns))

    def _declares_tools(self, last: Baseline | None) -> bool:
        """A conversation that has never had function tools is sent none of ours."""
        asked = self._asked
        if self.offered or asked.deferred or asked.changes:
            return True
        if asked.settings.schema or asked.settings.any_json:
            # Some models take no tools together with a format, and on the others a new format is a miss anyway.
            return False
        return last.profile.tools != "no" if last else asked.body.get("tools") == []

    def _log_gap(self, index: int) -> UserMessage | None:
        log, gap = self.session.log, self._asked.gaps[index]
        calls = [state.call for state in log.open_calls.values()]
        answers = self._spoken_before(index, calls).answers_in(gap)
        for call, answer in zip(calls, answers, strict=True):
            if answer is None:
                log.append(ToolResult(call.id, (Text(NO_RESULT),), "interrupted"))
            else:
                result = gap.results[answer]
                log.append(ToolResult(call.id, result.parts, "error" if result.is_error else "ok"))
        if len(gap.results) > len(answers) - answers.count(None) and not self.is_adrift:
            self._asked.foreign.append("a tool result without its call")
        log.extend(map(Instruction, gap.instructions))
        return UserMessage(tuple(gap.said)) if gap.said else None

    def _spoken_before(self, index: int, calls: Sequence[ToolCall]) -> Spoken:
        """The turn that the gap answers, with its calls under the ids that the caller knows."""
        if index:
            return self._asked.turns[index - 1]
        ids = self.before.get("calls", [])
        return Spoken(parts=[replace(call, wire_id=shown) for call, shown in zip(calls, ids, strict=True)])

    def _log_turn(self, turn: Spoken) -> None:
        log = self.session.log
        if CALLER not in log.baselines:
            log.append(Baseline(CALLER, CALLER, self.passage.form.api, Profile()))
        parts: list[Said] = [
            replace(part, id=f"call_{digest(len(log), index, part.wire_id)[:24]}")
            if isinstance(part, ToolCall)
            else part
            for index, part in enumerate(turn.parts)
        ]
        log.append(ModelTurn(with_words(parts), (), log.baselines[CALLER], "end", replace(_BROUGHT, at=time.time())))

    def line_up(self) -> None:
        """Pairs each logged turn with the caller's copy of it, from the end."""
        log, asked, passage = self.session.log, self._asked, self.passage
        stretches: list[Stretch] = []
        index, note = len(asked.turns), None
        passage.follows = 0
        for position in reversed(range(len(log))):
            event = log.events[position]
            if isinstance(event, Note) and event.kind == REPLY:
                note = event.data
            elif isinstance(event, ModelTurn):
                origin = log.baseline_at(event.baseline)
                if index < 0 or (note is None and origin.route != CALLER):
                    stretches.append(Stretch())
                    continue
                spoken = asked.turns[index - 1] if index else self._stored_turn(event)
                told = (origin.issuer, note["as_written"] and index > 0, note["hidden"]) if note else ()
                stretches.append(Stretch(asked.gaps[index], spoken, position, *told))
                passage.follows = len(stretches) if not index else 0
                index, note = index - 1, None
        stretches.append(Stretch(asked.gaps[0] if index == 0 else None))
        passage.stretches, passage.logged = stretches[::-1], len(log)
        passage.follows = passage.follows and len(stretches) - passage.follows

    def _stored_turn(self, turn: ModelTurn) -> Spoken:
        shown = [call for index, call in enumerate(turn.calls) if index not in self.before["hidden"]]
        return self._spoken_before(0, shown)

    def keep(self, reply: Spoken | None, ids: Sequence[str], facts: Json, size: int) -> None:
        """Ends the log with a note on the reply, and makes it findable. It may wait for the store."""
        asked, log, before = self._asked, self.session.log, self.before
        size += before.get("size", 0) if asked.previous else 0
        facts = {
            **facts,
            "size": size,
            "tools": fingerprint(ever_offered(log.events[self._start.position :]), before.get("tools", 0)),
            "proofs": self._proofs(reply),
            "wordings": [wording_of(turn) for turn in (*asked.turns[len(asked.turns) - self.brought :], reply) if turn],
            "unmanaged": sorted({*before.get("unmanaged", ()), *asked.unmanaged_names}),
        }
        if ids:
            facts |= {
                "id": ids[-1],
                "calls": [call.wire_id for call in reply.calls] if reply else [],
                "changes": list(self._changes),
                "opening_text": before.get("opening_text", "") if asked.previous else asked.opening_text,
                "foreign": list(dict.fromkeys([*self.passage.unseen, *asked.foreign]))[:5],
                "adrift": self.is_adrift,
            }
        log.append(Note(REPLY, facts))
        keys = dict.fromkeys(self._recogniser.keys_for(reply, ids, facts["tools"]), len(log))
        self.session.router = _NOWHERE
        self._logs.keep(self._start, self.session, keys, size)

    def _proofs(self, reply: Spoken | None) -> list[str]:
        """Of earlier ones, only one that this caller has shown: the log may have been another's until now."""
        shown = self._recogniser.echoed(self.known) if self.known else None
        written = set(proofs_in(self._asked.tail)) if self._asked.tail else set()
        issued = [proof for proof in proofs_in(reply) if proof not in written] if reply else []
        return [*issued, *([shown] if shown else [])]


_NOWHERE = cast(Router, None)
"""A kept session holds on to no request, and so to no key."""


def with_words(parts: Iterable[Said]) -> tuple[Said, ...]:
    """Lowering leaves out a turn with neither text nor calls, but the caller's history has it."""
    kept = tuple(parts)
    return kept if text_of(kept).strip() or any(isinstance(part, ToolCall) for part in kept) else (*kept, _NO_WORDS)
