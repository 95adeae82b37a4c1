"""The harness's errors and warnings. `ToolshiftError` is the root of every error."""

import sys
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any

from toolshift_adapters.transcript.steps import Reason
from toolshift_capabilities import ToolshiftError


class InvalidTool(ToolshiftError):
    """A tool's definition, or a file of them, cannot be used."""


class UnknownTool(ToolshiftError):
    """A name or pattern matches no tool."""


class UsageError(ToolshiftError):
    """The conversation cannot do this in its present state. Nothing has changed."""


class CallsPending(UsageError):
    """Calls are waiting for a result or a decision."""


class ConversationBusy(ToolshiftError):
    """Something else is writing to the conversation."""


class CacheWouldBreak(ToolshiftError):
    """The next request would miss the cache, and `on_cache_break` is "raise". Nothing was sent."""

    def __init__(self, message: str, reasons: Sequence[Reason] = ()) -> None:
        super().__init__(message)
        self.reasons = tuple(reasons)


class InvalidOutput(ToolshiftError):
    """The model's reply does not fit the `output` type. The turn is in the conversation."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text
        self.left_out: list[Any] = []
        """The user's messages that left the history during the reply."""


class ToolError(ToolshiftError):
    """Raise it in a handler to give the model exactly this message as an error result."""


class Denied(ToolshiftError):
    """Raise it in `on_call` to stop a call. The model is given the message."""


class ToolshiftWarning(UserWarning):
    pass


class CacheBreakWarning(ToolshiftWarning):
    """A request misses the cache."""


def warn(message: str, category: type[Warning] = ToolshiftWarning) -> None:
    """Warns at the caller's own line, however deep in the library the cause was found."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and str(frame.f_globals.get("__name__")).startswith("toolshift"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
