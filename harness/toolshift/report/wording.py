"""Figures as text, the same in the terminal and on the page."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from toolshift.report.metrics import Metric, Unit
from toolshift.report.summary import Arm, Difference, Group, Miss, Report, ShimSavings
from toolshift.report.timeline import Entry, Timeline
from toolshift.text import counted

NONE = "–"
EMPTY = "No conversation has made a request yet."
BASES = (
    "Reported: the provider's token counts and stop reasons, with costs as charged or at list prices. "
    "Estimated: worked out from "
    "the log. Measured: timed or counted by toolshift. Recorded: your own scores."
)
INTERVALS = (
    "Intervals are 95%, with the assignment key as the unit. Each stands alone, so about one in twenty will exclude "
    "zero by chance."
)
TIMELINE_BASES = (
    "Tokens are reported by the provider, and costs are as charged or at list prices. Losses are estimated."
)
_MOST_LISTED = 8


class Row(NamedTuple):
    label: str
    basis: str
    cells: list[str]


def figure(value: float | None, unit: Unit) -> str:
    if value is None:
        return NONE
    size, sign = abs(value), "−" if value < 0 else ""
    if unit == "share":
        return f"{sign}{size:.1%}"
    if unit == "seconds" and size < 1:
        return f"{sign}{size * 1000:.{1 if size < 0.01 else 0}f} ms"
    # Three significant digits, down to a millionth.
    places = min(6, max(2, 2 - math.floor(math.log10(size)))) if size else 2
    return sign + {"usd": "${}", "seconds": "{} s", "number": "{}"}[unit].format(f"{size:,.{places}f}")


def signed(value: float, unit: Unit) -> str:
    return ("+" if value > 0 else "") + figure(value, unit).replace("%", " pt")


def interval(difference: Difference, unit: Unit) -> str:
    if difference.low is None or difference.high is None:
        return NONE
    return f"{signed(difference.low, unit)} to {signed(difference.high, unit)}"


def finding(difference: Difference) -> str:
    if difference.low is None or difference.high is None:
        return "no interval"
    return "higher" if difference.low > 0 else "lower" if difference.high < 0 else "unclear"


def subject(report: Report) -> str:
    return f"{report.store}: {counted(report.conversations, 'conversation')}"


def title(group: Group) -> str:
    return "Not in a split" if group.split is None else f"Split: {group.split}"


def sizes(group: Group) -> Iterator[Row]:
    arms = group.arms
    if group.split is not None:
        yield Row("Weight", "", [figure(arm.expected_share, "share") for arm in arms])
        yield Row("Keys", "", [f"{arm.keys:,}" for arm in arms])
    yield Row("Conversations", "", [f"{arm.conversations:,}" for arm in arms])
    yield Row("Requests", "", [f"{arm.requests:,}" for arm in arms])
    yield Row("Tool calls", "", [f"{arm.calls:,}" for arm in arms])
    yield Row("Total cost", "reported", [figure(arm.cost, "usd") for arm in arms])
    yield Row("Median latency", "measured", [figure(arm.median_seconds, "seconds") for arm in arms])
    yield Row("95th percentile", "measured", [figure(arm.p95_seconds, "seconds") for arm in arms])


def figures(group: Group) -> Iterator[Row]:
    return (Row(it.label, it.basis, [arm_figure(arm, it) for arm in group.arms]) for it in group.metrics)


def arm_figure(arm: Arm, metric: Metric) -> str:
    count = arm.scored.get(metric.name.removeprefix("score:")) if metric.basis == "recorded" else None
    return figure(arm.figures[metric.name], metric.unit) + (f" (n={count:,})" if count else "")


def causes(group: Group) -> list[str]:
    return list(dict.fromkeys(cause for arm in group.arms for cause in arm.misses))


def loss(miss: Miss | None) -> str:
    if miss is None:
        return NONE
    amount = counted(miss.tokens, "token") if miss.cost is None else figure(miss.cost, "usd")
    return f"{amount} in {counted(miss.requests, 'request')}"


def savings(shim: ShimSavings) -> str:
    money = "" if shim.saved is None else f"{figure(shim.saved, 'usd')} and "
    unpriced = f" There is no price for {shim.unpriced_requests:,} of them." if shim.unpriced_requests else ""
    return (
        f"The shim saved an estimated {money}{shim.saved_tokens:,} uncached tokens in "
        f"{counted(shim.requests, 'request')}.{unpriced}"
    )


def about(timeline: Timeline) -> str:
    arms = (f"arm {arm} of {split}" for split, arm in timeline.arms.items())
    scores = (f"{name} = {value:g}" for name, value in timeline.scores.items())
    return ", ".join([counted(len(timeline.requests), "request"), *arms, *scores])


def time_of(entry: Entry) -> str:
    return f"{datetime.fromtimestamp(entry.at, UTC):%Y-%m-%d %H:%M:%S}"


def remarks(entry: Entry, previous: Entry | None) -> Iterator[tuple[str, str]]:
    """The lines that a timeline shows beside a request. Each comes with its kind, which sets its style."""
    if entry.purpose == "failed":
        yield "miss", f"failed on {entry.route}"
        return
    if previous is None or previous.route != entry.route or entry.purpose != "turn":
        yield "route", entry.route + ("" if entry.purpose == "turn" else f" ({entry.purpose})")
    if entry.failed_routes:
        yield "miss", f"fell back from {', '.join(entry.failed_routes)}"
    for change in entry.changes[:_MOST_LISTED]:
        yield "change", f"{change.kind} {change.tool}: {change.strategy}"
    if (more := len(entry.changes) - _MOST_LISTED) > 0:
        yield "change", f"and {counted(more, 'more change')}"
    for miss in entry.misses:
        price = counted(miss.tokens, "token") if miss.cost is None else figure(miss.cost, "usd")
        yield "miss", f"lost about {price}: {miss.what}"
    for call in entry.calls:
        yield "call", f"call {call.tool}: {call.status}"


def printable(text: str) -> str:
    """Escapes control characters, since names come from users and models, and one could rewrite the screen."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
