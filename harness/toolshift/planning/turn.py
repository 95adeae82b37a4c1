"""What a routing function is told about the request that it picks a route for."""

from copy import copy
from typing import Any

from toolshift.conversation.state.reply import Message, Preview, messages_of
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import Options
from toolshift.planning import verdict
from toolshift.planning.attempt import prepare
from toolshift.routing.route import Route
from toolshift.routing.routers import RouteLike, as_router
from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.events import UserMessage
from toolshift_adapters.transcript.values import text_of

_ASSUMED_LIFETIME = 300


class Turn:
    def __init__(self, session: Session, message: UserMessage | None, options: Options) -> None:
        self._session, self._message, self._options = session, message, options

    @property
    def conversation_id(self) -> str:
        return self._session.id

    @property
    def text(self) -> str:
        """The user's new message. Empty inside a tool loop."""
        return text_of(self._message.parts, "\n") if self._message else ""

    @property
    def messages(self) -> list[Message]:
        return messages_of(self._session.log)

    @property
    def deps(self) -> Any:
        return self._options["deps"]

    @property
    def last_route(self) -> str | None:
        """The model string of the route that answered last."""
        turn = self._session.log.last_turn
        return turn.step.route if turn else None

    def preview(self, route: RouteLike) -> Preview:
        """What this request would be on `route`: how each change would go, and what it would cost."""
        chosen = as_router(route).candidates(self)[0].route
        return prepare(self._session, chosen, self._message, self._options).preview()

    def is_warm(self, route: Route) -> bool:
        """Whether the route answered last, recently enough for its cache to hold."""
        log = self._session.log
        turn = log.last_turns.get(route.key)
        if turn is None or turn is not log.last_turn:
            return False
        return self._session.clock() - turn.step.at <= (verdict.lifetime(route) or _ASSUMED_LIFETIME)

    def assignment(self, split: str) -> Json | None:
        note = self._session.log.notes.get(f"arm:{split}")
        return note.data if note else None


def apart(turn: Turn) -> Turn:
    """The same turn, whose previews leave alone what the conversation has rendered."""
    session = copy(turn._session)
    session.renderers = {}
    return Turn(session, turn._message, turn._options)
