"""Tells an outage from a server error that one request causes, which would otherwise fail every later message.

When a route fails a conversation in the same way twice running, a tiny request and the real one are sent in turn. The
real one counts as rejected only if it fails each time, while the tiny one never does.
"""

from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any, Generic, TypeVar

from toolshift.planning.attempt import prepare
from toolshift.planning.inputs import Offer, PlanInput
from toolshift.planning.refresh import step_for_usage
from toolshift.routing.route import Route
from toolshift_adapters.errors import ProviderError, RequestRejected
from toolshift_adapters.failures import Failure
from toolshift_adapters.transcript.events import ModelTurn, Note, UserMessage
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.transcript.values import Text
from toolshift_adapters.wire import Request

E = TypeVar("E")

# A server that fails at random, however often, gets through this many rounds at most once in 4,096 times.
_ROUNDS = 6


class OutageCheck(Generic[E]):
    """The evidence so far about one request."""

    def __init__(
        self, given: PlanInput, post: Callable[[Route, Request], E], spend: Callable[[Step], None] | None
    ) -> None:
        self._given, self._post, self._spend = given, post, spend
        self.rounds = 0

    def judge(self, route: Route, error: ProviderError) -> Generator[E, Any, ProviderError | None]:
        """The error to act on, or None if the request is to be sent again."""
        if not (error.is_unexplained and _is_repeat(self._given.log, error)):
            return error
        if self.rounds == _ROUNDS:
            return _as_rejection(error)
        if not (yield from self._is_up(route)):
            return error
        self.rounds += 1
        return None

    def _is_up(self, route: Route) -> Generator[E, Any, bool]:
        """Whether the route answers a request that holds nothing of the conversation."""
        given, greeting = self._given, UserMessage((Text("Hi."),))
        empty = PlanInput(given.id, Log(), {}, lambda *_: Offer({}), given.clock, message=greeting, strategy="resend")
        attempt = prepare(empty, route)
        request = route.wire.refresh(attempt.request, route.capabilities.profile)
        if request is None:
            return False
        began = given.clock()
        try:
            answer = route.wire.read((yield self._post(route, request)))
        except Failure:
            return False
        if self._spend:
            step = step_for_usage(route, answer, attempt.estimated_usage(), began, max(0, given.clock() - began))
            self._spend(replace(step, purpose="check"))
        return True


def _is_repeat(log: Log, error: ProviderError) -> bool:
    """Whether the route has failed in this way before, with no turn since."""
    same = {"route": error.route, "status": error.status}
    for event in reversed(log.events):
        if isinstance(event, ModelTurn):
            return False
        if isinstance(event, Note) and event.kind == "failure" and same.items() <= event.data.items():
            return True
    return False


def _as_rejection(error: ProviderError) -> RequestRejected:
    message = (
        f"{error.route} answers {error.status} to this request each time, though it answers others: "
        f"{error.detail.rstrip('.')}. Check the message, its attachments and the tools."
    )
    rejection = RequestRejected(message, route=error.route, status=error.status, detail=error.detail, body=error.body)
    rejection.is_unexplained, rejection.__cause__ = True, error.__cause__
    return rejection
