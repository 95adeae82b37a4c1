"""What a conversation is made of, on any provider."""

import base64
import hashlib
import mimetypes
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal, Self

from msgspec import Struct

from toolshift_adapters.jsons import Json
from toolshift_capabilities import ConfigError

Stop = Literal["end", "calls", "paused", "max_tokens", "refusal", "malformed", "incomplete", "empty", "cancelled"]
Status = Literal["ok", "error", "invalid", "refused", "denied", "interrupted"]

MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


class Record(Struct, frozen=True):
    """A stored value that its `type` tells from others.

    It is no dataclass, since those take twice as long to read. Copy one with `msgspec.structs.replace`. `isinstance` is
    slow to say no for these classes, so loops over a whole log compare `type(value)`. Those that can hold no cycle have
    `gc=False`, since collections are about half the time of opening a long log.
    """

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class Text(Record, frozen=True, gc=False, tag="text"):
    text: str


class Thought(Record, frozen=True, gc=False, tag="thought"):
    """The readable side of a model's reasoning. What is replayed stays in the turn's raw content."""

    text: str


@dataclass(frozen=True, slots=True)
class Media:
    """An image or a PDF, in a user message or a tool result."""

    media_type: str
    data: str = ""
    """Base64. Empty where there is a `url`, which the provider fetches."""
    url: str = ""
    citations: bool = False
    type: Literal["media"] = "media"

    def __post_init__(self) -> None:
        if self.media_type not in MEDIA_TYPES:
            raise ConfigError(f"Cannot send {self.media_type!r} to a model. Use one of: {', '.join(MEDIA_TYPES)}.")
        for name in ("data", "url"):
            if not isinstance(value := getattr(self, name) or "", str):
                raise ConfigError(f"Cannot use {type(value).__name__} as {name}. Give a string, or use from_bytes.")
            object.__setattr__(self, name, value)
        object.__setattr__(self, "citations", bool(self.citations))
        if bool(self.data) == bool(self.url):
            raise ConfigError("Cannot send an image or PDF that is empty. Give it either data or a URL.")

    @classmethod
    def from_bytes(cls, content: bytes, media_type: str, *, citations: bool = False) -> Self:
        if not isinstance(content, bytes | bytearray | memoryview):
            raise ConfigError(f"Cannot read a {type(content).__name__} as an image or PDF. Give its bytes.")
        return cls(media_type, base64.b64encode(content).decode(), citations=citations)

    @classmethod
    def from_path(cls, path: str | PathLike[str], *, citations: bool = False) -> Self:
        try:
            content = (file := Path(path)).read_bytes()
        except (OSError, TypeError, ValueError) as error:
            fault = getattr(error, "strerror", None) or error
            raise ConfigError(f"Cannot read {path!s:.200}: {fault}. Check the path.") from error
        media_type = "image/webp" if file.suffix.lower() == ".webp" else mimetypes.guess_type(file.name)[0]
        return cls.from_bytes(content, media_type or file.name, citations=citations)

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.link.encode()).hexdigest()[:16]

    @property
    def link(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.data}"


class SavedMedia(Record, frozen=True, tag="media"):
    """What a `Media` is first read as, since a stored union holds only records. Callers get `Media` as a dataclass."""

    media_type: str
    data: str = ""
    url: str = ""
    citations: bool = False


class ToolCall(Record, frozen=True, gc=False, tag="call"):
    """A call to the real tool, with what the provider wrote on the wire."""

    id: str
    name: str
    arguments: Json
    wire_id: str = ""
    wire_name: str = ""
    fault: Literal["invalid", "refused"] | None = None
    """Set where the call, as written, can never run."""
    problem: str = ""
    malformed: bool = False
    """Its raw form is not fit to be sent back."""
    form: str = ""
    """The wire's own shape for it, where that is not a function call's: "toolset", "shell" or "apply_patch"."""


@dataclass(frozen=True, slots=True)
class Provided:
    """A tool that a provider defines, or an MCP server that it connects to."""

    provider: str
    """Empty for a server, which suits any provider that has a connector."""
    family: str
    """Its type without the version, or "mcp"."""
    name: str
    """What the wire calls it."""
    entry: Json
    """The provider's own definition, with a stand-in for each secret."""
    on_server: bool = True
    """The provider runs it, so we cannot refuse a call."""
    only: tuple[str, ...] | None = None
    """The tools of a server that are offered. None for all but those in `excluded`."""
    excluded: tuple[str, ...] = ()

    @property
    def is_server(self) -> bool:
        return self.family == "mcp"

    def permits(self, tool: str) -> bool:
        return tool not in self.excluded if self.only is None else tool in self.only


@dataclass(frozen=True, slots=True)
class Definition:
    """A tool as the model is told of it."""

    name: str
    description: str
    parameters: Json
    strict: bool = False
    provided: Provided | None = None
    deferred: bool = False
    """It waits for the provider's tool search to find it."""
    written: dict[str, Json] | None = None
    """The entry that a caller of the shim wrote, under the name of its API. That API is sent it untouched."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens, as reported by the provider. The four counts do not overlap, and thinking counts as output."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    cache_write_long: int = 0
    """The part of `cache_write` that was written with the longer lifetime, at its higher price."""
    web_searches: int = 0
    """Searches of the web or of maps that the provider ran. Like the next two, each has a fee."""
    file_searches: int = 0
    containers: int = 0
    """Sessions in which the provider ran code."""

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.output + other.output,
            self.cache_write_long + other.cache_write_long,
            self.web_searches + other.web_searches,
            self.file_searches + other.file_searches,
            self.containers + other.containers,
        )


Content = Text | Media
ModelPart = Text | Thought | ToolCall


def text_of(parts: Iterable[object], separator: str = "") -> str:
    return separator.join([part.text for part in parts if isinstance(part, Text)])


def has_media(parts: Iterable[Content]) -> bool:
    return bool([part for part in parts if isinstance(part, Media)])
