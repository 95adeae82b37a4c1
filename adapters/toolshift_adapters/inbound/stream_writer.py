"""Tells one reply to the caller as a stream, however many requests it takes and whichever API answers them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from toolshift_adapters.inbound.codec import InboundCodec
from toolshift_adapters.inbound.values import ClientRequest
from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.values import Text, Thought
from toolshift_adapters.wire import Delta


class StreamWriter(ABC):
    """Events of the caller's own API are relayed as they come, up to the first call that the caller must not see as
    it is. The rest of that turn is told once it is whole.
    """

    def __init__(self, codec: InboundCodec, inbound: ClientRequest, empty_reply: Json) -> None:
        self.codec, self.inbound, self.empty_reply = codec, inbound, empty_reply
        self.items: list[Json] = []
        """What the caller has been told, up to the last request that was answered."""
        self.has_content = self.opened = False
        self._open_text: tuple[str, list[str], Json] | None = None
        self.begin(lambda name: True)

    def begin(self, passes: Callable[[str], bool]) -> None:
        """Starts on the next request's events. `passes` says whether a call to a name may be relayed."""
        self.passes, self.passed_calls, self.holding = passes, 0, False
        self.closing: list[Json] = []
        self.opened = self.opened and self.has_content
        self.is_first = not self.opened

    def may_relay(self, name: object) -> bool:
        self.holding = self.holding or not self.passes(str(name or ""))
        self.passed_calls += not self.holding
        return not self.holding

    def say(self, delta: Delta) -> list[Json]:
        """A piece of text from another API."""
        events = self.open()
        if self._open_text and self._open_text[0] != delta.type:
            events += self.end_saying()
        if not self._open_text:
            self._open_text = (delta.type, [], self._item(delta.type, ""))
            events += self.item_start(self._open_text[2])
        self._open_text[1].append(delta.text)
        self.has_content = True
        return events + self.item_text(self._open_text[2], delta.text)

    def end_saying(self) -> list[Json]:
        if not self._open_text:
            return []
        (kind, pieces, started), self._open_text = self._open_text, None
        item = self._item(kind, "".join(pieces)) | {key: started[key] for key in started.keys() & {"id"}}
        events = self.item_end(item)
        self.items.append(item)
        return events

    def tell(self, item: Json) -> list[Json]:
        events = self.open() + self.whole_item(item)
        self.items.append(item)
        self.has_content = True
        return events

    def open(self) -> list[Json]:
        opened, self.opened = self.opened, True
        return [] if opened else self.opening_events()

    def _item(self, kind: str, text: str) -> Json:
        return self.codec.item(Text(text) if kind == "text" else Thought(text))

    @abstractmethod
    def relay(self, event: Json) -> list[Json]:
        """Events that end the reply are kept in `closing`."""

    @abstractmethod
    def whole_item(self, item: Json) -> list[Json]: ...

    @abstractmethod
    def item_text(self, item: Json, text: str) -> list[Json]: ...

    @abstractmethod
    def close(self, response: Json) -> list[Json]: ...

    def opening_events(self) -> list[Json]:
        return []

    def item_start(self, item: Json) -> list[Json]:
        return []

    def item_end(self, item: Json) -> list[Json]:
        return []

    def unfinished(self) -> list[Json]:
        """The content that came with the closing events, for when those are replaced."""
        return []

    def finished(self, event: Json) -> Json:
        """The last touch to each event, in the order that they leave."""
        return event


class IndexedStreamWriter(StreamWriter):
    """For APIs whose events name the item that they belong to."""

    type_field: ClassVar[str] = "type"
    index_field: ClassVar[str] = "index"
    start_type: ClassVar[str]
    item_field: ClassVar[str]
    opening_types: ClassVar[tuple[str, ...]]
    closing_types: ClassVar[tuple[str, ...]]

    _held_from = 0

    def relay(self, event: Json) -> list[Json]:
        kind, index = event.get(self.type_field), event.get(self.index_field)
        if kind in self.closing_types:
            self.closing.append(event)
            return []
        if kind in self.opening_types:
            self.opened = True
            return [event] if self.is_first else []
        if not isinstance(index, int):
            return [event]
        if kind == self.start_type and not self.holding:
            item, self._held_from = event[self.item_field], index
            if self.codec.is_call(item):
                self.may_relay(item.get("name"))
        if self.holding and index >= self._held_from:
            return []
        self.has_content = True
        return [{**event, self.index_field: index + len(self.items)} if self.items else event]

    def event(self, kind: str, /, **fields: object) -> Json:
        """An event of the item that is being told."""
        return {self.type_field: kind, self.index_field: len(self.items), **fields}
