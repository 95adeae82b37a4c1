"""A local stand-in for the Anthropic, OpenAI and Gemini APIs, with their rejections and prompt caches.

It shares no code or data with the adapters, so that one misreading of a provider cannot pass on both sides.
"""

from .core import Exchange, Simulator
from .script import Fail, ScriptError, Search, Turn, Unknown, Use
from .view import Result, View

__all__ = ["Exchange", "Fail", "Result", "ScriptError", "Search", "Simulator", "Turn", "Unknown", "Use", "View"]
