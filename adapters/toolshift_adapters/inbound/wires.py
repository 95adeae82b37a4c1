"""A route's wire, made to carry a caller's request: as written on the same API, and translated on another."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import to_json

from toolshift_adapters.anthropic.wire import INLINE_BETA, REFERENCE_BETA
from toolshift_adapters.errors import Unsupported
from toolshift_adapters.failures import Failure
from toolshift_adapters.inbound.codec import Form
from toolshift_adapters.inbound.codecs import FORMS
from toolshift_adapters.inbound.splice import Splicer, Stretch
from toolshift_adapters.inbound.values import Asked
from toolshift_adapters.jsons import Json, merged, present, without
from toolshift_adapters.lowering.items import Item, WireTool
from toolshift_adapters.lowering.notices import DISPATCHER
from toolshift_adapters.lowering.renderer import Prompt, Spell
from toolshift_adapters.lowering.strict import strict_schema
from toolshift_adapters.lowering.tool_table import Board
from toolshift_adapters.paths import at, beyond, put
from toolshift_adapters.wire import Answer, Ask, Folder, Request, Wire, with_headers
from toolshift_capabilities import Api, Profile

_MOST_NAMED = 5
_RANDOMNESS = ("temperature", "top_p", "top_k")


@dataclass(slots=True)
class Passage:
    """A caller's request, and how it stands to the log."""

    form: Form
    asked: Asked
    headers: Mapping[str, str]
    declares_tools: bool = True
    stretches: Sequence[Stretch] = ()
    """One for the opening, and one for each logged turn."""
    openings: Mapping[str, Json] = field(default_factory=dict)
    """Each system prompt as the caller wrote it, by its text, where the request may not hold the baseline's."""
    previous: str | None = None
    """The provider's id of the stored reply that the request follows."""
    follows: int = 0
    """The stretch that begins with that reply."""
    unseen: Sequence[str] = ()
    """What the stored replies hold that the log does not."""
    logged: int = 0
    ignored: set[str] = field(default_factory=set)


class _Carrying(Wire):
    def __init__(self, inner: Wire, passage: Passage) -> None:
        self.inner, self.passage = inner, passage
        vars(self).update(dialect=inner.dialect, history_field=inner.history_field, factors=inner.factors)

    @property
    def speller(self) -> Spell:
        # A renderer outlives the request, and a method of this wire would keep the caller's key and body alive.
        return self.inner.spell

    def spell(self, items: list[Item], profile: Profile) -> list[Json]:
        return self.speller(items, profile)

    def decode(self, response: Json) -> Answer:
        return self.inner.decode(response)

    def folder(self) -> Folder:
        return self.inner.folder()

    def cache_factors(self, request: Request, prompt: Prompt) -> Json:
        return self.inner.cache_factors(request, prompt)

    def _limits(self) -> Json:
        return {} if self.passage.declares_tools else {"tools": "no"}


def _unspelt(items: list[Item], profile: Profile) -> list[Json]:
    """The caller's messages come with each request, so a renderer keeps only what is to be put among them."""
    return [{"items": items}]


class SameApi(_Carrying):
    def __init__(self, inner: Wire, passage: Passage, *, is_callers: bool, has_state: bool) -> None:
        """`is_callers` says that this is where the caller sent it, and `has_state` that replies are stored there."""
        super().__init__(inner, passage)
        self._is_callers, self._has_state = is_callers, has_state
        vars(self)["factors"] = {**inner.factors, "provider_tools": ("everything", ())}

    @property
    def speller(self) -> Spell:
        return _unspelt

    def salvage(self, failure: Failure) -> Json | None:
        return None

    def narrow(self, profile: Profile, ask: Ask) -> Json:
        asked = self.passage.asked
        facts = self.inner.narrow(profile, replace(ask, options={**asked.body, **ask.options}))
        if self._is_callers:
            # What the caller may ask of its own provider is for that provider to say.
            facts |= {"tools": "yes", "forced_choice": True}
        if asked.unmanaged:
            facts["mask"] = "no"
        return {name: value for name, value in (facts | self._limits()).items() if getattr(profile, name) != value}

    def cache_factors(self, request: Request, prompt: Prompt) -> Json:
        # Claude keeps deferred tools out of the prefix.
        hides = self.dialect.declares_loaded
        shown = [
            without(it, "cache_control")
            for it in self.passage.asked.unmanaged
            if not (hides and it.get("defer_loading"))
        ]
        tools = {"provider_tools": hashlib.sha256(to_json(shown)).hexdigest()[:16]} if shown else {}
        return super().cache_factors(request, prompt) | tools

    def encode(self, prompt: Prompt, ask: Ask) -> Request:
        form, asked, board = self.passage.form, self.passage.asked, prompt.board
        bare = replace(prompt, system="", messages=[], answered=0, board=self._allowing(board))
        shell = self.inner.encode(bare, replace(ask, options={}))
        body, opening, answered = self._with_history(prompt, shell.body[form.history_field])
        if board.profile.tools != "no":
            body = form.with_tools(body, shell.body.get("tools", []), asked)
            if not self._choice_stands(board):
                body = put(body, form.choice_path, self._choice(at(shell.body, form.choice_path)))
        if not self._is_callers:
            own = present(**{name: shell.body.get(name) for name in ("model", "anthropic_version")})
            body = {**without(body, "stream", "anthropic_version"), **own}
        body = form.with_markers(body, asked, opening, answered, board.profile, ask.cache_ttl)
        return Request(ask.model, body, self._headers(shell.headers))

    def _with_history(self, prompt: Prompt, head: list[Json]) -> tuple[Json, int, int]:
        """The body, and how many messages stand ahead of its history and ahead of what is new in that."""
        passage, baseline = self.passage, prompt.board.baseline
        form, asked = passage.form, passage.asked
        body, opening, start = asked.body, asked.opening, 0
        if written := passage.openings.get(prompt.system):
            opening = written["messages"]
            body = put(body, form.system_field, written["field"]) if form.system_field else body
        late: list[Json] = []
        stored = bool(asked.previous) and self._has_state
        stored = stored and passage.stretches[passage.follows].issuer in (None, baseline.issuer)
        # Tools that were added to the stored chain may clash with a new list, so where the log can, it starts anew.
        stored = stored and (self._has_head(prompt) or bool(passage.unseen))
        if stored:
            # The provider has the start. Tools that were declared anew since then follow the results that it awaits.
            opening, start, head, late = [], passage.follows, [], [] if self._has_head(prompt) else head
        elif asked.previous:
            _refuse(list(passage.unseen), baseline.route)
        if form.previous_field and asked.previous:
            body = put(body, form.previous_field, passage.previous if stored else None)

        splicer, messages = Splicer(form, self.inner, prompt.board), [*head, *opening]
        before = answered = len(messages)
        for index in range(start, len(prompt.messages)):
            items, stretch = prompt.messages[index]["items"], passage.stretches[index]
            messages += splicer.messages(items, stretch, with_turn=not (stored and index == start))
            messages += late if index == start else ()
            answered = len(messages) if index < prompt.answered else answered
        if asked.tail:
            is_stale = baseline.replay_from >= passage.logged > 0
            messages += (form.without_thinking(asked.tail.raw) if is_stale else None) or asked.tail.raw
        return {**body, form.history_field: messages}, before, answered

    def _has_head(self, prompt: Prompt) -> bool:
        """Whether the stored reply was made under this baseline."""
        turn = prompt.messages[self.passage.follows]["items"][:1]
        return self.passage.follows > 0 and bool(turn and turn[0].own)

    def _choice_stands(self, board: Board) -> bool:
        asked = self.passage.asked
        if asked.forces or asked.allowed is not None:
            names = [asked.choice] if asked.allowed is None else asked.allowed
            slots = (slot for name in names if (slot := board.slots.get(name)))
            return all(board.can_name(slot) and slot.wire.name == slot.definition.name for slot in slots)
        return asked.choice in ("", "none") or board.mask() is None

    def _choice(self, ours: Any) -> Any:
        theirs = at(self.passage.asked.body, self.passage.form.choice_path)
        # Claude's setting for parallel calls is part of its choice.
        kept = {
            name: theirs[name] for name in ["disable_parallel_tool_use"] if isinstance(theirs, dict) and name in theirs
        }
        return {**ours, **kept} if kept and ours else ours

    def _allowing(self, board: Board) -> Board:
        """The board, masked by the caller's own allow-list."""
        allowed = self.passage.asked.allowed
        if allowed is None or self._choice_stands(board):
            return board
        slots = [slot for name in allowed if (slot := board.slots.get(name)) and not slot.withdrawn]
        tools = {it.wire.name: it.wire for it in slots if it.is_declared}
        if any(slot.via == "dispatch" for slot in slots):
            tools[DISPATCHER] = board.own_tools[DISPATCHER]
        # Where the list cannot name them all it is left out, and other calls are refused as they come.
        mask = tuple(tools.values()) if all(slot.via == "dispatch" or board.can_name(slot) for slot in slots) else None
        return board.masked(mask)

    def _headers(self, ours: Mapping[str, str]) -> dict[str, str]:
        theirs = {name: value for name, value in self.passage.headers.items() if name.endswith("-beta")}
        if "anthropic-beta" in theirs and not self.passage.asked.has_unmanaged_changes:
            # The blocks that needed these were lowered afresh, and a beta that comes and goes loses the cache.
            betas = (beta.strip() for beta in theirs["anthropic-beta"].split(","))
            theirs["anthropic-beta"] = ",".join(it for it in betas if it not in (INLINE_BETA, REFERENCE_BETA, ""))
        return with_headers(ours, present(**theirs))


class OtherApi(_Carrying):
    def __init__(self, inner: Wire, passage: Passage, api: Api) -> None:
        super().__init__(inner, passage)
        self._target = FORMS.get(api, FORMS["chat"])
        self._settings = passage.asked.settings

    def salvage(self, failure: Failure) -> Json | None:
        return self.inner.salvage(failure)

    def narrow(self, profile: Profile, ask: Ask) -> Json:
        return self.inner.narrow(profile, replace(ask, effort=self._settings.effort)) | self._limits()

    def encode(self, prompt: Prompt, ask: Ask) -> Request:
        form, asked, settings = self.passage.form, self.passage.asked, self._settings
        known = {*form.carried, *form.sampling.values()}
        unknown = [f"the field {path}" for path in beyond(asked.body, known | form.hints)]
        problems = [*unknown, *self.passage.unseen, *asked.foreign, *(["this tool_choice"] * (not asked.choice))]
        ask = replace(ask, effort=settings.effort, parallel_calls=settings.parallel_calls)
        options = self._options(problems, self._untaken(prompt.board, ask))
        output = self._output(problems)
        _refuse(problems, prompt.board.baseline.route)
        self.passage.ignored |= asked.ignored | set(beyond(asked.body, known))
        limit = settings.max_tokens and min(settings.max_tokens, prompt.board.profile.max_output or settings.max_tokens)
        request = self.inner.encode(prompt, replace(ask, max_tokens=limit, output=output))
        return replace(request, body=merged(request.body, options))

    def _untaken(self, board: Board, ask: Ask) -> list[str]:
        """The sampling settings to leave out. Raises for one that would matter, unless the route says to ignore it."""
        form, sampling = self.passage.form, board.profile.sampling
        if sampling == "yes" or (sampling == "without_reasoning" and not ask.reasons(board.profile)):
            return []
        paths = {name: form.sampling[name] for name in _RANDOMNESS if name in form.sampling}
        given = present(**{name: at(self.passage.asked.body, path) for name, path in paths.items()})
        # Frameworks send 1, which is the default, without being asked to.
        if sampling != "ignored" and (matter := [paths[it] for it in given if it == "top_k" or given[it] != 1]):
            when = " while it reasons" if sampling == "without_reasoning" else ""
            raise Unsupported(
                f"Cannot carry {' and '.join(matter)} to {board.baseline.route}: it takes no such setting{when}. "
                "Leave it out, or give the route the override sampling='ignored'."
            )
        self.passage.ignored.update(paths[name] for name in given)
        return list(given)

    def _options(self, problems: list[str], left_out: list[str]) -> Json:
        options: Json = {}
        for name, path in self.passage.form.sampling.items():
            value = at(self.passage.asked.body, path)
            if name in left_out or value in (None, []) or (name.endswith("penalty") and not value):
                continue
            if name in self._target.sampling:
                is_one_stop = name == "stop" and isinstance(value, str)
                options = put(options, self._target.sampling[name], [value] if is_one_stop else value)
            else:
                problems.append(f"the field {path}")
        if not isinstance(self._settings.max_tokens, int | None):
            problems.append("a token limit that is not a whole number")
        if self._settings.any_json and not self._settings.schema:
            options = merged(options, self._target.json_mode or {})
            problems += [] if self._target.json_mode else ["JSON output without a schema"]
        return options

    def _output(self, problems: list[str]) -> WireTool | None:
        if not (schema := self._settings.schema):
            return None
        closed = strict_schema(schema, self.dialect.schemas)
        if self.dialect.schemas == "anthropic":
            problems += [] if closed else ["an output schema with recursion, open objects or untyped fields"]
            return WireTool("output", "", closed or schema, strict=True)
        # Closing it for OpenAI makes optional fields null, which the caller's schema may not allow.
        is_same = closed is not None and closed == strict_schema(schema, "anthropic")
        return WireTool("output", "", closed if closed and is_same else schema, strict=is_same)


def _refuse(problems: list[str], route: str) -> None:
    if named := list(dict.fromkeys(problems)):
        more = f"; and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
        listed = "; ".join(problem[:200] for problem in named[:_MOST_NAMED])
        raise Unsupported(f"Cannot carry this to {route}: {listed}{more}. Leave it out, or stay on the same API.")
