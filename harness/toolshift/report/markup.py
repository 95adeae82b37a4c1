"""The parts that every HTML page is made of. A page has no script and fetches nothing."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files
from typing import TypeAlias

from toolshift.report import wording

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Markup(str):
    """A string that is already HTML. Only `tag` makes one, and every other string is escaped."""


Content: TypeAlias = str | Iterable["Content"]


def document(heading: str, source: str, about: str, body: Content) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    header = tag("header", tag("p.brand", "toolshift"), tag("h1", heading), tag("p.quiet", about))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', f'{heading} · {source}')}<style>{style}</style></head>"
        f"{tag('body', tag('main', header, body))}</html>\n"
    )


def bar_of(name: Content, text: str, colour: str, value: float, top: float) -> Markup:
    track = tag("div.track", tag(f"i.{colour}", style=width(value, top)))
    return tag("div.bar", tag("span", name), tag("strong", text), track)


def width(value: float, top: float) -> str:
    return f"width:{100 * value / top if top > 0 else 0:.1f}%"


def label(text: str, basis: str) -> Content:
    return [text, " ", tag("small", basis)]


def table(head: Iterable[Content], rows: Iterable[Iterable[Content]]) -> Markup:
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    whole = tag("table", tag("thead", tag("tr", (tag("th", cell) for cell in head))), tag("tbody", body))
    return tag("div.scroll", whole)


def tag(selector: str, *content: Content, style: str = "") -> Markup:
    name, *classes = selector.split(".")
    attributes = {"class": " ".join(classes), "style": style}
    written = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items() if value)
    return Markup(f"<{name}{written}>{_joined(content)}</{name}>")


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(wording.printable(content))
    return "".join(map(_joined, content))
