"""A local stand-in for the providers, to test an agent with no key and no network."""

from toolshift.testing.routes import Simulator
from toolshift.testing.simulator import Exchange, Fail, ScriptError, Search, Turn, Unknown, Use, View

__all__ = ["Exchange", "Fail", "ScriptError", "Search", "Simulator", "Turn", "Unknown", "Use", "View"]
