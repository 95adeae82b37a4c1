"""Puts what happened between two model turns in the one order that the route accepts."""

from collections.abc import Sequence
from dataclasses import replace

from toolshift_adapters.lowering import notices
from toolshift_adapters.lowering.items import Assistant, Item, Results, System, User, WireCall, WireResult
from toolshift_adapters.lowering.names import hashed_id
from toolshift_adapters.lowering.plan import Plan
from toolshift_adapters.transcript.values import Content, Media, Text

FILLER_TURN = Assistant((Text(notices.AWAITING_USER),))
"""Stands between tool results and a user message where roles must alternate."""


def place(
    results: Sequence[WireResult],
    messages: Sequence[Sequence[Content]],
    instructions: Sequence[str],
    plan: Plan,
    position: int,
) -> list[Item]:
    """The items for one gap. `position` counts the messages before them, and makes the id of a search call unique."""
    profile, dialect = plan.table.profile, plan.table.dialect
    notice = plan.notice()
    # User messages are joined, as some chat templates need, except where the cache is keyed on message endings.
    earlier = messages[:-1] if profile.cache == "breakpoints" and not profile.alternating_roles else ()
    user_parts = [part for message in messages[len(earlier) :] for part in message]
    if not results and not user_parts:
        user_parts = [Text(notices.CONTINUE)]

    texts: tuple[str, ...] = ()
    as_text = [*map(notices.instruction, instructions), *([notice] if notice else [])]
    if profile.alternating_roles and not user_parts:
        results = [*results[:-1], _ending_with(results[-1], "\n".join(as_text))]
    elif profile.system_messages and (profile.changes_in_loop or user_parts):
        # On Claude a notice goes as user text, since the model distrusts system text that follows tool results.
        as_user = bool(notice) and dialect.system_last
        texts = (*instructions, notice) if notice and not as_user else tuple(instructions)
        user_parts = [Text(notice), *user_parts] if as_user else user_parts
    else:
        user_parts = [*map(Text, as_text), *user_parts]

    section: list[Item] = []
    if texts or plan.removed or plan.referenced or plan.added:
        section.append(System(texts, tuple(plan.removed), tuple(plan.referenced), tuple(plan.added)))
    items: list[Item] = [Results(tuple(results))] if results else []
    if results and user_parts and profile.alternating_roles:
        items.append(FILLER_TURN)
    items += (User(tuple(message)) for message in earlier)
    if not dialect.system_last:
        items += section
    if user_parts:
        items.append(User(tuple(user_parts)))
    if plan.loaded:
        call = WireCall(hashed_id(f"search {position}", profile.max_call_id_length), notices.LOADER, {}, loads=True)
        items += [Assistant((call,)), Results((WireResult(call, loaded=tuple(plan.loaded)),))]
    if texts and profile.text_before_system and dialect.system_last and isinstance(items[-1], Results):
        items.append(User((Text(notices.RESULTS_END),)))
    return items + section if dialect.system_last else items


def _ending_with(result: WireResult, text: str) -> WireResult:
    if not text:
        return result
    *earlier, last = result.parts
    ending = [Text(f"{last.text}\n\n{text}")] if isinstance(last, Text) else [last, Text(text)]
    return replace(result, parts=(*earlier, *ending), appended=text)


def with_media_apart(items: Sequence[Item], *, alternating_roles: bool = False) -> list[Item]:
    """For wires whose tool results hold only text: their images and PDFs move to a user message right after them."""
    moved: list[Item] = []
    for item in items:
        if isinstance(item, Results) and any(_media_of(result) for result in item.results):
            kept = [replace(result, parts=tuple(map(_as_text, result.parts))) for result in item.results]
            media = [part for result in item.results for part in _media_of(result)]
            moved += [Results(tuple(kept)), *[FILLER_TURN] * alternating_roles, User(tuple(media))]
        else:
            moved.append(item)
    return moved


def _media_of(result: WireResult) -> list[Media]:
    return [part for part in result.parts if isinstance(part, Media)]


def _as_text(part: Content) -> Text:
    return part if isinstance(part, Text) else Text(notices.MEDIA_FOLLOWS)
