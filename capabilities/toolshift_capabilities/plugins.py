"""Finds the wire APIs that other packages add. The scan is slow, so a built-in name must never lead to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from .errors import ConfigError


@cache
def installed() -> dict[str, Any]:
    """Each package's `ApiSpec`, by the API's name. Only its `registry` is read here."""
    from importlib.metadata import entry_points

    specs = {}
    for entry in entry_points(group="toolshift.apis"):
        with loading(f"the wire API {entry.name!r} from {entry.value}"):
            specs[entry.name] = spec = entry.load()
            if not spec.registry:
                raise ValueError("its ApiSpec has no registry")
    return specs


@contextmanager
def loading(what: object) -> Iterator[None]:
    """Turns a fault in a package's code or data into an error that says where it is."""
    try:
        yield
    except Exception as error:
        raise ConfigError(
            f"Cannot load {what} ({type(error).__name__}: {error}). Repair or uninstall the package that it is from."
        ) from error
