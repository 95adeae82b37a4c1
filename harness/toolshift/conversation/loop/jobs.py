"""One run of one handler, and its return value as content for the model."""

import inspect
import logging
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from toolshift.errors import ToolError
from toolshift_adapters import bridge
from toolshift_adapters.jsons import well_formed
from toolshift_adapters.transcript.values import Content, Media, Status, Text, ToolCall

if TYPE_CHECKING:
    from toolshift.conversation.loop.run import Run
    from toolshift.conversation.state.session import Session

logger = logging.getLogger("toolshift")

JobResult = tuple[Status, tuple[Content, ...]]


class Interrupted(ToolError):
    """Raised in a handler, by its child, once the call that they work for is cancelled or has timed out."""


@dataclass(slots=True, eq=False)
class Job:
    call: ToolCall
    handler: Callable[..., Any]
    arguments: dict[str, Any]
    timeout: float | None
    children: "list[Session]" = field(default_factory=list)
    outcome: JobResult | None = None
    error: Exception | None = None
    """What the handler raised, unless that was a `ToolError`."""
    is_private: bool = False
    """`on_result` has yet to see the outcome, so no span may hold it."""
    deadline: float = float("inf")
    has_timed_out: bool = False
    watched: Callable[["Job"], AbstractContextManager[object]] = nullcontext
    owner: "Run | None" = None

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.handler) or inspect.iscoroutinefunction(type(self.handler).__call__)

    def start_clock(self) -> None:
        if self.timeout is not None:
            self.deadline = time.monotonic() + self.timeout

    def run(self) -> None:
        with self.watched(self), self._catching():
            value = self.handler(**self.arguments)
            self._finish("ok", bridge.wait_for(value) if inspect.isawaitable(value) else value)

    async def arun(self) -> None:
        with self.watched(self), self._catching():
            self._finish("ok", await self.handler(**self.arguments))

    def time_out(self) -> None:
        self.has_timed_out = True
        self._finish("error", f"The tool gave no result within {self.timeout:g} seconds. It may still take effect.")

    def cancelled(self) -> None:
        self._finish("error", "The tool cancelled its own work.")

    def _finish(self, status: Status, value: Any) -> None:
        parts = content_of(value)
        self.outcome = self.outcome or (status, parts)

    @contextmanager
    def _catching(self) -> Iterator[None]:
        try:
            yield
        except ToolError as error:
            self._finish("interrupted" if isinstance(error, Interrupted) else "error", str(error) or "The tool failed.")
        except Exception as error:
            # An exception's text can hold anything, such as a URL with a key in it.
            kind, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            logger.info("The handler of %s raised %s at:\n%s", self.call.name, kind, frames)
            self.error = None if self.outcome else error
            self._finish("error", kind)


def content_of(value: Any) -> tuple[Content, ...]:
    if value is None:
        return ()
    if isinstance(value, Media):
        return (value,)
    if isinstance(value, list | tuple) and any(isinstance(item, Media) for item in value):
        return tuple(part for item in value for part in content_of(item))
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return (Text(well_formed(str.__str__(value))),)
    try:
        return (Text(to_json(value, fallback=str, inf_nan_mode="strings").decode()),)
    except ValueError:
        # The tool has had its effect, so a cycle or an undecodable file name must not turn that into an error.
        return content_of(repr(value))
