"""Works out what a route can do from the shipped data, saved probes and overrides. Later layers win."""

import datetime
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from . import settings, shipped
from .catalog import Model, behind_gateway, identify
from .directory import host, host_at
from .errors import ConfigError
from .facts import FACT_TYPES, Evidence, check_fact
from .hosts import Host, built_in
from .profile import Api, Profile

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
    rates: Mapping[str, Decimal] = field(default_factory=dict, repr=False, hash=False)
    """The price that the override file gives, if any."""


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
    behind = settings.model_behind(host(provider), given.pop("model")) if "model" in given else None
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
    named, where = host(provider), host_at(provider, base_url)
    trusted = transparent or where.self_hosted or where.is_official(base_url)
    providers = {provider, where.name} if host(where.name).api == where.api else {provider}
    saved = [entry for file in files for entry in _entries_at(file, providers, base_url)]
    stated = [entry.model for entry in saved if entry.name == name and entry.model]
    model = behind or (stated[-1] if stated else identify(where, name))

    # What is part of an API holds on every host that speaks it, and a host's own rules hold behind a gateway too.
    speaker = next((it for it in built_in().values() if it.imitated and it.api == where.api), named)
    layers = list(_host_layers(speaker, name, where.api, trusted=False)) if where.base_url else []
    layers += _host_layers(where, name, where.api, trusted=trusted)
    if base_url and where.imitated:
        # The plain SDK is also pointed at its vendor's cloud platforms, whose own rules then hold.
        clouds = (it for it in built_in().values() if it.platform and it.vendor == where.vendor)
        for cloud in (it for it in clouds if it.is_official(base_url)):
            layers += _host_layers(cloud, name, where.api, trusted=False)
    if where.forwards:
        layers += _host_layers(*behind_gateway(where, name), where.api, trusted=trusted)
    layers += _layers(model.claims("facts") if model else (), where, name, trusted=trusted)
    entries = _entries_about(saved, name, model)
    layers += [(entry.facts, entry.evidence) for entry in entries]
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
        known=trusted and model is not None and not where.resells,
        evidence=MappingProxyType(evidence),
        rates=next((entry.rates for entry in reversed(entries) if entry.rates), {}),
    )


def _host_layers(where: Host, name: str, api: Api, *, trusted: bool) -> Iterator[_Layer]:
    claims, own_api = shipped.claims("hosts", "facts", where.folder), host(where.name).api
    return _layers((it for it in claims if api in (it.apis or {own_api})), where, name, trusted=trusted)


def _layers(claims: Iterable[shipped.Claim], where: Host, name: str, *, trusted: bool) -> Iterator[_Layer]:
    for claim in claims:
        if claim.holds_on(where.name, name, trusted=trusted):
            yield {fact: check_fact(fact, value) for fact, value in claim.values.items()}, claim.evidence


def _entries_at(file: settings.FileVersion, providers: set[str], base_url: str | None) -> list[settings.Entry]:
    """The entries for an address. A probe holds only where it was run, and an override with no address everywhere."""
    addresses = {base_url} if file.kind == "probe" else {base_url, None}
    found = [it for it in settings.contents(file).entries if it.provider in providers and it.base_url in addresses]
    return sorted(found, key=lambda entry: entry.base_url is not None)


def _entries_about(saved: list[settings.Entry], name: str, model: Model | None) -> list[settings.Entry]:
    """The entries for a model, the most specific last. An override under its canonical id holds for all its names."""
    wider = (settings.ANY_MODEL, model and model.id)
    found = [it for it in saved if it.name == name or (it.name in wider and it.evidence.kind == "override")]
    return sorted(
        found,
        key=lambda e: (e.evidence.kind == "override", e.name != settings.ANY_MODEL, bool(e.base_url), e.name == name),
    )
