"""Finds a host by its name or its address, among the packaged hosts and those of the override file."""

from dataclasses import replace

from . import settings
from .hosts import Host, built_in, host_among, packaged


def _added() -> list[Host]:
    return [it for file in settings.current_files() for it in settings.contents(file).hosts]


def hosts() -> tuple[Host, ...]:
    return (*packaged(), *_added())


def host(name: str) -> Host:
    return built_in().get(name) or host_among(name, _added())


def host_at(name: str, base_url: str | None) -> Host:
    """The host that a route reaches. It keeps the API of the name, so `openai:` at xAI's address speaks Responses."""
    named = host(name)
    if not named.imitated or named.is_official(base_url):
        return named
    found = next((it for it in (*_added(), *built_in().values()) if it.base_url and it.is_official(base_url)), None)
    return replace(found, api=named.api) if found else named
