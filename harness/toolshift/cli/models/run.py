"""Finds the models that a filter means, and draws them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from toolshift.cli import terminal
from toolshift.cli.models.listing import KINDS, ModelListing, Way
from toolshift.cli.text import one_line
from toolshift_adapters.lowering import strategies
from toolshift_capabilities import ConfigError, Profile, host, hosts, known_models, nearest, resolve
from toolshift_capabilities.settings import ANY_MODEL

_FOOTNOTES = {
    "¹": "By reference: the tool is declared deferred, then switched on.",
    "²": "Under a new wire name, which your code never sees.",
    "³": "Inside a tool loop, another strategy stands in.",
    "⁴": 'Takes tools on this API only with effort="none".',
}


def run(text: str, *, as_json: bool) -> None:
    found = matching(text.strip())
    if as_json:
        terminal.print_json([listing.to_dict() for listing in found])
    elif len(found) == 1:
        _show_one(terminal.console(), found[0])
    else:
        _show_many(terminal.console(), found)


def matching(text: str) -> list[ModelListing]:
    every = [ModelListing(*pair) for pair in known_models()]
    # These hosts serve too many models to list, and most of their facts hold for all.
    every += (ModelListing(it.name, name) for it in hosts() if it.base_url for name in (ANY_MODEL, *it.examples))
    provider, _, name = text.partition(":")
    if name and provider in (it.name for it in hosts()):
        found = resolve(provider, name)
        # One model is meant if the text is its name, an alias or a host's spelling, or if the user's files know it.
        is_saved = any(evidence.kind in ("probe", "override") for evidence in found.evidence.values())
        if found.known or is_saved or host(provider).base_url:
            return [ModelListing(provider, name)]
    if matches := [listing for listing in every if text.casefold() in str(listing).casefold()]:
        return matches
    hint = nearest(text, (str(listing) if name else listing.name for listing in every))
    raise ConfigError(
        f"No model matches {text!r}.{hint} One that is not listed gets plain function calling, and `toolshift probe` "
        "finds what else it has."
    )


def _show_many(screen: Console, listings: Sequence[ModelListing]) -> None:
    made = terminal.table("model", *KINDS, "cache min", "evidence", figures=("cache min",))
    made.columns[0].no_wrap = True
    marks = ""
    for index, (provider, group) in enumerate(groupby(listings, key=lambda listing: listing.provider)):
        if index:
            made.add_row()
        made.add_row(Text(f"{provider}:", "bold cyan"))
        for listing in group:
            name = "any model" if listing.name == ANY_MODEL else listing.name
            cells = [name + "⁴" * listing.needs_reasoning_off, *_cells(listing)]
            made.add_row(*cells, f"{listing.capabilities.profile.cache_min:,}", _weakest(listing))
            marks += "".join(cells)
    screen.print(made)
    screen.print()
    for mark, text in _FOOTNOTES.items():
        if mark in marks:
            screen.print(f"{mark} {text}", style="dim")
    screen.print("Evidence is the weakest behind the row. Name one model for all of its facts.", style="dim")


def _weakest(listing: ModelListing) -> str:
    weakest_first = ("unverified", "reported", "sdk", "docs", "recorded", "probe", "override")
    return min(listing.evidence, key=weakest_first.index)


def _cells(listing: ModelListing) -> list[str]:
    ways = listing.ways
    if ways is None:
        return ["no tools", "-", "-"]
    return [_marked(way, in_loop) for way, in_loop in zip(ways.between_turns, ways.in_loop, strict=True)]


def _marked(way: Way, in_loop: Way) -> str:
    return way.strategy + "¹" * way.by_reference + "²" * way.renamed + "³" * (in_loop != way)


def _show_one(screen: Console, listing: ModelListing) -> None:
    found, ways = listing.capabilities, listing.ways
    screen.print(one_line(str(listing)), style="bold cyan")
    if (where := host(listing.provider)).base_url:
        key = f", with the key in {where.key_variables[0]}" if where.key_variables else ""
        screen.print(one_line(f"At {where.base_url}{key}."))
    if ways is None:
        screen.print("It takes no tools on this API.")
    else:
        made = terminal.table("", *KINDS)
        made.add_row("between turns", *map(str, ways.between_turns))
        made.add_row("in a tool loop", *map(str, ways.in_loop))
        screen.print(made)
        screen.print(f"\nStrategies: {', '.join(strategies.available(found.profile))}.")
    if found.profile.template_tools and found.profile.render_path != "no":
        screen.print(f"If the server's {found.profile.render_path} does not confirm template, dispatch stands in.")
    if listing.needs_reasoning_off:
        screen.print(_FOOTNOTES["⁴"])

    plain, stated = asdict(Profile()), defaultdict(list)
    for name, value in asdict(found.profile).items():
        if value != plain[name] or found.evidence[name].kind != "unverified":
            stated[found.evidence[name]].append(f"{name}={json.dumps(value)}")
    for evidence, facts in stated.items():
        screen.print(Text.assemble("\n", (evidence.kind, "bold"), f", {evidence.date}"))
        screen.print(Padding.indent(Text("  ".join(facts)), 2))
        if evidence.note:
            screen.print(Padding.indent(Text(one_line(evidence.note), "dim"), 2))
