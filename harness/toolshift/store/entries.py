"""The ids, metadata and times by which users name stored conversations. Nothing here needs SQLAlchemy."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from toolshift.arguments import expect
from toolshift_adapters.jsons import Json, well_formed
from toolshift_capabilities import ConfigError

Metadata = Mapping[str, Any]
Time = float | datetime

MAX_ID_LENGTH = 255
_ID = re.compile(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{MAX_ID_LENGTH}}}")
MOST_METADATA_NAMES, MOST_METADATA_CHARACTERS = 64, 16_384
FROM_GATEWAY = {"toolshift": "gateway"}
"""The metadata of every conversation that the gateway starts."""
UNNAMED_CALLER = ""
KEY_CALLER = "key:"
"""How a caller's name begins on a server without tokens. No token's name can hold a colon."""
# No id or name can hold this character, so nothing that the application or another caller chooses can equal a client's.
_AFTER_CALLER = "\x1f"


@dataclass(frozen=True, slots=True)
class Entry:
    """A stored conversation, as `Store.list` gives it. Times are seconds since the epoch."""

    id: str
    metadata: Json
    created: float
    updated: float
    cost: Decimal | None
    """In US dollars, as charged or at list prices. None if a route has no price."""
    cursor: str = field(repr=False, compare=False)
    """Give this, or the entry itself, as `after` to get the next page."""
    caller: str | None = None
    """Who sent it through the gateway: a name, or "" for a caller with none. None for the application's own."""


@dataclass(frozen=True, slots=True)
class Selection:
    """The conversations that have all of `where` in their metadata, and that fit each other field that is given."""

    where: Metadata | None = None
    updated_before: Time | None = None
    created_since: Time | None = None
    created_before: Time | None = None
    caller: str | None = None

    def __bool__(self) -> bool:
        others = (self.updated_before, self.created_since, self.created_before, self.caller)
        return bool(self.where) or any(it is not None for it in others)


def checked_id(id: str) -> str:
    if not isinstance(id, str) or not _ID.fullmatch(id):
        raise ConfigError(
            f"Cannot use {id!r:.80} as a conversation's id. Give a string of 1 to {MAX_ID_LENGTH} characters, "
            "with no control characters."
        )
    return id


def checked_caller(caller: str) -> str:
    if caller != UNNAMED_CALLER and not (isinstance(caller, str) and _ID.fullmatch(caller)):
        raise ConfigError(
            f"Cannot use {caller!r:.80} as a caller's name. Give a string of up to {MAX_ID_LENGTH} characters, with no "
            "control characters."
        )
    return caller


def client_id(caller: str, chosen: str) -> str:
    """The log's id for a conversation that a client of the gateway named. Text that cannot be an id is hashed."""
    if not _ID.fullmatch(chosen):
        chosen = hashlib.sha256(chosen.encode(errors="surrogatepass")).hexdigest()
    return client_prefix(caller) + chosen


def client_prefix(caller: str) -> str:
    return checked_caller(caller) + _AFTER_CALLER


def chosen_id(log_id: str) -> str | None:
    """What the client sent, if a client named this log."""
    return shown_id(log_id) if _AFTER_CALLER in log_id else None


def shown_id(log_id: str) -> str:
    """The id by which users know a log: for one that a client named, what the client sent."""
    return log_id.rpartition(_AFTER_CALLER)[2]


def quoted(log_id: str) -> str:
    """A log's id as errors name it. One that is neither the application's nor a client's is refused."""
    return repr(checked_id(shown_id(log_id) if isinstance(log_id, str) else log_id))


def checked_metadata(name: str, metadata: Metadata | None) -> Json:
    """The metadata as plain JSON values."""
    expect(name, metadata, Mapping | None, 'a dict, such as {"tenant": "acme"}')
    try:
        text = json.dumps(dict(metadata or {}), allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot use {name}: {error}. Give strings, numbers or other JSON values.") from None
    if len(metadata or ()) > MOST_METADATA_NAMES or len(text) > MOST_METADATA_CHARACTERS:
        raise ConfigError(
            f"Cannot use {name}: it may have {MOST_METADATA_NAMES} names, and {MOST_METADATA_CHARACTERS:,} characters "
            "as JSON. Keep the rest in a table of your own."
        )
    return well_formed(dict(json.loads(text)))


def seconds_of(time: Time) -> float:
    if isinstance(time, datetime):
        return time.timestamp()
    if isinstance(time, bool) or not isinstance(time, int | float) or not math.isfinite(time):
        raise ConfigError(f"Cannot use {time!r:.80} as a time. Give a datetime, or seconds since the epoch.")
    return time
