"""Works out what a route can do from the shipped data, saved probes and overrides. Later layers win."""

import datetime
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from . import settings, shipped
from .catalog import Model, identify
from .errors import ConfigError
from .facts import FACT_TYPES, Evidence, check_fact
from .hosts import host
from .profile import Profile

_Layer = tuple[Mapping[str, Any], Evidence]


@dataclass(frozen=True, slots=True, kw_only=True)
class Capabilities:
    profile: Profile
    model: str | None
    """The canonical id, or None for a model that the registry does not know."""
    known: bool
    """The model is known, and requests reach its provider unchanged."""
    evidence: Mapping[str, Evidence] = field(repr=False, hash=False)
    """How each field of `profile` is known."""


def resolve(
    provider: str,
    model: str,
    *,
    base_url: str | None = None,
    transparent: bool = False,
    overrides: Mapping[str, object] | None = None,
) -> Capabilities:
    """What `provider:model` can do at `base_url`.

    `transparent` says that `base_url` forwards to the provider unchanged. `overrides` holds `Profile` fields, and
    under "model" the id of the model behind a deployment name.
    """
    if not isinstance(overrides, Mapping | None):
        raise ConfigError(f"overrides must be a dict such as {{'mask': 'no'}}, not a {type(overrides).__name__}.")
    given = dict(overrides or {})
    behind = settings.model_behind(provider, given.pop("model")) if "model" in given else None
    facts = tuple((name, check_fact(name, value)) for name, value in given.items())
    address = host(provider).base_url if base_url is None else settings.plain_url(base_url)
    return _resolve(provider, model, address, transparent, behind, facts, settings.current_files())


@lru_cache(maxsize=1024)
def _resolve(
    provider: str,
    name: str,
    base_url: str | None,
    transparent: bool,
    behind: Model | None,
    overrides: tuple[tuple[str, Any], ...],
    files: tuple[settings.FileVersion, ...],
) -> Capabilities:
    where = host(provider)
    trusted = transparent or where.self_hosted or where.is_official(base_url)
    saved = [entry for file in files for entry in _entries_at(file, provider, base_url)]
    stated = [entry.model for entry in saved if entry.name == name and entry.model]
    model = behind or (stated[-1] if stated else identify(where, name))

    layers = list(_shipped_layers(provider, model, trusted))
    layers += [(entry.facts, entry.evidence) for entry in _entries_about(saved, name, model)]
    layers.append((dict(overrides), Evidence("override", datetime.date.today(), "Set in code.")))

    values: dict[str, Any] = {}
    checked = shipped.read("hosts", shipped.DATA)["checked"]
    default = Evidence("unverified", checked, "Nothing shows otherwise: the plain default.")
    evidence = dict.fromkeys(FACT_TYPES, default)
    for facts, source in layers:
        values.update(facts)
        evidence.update(dict.fromkeys(facts, source))
    return Capabilities(
        profile=Profile(**values),
        model=model.id if model else None,
        known=trusted and model is not None,
        evidence=MappingProxyType(evidence),
    )


def _shipped_layers(provider: str, model: Model | None, trusted: bool) -> Iterator[_Layer]:
    for claim in (*shipped.claims("hosts", "facts", host(provider).folder), *(model.claims("facts") if model else ())):
        if claim.holds_on(provider, trusted=trusted):
            yield {name: check_fact(name, value) for name, value in claim.values.items()}, claim.evidence


def _entries_at(file: settings.FileVersion, provider: str, base_url: str | None) -> list[settings.Entry]:
    """The entries for an address. A probe holds only where it was run, and an override with no address everywhere."""
    addresses = {base_url} if file.kind == "probe" else {base_url, None}
    found = [entry for entry in settings.entries(file) if entry.provider == provider and entry.base_url in addresses]
    return sorted(found, key=lambda entry: entry.base_url is not None)


def _entries_about(saved: list[settings.Entry], name: str, model: Model | None) -> list[settings.Entry]:
    """The entries for a model, the most specific last. An override under its canonical id holds for all its names."""
    found = [
        entry
        for entry in saved
        if entry.name == name or (model and entry.name == model.id and entry.evidence.kind == "override")
    ]
    return sorted(found, key=lambda e: (e.evidence.kind == "override", e.base_url is not None, e.name == name))
