"""Starts a session, or takes one up from its log."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import DEFAULTS, laid_over, restored
from toolshift.conversation.state.writer import Journal
from toolshift.routing.routers import RouteLike, as_router, router_from
from toolshift.tools.catalogue import Member
from toolshift.tools.toolset import ToolSet, state_of
from toolshift_adapters.errors import DamagedConversation
from toolshift_adapters.transcript.events import Event
from toolshift_adapters.transcript.log import Log
from toolshift_capabilities import ConfigError

Tools = ToolSet | Member | None


def checked_id(conversation_id: str | None) -> str:
    if not isinstance(conversation_id, str | None):
        raise ConfigError(f"Cannot use {conversation_id!r:.80} as a conversation's id. Give a string.")
    return conversation_id or uuid.uuid4().hex


def new_session(
    conversation_id: str | None, route: RouteLike, tools: Tools, system: str | None, options: Mapping[str, Any]
) -> Session:
    own, choices = state_of(tools).for_log()
    router = as_router(route)
    session = Session(checked_id(conversation_id), Log(), own, router, laid_over(DEFAULTS, options))
    session.record(*session.system_changes(router, system))
    session.choose(choices)
    session.configure(router)
    return session


def restored_session(
    conversation_id: str,
    events: Sequence[Event],
    tools: Tools,
    route: RouteLike | None,
    system: str | None,
    options: Mapping[str, Any],
    journal: Journal | None = None,
    posted: Sequence[Event] = (),
) -> Session:
    """The log says what is offered and where requests go. What is given here and differs from it is a change."""
    log = Log(events)
    try:
        if log.configured is None:
            raise KeyError("route")
        stored = restored(DEFAULTS, log.configured.settings)
        router = router_from(log.configured.route) if route is None else None
    except (LookupError, TypeError, ValueError, AttributeError, ConfigError) as error:
        raise DamagedConversation(
            f"Cannot open the conversation: its route or settings cannot be used ({error}). Pass route=, or restore "
            "it from an intact copy."
        ) from error
    router = router or as_router(route or "")
    session = Session(conversation_id, log, state_of(tools).for_log()[0], router, laid_over(stored, options))
    session.keep_in(journal, len(events))
    session.writer.expect(posted)
    session.is_restored, session.lacks_tools = True, tools is None
    if session.differs_from_log(router) or session.system_changes(router, system):
        session.configure(router, system)
    return session
