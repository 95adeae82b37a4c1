"""Answers one client's request: it updates the log, asks a route, and writes the reply."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter

from msgspec import structs

from toolshift.errors import InvalidTool
from toolshift.gateway import headers, references
from toolshift.gateway.call_filter import CallFilter
from toolshift.gateway.effects import Effects, GetResend, Post, Work
from toolshift.gateway.history_sync import HistorySync
from toolshift.gateway.incoming import Incoming, Refused
from toolshift.gateway.memory import LogCache
from toolshift.gateway.proxy_routes import proxy_wire
from toolshift.gateway.rejections import blames_token_limit, declared_twice, for_client, is_clients_fault
from toolshift.gateway.response_writer import ResponseWriter
from toolshift.gateway.savings import note_of, savings
from toolshift.gateway.warming import ClientRefresher, through_client
from toolshift.planning import baselines, retries, verdict
from toolshift.planning.attempt import Attempt
from toolshift.planning.completion import CompletedRequest, completed, model_turn
from toolshift.planning.inputs import Offer, PlanInput
from toolshift.planning.refresh import KeepWarm
from toolshift.planning.turn import Turn
from toolshift.routing.first_use import connect
from toolshift.routing.route import Route
from toolshift.routing.routers import Router
from toolshift.tools.validation import checked_schema
from toolshift_adapters.api import api_spec, codec_for
from toolshift_adapters.errors import MissingKey, ProviderError, QuotaExhausted
from toolshift_adapters.failures import Failure, provider_error
from toolshift_adapters.inbound.history import with_words
from toolshift_adapters.inbound.values import ClientTurn, Passthrough
from toolshift_adapters.inbound.wires import RequestContext
from toolshift_adapters.paths import without_paths
from toolshift_adapters.sdk_errors import is_remote
from toolshift_adapters.transcript.events import ClientReply, ModelTurn, UserMessage
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.wire import Request
from toolshift_capabilities import ToolshiftError

logger = logging.getLogger("toolshift")

MOST_ROUNDS = 4
"""Requests for one reply: the first, and those that follow calls which the shim answered itself."""


class _PlanAgain(Exception):
    """A rejection has taught the request's context something, so the request will now be another."""


class Exchange:
    def __init__(
        self,
        logs: LogCache,
        incoming: Incoming,
        context: RequestContext,
        passthrough: Passthrough,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self._clock = clock or time.time
        self._logs, self._incoming, self._context, self._passthrough = logs, incoming, context, passthrough
        self._steps: list[Step] = []
        self._first: CompletedRequest | None = None
        self._rejected: tuple[tuple[Route, Request], ProviderError] | None = None
        self._retry_after: list[tuple[str, str]] = []

    def run(self, router: Router, model: str, *, is_clients_provider: bool, keep_warm: KeepWarm) -> Effects[None]:
        incoming, context = self._incoming, self._context
        self._router, self._is_clients_provider, self._keep_warm = router, is_clients_provider, keep_warm
        if item_ids := context.inbound.references:
            items = yield from self._logs.blocking(
                lambda: references.referenced_items(self._logs, incoming.caller, item_ids)
            )
            context.inbound = context.codec.read(context.inbound.body, self._passthrough, items)
        self._history = history = yield from self._logs.blocking(
            lambda: HistorySync(self._logs, incoming, context, self._passthrough)
        )
        streams = incoming.target.streams or context.inbound.body.get("stream") is True
        self._writer = writer = ResponseWriter(history, model, streams=streams, is_clients_provider=is_clients_provider)
        try:
            yield from self._converse()
        except ProviderError as error:
            # No wait that an SDK would make refills an account.
            advice = headers.retry_advice(error) if isinstance(error, QuotaExhausted) else self._retry_after
            yield from writer.fail(error.body, *for_client(error, context.codec), advice)
        except ToolshiftError as error:
            yield from writer.fail(None, status_of(error), str(error), None, headers.retry_advice(error))
        except Exception as error:
            if not writer.started:
                # The caller's SDK knows best what to make of its own connection's failure.
                raise
            if is_remote(error):
                yield from writer.fail(None, 502, f"The reply broke off ({type(error).__name__}). Send it again.", None)
                return
            logger.exception("A reply failed after it had begun.")
            yield from writer.fail(None, 500, "toolshift could not finish this reply. Its log says why.", None)

    def _converse(self) -> Effects[None]:
        history, writer, log = self._history, self._writer, self._history.log
        if not self._passthrough.api:
            self._check_schemas()
        message = history.message
        for _ in range(MOST_ROUNDS):
            done = yield from self._answered(message)
            message, turn, call_filter = None, self._turn(done), CallFilter(history, done.attempt.prompt.table)
            same_api = done.attempt.route.host.api == self._context.codec.api
            # Only its own API's client knows how to go on with a turn that a provider's tool has paused.
            is_resumed = turn.stop == "paused" and not same_api
            if not (same_api or is_resumed or turn.stop == "empty" or turn.stop in self._context.codec.stops):
                raise Refused(
                    502, f"The reply of {turn.step.route} is {turn.stop}. Send the request again.", transient=True
                )
            answers = [
                None if same_api and call_filter.passes(it.wire_name) else call_filter.answer(it) for it in turn.calls
            ]
            hidden = [index for index, answer in enumerate(answers) if answer]
            log.extend([*done.attempt.staged, self._as_logged(turn), *filter(None, answers)])
            baselines.keep(history.renderers, done.attempt.renderer)
            yield from writer.take(turn, hidden, call_filter)
            if not is_resumed and (turn.stop != "calls" or len(hidden) < len(answers)):
                yield from self._keep(done, hidden)
                yield from self._start_warming(done.attempt, is_running=turn.stop == "calls")
                yield from writer.finish(turn)
                return
        if is_resumed:
            raise Refused(
                502, f"The search of {turn.step.route} had not ended after {MOST_ROUNDS} requests. Ask for less."
            )
        names = ", ".join(sorted({call.name[:80] for call in turn.calls}))
        raise Refused(
            502,
            f"The model made no usable call in {MOST_ROUNDS} requests running. Its last was to {names}. "
            "Say in the conversation what it should do instead, or offer that tool.",
        )

    def _check_schemas(self) -> None:
        """Raises for an invalid schema, since only a valid one can be adapted for another API."""
        for name, tool in self._history.offered.items():
            if self._history.log.offered.get(name) != tool:
                checked_schema(name, tool.parameters)
        if schema := self._context.inbound.settings.schema:
            try:
                checked_schema("output", schema | {"type": "object"} if isinstance(schema, dict) else schema)
            except InvalidTool:
                raise Refused(400, "Cannot use the output schema: it is not valid JSON Schema. Correct it.") from None

    def _answered(self, message: UserMessage | None) -> Effects[CompletedRequest]:
        history, codec, inbound = self._history, self._context.codec, self._context.inbound
        history.align()
        is_stored = codec.previous_field and inbound.body.get("store") is not False
        given = PlanInput(
            self._incoming.conversation or history.log_id,
            history.log,
            history.renderers,
            lambda route, profile: Offer(history.offered),
            self._clock,
            message,
            tool_choice=self._tool_choice(),
            wire=partial(proxy_wire, context=self._context, is_clients_provider=self._is_clients_provider),
            can_rebase=not (inbound.previous and self._context.only_at_provider),
            stored_on=codec.api if is_stored else None,
            follow_up="by_id" if inbound.previous else "whole_history" if is_stored and history.known else None,
            names_tools=inbound.allowed is not None and self._passthrough.api,
            system_on_top=True,
            openings=self._logs.openings(self._incoming.caller),
            skips_markers="never" if inbound.markers or inbound.body.get("cache_control") else "at_once",
        )
        # A routing function may preview any route, which must not touch what was rendered for the client's request.
        candidates = self._router.candidates(Turn(replace(given, renderers={}, wire=attrgetter("wire"))))
        history.log.extend(retries.new_assignments(history.log, candidates))
        send, post = partial(self._send, given), partial(Post, streams=False)
        while True:
            with suppress(_PlanAgain):
                return (yield from retries.answered(given, candidates, send, post, Work))

    def _send(self, given: PlanInput, attempt: Attempt) -> Effects[CompletedRequest]:
        if self._rejected and self._rejected[0] == (attempt.route, attempt.request):
            # A step-down turned off something that this request does not use, so the answer would be the same.
            raise self._rejected[1]
        if not (self._is_clients_provider or attempt.route.is_connected):
            yield Work(partial(connect, attempt.route))
        secrets = () if self._is_clients_provider else attempt.route.secrets
        began, clock = given.clock(), time.perf_counter()
        try:
            try:
                response = yield from self._writer.fetch(attempt, CallFilter(self._history, attempt.prompt.table))
            except Failure as failure:
                self._retry_after = headers.retry_after(failure)
                if (salvaged := attempt.wire.response_from_failure(failure)) is None:
                    raise
                response = salvaged
            return completed(given, attempt, response, began, time.perf_counter() - clock)
        except Failure as failure:
            error = provider_error(failure, attempt.route.model, secrets)
        if blames_token_limit(error) and (unlimited := self._without_limit(attempt)):
            return (yield from self._send(given, unlimited))
        if self._finds_stored_tools(attempt, error):
            raise _PlanAgain
        # What the client has been sent cannot be taken back, and no step-down changes what the client wrote.
        if self._writer.has_sent_events or is_clients_fault(error, self._context):
            raise retries.NoRetry(error)
        if not error.transient:
            self._rejected = ((attempt.route, attempt.request), error)
        raise error from error.__cause__

    def _finds_stored_tools(self, attempt: Attempt, error: ProviderError) -> bool:
        """Whether the error shows more tools that a chain declares from before its log begins, and notes them.

        Another process may have put them in the stored history, where its client cannot see them.
        """
        if not self._history.history_is_partial or self._writer.has_sent_events:
            return False
        wire_names = (tool.wire.name for tool in attempt.prompt.table.every_tool())
        found = declared_twice(error, wire_names) - self._context.stored_tools
        self._context.stored_tools |= found
        return bool(found)

    def _without_limit(self, attempt: Attempt) -> Attempt | None:
        """The attempt with no limit on its reply, if the client did not choose the route and its API needs none."""
        api, body = attempt.route.host.api, attempt.request.body
        if self._is_clients_provider or self._writer.has_sent_events or not api_spec(api).inbound:
            return None
        codec = codec_for(api)
        unlimited = without_paths(body, codec.limit_paths)
        if codec.needs_limit or unlimited == body:
            return None
        return replace(attempt, request=replace(attempt.request, body=unlimited))

    def _tool_choice(self) -> str:
        inbound, offered = self._context.inbound, self._history.offered
        choice = inbound.choice or "auto"
        is_not_ours = choice not in offered if inbound.forces else choice == "required" and not offered
        # On its own API, a choice that is not among our tools goes as the client wrote it.
        return "auto" if self._passthrough.api and is_not_ours else choice

    def _turn(self, done: CompletedRequest) -> ModelTurn:
        step, history = done.step, self._history
        if history.brought and not self._steps:
            prompt = done.attempt.prompt
            # All but the client's last message was sent before, and only what was not read from the cache is lost.
            sent_before = step.context.prompt - verdict.estimate_tokens(self._context.inbound.gaps[-1].raw)
            lost = verdict.with_price(
                history.why_brought, done.attempt.route, prompt, sent_before - step.usage.cache_read
            )
            reasons = (lost, *(reason for reason in step.reasons if reason.cause != "model_switch"))
            step = replace(step, reasons=reasons, cache_kept=False, changes=step.changes if history.known else ())
        self._first = self._first or done
        self._steps.append(step)
        return model_turn(replace(done, step=step))

    def _as_logged(self, turn: ModelTurn) -> ModelTurn:
        """A reply that continues the caller's last message is one turn with it."""
        if tail := self._context.inbound.tail:
            turn = structs.replace(turn, raw=(*tail.blocks, *turn.raw)) if not tail.calls else turn
        return structs.replace(turn, parts=with_words(turn.parts))

    def _keep(self, done: CompletedRequest, hidden: Sequence[int]) -> Effects[None]:
        history, writer, codec, inbound = self._history, self._writer, self._context.codec, self._context.inbound
        sent_back = [*(inbound.tail.raw if inbound.tail else ()), *codec.as_history(writer.items)]
        reply: ClientTurn | None = codec.reader({}, Passthrough()).read_turn(sent_back)
        direct = None
        if self._logs.store is not None or self._logs.monitor:
            assert self._first
            saving, direct = savings(history.log, inbound, self._first, self._steps, is_known=not history.brought)
            history.log.append(note_of(saving))
            history.report(saving, self._steps[0], reply, writer.ids)
        items = codec.referable_items(writer.items) if writer.ids else []
        # A log that did not hold the whole history takes over its items, since the older log may be forgotten.
        items += inbound.referenced.values() if history.brought else ()
        keys = [references.item_key(self._incoming.caller, item["id"]) for item in items]
        record = ClientReply(not writer.amended, tuple(hidden), direct, items=tuple(items))
        yield from self._logs.blocking(lambda: history.keep(reply, writer.ids, record, keys))

    def _start_warming(self, attempt: Attempt, *, is_running: bool) -> Effects[None]:
        """The client is taken to be running its tools whenever the reply ends with calls."""
        if self._keep_warm == "always" or (self._keep_warm == "running" and is_running):
            refresher = ClientRefresher(
                self._logs, self._history.log, self._incoming.conversation, attempt, is_running=is_running
            )
            if self._is_clients_provider:
                refresher.start(through_client((yield GetResend()), self._context.headers))
            else:
                refresher.start(attempt.route.connection.send)


def status_of(error: ToolshiftError) -> int:
    return error.status if isinstance(error, Refused) else 401 if isinstance(error, MissingKey) else 400
