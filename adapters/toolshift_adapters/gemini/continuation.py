"""Joins a long Gemini 4 reply, which takes several requests that each carry a token from the response before."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

from toolshift_adapters.failures import Failure
from toolshift_adapters.gemini.common import EACH_REQUEST, USAGE_IN_EVENTS
from toolshift_adapters.jsons import Json, without
from toolshift_adapters.paths import at, put
from toolshift_adapters.wire import Request

logger = logging.getLogger("toolshift")

# Each request gives 32,768 tokens or more, so 32 of them fill the context window. A reply with no token limit is given
# up after 8, since each request bills the prompt again.
MOST_REQUESTS, MOST_REQUESTS_UNDER_A_LIMIT = 8, 32


class Continuation(ABC):
    """One reply, with no I/O. Send each of `requests()`, and pass the response to `add` or its events to `relay`."""

    limit_path: ClassVar[str]
    usage_field: ClassVar[str]

    def __init__(self, request: Request) -> None:
        self.response: Json = {}
        self._request = request
        self._next: Json | None = request.body
        self._tokens: list[str] = []
        self._usages: list[Json] = []

    def requests(self) -> Iterator[Request]:
        while (body := self._next) is not None:
            self._next = None
            self._usages.append({})
            yield replace(self._request, body=body)

    @contextmanager
    def keeping_partial_reply(self) -> Iterator[None]:
        """Ignores the failure of any request but the first, so that what was paid for is kept as unfinished."""
        try:
            yield
        except Failure as failure:
            if not self._is_later:
                raise
            outcome = f"was answered with {failure.status}" if failure.status else "got no complete answer"
            logger.warning("A long reply from %s is unfinished: its next request %s.", self._request.model, outcome)

    def add(self, response: Json) -> None:
        counted = self._counted(response, self.usage_field)
        self.response = self._joined(self.response, counted) if self._is_later else response
        self._plan_next(response)

    @abstractmethod
    def relay(self, event: Json) -> Json:
        """Returns the event, changed so that all the requests look like one stream."""

    @abstractmethod
    def _joined(self, earlier: Json, later: Json) -> Json: ...

    @abstractmethod
    def _plan_next(self, ending: Json) -> bool:
        """Schedules another request if this response is unfinished, and returns whether it did."""

    @property
    def _is_later(self) -> bool:
        return len(self._usages) > 1

    def _schedule_next(self, token: object, body: Json) -> bool:
        most = MOST_REQUESTS_UNDER_A_LIMIT if at(body, self.limit_path) else MOST_REQUESTS
        if not token or not isinstance(token, str) or token in self._tokens or len(self._usages) >= most:
            return False
        self._tokens.append(token)
        self._next = body
        return True

    def _counted(self, value: Json, path: str) -> Json:
        """Records the usage at `path`. After the first request, it is replaced by the sum of all requests so far."""
        if not isinstance(usage := at(value, path), dict):
            return value
        self._usages[-1] = usage
        return put(value, path, self._total()) if self._is_later else value

    def _total(self) -> Json:
        total: Json = {}
        for name, tokens in (item for usage in self._usages for item in usage.items()):
            if isinstance(tokens, int) and not name.startswith("initial"):
                total[name] = total.get(name, 0) + tokens
        return {**total, EACH_REQUEST: [usage for usage in self._usages if usage]}


class GenerateContinuation(Continuation):
    limit_path, usage_field = "generationConfig.maxOutputTokens", "usageMetadata"
    _token: object = None

    def relay(self, event: Json) -> Json:
        event = self._counted(event, self.usage_field)
        if not self._plan_next(event):
            return event
        return {**event, "candidates": [without(_candidate(event), "finishReason", "continuationToken")]}

    def _joined(self, earlier: Json, later: Json) -> Json:
        before, after = _candidate(earlier), _candidate(later)
        if not after:
            raise Failure(later)
        parts = [*_objects(at(before, "content.parts")), *_objects(at(after, "content.parts"))]
        candidate = {**without(before, "finishReason", "continuationToken"), **after}
        return {**earlier, **later, "candidates": [{**candidate, "content": {"role": "model", "parts": parts}}]}

    def _plan_next(self, ending: Json) -> bool:
        # In a stream, the token may come ahead of the finish reason.
        candidate = _candidate(ending)
        self._token = token = candidate.get("continuationToken") or self._token
        is_unfinished = candidate.get("finishReason") == "CONTINUATION"
        return is_unfinished and self._schedule_next(token, {**self._request.body, "continuationToken": token})


class InteractionsContinuation(Continuation):
    limit_path, usage_field = "generation_config.max_output_tokens", "usage"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._steps = 0
        self._places: dict[int, int] = {}
        """For the index of a step in its own request, its index in the whole reply."""

    def relay(self, event: Json) -> Json:
        for path in USAGE_IN_EVENTS:
            event = self._counted(event, path)
        kind, index, interaction = at(event, "event_type"), at(event, "index"), at(event, "interaction")
        if isinstance(index, int):
            if kind == "step.start":
                self._places[index], self._steps = self._steps, self._steps + 1
            return {**event, "index": self._places.get(index, index)} if self._is_later else event
        ends_a_request = kind == "interaction.completed" and self._plan_next(interaction)
        if not ends_a_request and not (kind == "interaction.created" and self._is_later):
            return event
        update = {"event_type": "interaction.status_update", "interaction_id": at(interaction, "id")}
        return {**update, "status": "in_progress", "metadata": {"total_usage": self._total()}}

    def _joined(self, earlier: Json, later: Json) -> Json:
        if at(later, "status") in (None, "failed", "cancelled"):
            raise Failure(later)
        steps = (step for step in _objects(later.get("steps")) if step.get("type") != "user_input")
        return {**without(earlier, "continuation_token"), **later, "steps": [*_objects(earlier.get("steps")), *steps]}

    def _plan_next(self, ending: Json) -> bool:
        if at(ending, "status") != "requires_continuation":
            return False
        body, token = self._request.body, ending.get("continuation_token")
        if body.get("store") is not False and ending.get("id"):
            # The server has the input, and takes the token only with the interaction that gave it.
            body = {**without(body, "input"), "previous_interaction_id": ending["id"]}
        return self._schedule_next(token, {**body, "continuation_token": token})


def _objects(value: Any) -> list[Json]:
    """The objects in a list. A response is checked only when it is decoded, so here it may have any shape."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _candidate(response: Json) -> Json:
    return next(iter(_objects(at(response, "candidates"))), {})
