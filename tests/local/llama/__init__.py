"""A real local model for tests: llama.cpp serving IBM's Granite 4.0 350M (Apache-2.0)."""

from .filler import meeting_notes
from .installation import Installation, SetupError, fetch_templates, install
from .server import ATTENTION, MODEL_ALIAS, serve

__all__ = [
    "ATTENTION",
    "MODEL_ALIAS",
    "Installation",
    "SetupError",
    "fetch_templates",
    "install",
    "meeting_notes",
    "serve",
]
