"""The tool that the model searches with. Its definition is part of every cached prefix, so it must never change."""

from collections import Counter
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from toolshift.tools.context import Context
from toolshift.tools.tool import Tool
from toolshift_adapters.jsons import dumps

SEARCH_TOOLS = "search_tools"

_DESCRIPTION = (
    "Find more tools. Many are not shown until you search, so search before you say that you cannot do something. "
    "The best matches become available to call."
)
_QUERY = "A few keywords for one action and its object, such as 'create calendar event', or a tool's name."
_MOST_GROUPS = 40
_MOST_EXAMPLES = 20


class Found(NamedTuple):
    added: list[str]
    """The tools that this search offered, best first."""
    already_offered: list[str]
    """Matches that were already offered. They do not count against `search_results`."""


@cache
def search_tool() -> Tool:
    query = {"type": "string", "description": _QUERY}
    return Tool(
        SEARCH_TOOLS, _DESCRIPTION, {"type": "object", "properties": {"query": query}, "required": ["query"]}, _answer
    )


def _answer(query: str, context: Context, **_: object) -> str:
    """The result holds only names. The definitions reach the model by the route's strategy, like any added tool's."""
    added, offered = context.tools.search(query)
    lines = [f"Already available: {dumps(offered)}"] if offered else []
    if added:
        lines += [f"Found, and now available: {dumps(added)}", "If none fits, search again in other words."]
    return "\n".join(lines) or _overview(context.tools._state.findable())


def _overview(names: Collection[str]) -> str:
    """For a query that is empty or matches nothing: what there is to look for."""
    groups = Counter(name.rpartition(".")[0] for name in names if "." in name)
    examples = list(names)[:: max(len(names) // _MOST_EXAMPLES, 1)][:_MOST_EXAMPLES]
    lines = [f"No match among {len(names):,} tools. Search with keywords for an action and its object, or a name."]
    if groups:
        lines.append(f"Groups, with their sizes: {dumps(dict(groups.most_common(_MOST_GROUPS)))}")
    return "\n".join([*lines, f"Some that a search can find: {dumps(examples)}"])
