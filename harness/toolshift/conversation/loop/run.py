"""One pass of the loop, as a driver steps through it."""

import threading
from contextlib import suppress

from toolshift.conversation.loop.effects import Effect, Effects, RequestEnded, Send, Start
from toolshift.conversation.loop.tracing import Trace
from toolshift.conversation.loop.warming import Warmer
from toolshift.conversation.state.reply import Reply
from toolshift.conversation.state.session import Session
from toolshift.stepper import Stepper
from toolshift_adapters.transcript.events import Delivery
from toolshift_capabilities import ToolshiftError


class Run(Stepper[Effect, Reply]):
    """A driver calls `finish` however the pass ends."""

    def __init__(self, session: Session, warmer: Warmer, effects: Effects[Reply]) -> None:
        super().__init__(effects)
        self.session, self.warmer = session, warmer
        self._trace: Trace | None = None
        self._fault: BaseException | None = None
        self._begun = self._finished = False
        self._lock = threading.RLock()

    def begin(self) -> None:
        with self._lock:
            if not self._finished:
                self.session.writer.begin()
                self._begun = True
                self._trace = Trace.start(self.session.id)

    def __next__(self) -> Effect:
        try:
            effect = super().__next__()
        except StopIteration:
            raise
        except Exception as fault:
            self._fault = fault
            raise
        if isinstance(effect, Send):
            effect.begun = True
        self.warmer.watch(effect)
        if self._trace:
            _watch(self._trace, effect)
        return effect

    def finish(self) -> None:
        """Leaves the conversation legal and stored."""
        with self._lock:
            if self._finished:
                return
            self._finished = True
            try:
                self.effects.close()
            finally:
                if self._trace:
                    self._trace.end(self.value, self._fault)
                self._fault = None
                if self._begun:
                    try:
                        self.session.writer.end()
                    finally:
                        self.warmer.rest()

    def lose_reply(self) -> None:
        """Notes that a finished reply never reached the caller, so that the same words get it and start no other."""
        with self._lock, suppress(ToolshiftError):
            self.finish()
            if self.value:
                with self.session.writing():
                    self.session.record(Delivery(lost=True))


def _watch(trace: Trace, effect: Effect) -> None:
    match effect:
        case Send():
            trace.sending(effect.route)
        case RequestEnded():
            trace.answered(effect)
        case Start():
            effect.job.watched = trace.running
