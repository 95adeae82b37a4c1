"""What the loop asks a driver to do. The loop itself does no I/O."""

from collections.abc import Awaitable, Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from toolshift.conversation.loop.arguments import StreamedArguments
from toolshift.conversation.loop.jobs import Job
from toolshift.conversation.loop.streaming import StreamEvent
from toolshift.messages import Call
from toolshift.planning.attempt import Attempt
from toolshift.planning.completion import new_call_id
from toolshift.routing.route import Route
from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.steps import Step
from toolshift_adapters.wire import Request, StreamAccumulator

T = TypeVar("T")


@dataclass(slots=True)
class Send:
    """Gives back the plain response, or throws `Failure` into the loop."""

    attempt: Attempt
    quiet: bool = False
    """Its text is not for the caller."""
    begun: bool = False
    """A driver has taken it up, so the provider may bill it."""
    accumulator: StreamAccumulator | None = None
    """What has come of a stream so far."""
    events: int = 0
    characters: int = 0
    """Of text, thinking and arguments."""
    seen: list[str] = field(default_factory=list)
    """The pieces of text that the caller has been given."""
    calls: dict[int, tuple[str, StreamedArguments]] = field(default_factory=dict)
    """The id that each call is streamed under, by its place among the response's calls."""

    def add(self, event: Json) -> Iterator[StreamEvent]:
        """Adds an event of the provider's stream, and gives what the caller is to see of it."""
        self.accumulator = self.accumulator or self.route.wire.accumulator()
        deltas = self.accumulator.add(event)
        self.events += 1
        for kind, text, place, wire_name in deltas:
            self.characters += len(text)
            if kind != "arguments":
                if kind == "text":
                    self.seen.append(text)
                yield StreamEvent(kind, text)
                continue
            if place not in self.calls:
                self.calls[place] = new_call_id(), StreamedArguments(self.attempt.prompt.table)
            call_id, arguments = self.calls[place]
            if piece := arguments.add(wire_name, text):
                yield StreamEvent("arguments", call=Call(call_id, arguments.name, {}), delta=piece)

    def response(self) -> Json:
        return (self.accumulator or self.route.wire.accumulator()).finish()

    @property
    def route(self) -> Route:
        return self.attempt.route

    @property
    def request(self) -> Request:
        return self.attempt.request


@dataclass(frozen=True, slots=True)
class Post:
    """Like `Send`, for a request that runs no model."""

    route: Route
    request: Request


@dataclass(frozen=True, slots=True)
class Connect:
    """Comes before a route's first use, which can take seconds to import its SDK. A sync driver may ignore it."""

    route: Route


@dataclass(frozen=True, slots=True)
class Work:
    """A call that blocks, such as a query. The async driver gives it a thread."""

    call: Callable[[], None]


@dataclass(frozen=True, slots=True)
class RequestEnded:
    """How the last `Send` ended, for whoever is watching. It does not reach a driver."""

    step: Step | None = None
    stop: str = ""
    text: str = ""
    error: Exception | None = None


@dataclass(frozen=True, slots=True)
class Start:
    job: Job
    alone: bool


@dataclass(frozen=True, slots=True)
class Wait:
    """Gives back the next started job that has an outcome."""


@dataclass(frozen=True, slots=True)
class Await:
    awaitable: Awaitable[Any]


@dataclass(frozen=True, slots=True)
class Save:
    pass


RECEIVE = Save()
"""A save that first takes in what other workers have left: steered words, removed tools, or a cancel."""


class Cancelled(GeneratorExit):
    """Thrown into the loop. Its inner generators are closed, as they are when the caller leaves a stream."""


Effect = Send | Post | Connect | Work | RequestEnded | Start | Wait | Await | Save | StreamEvent
Effects = Generator[Effect, Any, T]
