"""The way back to the caller: one reply in its own form, made of however many answers it took."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import httpx2
from pydantic_core import from_json, to_json

from toolshift.gateway import headers
from toolshift.gateway.call_filter import Gate
from toolshift.gateway.drivers import is_stream
from toolshift.gateway.effects import Effects, Forward, Head, Next, Post
from toolshift.gateway.history_sync import Thread
from toolshift.gateway.incoming import CONVERSATION_HEADER
from toolshift.gateway.legs import Leg
from toolshift.planning.attempt import Attempt
from toolshift_adapters.failures import Failure
from toolshift_adapters.inbound.stream_writer import Teller
from toolshift_adapters.jsons import Json, present
from toolshift_adapters.sdk_errors import is_remote
from toolshift_adapters.transcript.events import ModelTurn
from toolshift_adapters.transcript.values import Text, Thought, ToolCall, Usage

_JSON, _EVENTS = ("content-type", "application/json"), ("content-type", "text/event-stream; charset=utf-8")


class Outlet:
    def __init__(self, thread: Thread, model: str, *, streams: bool) -> None:
        self._thread, self._passage, self._model = thread, thread.passage, model
        self._form, self._asked = thread.passage.form, thread.passage.asked
        self._id = self._form.new_id()
        self._shows_thoughts = self._asked.settings.shows_thoughts
        shell = self._form.reply(self._id, model, None, self._asked) if streams else None
        self._teller: Teller | None = self._form.teller(self._form, self._asked, shell) if shell else None
        self._waiting: list[Json] = []
        """Events that are held until there is content, so that an early failure can still be retried."""
        self._attempts: list[Attempt] = []
        self._counts: list[Any] = []
        self._usage = Usage()
        self._upstream: httpx2.Response | None = None
        self._rejections: list[tuple[Failure, httpx2.Response]] = []
        self._answer: Json = {}
        self._said = self.started = self.told_some = self.amended = False
        self.items: list[Json] = []
        self.ids: list[str] = []
        """Each id that the caller may take for the reply's. The provider's own comes last."""

    def fetch(self, attempt: Attempt, gate: Gate) -> Effects[Json]:
        """The response to one request, told as it comes if the caller asked for a stream."""
        leg, request, teller = _leg(attempt), attempt.request, self._teller
        if self._counts and leg.is_same_api:
            # The caller has not seen the last round, so it cannot have sent back that round's state.
            request = replace(request, body=leg.route.wire.with_state(request.body, attempt.prompt))
        self._attempts[len(self._counts) :] = [attempt]
        self._waiting, self._upstream, self._said, self.told_some = [], None, False, False
        if teller:
            teller.begin(gate.passes)
        if leg.is_callers:
            betas = dict.fromkeys(name for name in self._passage.headers if name.endswith("-beta"))
            self._upstream = upstream = yield Forward(
                request.body, {CONVERSATION_HEADER: None, **betas, **request.headers}
            )
            if not is_stream(upstream):
                self._answer = self._body_of(upstream)
                return self._answer
        else:
            response: Json = yield Post(leg.route, request, teller is not None)
            if not teller:
                self._answer = response
                return response
        if not teller:
            raise Failure("the provider sent a stream, which was not asked for")
        folder = leg.wire.folder()
        while (event := (yield from _next_event())) is not None:
            try:
                deltas = folder.take(event)
            except Failure as failure:
                teller.closing += [event] if failure.body is event else []
                raise
            if leg.is_same_api:
                yield from self._send(teller.relay(self._unechoed_event(event)))
                continue
            for delta in deltas:
                if delta.text and (delta.type == "text" or self._shows_thoughts):
                    self._said = True
                    yield from self._send(teller.say(delta))
        self._answer = folder.finish()
        return self._answer

    def _body_of(self, upstream: httpx2.Response) -> Json:
        try:
            body = from_json(upstream.content)
        except ValueError:
            body = upstream.text
        if upstream.is_success and isinstance(body, dict) and not self._teller:
            return body
        self._rejections.append((Failure(body, upstream.status_code), upstream))
        raise self._rejections[-1][0]

    def take(self, turn: ModelTurn, hidden: Sequence[int], gate: Gate) -> Effects[None]:
        """Takes in the turn that was just fetched, less the calls that the caller is not to see."""
        form, teller, same_api = self._form, self._teller, _leg(self._attempts[-1]).is_same_api
        as_written = same_api and all(gate.passes(call.wire_name) for call in turn.calls)
        self.amended = bool(self._counts) or not as_written
        self._counts.append(self._answer.get(form.usage_field) if same_api else None)
        self._usage += turn.step.usage
        if same_api:
            told, rest = self._shown(turn, hidden, gate.passes)
        else:
            told, rest = [], self._translated(turn, hidden)
        if form.previous_field and self._asked.body.get("store") is not False:
            self.ids += (
                [reply_id] if isinstance(reply_id := self._answer.get("id") if same_api else self._id, str) else []
            )
        if not teller:
            self.items = told + rest
            return
        events = teller.end_saying()
        teller.items += told
        if self.amended or teller.holding:
            events += teller.unfinished()
            teller.has_content |= bool(events)
        for item in rest:
            events += teller.tell(item)
        self.items = teller.items
        yield from self._send(events)

    def _shown(
        self, turn: ModelTurn, hidden: Sequence[int], passes: Callable[[str], bool]
    ) -> tuple[list[Json], list[Json]]:
        """The items that a stream has already relayed, and the others."""
        form, calls = self._form, enumerate(turn.calls)
        relayed = self._teller.passed_calls if self._teller and self._teller.holding else len(turn.calls)
        told: list[Json] = []
        rest: list[Json] = []
        items = told
        for item in form.items(self._answer):
            if form.is_call(item):
                index, call = next(calls)
                items = rest if index >= relayed else items
                if index in hidden:
                    continue
                as_is = passes(call.wire_name)
                item = form.tidy(item, self._asked) if as_is else form.renamed(item, call.name, call.arguments)
            items.append(item)
        return told, rest

    def _translated(self, turn: ModelTurn, hidden: Sequence[int]) -> list[Json]:
        kinds = (Text, Thought) if self._shows_thoughts else (Text,)
        words = [part for part in turn.parts if isinstance(part, kinds) and part.text.strip() and not self._said]
        calls: list[ToolCall] = [call for index, call in enumerate(turn.calls) if index not in hidden]
        return [self._form.item(part) for part in (*words, *calls)]

    def finish(self, turn: ModelTurn) -> Effects[None]:
        form, teller = self._form, self._teller
        if not teller:
            yield Head(
                self._upstream.status_code if self._upstream else 200, self._headers(_JSON), to_json(self._reply(turn))
            )
            return
        is_whole = not self.amended and not teller.holding
        events = teller.closing if is_whole else teller.open() + teller.close(self._reply(turn))
        teller.has_content = True
        yield from self._send(events, form.trailer)

    def _reply(self, turn: ModelTurn) -> Json:
        form, reply = self._form, self._answer
        if not _leg(self._attempts[-1]).is_same_api:
            stop = "end" if turn.stop == "calls" and not any(map(form.is_call, self.items)) else turn.stop
            reply = form.reply(self._id, self._model, stop, self._asked)
        elif not self.amended:
            return self._unechoed(reply)
        usage = _added(self._counts) if all(self._counts) else form.usage(self._usage)
        return self._unechoed({**form.with_items(reply, self.items), form.usage_field: usage})

    def _unechoed(self, reply: Json) -> Json:
        attempt = self._attempts[-1]
        if not _leg(attempt).is_same_api or "output" not in reply:
            return reply
        form, asked, board = self._form, self._asked, attempt.prompt.board

        def is_theirs(name: str) -> bool:
            real = board.real_names.get(name)
            return name not in board.slots if real is None else real == name and real in self._thread.offered

        reply = form.with_items(reply, [form.tidy(item, asked) for item in form.items(reply)])
        return form.unechoed(reply, asked, attempt.request.body, is_theirs)

    def _unechoed_event(self, event: Json) -> Json:
        return {**event, "response": self._unechoed(event["response"])} if event.get("response") else event

    def fail(
        self, body: Any, status: int, message: str, code: str | None, advice: Sequence[tuple[str, str]] = ()
    ) -> Effects[None]:
        """The caller's own provider is quoted as it answered. Any other error is put in the caller's form."""
        form, teller = self._form, self._teller
        rejection = next((response for failure, response in self._rejections if failure.body is body), None)
        is_callers = bool(self._attempts) and _leg(self._attempts[-1]).is_callers and body is not None
        plain = rejection or (
            self._upstream if is_callers and self._upstream and not is_stream(self._upstream) else None
        )
        if plain and not self.started:
            yield Head(plain.status_code, headers.relayed(plain), plain.content)
        elif teller and is_callers and teller.closing and form.is_failure(teller.closing[-1]):
            teller.has_content = True
            yield from self._send(teller.closing[-1:])
        elif teller and self.started:
            yield from self._send([form.error_event(status, message, code)])
        else:
            yield Head(status, [_JSON, *advice], to_json(form.error(status, message, code)))

    def _send(self, events: list[Json], trailer: bytes = b"") -> Effects[None]:
        assert self._teller
        self._waiting += events
        if not self._teller.has_content or not (self._waiting or trailer):
            return
        if not self.started:
            self.started = True
            yield Head(200, self._headers(_EVENTS))
        events, self._waiting, self.told_some = self._waiting, [], True
        yield b"".join([*(self._form.frame(self._teller.finished(event)) for event in events), trailer])

    def _headers(self, content_type: tuple[str, str]) -> list[tuple[str, str]]:
        thread = self._thread
        ours = headers.account(
            self._attempts, is_new=thread.known is None, brought=thread.brought, ignored=self._passage.ignored
        )
        return [*(headers.relayed(self._upstream) if self._upstream else [content_type]), *ours]


def _next_event() -> Effects[Json | None]:
    try:
        event = yield Next()
    except Exception as error:
        if not is_remote(error):
            raise
        raise Failure(f"the stream broke off ({type(error).__name__})") from error
    if not isinstance(event, dict | None):
        raise Failure("the stream holds an event that is not an object")
    return event


def _leg(attempt: Attempt) -> Leg:
    assert isinstance(attempt.route, Leg)
    return attempt.route


def _added(counts: Sequence[Any]) -> Any:
    """The sum of usage objects, field by field. Of what is not a count, the last stands."""
    *_, last = counts
    if isinstance(last, dict):
        objects = [it for it in counts if isinstance(it, dict)]
        keys = dict.fromkeys(key for it in objects for key in it)
        added = {key: _added([it[key] for it in objects if it.get(key) is not None] or [None]) for key in keys}
        # Claude's advisor and compaction are counted only here.
        return added | present(iterations=[run for it in objects for run in it.get("iterations") or ()])
    return sum(it for it in counts if isinstance(it, int)) if type(last) is int else last
