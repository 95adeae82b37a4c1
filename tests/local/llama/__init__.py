"""A real local model for tests: llama.cpp serving IBM's Granite 4.0 350M (Apache-2.0)."""

from .installation import Installation, SetupError, install
from .server import MODEL_ALIAS, serve

__all__ = ["MODEL_ALIAS", "Installation", "SetupError", "install", "serve"]
