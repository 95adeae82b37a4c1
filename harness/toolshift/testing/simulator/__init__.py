"""A local stand-in for the Anthropic, OpenAI and Gemini APIs, with their rejections and prompt caches.

It shares no code or data with the adapters, so that one misreading of a provider cannot pass on both sides.
"""

from .core import Exchange, Simulator
from .prompt import Segment, Usage, estimate_tokens
from .script import Fail, Script, ScriptError, Search, Turn, Unknown, Use
from .view import Result, View, VisibleTool

__all__ = [
    "Exchange",
    "Fail",
    "Result",
    "Script",
    "ScriptError",
    "Search",
    "Segment",
    "Simulator",
    "Turn",
    "Unknown",
    "Usage",
    "Use",
    "View",
    "VisibleTool",
    "estimate_tokens",
]
