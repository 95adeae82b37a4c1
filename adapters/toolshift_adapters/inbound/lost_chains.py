"""Goes on with a chain whose start only the provider holds.

That start may have tool changes from another process, which the client never saw and so cannot send again.
"""

from collections.abc import Set
from dataclasses import replace

from toolshift_adapters.inbound.values import Gap
from toolshift_adapters.lowering.items import Item, System, User
from toolshift_adapters.lowering.notices import Notice
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.transcript.values import Text


def amended(items: list[Item], gap: Gap, table: ToolTable, stored: Set[str], *, is_first: bool) -> list[Item]:
    """The items of a gap, which add none of the `stored` tools again, and take back any removal that may be stored.

    `is_first` says that the log begins with this gap, so that any tool on offer may have been removed before it.
    """
    again = {tool.name for it in items if isinstance(it, System) for tool in it.added if tool.name in stored}
    items = [_without_tools(it, again) if isinstance(it, System) else it for it in items]
    if is_first:
        again |= {row.wire.name for row in table.rows.values() if not row.withdrawn}
    if not again:
        return items
    profile = table.profile
    text = Notice(restored=sorted(again)).text((), profile.dispatch_arguments, in_loop=not gap.said)
    if not (profile.system_messages and (profile.changes_in_loop or gap.said)):
        return [*items, User((Text(text), *gap.said))]
    # Gemini takes only one system section before the user's words.
    section = next((it for it in items if isinstance(it, System)), System())
    return [*(it for it in items if it is not section), replace(section, texts=(*section.texts, text))]


def _without_tools(section: System, names: Set[str]) -> System:
    return replace(section, added=tuple(tool for tool in section.added if tool.name not in names))
