"""A conversation's state, and the one way that it is written."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol
from weakref import WeakSet

from toolshift.conversation import settings
from toolshift.conversation.settings import Options
from toolshift.errors import ConversationBusy
from toolshift.routing.route import Route
from toolshift.routing.routers import Router, router_from
from toolshift.tools.toolset import ToolSet
from toolshift_adapters.errors import Unsupported
from toolshift_adapters.lowering import strategies
from toolshift_adapters.lowering.renderer import Renderer
from toolshift_adapters.transcript.events import Choice, Configured, Event, Instruction, Spent, ToolsChosen
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.steps import Step


class Journal(Protocol):
    """Durable storage for one conversation's log."""

    def acquire(self, known: int) -> Sequence[Event]:
        """Takes the right to write, or raises `ConversationBusy`. Returns the events after the first `known`."""

    def append(self, position: int, events: Sequence[Event]) -> None:
        """Stores all of the events or none."""

    def release(self) -> None: ...


class Session:
    def __init__(self, conversation_id: str, log: Log, tools: ToolSet, router: Router, options: Options) -> None:
        self.id, self.log, self.tools, self.router, self.options = conversation_id, log, tools, router, options
        self.clock = tools.clock = options["clock"] or time.time
        self.lock = tools.lock
        self.journal: Journal | None = None
        self.stored = 0
        """How many events the journal holds."""
        self.renderers: dict[str, Renderer] = {}
        self.route: Route | None = None
        """The route that last answered in this process."""
        self.parent: Session | None = None
        self.shared = 0
        """How many events a child took over from its parent."""
        self.children: WeakSet[Session] = WeakSet()
        self.paused: dict[str, Session] = {}
        """The child that each call is waiting for, which may have tools and routes that no log can hold."""
        self.running = False
        self._holds = 0
        self._deferred: list[Event] | None = None
        tools.allow = options["allow"] or tools.allow
        tools.recorder = self.choose
        self._apply_choices(log.events)

    def configure(self, router: Router) -> None:
        for route in router.routes():
            self.check_strategy(route)
        with self.writing():
            self.router = router
            if self.differs_from_log(router):
                self.record(Configured(router.spec(), settings.saved(self.options)))

    def differs_from_log(self, router: Router) -> bool:
        return Configured(router.spec(), settings.saved(self.options)) != self.log.configured

    def check_strategy(self, route: Route) -> None:
        named, possible = self.options["strategy"], strategies.available(route.capabilities.profile)
        if named != "auto" and named not in possible:
            raise Unsupported(f"{route} has no {named!r} strategy. Use 'auto' or one of: {', '.join(possible)}.")

    def standing_orders(self) -> str | None:
        """The system prompt and every instruction since, as one text."""
        instructions = (event.text for event in self.log.events if isinstance(event, Instruction))
        return "\n\n".join(filter(None, [self.log.system, *instructions])) or None

    def record(self, *events: Event) -> None:
        """Adds to the log in memory. While a request is out, the events wait until its turn is in."""
        with self.lock:
            if self._deferred is None:
                self.log.extend(events)
            else:
                self._deferred += events

    def spend(self, step: Step) -> None:
        with self.writing():
            self.record(Spent(step))
        self.pass_up(step)

    def pass_up(self, step: Step) -> None:
        if self.parent:
            self.parent.spend(replace(step, purpose="child"))

    @contextmanager
    def requesting(self) -> Iterator[list[Event]]:
        """Keeps the log as it was rendered. Events put in the list are logged ahead of those that had to wait."""
        outcome: list[Event] = []
        with self.lock:
            self._deferred = []
        try:
            yield outcome
        finally:
            with self.lock:
                waiting, self._deferred = self._deferred or [], None
                self.log.extend([*outcome, *waiting])

    @contextmanager
    def writing(self) -> Iterator[None]:
        """For a change outside the loop: up to date before it, and stored after it."""
        with self.lock:
            self._hold()
            try:
                yield
            finally:
                self._let_go()

    def begin(self) -> None:
        with self.lock:
            if self.running:
                raise ConversationBusy(
                    "Cannot send: this conversation is in the middle of a reply. Wait for it, or close its stream. "
                    "In a handler, use a child."
                )
            self._hold()
            self.running = True

    def end(self) -> None:
        with self.lock:
            self.running = False
            self._let_go()

    def save(self) -> None:
        with self.lock:
            if self.journal and (new := self.log.events[self.stored :]):
                self.journal.append(self.stored, new)
                self.stored += len(new)

    def _hold(self) -> None:
        if self.journal and not self._holds:
            newer = self.journal.acquire(self.stored)
            try:
                self._catch_up(newer)
            except BaseException:
                self.journal.release()
                raise
        self._holds += 1

    def _let_go(self) -> None:
        self._holds -= 1
        if self.journal and not self._holds:
            try:
                self.save()
            finally:
                self.journal.release()

    def _catch_up(self, newer: Sequence[Event]) -> None:
        unsaved = self.log.events[self.stored :]
        if unsaved and newer:
            # A write failed. Either it landed after all, or another writer has gone on without it.
            self.log, self.renderers = Log(self.log.events[: self.stored]), {}
            self.tools.forget_choices()
            self._apply_choices(self.log.events)
        before = self.log.configured
        self.log.extend(newer)
        self.stored += len(newer)
        self._apply_choices(newer)
        after = self.log.configured
        if after and before and after.route != before.route and after.route != self.router.spec():
            self.router = router_from(after.route)

    def _apply_choices(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, ToolsChosen):
                self.tools.choices.extend(event.choices)

    def choose(self, choices: Sequence[Choice]) -> None:
        if choices:
            with self.writing():
                self.record(ToolsChosen(tuple(choices)))
                self.tools.choices.extend(choices)
