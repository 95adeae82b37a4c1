"""The models that the registry knows, and the names that they go by."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import shipped
from .hosts import Host, host_among, packaged
from .plugins import loading
from .shipped import Claim


@dataclass(frozen=True, slots=True)
class Model:
    id: str
    vendor: str
    groups: frozenset[str]
    hosts: frozenset[str]
    folder: Path

    def claims(self, section: str) -> list[Claim]:
        """What its vendor's file says about it under `facts` or `prices`, in the file's order."""
        names, claims = {self.id, *self.groups}, shipped.claims(self.vendor, section, self.folder)
        return [claim for claim in claims if not claim.subjects or claim.subjects & names]


@cache
def _index(folder: Path) -> dict[tuple[str, str], Model]:
    """Each model, by host and by id or alias."""
    index = {}
    for vendor in shipped.vendors(folder):
        with loading(folder / f"{vendor}.toml"):
            data = shipped.read(vendor, folder)
            for model_id, entry in data["models"].items():
                served_by = frozenset(entry.get("hosts", data["hosts"]))
                model = Model(model_id, vendor, frozenset(entry["groups"]), served_by, folder)
                for provider in served_by:
                    rerouted = entry.get("rerouted", ()) if provider in data.get("rerouting_hosts", ()) else ()
                    for name in (model_id, *entry.get("aliases", ()), *rerouted):
                        index[provider, name] = model
    return index


def behind_gateway(gateway: Host, name: str) -> tuple[Host, str]:
    """The host that a gateway forwards `name` to, and the name there.

    Any other host and name are returned unchanged.
    """
    for prefix in sorted(gateway.forwards, key=len, reverse=True):
        if name.startswith(prefix):
            rest, behind = name.removeprefix(prefix), [host_among(target) for target in gateway.forwards[prefix]]
            return next((target for target in behind if identify(target, rest)), behind[0]), rest
    return gateway, name


def identify(where: Host, name: str) -> Model | None:
    """The model that `name` means on a host.

    A prefix never matches, since Sonnet 5 and Sonnet 5.5 behave differently.
    """
    where, name = behind_gateway(where, name)
    if where.spelling and (match := re.fullmatch(where.spelling, name)):
        name = "-".join(part for part in match.groups() if part)
    return _index(where.folder).get((where.resells or where.name, name))


def known_models() -> list[tuple[str, str]]:
    """`(provider, canonical id)` for every model, on every host that serves it."""
    return [
        (provider, name)
        for where in packaged()
        for (provider, name), model in _index(where.folder).items()
        if provider == where.name and name == model.id
    ]
