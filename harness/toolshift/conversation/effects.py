"""What the loop asks a driver to do. The loop itself does no I/O."""

from collections.abc import Awaitable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from toolshift.conversation.jobs import Job
from toolshift.conversation.streaming import StreamEvent
from toolshift.routing.route import Route
from toolshift_adapters.wire import Request

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Send:
    """Gives back the plain response, or throws `Failure` into the loop."""

    route: Route
    request: Request
    quiet: bool = False
    """Its text is not for the caller."""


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


Effect = Send | Start | Wait | Await | Save | StreamEvent
Effects = Generator[Effect, Any, T]
