"""Finds the items of earlier replies that a request names by their id, as the Responses API allows."""

from collections.abc import Sequence

from toolshift.gateway.matcher import digest
from toolshift.gateway.memory import LogCache
from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.events import ClientReply


def item_key(caller: str, item_id: str) -> str:
    """The key that leads to the reply with this item. As at the provider, any request of its caller may name it."""
    return digest("item", caller, item_id)


def referenced_items(logs: LogCache, caller: str, item_ids: Sequence[str]) -> dict[str, Json]:
    """Those of the items that are on record, by id. It may wait for the store."""
    found: dict[str, Json] = {}
    # The log of the latest item nearly always holds the others too, so they are looked up only if it does not.
    for wanted in (item_ids[-1:], item_ids):
        positions = logs.find([item_key(caller, item_id) for item_id in wanted if item_id not in found])
        latest = {it.id: it for it in sorted(positions.values(), key=lambda it: it.position)}
        for position in latest.values():
            replies = (event for event in logs.events(position) or () if isinstance(event, ClientReply))
            found |= {item["id"]: item for reply in replies for item in reply.items}
        if all(item_id in found for item_id in item_ids):
            break
    return {item_id: found[item_id] for item_id in item_ids if item_id in found}
