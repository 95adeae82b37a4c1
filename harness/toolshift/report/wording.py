"""Figures as text, the same in the terminal and on the page."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from toolshift.report.calls import Outcomes
from toolshift.report.comparison import Difference, Range
from toolshift.report.metrics import Metric, Unit
from toolshift.report.pool import Miss
from toolshift.report.summary import Arm, Group, Report, ShimSavings
from toolshift.report.timeline import Entry, Timeline
from toolshift.text import counted, listed

NONE = "–"
EMPTY = "There is no conversation with a request to report on."
BASES = (
    "Reported: the provider's token counts and stop reasons, with costs as charged or at list prices. "
    "Estimated: worked out from the log. Measured: timed or counted by toolshift. Recorded: your own scores."
)
INTERVALS = (
    "Intervals are 95%, with the assignment key as the unit. Each stands alone, so about one in twenty will exclude "
    "zero by chance. Where scores are missing, intervals are wider, since those may have been the worst or the best."
)
TIMELINE_BASES = (
    "Tokens are reported by the provider, and costs are as charged or at list prices. Losses are estimated."
)
_MOST_LISTED = 8
TOOLS_TITLE = "Tool errors and refused calls"
TOOLS_HEAD = ("Tool", "Arm", "Reached the model", "Calls", "Errors", "Refused")


class Row(NamedTuple):
    label: str
    basis: str
    cells: list[str]
    is_detail: bool = False
    """It says more about the figure above it."""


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
    """With no verdict, this gives what the missing values allow."""
    if difference.possible:
        return f"could be {signed(difference.possible.low, unit)} to {signed(difference.possible.high, unit)}"
    if difference.low is None or difference.high is None:
        return NONE
    return f"{signed(difference.low, unit)} to {signed(difference.high, unit)}"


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


def models(arm: Arm) -> str:
    if len(arm.models) < 2:
        return next(iter(arm.models), "no requests")
    return listed([f"{model} ({figure(count / arm.requests, 'share')})" for model, count in arm.models.items()])


def shown_metrics(group: Group) -> list[Metric]:
    """Scores come first. Figures that no arm has, or that are zero on every arm, are left out."""
    had = (it for it in group.metrics if any(arm.figures[it.name] is not None for arm in group.arms))
    return sorted((it for it in had if not _is_zero(group, it)), key=lambda it: it.score is None)


def folded(group: Group) -> str:
    labels = ", ".join(it.label.lower() for it in group.metrics if _is_zero(group, it))
    return labels and f"Zero{' on every arm' if len(group.arms) > 1 else ''}: {labels}."


def _is_zero(group: Group, metric: Metric) -> bool:
    return metric.score is None and {arm.figures[metric.name] for arm in group.arms if arm.conversations} == {0}


def figures(group: Group) -> Iterator[Row]:
    """A score comes with its coverage and possible range, and so does any figure whose coverage differs by arm."""
    arms = group.arms
    for metric in shown_metrics(group):
        yield Row(metric.label, metric.basis, [figure(arm.figures[metric.name], metric.unit) for arm in arms])
        is_uneven = any(arm.differences[metric.name].possible for arm in arms if metric.name in arm.differences)
        if metric.basis == "recorded" or (is_uneven and metric.score is None):
            yield Row("covered", "", [_coverage(arm, metric) for arm in arms], is_detail=True)
        if is_uneven or (metric.basis == "recorded" and any(metric.name in arm.possible for arm in arms)):
            ranges = [_range(arm.possible.get(metric.name), metric.unit) for arm in arms]
            yield Row("over all, could be", "", ranges, is_detail=True)


def _coverage(arm: Arm, metric: Metric) -> str:
    return _part(round(arm.coverage[metric.name] * arm.conversations), arm.conversations)


def _range(possible: Range | None, unit: Unit) -> str:
    return f"{figure(possible.low, unit)} to {figure(possible.high, unit)}" if possible else NONE


def tool_rows(group: Group) -> Iterator[list[str]]:
    """Rows under `TOOLS_HEAD`: each arm's calls by how their tools arrived, and then the tools with most faults."""
    faults = Counter[str]()
    for arm in group.arms:
        for calls in arm.tools:
            faults[calls.tool] += calls.errors + calls.refused
    faulty = [tool for tool, count in faults.most_common() if count]
    if not faulty:
        return
    yield from _rows_by_way(group, None)
    for tool in faulty[:_MOST_LISTED]:
        yield from _rows_by_way(group, tool)
    if more := len(faulty[_MOST_LISTED:]):
        yield [f"{more:,} more are in --json", *[""] * (len(TOOLS_HEAD) - 1)]


def _rows_by_way(group: Group, tool: str | None) -> Iterator[list[str]]:
    """With no tool, it sums them all. Only the first row names the tool."""
    title = "All tools" if tool is None else tool
    for arm in group.arms:
        by_way: defaultdict[str, Outcomes] = defaultdict(Outcomes)
        for calls in arm.tools:
            if tool in (None, calls.tool):
                by_way[calls.via].add(Outcomes(calls.calls, calls.errors, calls.refused))
        for via, it in sorted(by_way.items(), key=lambda item: -item[1].calls):
            yield [title, arm.name, via, f"{it.calls:,}", _part(it.errors, it.calls), _part(it.refused, it.calls)]
            title = ""


def _part(count: int, total: int) -> str:
    return f"{count:,} ({figure(count / total, 'share')})" if count else "0"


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


def cached(entry: Entry) -> str:
    return f"{entry.usage.cache_read:,}" if entry.has_cache_count else NONE


def time_of(entry: Entry) -> str:
    return f"{datetime.fromtimestamp(entry.at, UTC):%Y-%m-%d %H:%M:%S}"


def remarks(entry: Entry, previous: Entry | None) -> Iterator[tuple[str, str]]:
    """The lines that a timeline shows beside a request. Each comes with its kind, which sets its style."""
    if entry.purpose == "failed":
        yield "miss", f"failed on {entry.route}"
        return
    if previous is None or previous.route != entry.route or entry.purpose != "turn":
        yield "route", entry.route + ("" if entry.purpose == "turn" else f" ({entry.purpose})")
    if entry.shared is not None:
        yield "change", f"shared opening: {entry.shared}"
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
