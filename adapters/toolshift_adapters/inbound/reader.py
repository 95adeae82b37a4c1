"""What reading a request comes to on every API: a history of gaps and turns, and the tools in force at its end."""

import mimetypes
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

from toolshift_adapters.inbound.values import ClientRequest, ClientTurn, Gap, Passthrough, Unreadable
from toolshift_adapters.jsons import Json, dumps, without
from toolshift_adapters.transcript.values import MEDIA_TYPES, Content, Definition, Media, Text
from toolshift_capabilities import Api

NO_PARAMETERS: Json = {"type": "object", "properties": {}}


class Reader(ABC):
    api: ClassVar[Api]
    tool_fields: ClassVar[frozenset[str]]

    def __init__(self, body: Json, passthrough: Passthrough) -> None:
        self.inbound, self.passthrough = ClientRequest(body), passthrough
        self._in_turn = False

    def read(self) -> ClientRequest:
        inbound = self.inbound
        self.read_settings(inbound.body)
        self.read_turn(self.history_in(inbound.body))
        texts = [inbound.choice, *(inbound.allowed or ())]
        texts += (part.text for turn in inbound.turns for part in turn.parts if isinstance(part, Text))
        texts += (text for gap in inbound.gaps for result in gap.results for text in (result.call_id, result.name))
        if not all(isinstance(text, str) for text in texts):
            raise TypeError
        if self._in_turn:
            inbound.gaps.pop()
            inbound.tail = inbound.turns.pop()
            inbound.foreign.append("a last message from the model, for it to continue")
        return inbound

    def read_turn(self, messages: Iterable[Json]) -> ClientTurn | None:
        """A reply, as it will be read when the caller sends it back."""
        for message in messages:
            self.read_message(message)
        return self.inbound.turns[-1] if self.inbound.turns else None

    @abstractmethod
    def read_settings(self, body: Json) -> None:
        """The system prompt, the tools and the choice among them."""

    @abstractmethod
    def history_in(self, body: Json) -> Iterable[Json]: ...

    @abstractmethod
    def read_message(self, message: Json) -> None: ...

    def add_to_gap(self, *raw: Json) -> Gap:
        self._in_turn = False
        self.inbound.gaps[-1].raw += raw
        return self.inbound.gaps[-1]

    def add_to_turn(self, raw: Json) -> ClientTurn:
        if not self._in_turn:
            self._in_turn = True
            self.inbound.turns.append(ClientTurn())
            self.inbound.gaps.append(Gap())
        self.inbound.turns[-1].raw.append(raw)
        return self.inbound.turns[-1]

    def add_blank_turn(self, raw: Json) -> None:
        (self.inbound.turns[-1] if self._in_turn else self.inbound.gaps[-1]).raw.append(raw)

    def add_instruction(self, message: Json, text: str) -> None:
        if self.passthrough.system_messages:
            self.add_to_gap(message).opaque.append({"system": text})
        elif text.strip():
            self.add_to_gap().instructions.append(text)

    def add_opaque(self, block: Json, what: str) -> None:
        self.inbound.gaps[-1].opaque.append({key: value for key, value in block.items() if key != "cache_control"})
        self.inbound.foreign.append(what)

    def note_ignored(self, block: Json, known: frozenset[str]) -> None:
        if not known.issuperset(block):
            self.inbound.ignored.update(key for key in block.keys() - known if block[key])

    def labels(self, **fields: object) -> list[Content]:
        """What the model is told of a message or a file, as text for the APIs that have no field for it."""
        if self.passthrough.api:
            return []
        return [Text(f"[{name.replace('_', ' ').capitalize()}: {dumps(it)}]") for name, it in fields.items() if it]

    def definition(self, fields: Json, schema: Any, written: Json) -> Definition:
        self.note_ignored(fields, self.tool_fields)
        if (callers := fields.get("allowed_callers")) and "direct" not in callers:
            self.inbound.foreign.append(f"allowed_callers, which keeps the model from calling {fields['name']}")
        name, description, schema = fields["name"], fields.get("description") or "", schema or NO_PARAMETERS
        if not (isinstance(name, str) and isinstance(description, str) and isinstance(schema, dict)):
            raise TypeError
        return Definition(name, description, schema, fields.get("strict") is True, written={self.api: written})

    def declare(self, definition: Definition, *, deferred: bool = False) -> None:
        inbound = self.inbound
        if definition.name in inbound.listed or definition.name in inbound.deferred:
            raise Unreadable(f"two tools are named {definition.name!r:.100}")
        (inbound.deferred if deferred else inbound.listed)[definition.name] = definition

    def leave_to_provider(self, entry: Json, kind: object) -> None:
        self.inbound.unmanaged.append(entry)
        self.inbound.foreign.append(f"the provider's own tool {kind}")

    def has_tool(self, name: object) -> bool:
        inbound = self.inbound
        return name in inbound.listed or name in inbound.deferred or name in inbound.changes

    def force(self, name: str) -> None:
        self.inbound.choice, self.inbound.forces = name, True


class StatefulReader(Reader):
    """For Responses and Interactions, which store replies at the provider and list their tools alike."""

    deferral_fields: ClassVar[tuple[str, ...]] = ("defer_loading",)
    """The fields of a function that matter only while it is deferred."""

    def read_state(self, body: Json, held: tuple[str, ...], system: str, previous: str) -> None:
        """Reads the fields `system` and `previous`. A request that sets one of `held` cannot be followed."""
        if name := next((name for name in held if body.get(name)), None):
            raise Unreadable(f"with `{name}` the provider holds part of the conversation")
        self.inbound.system, self.inbound.previous = body.get(system) or "", body.get(previous)
        if not isinstance(self.inbound.system, str) or not isinstance(self.inbound.previous, str | None):
            raise TypeError

    def read_tools(self, tools: list[Json]) -> None:
        search = next((entry for entry in tools if entry["type"] == "tool_search"), None)
        kept = search is not None and (self.passthrough.hosted_search or search.get("execution") == "client")
        for entry in tools:
            # Where the route cannot run the provider's search, every tool that it could have found is offered.
            if entry["type"] == "function" and not (entry.get("defer_loading") and (kept or not search)):
                self.declare(self.function(entry))
            elif entry is search and not kept:
                self.inbound.ignored.add("tool_search")
            else:
                self.leave_to_provider(entry, entry["type"])

    def function(self, entry: Json) -> Definition:
        return self.definition(entry, entry.get("parameters"), omitting(entry, *self.deferral_fields))


def omitting(entry: Json, *keys: str) -> Json:
    """The entry without those keys. It seldom has one, and then it is not copied."""
    return entry if entry.keys().isdisjoint(keys) else without(entry, *keys)


def text_parts(text: Any) -> list[Content]:
    """Blank text is no content."""
    return [] if text.isspace() or not text else [Text(text)]


def media(media_type: str | None, data: str | None = None, url: str | None = None) -> Media | None:
    """None for what only the caller's own provider can take."""
    if url and url.startswith("data:"):
        header, _, data = url.partition(",")
        media_type, url = header[5:].removesuffix(";base64"), None
    if media_type not in MEDIA_TYPES or bool(data) == bool(url) or (url and not url.startswith("http")):
        return None
    return Media(media_type, (data or "").replace("-", "+").replace("_", "/"), url or "")


def image_at(url: str | None) -> Media | None:
    guessed = mimetypes.guess_type(url)[0] if url and url.startswith("http") else None
    return media(guessed if guessed in MEDIA_TYPES else "image/jpeg", url=url)
