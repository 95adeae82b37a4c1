"""Keeps a benchmark process to itself."""

import os
import sys

from tests.support.environments import CACHE, OFFLINE

_PROVIDER_VARIABLES = (
    "ANTHROPIC_",
    "OPENAI_",
    "GOOGLE_",
    "GEMINI_",
    "AZURE_",
    "AWS_",
    "LANGCHAIN_",
    "LANGSMITH_",
    "TOOLSHIFT_",
)
_DUMMIES = {"AWS_REGION": "us-east-1", "TOOLSHIFT_HOME": str(CACHE / "no-settings")}


def seal():
    """Drops the user's keys and settings, turns telemetry off, and refuses every connection but to loopback."""
    for name in [name for name in os.environ if name.startswith(_PROVIDER_VARIABLES)]:
        del os.environ[name]
    os.environ.update(_DUMMIES)
    # In its default mode LiteLLM loads a .env file.
    os.environ.update(OFFLINE, LITELLM_MODE="PRODUCTION")
    sys.addaudithook(_refuse_connections)


def _refuse_connections(event, arguments):
    if event not in ("socket.connect", "socket.getaddrinfo"):
        return
    host = arguments[1][0] if event == "socket.connect" else arguments[0]
    if host != "127.0.0.1":
        raise PermissionError(f"The benchmark's upstream is the simulator, so it makes no connection to {host!r}.")
