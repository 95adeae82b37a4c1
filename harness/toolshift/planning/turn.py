"""What a routing function is told about the request that it picks a route for."""

from typing import Any

from toolshift.messages import Message, messages_of
from toolshift.planning import verdict
from toolshift.planning.attempt import prepare
from toolshift.planning.inputs import PlanInput
from toolshift.planning.preview import Preview
from toolshift.routing.route import Route
from toolshift.routing.routers import Backup, RouteLike, as_router
from toolshift_adapters.transcript.events import Assigned, Excluded, UserMessage
from toolshift_adapters.transcript.values import text_of


class Turn:
    def __init__(self, given: PlanInput) -> None:
        self._given = given

    @property
    def conversation_id(self) -> str:
        return self._given.id

    @property
    def text(self) -> str:
        """The user's new message. Empty inside a tool loop."""
        new = self._given.new_message()
        return text_of(new.event.parts, "\n") if new and isinstance(new.event, UserMessage) else ""

    @property
    def messages(self) -> list[Message]:
        """The history, less the new message."""
        history, new = self._given.history(), self._given.new_message()
        return messages_of(self._given.log, history.after([Excluded((new.position,), "unsent")]) if new else history)

    @property
    def deps(self) -> Any:
        return self._given.deps

    @property
    def last_route(self) -> str | None:
        """The model string of the route that answered last."""
        turn = self._given.log.last_answer
        return turn.step.route if turn else None

    def preview(self, route: RouteLike) -> Preview:
        """What this request would be on `route`: how each change would go, and what it would cost."""
        chosen = as_router(route).candidates(self)[0]
        return prepare(self._given, chosen.route, is_fallback=isinstance(chosen, Backup), explain=True).preview()

    def is_warm(self, route: Route) -> bool:
        """Whether the route answered last, recently enough for its cache to hold."""
        log = self._given.log
        turn = log.last_turns.get(route.key)
        if turn is None or turn is not log.last_turn:
            return False
        return verdict.is_likely_to_last(log, route, self._given.clock() - log.cache.read_at[turn.baseline])

    def assignment(self, split: str) -> Assigned | None:
        return self._given.log.assignments.get(split)
