"""Places Claude's cache markers: at the end, at the end of the previous request, and after the tools and system."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from toolshift_adapters import system_cut
from toolshift_adapters.jsons import Json, present, without

MOST_MARKERS = 4
_MARKABLE = {"text", "image", "document", "tool_use", "tool_result", "tool_addition", "tool_removal"}


def mark(tools: list[Json], system: list[Json], messages: list[Json], answered: int, marker: Json, spare: int) -> None:
    """Adds up to `spare` markers, the most useful first. It replaces entries of the three lists with marked copies."""
    places: list[Callable[[], bool]] = [
        lambda: _mark_message(messages, len(messages) - 1, marker),
        # The previous request's end is marked too, since a read looks back only 20 blocks and one turn can add more.
        lambda: _mark_message(messages, answered - 1, marker),
        lambda: (
            _mark_last(system, marker, _is_markable)
            or _mark_last(tools, marker, lambda tool: not tool.get("defer_loading"))
        ),
    ]
    for place in places:
        if spare > 0 and place():
            spare -= 1


def fit_user_markers(tools: list[Json], marker: Json, room: int) -> int:
    """Makes the markers in the user's tools legal before `marker`, keeps the last `room`, and counts them."""
    marked = [index for index, tool in enumerate(tools) if tool.get("cache_control")]
    for index in marked[:-room]:
        tools[index] = without(tools[index], "cache_control")
    # A marker may not be followed by one that lives longer.
    for index in reversed(marked[-room:]):
        if marker.get("ttl") == "1h":
            tools[index] = {**tools[index], "cache_control": marker}
        marker = tools[index]["cache_control"]
    return min(len(marked), room)


def with_opening_marked(body: Json, own: str, ttl: str | None, unmarked: Sequence[Json]) -> Json:
    """The body with a marker where its shared tools and system prompt end. `own` is the system text after that.

    If all markers are taken, the first one among the tools and system prompt gives way. `unmarked` is the
    history before `mark`, whose messages need not be searched.
    """
    tools, written = list(body.get("tools") or []), body.get("system") or []
    system, shared, _ = system_cut.cut(
        [{"type": "text", "text": written}] if isinstance(written, str) else written, own
    )
    blocks = [*tools, *system]
    ends = (at for at in reversed(range(len(tools) + shared)) if not blocks[at].get("defer_loading"))
    end = next(ends, None)
    if end is None:
        return body

    others = [at for at, block in enumerate(blocks) if block.get("cache_control") and at != end]
    pairs = zip_longest(body["messages"], unmarked)
    marked = [message for message, plain in pairs if message and message is not plain]
    in_history = [*markers_in(marked), *filter(None, [body.get("cache_control")])]
    if len(others) + len(in_history) >= MOST_MARKERS:
        if not others:
            return body
        blocks[others[0]] = without(blocks[others[0]], "cache_control")
        del others[0]
    # A marker may not be followed by one that lives longer.
    later = [blocks[end].get("cache_control"), *(blocks[at]["cache_control"] for at in others if at > end), *in_history]
    ttl = "1h" if any(it and it.get("ttl") == "1h" for it in later) else ttl
    for at in [end, *(at for at in others if at < end and ttl == "1h")]:
        marker = {"type": "ephemeral", **(blocks[at].get("cache_control") or {}), **present(ttl=ttl)}
        blocks[at] = {**blocks[at], "cache_control": marker}
    return {**body, **present(tools=blocks[: len(tools)], system=blocks[len(tools) :])}


def markers_in(blocks: list[Json]) -> Iterator[Json]:
    """Those of the messages or blocks, and of all that they hold."""
    for block in blocks:
        if marker := block.get("cache_control"):
            yield marker
        if isinstance(inner := block.get("content"), list):
            yield from markers_in(inner)
        elif "tool" in block and (marker := block["tool"].get("definition", {}).get("cache_control")):
            yield marker


def _mark_message(messages: list[Json], last: int, marker: Json) -> bool:
    for index in range(last, -1, -1):
        written = messages[index]["content"] or []
        content = [{"type": "text", "text": written}] if isinstance(written, str) else list(written)
        if _mark_last(content, marker, _is_markable):
            messages[index] = {**messages[index], "content": content}
            return True
    return False


def _mark_last(blocks: list[Json], marker: Json, markable: Callable[[Json], bool]) -> bool:
    for index in reversed(range(len(blocks))):
        if markable(blocks[index]):
            blocks[index] = {"cache_control": marker, **blocks[index]}
            return True
    return False


def _is_markable(block: Json) -> bool:
    return block.get("type") in _MARKABLE
