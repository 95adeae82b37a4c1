"""A conversation's state, and the one way that it is written."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol
from weakref import WeakSet

from toolshift.conversation.state import settings
from toolshift.conversation.state.settings import Options
from toolshift.errors import ConversationBusy
from toolshift.routing.route import Route
from toolshift.routing.routers import Router, router_from
from toolshift.tools.provider import ProviderDefined
from toolshift.tools.toolset import ToolSet
from toolshift_adapters.errors import Unsupported
from toolshift_adapters.lowering import strategies
from toolshift_adapters.lowering.renderer import Renderer
from toolshift_adapters.transcript.events import Choice, Configured, Event, Spent, ToolsChosen
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.transcript.storage import dump_event
from toolshift_capabilities import ConfigError, ToolshiftError

if TYPE_CHECKING:
    from toolshift.conversation.loop.budget import Reservation

logger = logging.getLogger("toolshift")

# A cancelled reply is wound up on another thread, and its caller may send again at once.
_WIND_UP_SECONDS = 0.5


class Journal(Protocol):
    """Durable storage for one conversation's log."""

    def acquire(self, known: int) -> Sequence[Event]:
        """Takes the right to write, or raises `ConversationBusy`. Returns the events after the first `known`."""

    def append(self, position: int, events: Sequence[Event]) -> None:
        """Stores all of the events or none. After an error, the same position is tried again."""

    def release(self) -> None:
        """Gives up the right to write. It does not fail."""


class Session:
    def __init__(self, conversation_id: str, log: Log, tools: ToolSet, router: Router, options: Options) -> None:
        self.id, self.log, self.tools, self.router, self.options = conversation_id, log, tools, router, options
        self.clock = tools.clock = options["clock"] or time.time
        self.lock = tools.lock
        self.journal: Journal | None = None
        self.stored = 0
        """How many events the journal holds."""
        self.renderers: dict[str, Renderer] = {}
        self.in_flight: dict[Session, Reservation] = {}
        """The requests that are out and count against this conversation's budget, by the session that sent each."""
        self.is_restored = False
        self.parent: Session | None = None
        self.shared = 0
        """How many events a child took over from its parent."""
        self.children: WeakSet[Session] = WeakSet()
        self.paused: dict[str, Session] = {}
        """The child that each call is waiting for, which may have tools and routes that no log can hold."""
        self.provided: dict[str, ProviderDefined] = {}
        """Each provider tool that was ever offered. A removed one stays declared, and so still needs its secrets."""
        self.warned_of: set[tuple[str, str]] = set()
        """The tools that were left out, each after its route."""
        self.lacks_tools = False
        """It was restored with no word on its tools."""
        self.running = False
        self._holds = 0
        self._changed = threading.Condition(self.lock)
        self._storing: int | None = None
        """The thread whose turn it is at the journal."""
        self._owed: list[Event] = []
        self._deferred: list[Event] | None = None
        tools.allow = options["allow"] or tools.allow
        tools.recorder = self.choose
        self._apply_choices(log.events)

    def lineage(self) -> "list[Session]":
        """This session, then its parent, and so on."""
        return [self, *(self.parent.lineage() if self.parent else ())]

    def keep_in(self, journal: Journal | None, stored: int) -> None:
        self.journal, self.stored = journal, stored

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

    def check_restored(self) -> None:
        """Raises if something that no log can hold was not passed again."""
        for name in settings.lost_guards(self.options):
            raise ConfigError(
                f"Cannot send: this conversation had `{name}`, and a function is not saved. Pass it again when you "
                f"restore the conversation, or pass {name}=None to do without."
            )
        if self.lacks_tools and self.log.offered and not self.tools.has_any():
            raise ConfigError(
                "Cannot send: this conversation had tools, and their handlers are not saved. Pass them again when you "
                "restore the conversation, or pass [] to do without."
            )

    def full_system_prompt(self) -> str | None:
        """The system prompt and the instructions in force, as one text."""
        return "\n\n".join(filter(None, [self.log.system, *self.log.instructions.values()])) or None

    def unlogged_steps(self) -> list[Step]:
        """Requests that are paid for, and whose events wait for a turn or for the store."""
        return [event.step for event in (*(self._deferred or ()), *self._owed) if isinstance(event, Spent)]

    def record(self, *events: Event) -> None:
        """Adds to the log in memory. While a request is out, the events wait until its turn is in."""
        with self.lock:
            if self._deferred is None:
                self.log.extend(events)
            else:
                self._deferred += events

    def spend(self, step: Step) -> None:
        try:
            with self.writing():
                self.record(Spent(step))
        except ToolshiftError as error:
            # A child's answer is paid for, and is not thrown away because its parent cannot be written just now.
            logger.warning("A child's cost waits for the next write. %s", error)
            with self.lock:
                self._owed.append(Spent(step))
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
        """For a change outside the loop: up to date before it, and stored after it or else undone.

        While the conversation is held, as it is during a reply, there is no I/O: the holder stores the change.
        """
        with self.lock:
            if self.journal is None or self._holds or self._storing == threading.get_ident():
                yield
                return
        with self._turn_at_journal():
            if self._holds:
                with self.lock:
                    yield
                return
            self._acquire(self.journal)
            length, router = len(self.log), self.router
            try:
                with self.lock:
                    yield
                self._store()
            except BaseException:
                with self.lock:
                    self.router = router
                    self._rewind(length)
                raise
            finally:
                self.journal.release()

    def begin(self) -> None:
        with self.lock:
            if not self._changed.wait_for(lambda: not self.running, _WIND_UP_SECONDS if self.journal else 0):
                raise ConversationBusy(
                    "Cannot send: this conversation is in the middle of a reply. Wait for it, or close its stream. "
                    "In a handler, use a child."
                )
            self.running = True
        try:
            self.hold()
        except BaseException:
            self._stop_running()
            raise

    def end(self) -> None:
        with self._turn_at_journal():
            self._stop_running()
            self._let_go()

    def hold(self) -> None:
        """Catches up with other writers, and keeps them out until `let_go`."""
        with self._turn_at_journal():
            if self.journal and not self._holds:
                self._acquire(self.journal)
            with self.lock:
                self._holds += 1

    def let_go(self) -> None:
        with self._turn_at_journal():
            self._let_go()

    def save(self) -> None:
        if self.journal:
            with self._turn_at_journal():
                self._store()

    @contextmanager
    def _turn_at_journal(self) -> Iterator[None]:
        """One thread at a time does I/O, and without the lock, which an event loop may need meanwhile."""
        # Waiting on the condition frees the lock even for a caller who came with it, as a `ToolSet` does.
        with self.lock:
            self._changed.wait_for(lambda: self._storing is None)
            self._storing = threading.get_ident()
        try:
            yield
        finally:
            with self.lock:
                self._storing = None
                self._changed.notify_all()

    def _stop_running(self) -> None:
        with self.lock:
            self.running = False
            self._changed.notify_all()

    def _acquire(self, journal: Journal) -> None:
        newer = journal.acquire(self.stored)
        try:
            with self.lock:
                self._catch_up(newer)
                self.log.extend(self._owed)
                self._owed = []
        except BaseException:
            journal.release()
            raise

    def _store(self) -> None:
        with self.lock:
            new = self.log.events[self.stored :] if self.journal else []
        if self.journal and new:
            self.journal.append(self.stored, new)
            self.stored += len(new)

    def _let_go(self) -> None:
        with self.lock:
            self._holds -= 1
        try:
            self._store()
        finally:
            if self.journal and not self._holds:
                self.journal.release()

    def _catch_up(self, newer: Sequence[Event]) -> None:
        # Events are left over from a write that failed. Some may have landed all the same.
        unsaved = self.log.events[self.stored :]
        landed = 0
        for ours, theirs in zip(unsaved, newer, strict=False):
            if dump_event(ours) != dump_event(theirs):
                break
            landed += 1
        self.stored += landed
        if not (newer := newer[landed:]):
            return
        before = self.log.configured
        if dropped := len(unsaved) - landed:
            logger.warning("Another writer has gone on with %r, without %d unsaved events.", self.id, dropped)
            self._rewind(self.stored)
        try:
            self.log.extend(newer)
        except BaseException:
            self._rewind(self.stored)
            raise
        self.stored += len(newer)
        self._apply_choices(newer)
        if before and (after := self.log.configured) and after != before:
            self._reconfigure(after)

    def _reconfigure(self, configured: Configured) -> None:
        if configured.route != self.router.spec():
            self.router = router_from(configured.route, self.router.routes())
        self.options = settings.restored(self.options, configured.settings)

    def _rewind(self, length: int) -> None:
        if length < len(self.log):
            self.log, self.renderers = Log(self.log.events[:length]), {}
            self.tools.forget_choices()
            self._apply_choices(self.log.events)

    def _apply_choices(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, ToolsChosen):
                self.tools.choices.extend(event.choices)

    def choose(self, choices: Sequence[Choice]) -> None:
        if choices:
            with self.writing():
                self.record(ToolsChosen(tuple(choices)))
                self.tools.choices.extend(choices)
