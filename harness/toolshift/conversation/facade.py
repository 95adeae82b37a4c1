"""The class that users hold."""

import asyncio
import math
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, Self, Unpack

from msgspec import structs

from toolshift.conversation.loop import children, compaction, forcing, pending, results
from toolshift.conversation.loop.converse import converse
from toolshift.conversation.loop.drivers import adrive, drive
from toolshift.conversation.loop.intake import is_retry, take_in
from toolshift.conversation.loop.regenerate import regeneration
from toolshift.conversation.loop.requests import plan_input
from toolshift.conversation.loop.run import Run
from toolshift.conversation.loop.streaming import StreamEvent
from toolshift.conversation.loop.warming import ConversationRefresher
from toolshift.conversation.state.fork import forked_session
from toolshift.conversation.state.history import HistoryApi, ImportedHistory, exported
from toolshift.conversation.state.reply import Reply
from toolshift.conversation.state.restore import Tools, new_session, restored_session
from toolshift.conversation.state.session import Session
from toolshift.conversation.state.settings import DEFAULTS, Options, SendOptions, laid_over
from toolshift.errors import UsageError
from toolshift.messages import Call, Message, messages_of
from toolshift.planning.preview import Preview
from toolshift.planning.turn import Turn
from toolshift.routing.routers import RouteLike, as_router
from toolshift.tools.state import Selector
from toolshift.tools.toolset import ToolSet
from toolshift_adapters.jsons import Json, well_formed
from toolshift_adapters.transcript.events import Included, ModelTurn, Note, Spent, Steered, UserMessage
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.transcript.storage import dump_conversation, load_conversation
from toolshift_adapters.transcript.values import Media, Text, Usage

UserInput = str | Media | Sequence[str | Media]

_LONGEST_ID = 256
_SET_BY = {"system": "Call instruct()", "route": "Call switch()", "model": "Call switch()"}


class Conversation:
    """A conversation whose tools, instructions and model can change, and whose cache is kept wherever that pays."""

    def __init__(
        self,
        route: RouteLike,
        tools: Tools = None,
        *,
        system: str | None = None,
        id: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._attach(new_session(id, route, tools, system, options))

    @classmethod
    def _over(cls, session: Session) -> Self:
        chat = cls.__new__(cls)
        chat._attach(session)
        return chat

    def _attach(self, session: Session) -> None:
        self._session, session.family.wrap = session, Conversation._over
        self._refresher = ConversationRefresher(session)

    @classmethod
    def from_json(
        cls,
        text: str | bytes,
        tools: Tools = None,
        *,
        route: RouteLike | None = None,
        system: str | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """The log says what is offered, and `tools` supplies the handlers. Pass `allow`, `deps` and `output` again."""
        conversation_id, events = load_conversation(text)
        return cls._over(restored_session(conversation_id, events, tools, route, system, options))

    def to_json(self) -> str:
        """The whole log. It holds no key, client or function."""
        session = self._session
        with session.lock:
            return dump_conversation(self.id, [*session.log.events, *session.unlogged()])

    @classmethod
    def from_messages(
        cls,
        messages: Sequence[Any],
        route: RouteLike,
        tools: Tools = None,
        *,
        api: HistoryApi,
        system: str | None = None,
        id: str | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """Starts with a history in the form of `api`, as dicts or the SDK's objects. Its calls never run."""
        return cls._over(imported_session(id, route, tools, ImportedHistory(messages, api, system), options))

    def to_messages(self, api: HistoryApi) -> list[Json]:
        """The history as the model is shown it, in the form of `api`. Only OpenAI's forms hold the system prompt."""
        with self._session.lock:
            return exported(self._session.log, api)

    def fork(self, before: Message | str | None = None, *, id: str | None = None) -> "Conversation":
        """A new conversation with the history ahead of that message, and the tools as they are now."""
        return Conversation._over(forked_session(self._session, before, id))

    def regenerate(self, *, message_id: str | None = None, **options: Unpack[SendOptions]) -> Reply:
        """Replaces the model's last words. The calls that led to them stay, and do not run again.

        `message_id` names the user's message that is to be answered again, which must be the latest.
        """
        return _reply_of(self._run(None, options, message_id, again=True))

    async def aregenerate(self, *, message_id: str | None = None, **options: Unpack[SendOptions]) -> Reply:
        return await _areply_of(self._run(None, options, message_id, again=True))

    def __setattr__(self, name: str, value: object) -> None:
        # A permission that was assigned would otherwise look as if it held.
        if name in (*DEFAULTS, *_SET_BY):
            way_out = _SET_BY.get(name, "Pass it when you make or restore the conversation")
            raise UsageError(f"Cannot assign {name!r}: it would have no effect. {way_out}.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Conversation {self.id}: {len(self._session.log)} events>"

    @property
    def id(self) -> str:
        return self._session.id

    @property
    def tools(self) -> ToolSet:
        """This conversation's own copy of the set."""
        return self._session.toolset

    @property
    def messages(self) -> list[Message]:
        """The whole history, including what a summary has replaced for the model."""
        with self._session.lock:
            return messages_of(self._session.log)

    @property
    def pending(self) -> list[Call]:
        """The calls that wait for `resolve`, `approve` or `deny`, with those of its children."""
        return [call for member in (self._session, *self._session.family.children) for call in pending.calls_of(member)]

    @property
    def steps(self) -> list[Step]:
        """Every request that was answered or abandoned, with those of children, summaries and refreshes."""
        events = self._session.log.events[self._session.family.shared :]
        return [
            event.step for event in events if isinstance(event, ModelTurn | Spent) and event.step.purpose != "history"
        ]

    @property
    def usage(self) -> Usage:
        return self._session.log.spending.usage

    @property
    def cost(self) -> Decimal | None:
        return self._session.log.spending.cost

    def send(
        self, message: UserInput | None = None, *, message_id: str | None = None, **options: Unpack[SendOptions]
    ) -> Reply:
        """Runs the tool loop. With no message it goes on: after approvals, a failure or a limit.

        `message_id` is an id of your own for the message, such as the one that a front end knows it by.
        """
        return _reply_of(self._run(message, options, message_id))

    async def asend(
        self, message: UserInput | None = None, *, message_id: str | None = None, **options: Unpack[SendOptions]
    ) -> Reply:
        return await _areply_of(self._run(message, options, message_id))

    def stream(
        self,
        message: UserInput | None = None,
        *,
        message_id: str | None = None,
        regenerate: bool = False,
        **options: Unpack[SendOptions],
    ) -> Generator[StreamEvent]:
        """Like `send`, as events. Leaving the loop early cancels the reply."""
        return drive(self._run(message, options, message_id, again=regenerate), streamed=True)

    def astream(
        self,
        message: UserInput | None = None,
        *,
        message_id: str | None = None,
        regenerate: bool = False,
        **options: Unpack[SendOptions],
    ) -> AsyncGenerator[StreamEvent]:
        run = self._run(message, options, message_id, again=regenerate)
        events = adrive(run, streamed=True)
        # Python closes a dropped async generator only later, and the caller may send again at once.
        weakref.finalize(events, run.finish).atexit = False
        return events

    def steer(self, message: UserInput) -> None:
        """Gives the model more of the user's words at its next request: in the running reply, or else in the next."""
        if (words := _user_message(message)) is None:
            raise UsageError("Cannot steer with no message. Give a string, a Media, or a list of those.")
        self._session.writer.deliver(Steered(structs.replace(words, at=self._session.clock())))

    def cancel(self) -> None:
        """Stops the reply that is running, here or in another worker. It ends with the stop "cancelled"."""
        runs, journal = list(self._session.family.runs), self._session.writer.journal
        for run in runs:
            run.stop()
        if journal and not runs:
            journal.post(None)

    def preview(
        self, message: UserInput | None = None, *, route: RouteLike | None = None, **options: Unpack[SendOptions]
    ) -> Preview:
        """What would be sent, how, and at what cost; on `route`, to price a switch. No I/O, and nothing changes."""
        session = self._session
        with session.lock:
            unlogged = (event.message for event in session.unlogged() if isinstance(event, Steered))
            new = _user_message(message)
            if new and is_retry(session, new):
                new = None
            said = filter(None, [*session.log.history.waiting.values(), *unlogged, new])
            parts = tuple(part for words in said for part in words.parts)
            settings = laid_over(session.options, options, SendOptions)
            again = () if message else tuple(map(Included, session.log.history.left_out))
            if not (new or forcing.asks_for_another(message, options)):
                settings = forcing.still_owed(settings, session.log, again)
            turn = Turn(plan_input(session, UserMessage(parts) if parts else None, settings, again))
            return turn.preview(session.router if route is None else route)

    def instruct(self, text: str | None, *, key: str = "") -> None:
        """Adds system text from this point on. It supersedes earlier text with the same `key`. None withdraws that."""
        self._session.instruct(text, key=key)

    def switch(self, route: RouteLike) -> None:
        """Sends later requests elsewhere. Coming back finds the earlier route's prefix intact."""
        self._session.configure(as_router(route))

    def resolve(self, call: Call | str, result: Any, *, is_error: bool = False) -> None:
        """Gives a pending call its result."""
        pending.resolve(self._session, _id_of(call), result, is_error=is_error)

    def approve(self, call: Call | str, arguments: Mapping[str, Any] | None = None) -> None:
        """Lets a pending call run, once, at the next `send`. `arguments` replace all of those that the model wrote."""
        pending.approve(self._session, _id_of(call), arguments)

    def deny(self, call: Call | str, reason: str | None = None) -> None:
        pending.deny(self._session, _id_of(call), reason)

    def child(
        self,
        *,
        only: Iterable[Selector] | None = None,
        remove: Iterable[Selector] = (),
        route: RouteLike | None = None,
        fresh: bool = False,
        system: str | None = None,
        max_cost: Decimal | float | None = None,
    ) -> "Conversation":
        """A sub-agent that shares this conversation's cached prefix or, if `fresh`, starts with only `system`.

        `max_cost` is a budget of the child's own, inside this conversation's.
        """
        child = children.spawn(
            self._session, only=only, remove=remove, route=route, fresh=fresh, system=system, max_cost=max_cost
        )
        return self._over(child)

    def child_calls(self, call: Call | str | None = None) -> list[Call]:
        """The calls that children have made, at any depth; or, given a call, those that its handler's children made."""
        return children.calls_in(self._session.log, None if call is None else _id_of(call))

    def compact(self, instructions: str | None = None) -> Reply:
        """Summarises old turns, heeding `instructions` on what to keep. The reply holds the summary and its cost."""
        return _reply_of(self._compaction(instructions))

    async def acompact(self, instructions: str | None = None) -> Reply:
        return await _areply_of(self._compaction(instructions))

    @property
    def warm_at(self) -> float | None:
        """When the next refresh of the cache is due, on the conversation's clock. None if no further one pays."""
        return self._refresher.warm_at()

    def warm(self) -> Step | None:
        """Sends one refresh, due or not. None if the route, the settings, a budget or another worker rules it out."""
        return self._refresher.warm()

    async def awarm(self) -> Step | None:
        self._refresher.loop = weakref.ref(asyncio.get_running_loop())
        return await asyncio.to_thread(self.warm)

    def score(self, name: str, value: float) -> None:
        """Records an outcome for `toolshift report`. A later score of the same name replaces it."""
        self._session.writer.deliver(score_note(name, value), directly=True)

    def _run(
        self, message: UserInput | None, options: Mapping[str, Any], id: str | None = None, *, again: bool = False
    ) -> Run:
        session = self._session
        settings = laid_over(session.options, options, SendOptions)
        if again and message is not None:
            raise UsageError("Cannot regenerate with a message. To edit one, send it to fork(before=...).")
        said = self._message(message, id)
        anew = forcing.asks_for_another(message, options)
        begin = partial(regeneration, session, id) if again else partial(take_in, session, said, forces_anew=anew)
        return Run(session, self._refresher, converse(session, begin, settings))

    def _message(self, message: UserInput | None, id: str | None) -> UserMessage | None:
        if id is not None and not (isinstance(id, str) and 0 < len(id) <= _LONGEST_ID and id.isprintable()):
            raise UsageError(f"Cannot use {id!r:.80} as a message's id. Give 1 to {_LONGEST_ID} printable characters.")
        return structs.replace(said, at=self._session.clock(), id=id) if (said := _user_message(message)) else None

    def _compaction(self, instructions: str | None) -> Run:
        return Run(
            self._session, self._refresher, compaction.compact(self._session, self._session.options, instructions)
        )


def imported_session(
    id: str | None,
    route: RouteLike,
    tools: Tools,
    history: ImportedHistory,
    options: Mapping[str, Any],
    loop: asyncio.AbstractEventLoop | None = None,
) -> Session:
    """`loop` is that of an async caller, who waits for this on another thread."""
    session = new_session(id, route, tools, history.system, options)
    history.add_to(session.log, session.clock(), partial(results.of_import, session.options, loop))
    return session


def score_note(name: str, value: float) -> Note:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise UsageError(f"Cannot record {value!r:.80} as the score {name!r}. Give a finite number.")
    return Note("score", {"name": well_formed(str(name)), "value": float(value)})


def _reply_of(run: Run) -> Reply:
    deque(drive(run, streamed=False), maxlen=0)
    assert run.value is not None
    return run.value


async def _areply_of(run: Run) -> Reply:
    async for _ in adrive(run, streamed=False):
        pass
    assert run.value is not None
    return run.value


def _id_of(call: Call | str) -> str:
    if not isinstance(call, Call | str):
        raise UsageError(f"Cannot use a {type(call).__name__} as a call. Give one call, as from `pending`, or its id.")
    return call if isinstance(call, str) else call.id


def _user_message(message: UserInput | None) -> UserMessage | None:
    if message is None:
        return None
    given: Sequence[Any] = message if isinstance(message, list | tuple) else [message]
    if odd := [part for part in given if not isinstance(part, str | Media)]:
        raise UsageError(f"Cannot send a {type(odd[0]).__name__}. Give a string, a Media, or a list of those.")
    kept = (part for part in given if isinstance(part, Media) or part.strip())
    if not (parts := tuple(part if isinstance(part, Media) else Text(well_formed(part)) for part in kept)):
        raise UsageError("Cannot send an empty message. To go on without one, call send() with nothing.")
    return UserMessage(parts)
