"""The tokens that admit callers to the server, and the name of each caller."""

import hashlib
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from toolshift.store.entries import KEY_CALLER
from toolshift_capabilities import ConfigError

TOKEN_VARIABLE = "TOOLSHIFT_TOKEN"
CALLERS_VARIABLE = "TOOLSHIFT_CALLERS"
SHORTEST_TOKEN = 16


class Caller(NamedTuple):
    name: str = ""
    """What its conversations are stored under. It is empty for a server's only token, unless that is given a name."""
    account: str = ""
    """What tells its requests from those of others. It may be the token, so it is never shown or stored."""


def callers_by_token() -> dict[str, Caller]:
    unnamed = os.environ.get(TOKEN_VARIABLE, "").split()
    named = [_name_and_token(entry) for entry in os.environ.get(CALLERS_VARIABLE, "").split()]
    _check(TOKEN_VARIABLE, unnamed)
    _check(CALLERS_VARIABLE, [token for _, token in named])
    if len(unnamed) == 1 and not named:
        return {unnamed[0]: Caller()}
    callers = {token: Caller(f"token-{_digest(token)}", token) for token in unnamed}
    for name, token in named:
        caller = Caller(name, f"caller {name}")
        if callers.setdefault(token, caller) != caller:
            raise ConfigError(f"Cannot use {CALLERS_VARIABLE}: {name} has another caller's token. Give each its own.")
    return callers


def caller_with(keys: Iterable[str]) -> Caller:
    """On a server without tokens, each key is a caller."""
    shown = " ".join(sorted(set(keys)))
    return Caller(KEY_CALLER + _digest(shown)) if shown else Caller()


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:12]


def _name_and_token(entry: str) -> tuple[str, str]:
    # The entry stays out of the message, since it may be a token alone.
    if not (found := re.fullmatch(r"([\w.@-]{1,64})=([^=].*)", entry)):
        raise ConfigError(
            f"Cannot use {CALLERS_VARIABLE}: each entry must be NAME=TOKEN, as in acme=..., with spaces only between "
            "entries. A name has up to 64 letters, digits, dots, hyphens and underscores."
        )
    return found[1], found[2]


def _check(variable: str, tokens: list[str]) -> None:
    if not all(re.fullmatch(f"[!-~]{{{SHORTEST_TOKEN},}}", token) for token in tokens):
        raise ConfigError(
            f"Cannot use {variable}: a token needs {SHORTEST_TOKEN} or more ASCII characters. Separate several "
            "with spaces."
        )
    has_comma = any(token.endswith((",", ";")) for token in tokens[:-1])
    if has_comma or (variable == CALLERS_VARIABLE and any(re.search(r"[,;][\w.@-]+=", token) for token in tokens)):
        raise ConfigError(f"Cannot use {variable}: a comma or semicolon follows a token. Use spaces alone.")
