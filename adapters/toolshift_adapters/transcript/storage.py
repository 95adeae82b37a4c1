"""Events as JSON text, and the format version that goes with them."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Final, Literal

from pydantic import TypeAdapter, ValidationError

from toolshift_adapters.errors import DamagedConversation
from toolshift_adapters.transcript.events import Event, ToolResult, UserMessage
from toolshift_adapters.transcript.values import Definition

VERSION: Final = 2
READABLE_VERSIONS: Final = (1, 2)
_UNKNOWN_NAME = ("union_tag_invalid", "literal_error")


class NewerFormat(DamagedConversation):
    """A saved conversation was written by a later version of toolshift."""


@dataclass(frozen=True)
class _Saved:
    # Faults are reported in this order, so another kind of file or a newer version is named as such.
    format: Literal["toolshift-conversation"]
    version: Literal[1, 2]
    id: str
    events: list[Event]


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def dump_event(event: Event) -> str:
    return _adapter(Event).dump_json(_with_data(event)).decode()


def dump_definition(definition: Definition) -> str:
    return _adapter(Definition).dump_json(definition).decode()


def load_events(texts: Sequence[str]) -> list[Event]:
    try:
        events: list[Event] = _adapter(list[Event]).validate_json(f"[{','.join(texts)}]")
    except ValidationError as error:
        # The cause would quote the conversation's content.
        raise _misfit(error) from None
    return events


def dump_conversation(conversation_id: str, events: list[Event]) -> str:
    saved = _Saved("toolshift-conversation", VERSION, conversation_id, [*map(_with_data, events)])
    return _adapter(_Saved).dump_json(saved).decode()


def _with_data(event: Event) -> Event:
    """Copying a part makes a store read media that it had left unread. Pydantic would hide an error from that read."""
    if isinstance(event, UserMessage | ToolResult) and any(part.type == "media" for part in event.parts):
        return replace(event, parts=tuple(replace(part) for part in event.parts))
    return event


def load_conversation(text: str | bytes) -> tuple[str, Sequence[Event]]:
    if not isinstance(text, str | bytes):
        raise DamagedConversation(f"Cannot open a {type(text).__name__} as a conversation. Give the text of to_json().")
    try:
        unmarked = text.removeprefix("\ufeff") if isinstance(text, str) else text.removeprefix(BOM_UTF8)
        saved = _adapter(_Saved).validate_json(unmarked)
    except ValidationError as error:
        raise _not_a_conversation(error) from None
    return saved.id, saved.events


def check_version(version: object) -> None:
    if version not in READABLE_VERSIONS:
        raise _other_version(version)


def _not_a_conversation(error: ValidationError) -> DamagedConversation:
    first = error.errors()[0]
    match first["loc"]:
        case () if first["type"] in ("json_invalid", "string_unicode"):
            return _damaged(f"it is not complete JSON ({first['msg']})")
        case () | ("format",):
            return _damaged("it was not written by to_json()")
        case ("version",):
            return _other_version(None if first["type"] == "missing" else first["input"])
    return _misfit(error)


def _other_version(version: object) -> DamagedConversation:
    if isinstance(version, int) and version > VERSION:
        return NewerFormat(
            f"Cannot open the conversation: it has format version {version}, and this toolshift reads up to "
            f"{VERSION}. Upgrade toolshift."
        )
    return _damaged(f"its format version is {version!r:.40}")


def _misfit(error: ValidationError) -> DamagedConversation:
    first = error.errors(include_input=False)[0]
    place = ".".join(map(str, first["loc"]))
    if first["type"] in _UNKNOWN_NAME:
        name = f" ({tag!r:.40})" if (tag := first.get("ctx", {}).get("tag")) else ""
        return NewerFormat(
            f"Cannot open the conversation: at {place} it holds a name{name} that this toolshift does not know, so a "
            "newer one has probably written it. Upgrade toolshift."
        )
    return _damaged(f"at {place}: {first['msg']}")


def _damaged(fault: str) -> DamagedConversation:
    return DamagedConversation(f"Cannot open the conversation: {fault}. Restore it from an intact copy.")
