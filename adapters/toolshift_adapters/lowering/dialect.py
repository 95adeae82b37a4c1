"""What lowering must know of a wire format."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Dialect:
    schemas: Literal["anthropic", "openai", "gemini"]
    system_last: bool = False
    """A system section stands directly before the next model turn. Elsewhere it goes ahead of the user's words."""
    declares_loaded: bool = False
    """A tool that a search result loads must also be declared, deferred."""
    needs_declared_tool: bool = False
    """Changes keep the cache only if some tool was declared in full from the start."""
    max_strict_tools: int | None = None
