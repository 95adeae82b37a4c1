"""Places Claude's cache markers: at the end, at the end of the previous request, and after the tools and system."""

from collections.abc import Callable

from toolshift_adapters.jsons import Json, without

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
