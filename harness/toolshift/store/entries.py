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


@dataclass(frozen=True, slots=True)
class Selection:
    """The conversations that have all of `where` in their metadata, and that fit each time that is given."""

    where: Metadata | None = None
    updated_before: Time | None = None
    created_since: Time | None = None
    created_before: Time | None = None

    def __bool__(self) -> bool:
        return bool(self.where) or (self.updated_before, self.created_since, self.created_before) != (None,) * 3


def checked_id(id: str) -> str:
    if not isinstance(id, str) or not _ID.fullmatch(id):
        raise ConfigError(
            f"Cannot use {id!r:.80} as a conversation's id. Give a string of 1 to {MAX_ID_LENGTH} characters, "
            "with no control characters."
        )
    return id


def storable_id(text: str) -> str:
    """The text, or its SHA-256 in hex if it cannot be an id."""
    return text if _ID.fullmatch(text) else hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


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
