"""One pass of the loop, as a driver steps through it."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from toolshift.conversation.loop import children
from toolshift.conversation.loop.effects import (
    RECEIVE,
    Await,
    Cancelled,
    Effect,
    Effects,
    Post,
    RequestEnded,
    Save,
    Send,
    Start,
    Wait,
)
from toolshift.conversation.loop.jobs import Interrupted, Job
from toolshift.conversation.loop.streaming import StreamEvent
from toolshift.conversation.loop.tracing import Trace
from toolshift.conversation.loop.warming import ConversationRefresher
from toolshift.conversation.state.reply import Reply
from toolshift.conversation.state.session import Session
from toolshift.messages import Call
from toolshift.stepper import Stepper
from toolshift_adapters import bridge
from toolshift_adapters.transcript.events import Delivery
from toolshift_adapters.transcript.log import CallState
from toolshift_capabilities import ToolshiftError


class Run(Stepper[Effect, Reply]):
    """A driver calls `finish` however the pass ends."""

    def __init__(self, session: Session, refresher: ConversationRefresher, effects: Effects[Reply]) -> None:
        super().__init__(effects)
        self.session, self.refresher, self.streamed = session, refresher, False
        self.writer = session.lineage()[-1].writer
        """The one that stores what this pass does. For a child, it is that of the conversation at the top."""
        self.cancelled: Future[None] = Future()
        self.news: Future[None] = Future()
        """Ends a `Wait` early, for a cancel or for a child's event."""
        self._parent: Run | None = None
        self._job: Job | None = None
        """The parent's job that this child works for."""
        self._call: Call | None = None
        self._children: set[Run] = set()
        self._relayed: deque[StreamEvent] = deque()
        self._reported = session.family.shared
        self._owed_from = 0
        """Turns ahead of this position had reached the caller before this pass."""
        self._effect: Effect | None = None
        self._trace: Trace | None = None
        self._fault: BaseException | None = None
        self._begun = self._finished = False
        self._lock = threading.RLock()
        self._stepping = threading.RLock()
        """Is held while the loop runs, since a cancel may end it from another thread."""
        self._is_with_caller = False
        self._handed_at = 0.0
        self.drop_work: Callable[[], None] = lambda: None
        """Cancels the handlers that the driver has started. Any thread may call it."""

    def register(self, *, streamed: bool) -> None:
        """From here on a cancel reaches this pass, also that of a parent's reply."""
        family = self.session.family
        family.runs.add(self)
        if family.job and (family.job.has_timed_out or not family.job.outcome):
            self._parent, self._job, self._call = family.job.owner, family.job, Call.of(CallState(family.job.call))
        elif family.parent:
            self._parent = next((run for run in list(family.parent.family.runs) if run._begun), None)
        if self._parent:
            self._parent._children.add(self)
            if self._is_unwanted():
                self.cancel()
        self.streamed = streamed or bool(self._parent and self._parent.streamed)

    def _is_unwanted(self) -> bool:
        """Whether the reply or the call that this child works for has been given up."""
        return bool((self._parent and self._parent.cancelled.done()) or (self._job and self._job.has_timed_out))

    def begin(self) -> None:
        with self._lock:
            if not self._finished:
                self.session.writer.begin(self._stop_from_afar, self._idle_seconds)
                self._begun = True
                history = self.session.log.history
                self._owed_from = history.latest_turn_at() if history.is_undelivered else len(history.events)
                self._trace = Trace.start(self.session.id)

    def cancel(self) -> None:
        """Any thread may call this."""
        _signal(self.cancelled)
        _signal(self.news)
        for child in list(self._children):
            child.cancel()

    def stop(self) -> None:
        """Cancels, and ends the pass here if it is waiting for a stream's caller, who may never come back to it."""
        self.cancel()
        if not self._take_over():
            return
        if self.writer.journal and _has_event_loop():
            bridge.in_thread(self.finish)
        else:
            self.finish()

    def _stop_from_afar(self) -> None:
        """The thread that reports another worker's cancel must not wait for the store."""
        self.cancel()
        bridge.in_thread(self.stop)

    def _idle_seconds(self) -> float:
        return time.monotonic() - self._handed_at if self._is_with_caller else 0

    def _stop_children(self) -> None:
        """Ends the requests of unwanted children here, since their drivers would count the cost after this reply."""
        for child in list(self._children):
            if not child._is_unwanted():
                continue
            child.cancel()
            child._stop_children()
            # The lock is not waited for at any other effect, where a slow hook may be running.
            if isinstance(child._effect, Send):
                with child._stepping:
                    if isinstance(child._effect, Send) and child.value is None:
                        child.value = child._cancelled_reply()

    def _take_over(self) -> bool:
        if not self._is_with_caller:
            return False
        with self._stepping:
            if not self._is_with_caller or self._finished:
                return False
            self._is_with_caller = False
            self.value = self.value or self._cancelled_reply()
        self.drop_work()
        return True

    def hand_over(self, event: StreamEvent) -> StreamEvent:
        """The driver gives this event to the caller. Until it calls `take_back`, `stop` may end the pass."""
        self.shown(event)
        self._handed_at = time.monotonic()
        self._is_with_caller = True
        return event

    def take_back(self) -> bool:
        """Whether the pass goes on."""
        with self._stepping:
            self._is_with_caller = False
            return self.value is None

    def __next__(self) -> Effect:
        with self._stepping:
            return self._next_effect()

    def _next_effect(self) -> Effect:
        if self.value is not None:
            raise StopIteration
        if self.news.done():
            self.news = Future()
        if self._relayed:
            return self._relayed.popleft()
        if isinstance(self._effect, Wait) and not (self.result or self.error or self.cancelled.done()):
            return self._effect
        if isinstance(self.result, Job) and self.result.has_timed_out:
            self._stop_children()
        try:
            if not self._stops_here():
                self._effect = self._step()
            if self._stops_here():
                self.value = self._cancelled_reply()
                raise StopIteration
        except StopIteration:
            raise
        except Exception as fault:
            self._fault = fault
            raise
        effect = self._effect
        assert effect
        if isinstance(effect, Send):
            effect.begun = True
        self.refresher.watch(effect)
        if self._trace:
            _watch(self._trace, effect)
        if isinstance(effect, Start):
            effect.job.owner = self
        return effect

    def _step(self) -> Effect:
        """A request's end is no place to pause, since its cost has yet to be logged."""
        while isinstance(effect := super().__next__(), RequestEnded):
            if self._trace:
                self._trace.answered(effect)
        return effect

    def _stops_here(self) -> bool:
        """A cancel takes effect where the loop waits or starts something. What has been answered is logged first."""
        is_open = isinstance(self._effect, Send | Post | Start | Wait | Await) or self._effect is RECEIVE
        return is_open and self.result is None and self.error is None and self.cancelled.done()

    def _cancelled_reply(self) -> Reply:
        self._stop_children()
        try:
            self.effects.throw(Cancelled())
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        except Cancelled:
            pass
        return Reply("", "cancelled")

    def shown(self, event: StreamEvent) -> StreamEvent:
        """Passes a child's event on to its parent's stream."""
        if (parent := self._parent) and parent.streamed and not parent._finished:
            parent._relayed.append(StreamEvent("child", call=self._call, event=event))
            _signal(parent.news)
        return event

    def save(self, effect: Save) -> None:
        self._reported = children.report(self.session, self._reported)
        self.writer.save(receive=effect is RECEIVE)

    def done(self) -> StreamEvent:
        if self._job and self._is_unwanted():
            # The handler must not go on as if it had the child's answer.
            raise Interrupted("The call that this child worked for was cancelled, or has timed out.")
        return self.shown(StreamEvent("done", reply=self.value))

    def finish(self) -> None:
        """Leaves the conversation legal and stored."""
        self.take_back()
        with self._lock:
            if self._finished:
                return
            self._finished = True
            self.session.family.runs.discard(self)
            try:
                if self.value is None:
                    # Children would otherwise go on working for calls that are about to be closed.
                    self._children = {child for child in list(self._children) if child._job}
                    self.cancel()
                    self._stop_children()
                with self._stepping:
                    self.effects.close()
                if self.session.family.parent:
                    with suppress(ToolshiftError):
                        self.save(Save())
            finally:
                if self._parent:
                    self._parent._children.discard(self)
                if self._trace:
                    self._trace.end(self.value, self._fault)
                self._fault = None
                if self._begun:
                    try:
                        self.session.writer.end()
                    finally:
                        self.refresher.rest()

    def lose_reply(self) -> None:
        """Notes that a finished reply never reached the caller, so that the same words get it and start no other."""
        with self._lock, suppress(ToolshiftError):
            self.finish()
            if self.value and self.session.log.history.latest_turn_at() >= self._owed_from:
                with self.session.writing():
                    self.session.record(Delivery(lost=True))


def _has_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _signal(future: Future[None]) -> None:
    with suppress(InvalidStateError):
        future.set_result(None)


def _watch(trace: Trace, effect: Effect) -> None:
    match effect:
        case Send():
            trace.sending(effect.route)
        case Start():
            effect.job.watched = trace.running
