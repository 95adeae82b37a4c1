"""Finds which image or PDF of a history a route refuses.

A rejected request costs nothing, so the same one is sent again with a few attachments left out, and then with more.
"""

import re
from collections.abc import Generator, Iterator
from itertools import chain
from typing import NamedTuple

from toolshift_adapters.errors import ProviderError
from toolshift_adapters.transcript.events import (
    AttachmentsRefused,
    Compacted,
    ModelTurn,
    ToolResult,
    UserMessage,
    Withdrawn,
)
from toolshift_adapters.transcript.log import Log
from toolshift_adapters.transcript.values import Media

_MOST_GROUPS = 12
_PLACE = re.compile(r"(messages|input|contents)[.\[](\d+)([\w.\[\]]*)")
_TIMEOUT = re.compile(r"time.?out|timed out", re.IGNORECASE)
_TAKES_NONE = re.compile(
    r"text.only|multi.?modal|vision|only supported by|(not |no endpoints .*)support", re.IGNORECASE
)

Search = Generator[frozenset[str], ProviderError, None]
"""Gives the digests of the attachments to leave out, and is sent the error if the request was still refused."""


class _Attachment(NamedTuple):
    digest: str
    url: str
    is_image: bool
    accepted: bool
    """The route has answered a request that held it."""


def search(log: Log, route_key: str, answered: int, message: UserMessage | None, error: ProviderError) -> Search:
    """Attachments of a message that awaits its answer are never left out: the user must hear that they failed.

    `answered` counts the messages of the last request that the route answered.
    """
    asked = {it.digest for said in (message, log.unanswered) if said for it in said.parts if isinstance(it, Media)}
    suspects = [it for it in _in_prompt(log, route_key) if it.digest not in asked]
    places = _PLACE.findall(error.detail)
    if asked and places and int(places[0][1]) > answered:
        suspects = [it for it in suspects if not it.accepted]
    found: frozenset[str] = frozenset()
    if suspects and _TIMEOUT.search(error.detail):
        error = yield found
    tried = {found}
    while True:
        named = ([it] for it in suspects if it.url and it.url in error.detail)
        choices = (found | {it.digest for it in group} for group in chain(named, _groups(suspects, error)))
        if (left_out := next((it for it in choices if it not in tried), None)) is None:
            return
        tried.add(left_out)
        later = yield left_out
        if _culprit(later, suspects) != _culprit(error, suspects):
            # The provider now points at another attachment, so this group held one that was at fault.
            found, error = left_out, later
            suspects = [it for it in suspects if it.digest not in found]


def _culprit(error: ProviderError, suspects: list[_Attachment]) -> object:
    return _PLACE.findall(error.detail), [it.url for it in suspects if it.url and it.url in error.detail]


def _groups(suspects: list[_Attachment], error: ProviderError) -> Iterator[list[_Attachment]]:
    """What to leave out, the least first. `suspects` has the oldest first."""
    kinds = [[it for it in suspects if it.is_image == is_image] for is_image in (True, False)]
    if re.search(r"pdf|document|\bfile", error.detail, re.IGNORECASE):
        kinds.reverse()
    if _TAKES_NONE.search(error.detail) and not _PLACE.search(error.detail):
        yield from kinds
    new = [it for it in suspects if not it.accepted]
    for pool in (new, [it for it in suspects if it.accepted]):
        size = max(1, -(-len(pool) // _MOST_GROUPS))
        yield from (pool[start : start + size] for start in range(0, len(pool), size))
        # Past a limit on their number, the oldest matter least.
        yield suspects[: len(suspects) // 2] if len(suspects) > _MOST_GROUPS else []
    yield from (*([it for it in kind if not it.accepted] for kind in kinds), new, *kinds, suspects)


def is_in_prefix(log: Log, digests: frozenset[str]) -> bool:
    """Whether one of the attachments comes before the last model turn, where only a new baseline can leave it out."""
    last = max((at for at, event in enumerate(log.events) if isinstance(event, ModelTurn)), default=0)
    return any(media.digest in digests for event in log.events[:last] for media in _media_of(event))


def _in_prompt(log: Log, route_key: str) -> list[_Attachment]:
    summary = log.events[log.compacted_at] if log.compacted_at >= 0 else None
    start, task = (summary.keep_from, summary.task) if isinstance(summary, Compacted) else (0, None)
    found: dict[str, _Attachment] = {}
    refused: set[str] = set()
    answered = withdrawn = False
    for at, event in reversed(list(enumerate(log.events))):
        if isinstance(event, AttachmentsRefused) and event.route == route_key:
            refused.update(event.digests)
        answered = answered or event is log.last_turns.get(route_key)
        withdrawn = event == Withdrawn("messages") or (withdrawn and not isinstance(event, ModelTurn))
        if (at >= start or at == task) and not (withdrawn and isinstance(event, UserMessage)):
            shown = (_Attachment(it.digest, it.url, it.is_image, answered) for it in reversed(_media_of(event)))
            found |= {it.digest: it for it in shown if it.digest not in refused}
    return list(reversed(found.values()))


def _media_of(event: object) -> list[Media]:
    return [it for it in event.parts if isinstance(it, Media)] if isinstance(event, UserMessage | ToolResult) else []
