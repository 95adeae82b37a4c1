"""The figures that arms are compared on. Each is one sum divided by another."""

from dataclasses import dataclass
from typing import Literal

Unit = Literal["usd", "share", "seconds", "number"]
Basis = Literal["reported", "estimated", "measured", "recorded"]


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    label: str
    unit: Unit
    basis: Basis
    better: Literal["lower", "higher"] | None
    numerator: str
    denominator: str


METRICS = (
    Metric("cost_per_conversation", "Cost per conversation", "usd", "reported", "lower", "cost", "conversations"),
    Metric("cache_share", "Cache share", "share", "reported", "higher", "cache_read", "prompt"),
    Metric(
        "lost_per_conversation", "Cache loss per conversation", "usd", "estimated", "lower", "lost", "conversations"
    ),
    Metric("seconds_per_request", "Mean latency", "seconds", "measured", "lower", "seconds", "turns"),
    Metric("tool_error_rate", "Tool errors", "share", "measured", "lower", "tool_errors", "calls"),
    Metric("refused_call_rate", "Refused calls", "share", "measured", "lower", "refused", "calls"),
    Metric("model_refusal_rate", "Model refusals", "share", "reported", "lower", "model_refusals", "turns"),
    Metric("unfinished_rate", "Unfinished replies", "share", "reported", "lower", "unfinished", "turns"),
    Metric("fallback_rate", "Fallbacks", "share", "measured", "lower", "fallbacks", "requests"),
    Metric("failure_rate", "Failed requests", "share", "measured", "lower", "failures", "attempts"),
    Metric("abandoned_rate", "Abandoned requests", "share", "measured", "lower", "abandoned", "attempts"),
)


def score(name: str) -> Metric:
    return Metric(f"score:{name}", f"Score: {name}", "number", "recorded", None, f"score:{name}", f"scored:{name}")
