"""A report as tables in the terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from toolshift.report import wording
from toolshift.report.summary import Arm, Group, Report
from toolshift.report.timeline import Timeline

_STYLES = {"route": "bold", "change": "cyan", "miss": "yellow", "call": "dim"}


def show(shown: Report | Timeline) -> Iterator[RenderableType]:
    return _report(shown) if isinstance(shown, Report) else _timeline(shown)


def _report(report: Report) -> Iterator[RenderableType]:
    yield _text(wording.subject(report), "bold")
    yield from _warnings(report.warnings)
    if report.shim:
        yield _text(wording.savings(report.shim))
    elif not report.groups:
        yield _text(wording.EMPTY)
    for group in report.groups:
        yield from (Text(), _text(wording.title(group), "bold"), *_warnings(group.warnings))
        yield _figures(group)
        yield from (_differences(group, arm) for arm in group.arms if arm.differences)
    if report.groups:
        compared = any(arm.differences for group in report.groups for arm in group.arms)
        yield _text(wording.BASES + (f" {wording.INTERVALS}" if compared else ""), "dim")


def _figures(group: Group) -> Table:
    table = _table(["", ""], [arm.name for arm in group.arms])
    rows = [
        *wording.sizes(group),
        *wording.figures(group),
        *(
            wording.Row(f"Lost to {cause}", "estimated", [wording.loss(arm.misses.get(cause)) for arm in group.arms])
            for cause in wording.causes(group)
        ),
    ]
    for label, basis, cells in rows:
        table.add_row(_text(label), _text(basis, "dim"), *map(_text, cells))
    return table


def _differences(group: Group, arm: Arm) -> Table:
    table = _table([f"{arm.name} against {group.arms[0].name}"], ["difference", "95% interval", ""])
    for metric in group.metrics:
        if difference := arm.differences.get(metric.name):
            found = wording.finding(difference)
            cells = (wording.signed(difference.value, metric.unit), wording.interval(difference, metric.unit), found)
            table.add_row(*map(_text, (metric.label, *cells)), style="bold" if found in ("higher", "lower") else "")
    return table


def _timeline(timeline: Timeline) -> Iterator[RenderableType]:
    yield _text(f"{timeline.conversation}: {wording.about(timeline)}", "bold")
    if not timeline.requests:
        return
    table = _table(["UTC"], ["input", "cached", "cost"])
    table.add_column(overflow="fold")
    last_day = ""
    for previous, entry in zip([None, *timeline.requests], timeline.requests, strict=False):
        day, time = wording.time_of(entry).split()
        if day != last_day:
            table.add_row(_text(last_day := day, "dim"))
        said = Text("\n").join(_text(text, _STYLES[kind]) for kind, text in wording.remarks(entry, previous))
        usage = entry.usage
        table.add_row(time, f"{usage.prompt:,}", f"{usage.cache_read:,}", wording.figure(entry.cost, "usd"), said)
    yield from (table, _text(wording.TIMELINE_BASES, "dim"))


def _table(left: list[str], right: list[str]) -> Table:
    columns = [Column(_text(name), overflow="fold") for name in left]
    columns += [Column(_text(name), justify="right", overflow="fold") for name in right]
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def _warnings(warnings: list[str]) -> Iterator[Text]:
    return (_text(f"Warning: {warning}", "yellow") for warning in warnings)


def _text(text: str, style: str = "") -> Text:
    """Wraps the string, so that rich never reads it as markup."""
    return Text(wording.printable(text), style)
