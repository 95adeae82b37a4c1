"""What a probe found."""

from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal

from toolshift.routing.route import Route
from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.values import Usage
from toolshift_capabilities import save_probe

Verdict = Literal["works", "ignored", "rejected", "loses cache", "inconclusive", "not tried"]
Value = bool | str

# The values that a fact can have, from the least capable to the most.
_DEGREES: tuple[Value, ...] = (False, "no", "inline", "declared", "any", True)


@dataclass(frozen=True, slots=True)
class Finding:
    fact: str
    """A field of the route's `Profile`."""
    verdict: Verdict
    detail: str
    value: Value | None
    """The fact's value as the probe found it, or None if the trials proved nothing."""
    registry: Value
    """What the route was taken to have before the probe."""

    @property
    def differs(self) -> bool:
        return self.value is not None and self.value != self.registry

    @property
    def refutes(self) -> bool:
        """Whether the registry claims more than the route has."""
        return self.value is not None and _DEGREES.index(self.value) < _DEGREES.index(self.registry)


@dataclass(frozen=True, slots=True)
class ProbeReport:
    route: Route
    findings: list[Finding]
    control: str
    """How the model and the cache did with no change of tools."""
    requests: int
    usage: Usage
    cost: Decimal | None

    @property
    def facts(self) -> dict[str, Value]:
        return {finding.fact: finding.value for finding in self.findings if finding.value is not None}

    def save(self) -> Path:
        """Saves the proven facts on this machine, where they override the registry for this route."""
        return save_probe(self.route.provider, self.route.name, self.route.base_url, self.facts)

    def to_dict(self) -> Json:
        return {
            "model": self.route.model,
            "base_url": self.route.base_url,
            "control": self.control,
            "findings": [{name: getattr(it, name) for name in Finding.__slots__} for it in self.findings],
            "requests": self.requests,
            "reported_usage": {name: getattr(self.usage, name) for name in Usage.__slots__},
            "cost": self.cost,
        }
