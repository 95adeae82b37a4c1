"""The simulated headline figures as bars, one row to a library."""

from html import escape
from statistics import mean

from .tables import US, tally
from .traffic_tables import over_nothing

LABELS_WIDTH, PANEL_WIDTH, LONGEST_BAR, TOP, ROW_HEIGHT = 190, 200, 120, 70, 28
OURS, OTHERS, INK, FAINT = "#0969da", "#afb8c1", "#1f2328", "#59636e"


def _share(question):
    def bar(way):
        yes, asked = tally(way, question)
        return yes / asked, f"{yes} of {asked}"

    return bar


def _times(ratio, digits):
    return ratio, f"{ratio:.{digits}f}×"


def draw(ways, limits):
    def cost(way):
        return _times(mean(dollars / limits[model] for model, dollars in way["cost"].items()), 2)

    def traffic(way):
        return _times(max(ratio for row in over_nothing(ways, way).values() for ratio in row.values()), 2)

    panels = [
        ("Prefix kept", "changes, simulated", "more is better", _share("kept")),
        ("Model told", "changes, simulated", "more is better", _share("told")),
        ("Cost of a long loop", "over the limit, simulated", "mean of models; less is better", cost),
        ("Cost of other traffic", "over doing nothing, simulated", "worst case; less is better", traffic),
    ]
    width, height = LABELS_WIDTH + PANEL_WIDTH * len(panels), TOP + ROW_HEIGHT * len(ways) + 10
    shapes = [_text(LABELS_WIDTH - 12, _middle(row), label, label == US, end=True) for row, label in enumerate(ways)]
    for column, (title, *notes, bar) in enumerate(panels):
        left = LABELS_WIDTH + PANEL_WIDTH * column
        shapes.append(_text(left, 20, title, True))
        shapes += [_text(left, 38 + 15 * line, note, size=11, colour=FAINT) for line, note in enumerate(notes)]
        shapes += _bars(left, {label: bar(way) for label, way in ways.items()})
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
            f'height="{height}" font-family="Helvetica, Arial, sans-serif" role="img">',
            "<title>toolshift and its peers: prefix kept, model told and cost, all simulated</title>",
            f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bars(left, bars):
    most = max(value for value, _ in bars.values())
    yield f'<path d="M{left} {TOP}v{ROW_HEIGHT * len(bars)}" stroke="{OTHERS}"/>'
    for row, (label, (value, caption)) in enumerate(bars.items()):
        length, colour = LONGEST_BAR * value / most, OURS if label == US else OTHERS
        yield f'<rect x="{left}" y="{_middle(row) - 9}" width="{length:.1f}" height="18" fill="{colour}"/>'
        yield _text(left + length + 6, _middle(row), caption, label == US, size=12, colour=INK if value else FAINT)


def _middle(row):
    return TOP + ROW_HEIGHT * row + ROW_HEIGHT // 2


def _text(x, y, words, bold=False, *, size=13, colour=INK, end=False):
    extras = ' font-weight="bold"' * bold + ' text-anchor="end"' * end
    return f'<text x="{x:.1f}" y="{y + 4}" font-size="{size}" fill="{colour}"{extras}>{escape(words)}</text>'
