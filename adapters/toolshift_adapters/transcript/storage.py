"""Events as JSON text, and the format version that goes with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from toolshift_adapters.errors import DamagedConversation
from toolshift_adapters.transcript.events import Event

FORMAT = "toolshift-conversation"
VERSION = 1


@dataclass(frozen=True)
class _Saved:
    format: str
    version: int
    id: str
    events: Sequence[Event]


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def dump_event(event: Event) -> str:
    return _adapter(Event).dump_json(event).decode()


def load_events(texts: Sequence[str]) -> list[Event]:
    events: list[Event] = _validate(list[Event], f"[{','.join(texts)}]")
    return events


def dump_conversation(conversation_id: str, events: Sequence[Event]) -> str:
    return _adapter(_Saved).dump_json(_Saved(FORMAT, VERSION, conversation_id, events)).decode()


def load_conversation(text: str | bytes) -> tuple[str, Sequence[Event]]:
    try:
        text = (text.decode() if isinstance(text, bytes) else text).removeprefix("\ufeff")
        head = from_json(text)
    except (ValueError, TypeError) as error:
        raise _damaged(f"it is not complete JSON ({error})") from error
    if not isinstance(head, dict) or head.get("format") != FORMAT:
        raise _damaged("it was not written by to_json()")
    check_version(head.get("version"))
    saved = _validate(_Saved, text)
    return saved.id, saved.events


def check_version(version: object) -> None:
    if isinstance(version, int) and version > VERSION:
        raise DamagedConversation(
            f"Cannot open the conversation: it has format version {version}, and this toolshift reads up to "
            f"{VERSION}. Upgrade toolshift."
        )
    if version != VERSION:
        raise _damaged(f"its format version is {version!r}")


def _validate(shape: Any, text: str) -> Any:
    try:
        return _adapter(shape).validate_json(text)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        # The cause would quote the conversation's content.
        raise _damaged(f"at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _damaged(fault: str) -> DamagedConversation:
    return DamagedConversation(f"Cannot open the conversation: {fault}. Restore it from an intact copy.")
