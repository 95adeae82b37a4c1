"""Reads the TOML files of a registry folder: `data/`, or the one that another package ships with its wire API."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any

from .facts import Evidence
from .plugins import loading

DATA = Path(__file__).with_name("data")
_CLAIM_KEYS = frozenset({"for", "hosts", "anywhere", "evidence", "date", "note"})


@dataclass(frozen=True, slots=True)
class Claim:
    """Values that share their evidence, and the routes that they hold for."""

    values: Mapping[str, Any]
    evidence: Evidence
    subjects: frozenset[str]
    """Model ids and group names. Empty for every model of the file."""
    hosts: frozenset[str]
    """Empty for every host."""
    anywhere: bool
    """It also holds behind a server that is not the provider's own."""

    def holds_on(self, host: str, *, trusted: bool) -> bool:
        return (trusted or self.anywhere) and (not self.hosts or host in self.hosts)


@cache
def read(name: str, folder: Path = DATA) -> Mapping[str, Any]:
    return tomllib.loads((folder / f"{name}.toml").read_text(encoding="utf-8-sig"), parse_float=Decimal)


def vendors(folder: Path = DATA) -> list[str]:
    """The names of the files that list models."""
    return sorted(path.stem for path in folder.glob("*.toml") if path.stem != "hosts")


@cache
def claims(name: str, section: str, folder: Path = DATA) -> tuple[Claim, ...]:
    with loading(folder / f"{name}.toml"):
        return tuple(
            Claim(
                values={key: value for key, value in table.items() if key not in _CLAIM_KEYS},
                evidence=Evidence(table["evidence"], table["date"], table.get("note")),
                subjects=frozenset(table.get("for", ())),
                hosts=frozenset(table.get("hosts", ())),
                anywhere=table.get("anywhere", False),
            )
            for table in read(name, folder).get(section, ())
        )
