"""`tool_choice`: whether a route can honour it, and what it comes to on the wire."""

from collections.abc import Mapping
from typing import cast

from toolshift.errors import UnknownTool
from toolshift.routing.route import Route
from toolshift_adapters.errors import Unsupported
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.transcript.values import Definition
from toolshift_adapters.wire import ToolChoice
from toolshift_capabilities import Profile, nearest

_MODES = ("auto", "none", "required")


def check(route: Route, profile: Profile, offered: Mapping[str, Definition], choice: str) -> None:
    if choice not in _MODES:
        _check_named(route, offered, choice)
    if choice == "required" and not offered:
        raise Unsupported("Cannot require a call: no tool is offered. Add one, or leave tool_choice out.")
    if choice not in ("auto", "none") and not profile.forced_choice:
        raise Unsupported(f"Cannot force a call on {route} with these settings. Ask for the tool in words.")
    if choice == "required" and profile.refused_choice == "required":
        raise Unsupported(f"Cannot require a call on {route}: the model refuses that. Name a tool, or ask in words.")
    if choice not in _MODES and profile.refused_choice == "named":
        raise Unsupported(f"Cannot force {choice!r} on {route}: it takes only 'required'. Use that, or ask in words.")


def is_named(choice: str) -> bool:
    return choice not in _MODES


def is_out_of_reach(prompt: Prompt, choice: str) -> bool:
    """Whether the choice is of a tool that this prompt gives no way to name."""
    if choice in _MODES:
        return False
    row = prompt.table.rows.get(choice)
    return row is None or not prompt.table.can_name(row) or bool(row.withdrawn)


def on_the_wire(prompt: Prompt, choice: str) -> ToolChoice:
    if is_out_of_reach(prompt, choice):
        raise Unsupported(f"Cannot force {choice!r}: the route has room for too few tools. Offer fewer.")
    return cast(ToolChoice, choice) if choice in _MODES else prompt.table.rows[choice].wire


def _check_named(route: Route, offered: Mapping[str, Definition], name: str) -> None:
    if name not in offered or offered[name].deferred:
        hint = nearest(name, [*(offered.keys() - {name}), *_MODES])
        raise UnknownTool(f"Cannot force {name!r}: it is not offered.{hint}")
    tool, hosting = offered[name].provided, route.wire.dialect.hosting
    if tool and (tool.is_server or not hosting.can_force or not hosting.has_name(tool)):
        raise Unsupported(f"Cannot force {name!r} on {route}: the request has no name for it. Ask for it in words.")
