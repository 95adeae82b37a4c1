"""Which tools of each hosted server are offered. The provider runs them, so whatever is unsure is withheld."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from toolshift.conversation.state.session import Session
from toolshift.tools.choices import is_pattern, matches
from toolshift.tools.hosted_mcp import HostedTool
from toolshift.tools.tool import Tool
from toolshift_adapters.api import hosting_for
from toolshift_adapters.lowering.dialect import Hosting
from toolshift_adapters.transcript.events import ModelTurn
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.values import Provided

_UNMATCHABLE = "cannot be matched against tools that only the provider lists"


class Server(NamedTuple):
    tool: HostedTool
    scope: Provided | None
    """None if none of its tools can be offered."""
    problem: str = ""


def on_offer(session: Session, offered: Mapping[str, Tool], hosting: Hosting) -> Iterator[Server]:
    family = session.lineage()
    mentioned = dict.fromkeys(choice.pattern for member in family for choice in member.tools.choices.made)
    unlisted = (name for name in mentioned if name not in offered and name not in session.tools.catalogue.tools)
    named = (session.tools.usable(_spelt_out(name)) for name in unlisted if "." in name)
    tools = [tool for tool in (*offered.values(), *named) if isinstance(tool, HostedTool)]
    for label, tool in {tool.provided.name: tool for tool in tools}.items():
        whole = HostedTool(f"{label}.*", tool.provided, tool.secrets)
        names = [it.partition(".")[2] for it in mentioned if it.startswith(f"{label}.") and not is_pattern(it)]
        chosen = {name for name in names if session.tools.usable(f"{label}.{name}")}
        if whole.name not in offered:
            yield _only(whole, chosen, "" if chosen else f"a pattern {_UNMATCHABLE}")
        elif family[-1].tools.allow is not None:
            yield _only(whole, chosen, "`allow` cannot be asked about tools that only the provider lists")
        elif pattern := next((it for it in mentioned if _withholds_some(session, label, it)), None):
            yield _only(whole, chosen, f"{pattern!r} {_UNMATCHABLE}")
        else:
            yield _all_but(whole, chosen, set(names) - chosen, session.log, hosting)


def _all_but(whole: HostedTool, chosen: set[str], excluded: set[str], log: Log, hosting: Hosting) -> Server:
    if not excluded or hosting.excludes:
        return Server(whole, replace(whole.provided, excluded=tuple(sorted(excluded))))
    listed = _listed(log, whole.provided.name)
    unknown = "the provider has yet to list its tools, and takes only a list of those that are allowed"
    return _only(whole, (listed | chosen) - excluded, "" if listed else unknown)


def _only(whole: HostedTool, names: set[str], why: str = "") -> Server:
    scope = replace(whole.provided, only=tuple(sorted(names))) if names else None
    way_out = f"Only tools added by name are offered. Remove {whole.name!r}, then add '{whole.provided.name}.tool'"
    return Server(whole, scope, f"{why}. {way_out}" if why else "")


def _withholds_some(session: Session, label: str, pattern: str) -> bool:
    """Whether a pattern keeps back a name that the server might list."""
    if not is_pattern(pattern):
        return False
    prefix, spelt = f"{label}.", _spelt_out(pattern)
    samples = (spelt, prefix + spelt, prefix + spelt[len(prefix) :], prefix + spelt.rpartition(".")[2])
    names = (name for name in samples if name.startswith(prefix) and matches(pattern, name))
    return any(session.tools.usable(name) is None for name in names)


def _spelt_out(pattern: str) -> str:
    """A name that the pattern matches."""
    return pattern.replace("*", "").replace("?", "x")


def _listed(log: Log, label: str) -> set[str]:
    turns = (event for event in log.events if isinstance(event, ModelTurn))
    listings = (hosting_for(log.baseline_at(turn.baseline).api).listed(turn.raw) for turn in turns)
    return {name for listing in listings for name in listing.get(label, ())}
