"""Reads the TOML files of a registry folder: `data/`, or the one that another package ships with its wire API."""

import re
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
_CLAIM_KEYS = frozenset({"for", "hosts", "apis", "names", "anywhere", "evidence", "date", "note"})


@dataclass(frozen=True, slots=True)
class Claim:
    """Values that share their evidence, and the routes that they hold for."""

    values: Mapping[str, Any]
    evidence: Evidence
    subjects: frozenset[str]
    """Model ids and group names. Empty for every model of the file."""
    hosts: frozenset[str]
    """Empty for every host."""
    apis: frozenset[str]
    """The wire APIs through which it holds. Empty for the host's own."""
    names: str
    """A pattern for the model names that it holds for, on a host whose models are not listed."""
    anywhere: bool
    """It also holds behind a server that is not the provider's own."""

    def holds_on(self, host: str, name: str, *, trusted: bool) -> bool:
        is_meant = (not self.hosts or host in self.hosts) and re.fullmatch(self.names, name, re.IGNORECASE | re.DOTALL)
        return (trusted or self.anywhere) and bool(is_meant)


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
                apis=frozenset(table.get("apis", ())),
                names=table.get("names", ".*"),
                anywhere=table.get("anywhere", False),
            )
            for table in read(name, folder).get(section, ())
        )
