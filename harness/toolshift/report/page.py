"""A report as one HTML file with charts. It has no script and fetches nothing."""

from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files
from typing import TypeAlias

from toolshift.report import wording
from toolshift.report.metrics import Metric
from toolshift.report.summary import Arm, Difference, Group, Report
from toolshift.report.timeline import Entry, Timeline

_COLOURS = 6
_CHARTED = 4
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class _Markup(str):
    """A string that is already HTML. Only `_tag` makes one, and every other string is escaped."""


_Content: TypeAlias = str | Iterable["_Content"]


def page(shown: Report | Timeline) -> str:
    if isinstance(shown, Report):
        heading, about, body = "Report", wording.subject(shown), _report(shown)
    else:
        heading, about, body = shown.conversation, f"{shown.store}: {wording.about(shown)}", _timeline(shown)
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    header = _tag("header", _tag("p.brand", "toolshift"), _tag("h1", heading), _tag("p.quiet", about))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{_tag('title', f'{heading} · {shown.store}')}<style>{style}</style></head>"
        f"{_tag('body', _tag('main', header, body))}</html>\n"
    )


def _report(report: Report) -> Iterator[_Content]:
    yield _warnings(report.warnings)
    if report.shim:
        yield _tag("p.card", wording.savings(report.shim))
    elif not report.groups:
        yield _tag("p.card", wording.EMPTY)
    yield (_tag("section", _group(group)) for group in report.groups)
    if report.groups:
        yield _tag("footer", _tag("p", wording.BASES))


def _group(group: Group) -> Iterator[_Content]:
    yield _tag("h2", wording.title(group))
    yield _warnings(group.warnings)
    if len(group.arms) > 1:
        yield _tag("div.charts", (_chart(group, metric) for metric in group.metrics[:_CHARTED]))
    yield (_comparison(group, arm) for arm in group.arms if arm.differences)
    rows = list(wording.sizes(group))
    if not all(len(arm.differences) == len(group.metrics) for arm in group.arms[1:] or group.arms):
        rows += wording.figures(group)
    totals = _table(
        ["", *(_name(group, arm) for arm in group.arms)], ([_label(it.label, it.basis), *it.cells] for it in rows)
    )
    yield _tag("div.pair", _tag("div.card", _tag("h3", "By arm" if group.split else "Figures"), totals), _misses(group))


def _chart(group: Group, metric: Metric) -> _Markup:
    values = [arm.figures[metric.name] for arm in group.arms]
    top = 1 if metric.unit == "share" else max(value or 0 for value in values)
    bars = (
        _bar(group, arm, wording.figure(value, metric.unit), value or 0, top)
        for arm, value in zip(group.arms, values, strict=True)
    )
    return _tag("div.card", _tag("h3", metric.label, _tag("small.below", metric.basis)), bars)


def _comparison(group: Group, arm: Arm) -> _Markup:
    control = group.arms[0]
    rows = (
        [
            _label(metric.label, metric.basis),
            *(wording.arm_figure(side, metric) for side in (control, arm)),
            wording.signed(difference.value, metric.unit),
            _tag("span.quiet", wording.interval(difference, metric.unit)),
            _whisker(difference, metric),
            _tag(f"span.finding.{_tone(difference, metric)}", wording.finding(difference)),
        ]
        for metric in group.metrics
        if (difference := arm.differences.get(metric.name))
    )
    head = ["", _name(group, control), _name(group, arm), "Difference", "95% interval", "", ""]
    heading = _tag("h3", f"{arm.name} against {control.name}")
    return _tag("div.card", heading, _table(head, rows), _tag("p.note", wording.INTERVALS))


def _whisker(difference: Difference, metric: Metric) -> _Content:
    """Draws the interval around a line at zero. Each row has its own scale."""
    if difference.low is None or difference.high is None:
        return ""
    reach = max(-difference.low, difference.high)
    low, middle, high = (50 + 47 * value / reach for value in (difference.low, difference.value, difference.high))
    span = _tag("i", style=f"left:{low:.1f}%;width:{high - low:.1f}%")
    return _tag(f"div.whisker.{_tone(difference, metric)}", span, _tag("b", style=f"left:{middle:.1f}%"))


def _tone(difference: Difference, metric: Metric) -> str:
    found = wording.finding(difference)
    if found not in ("higher", "lower"):
        return "unclear"
    return "clear" if metric.better is None else "good" if found == metric.better else "bad"


def _misses(group: Group) -> _Markup:
    def each(arm: Arm, cause: str) -> float:
        return (arm.misses[cause].cost or 0) / arm.conversations if cause in arm.misses else 0

    def bar(arm: Arm, cause: str) -> _Markup:
        miss, value = arm.misses.get(cause), each(arm, cause)
        text = wording.figure(None if miss and miss.cost is None else value, "usd")
        return _bar(group, arm, text, value, top, wording.loss(miss) if miss else "")

    causes = wording.causes(group)
    top = max((each(arm, cause) for arm in group.arms for cause in causes), default=0)
    charts = ([_tag("h4", cause.replace("_", " ")), [bar(arm, cause) for arm in group.arms]] for cause in causes)
    note = "Bars show the loss per conversation." if causes else "Nothing was lost to a cache miss."
    return _tag("div.card", _tag("h3", _label("Lost to cache misses", "estimated")), charts, _tag("p.note", note))


def _timeline(timeline: Timeline) -> Iterator[_Content]:
    entries = timeline.requests
    if not entries:
        yield _tag("p.card", "It has made no request yet.")
        return
    top = max(entry.usage.prompt for entry in entries)
    rows = (
        [
            _tag("span.quiet", wording.time_of(entry)),
            _tokens(entry, top),
            f"{entry.usage.prompt:,}",
            f"{entry.usage.cache_read:,}",
            wording.figure(entry.cost, "usd"),
            _tag("ul", (_tag(f"li.{kind}", text) for kind, text in wording.remarks(entry, previous))),
        ]
        for previous, entry in zip([None, *entries], entries, strict=False)
    )
    kinds = {"read": "read from the cache", "written": "written to it", "uncached": "neither"}
    legend = _tag("p.legend", (_tag(f"span.name.{kind}", text) for kind, text in kinds.items()))
    table = _table(["UTC", "", "Input", "Cached", "Cost", ""], rows)
    yield _tag("div.card.timeline", _tag("h3", "Input tokens of each request"), legend, table)
    yield _tag("footer", _tag("p", wording.TIMELINE_BASES))


def _tokens(entry: Entry, top: int) -> _Markup:
    parts = {"read": entry.usage.cache_read, "written": entry.usage.cache_write, "uncached": entry.usage.input}
    return _tag("div.stack", (_tag(f"i.{kind}", style=_width(count, top)) for kind, count in parts.items()))


def _bar(group: Group, arm: Arm, text: str, value: float, top: float, detail: str = "") -> _Markup:
    track = _tag("div.track", _tag(f"i.{_colour(group, arm)}", style=_width(value, top)))
    return _tag("div.bar", _tag("span", _label(arm.name, detail)), _tag("strong", text), track)


def _width(value: float, top: float) -> str:
    return f"width:{100 * value / top if top > 0 else 0:.1f}%"


def _name(group: Group, arm: Arm) -> _Markup:
    return _tag(f"span.name.{_colour(group, arm)}", arm.name)


def _colour(group: Group, arm: Arm) -> str:
    return f"arm{group.arms.index(arm) % _COLOURS}"


def _label(label: str, basis: str) -> _Content:
    return [label, " ", _tag("small", basis)]


def _warnings(warnings: list[str]) -> _Content:
    return [_tag("p.warning", warning) for warning in warnings]


def _table(head: Iterable[_Content], rows: Iterable[Iterable[_Content]]) -> _Markup:
    body = (_tag("tr", (_tag("td", cell) for cell in row)) for row in rows)
    table = _tag("table", _tag("thead", _tag("tr", (_tag("th", cell) for cell in head))), _tag("tbody", body))
    return _tag("div.scroll", table)


def _tag(selector: str, *content: _Content, style: str = "") -> _Markup:
    name, *classes = selector.split(".")
    attributes = {"class": " ".join(classes), "style": style}
    written = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items() if value)
    return _Markup(f"<{name}{written}>{_joined(content)}</{name}>")


def _joined(content: _Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, _Markup) else escape(wording.printable(content))
    return "".join(map(_joined, content))
