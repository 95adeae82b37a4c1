"""A lowered history, which a wire only has to encode: names are legal, calls have results, and changes are placed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress

from msgspec import Struct

from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.values import Content, Media, Provided, Text


class WireTool(Struct, frozen=True, gc=False):
    """A tool as it is declared to the provider. A server may hold 100,000, so the garbage collector is spared them."""

    name: str
    description: str
    parameters: Json
    strict: bool = False
    deferred: bool = False
    loader: bool = False
    """It is declared as the API's client-side tool search, so its results can load tools."""
    renamed: Mapping[str, str] = {}
    """The author's name for each parameter that had to be renamed, by its name on the wire."""
    provided: Provided | None = None
    member: str = ""
    """If `provided` is an MCP server, the one tool of it that is meant, or empty for all."""
    written: Json | None = None
    """The entry that a client of the gateway wrote. It is sent as it is, apart from its name."""

    @property
    def label(self) -> str:
        """What a notice calls it."""
        is_server = self.provided is not None and self.provided.is_server
        return f"{self.name}.{self.member or '*'}" if is_server else self.name


# The items that every turn has are never changed, but are not frozen: that makes them three times as slow to build.
@dataclass(slots=True)
class WireCall:
    id: str
    name: str
    arguments: Json
    as_written: bool = False
    """The wire must take the call from the turn's raw content and set only its id. `arguments` is then empty."""
    anonymous: bool = False
    """The raw content gives the call no id."""
    top_level: bool = True
    """The tool is in the request's own list of tools."""
    loads: bool = False
    """It is a call to the loader, the tool whose results load other tools."""
    form: str = ""
    """As in `ToolCall.form`: the API's own shape for the call, where that is not a function call's."""


@dataclass(slots=True)
class WireResult:
    call: WireCall
    parts: tuple[Content, ...] = ()
    is_error: bool = False
    loaded: tuple[WireTool, ...] = ()
    appended: str = ""
    """The notices and instructions that `parts` ends with. The gateway adds them to its client's own result."""


@dataclass(slots=True)
class User:
    parts: tuple[Content, ...]


@dataclass(slots=True)
class Assistant:
    parts: tuple[Text | WireCall, ...]
    raw: tuple[Json, ...] | None = None
    """The provider's own content, or None if this route cannot read it. Its calls are those of `parts`, in order."""
    own: bool = False
    """The turn was made under the present baseline, so all that it refers to is still in the prompt."""
    thinking_valid: bool = True
    abandoned: bool = False
    """The conversation went on without the result of a call that the provider was running."""

    @property
    def calls(self) -> list[WireCall]:
        return [part for part in self.parts if isinstance(part, WireCall)]


@dataclass(slots=True)
class Results:
    results: tuple[WireResult, ...]


@dataclass(frozen=True, slots=True)
class System:
    """A system section in the history: instructions, and the tools that it removes, switches on by name or defines."""

    texts: tuple[str, ...] = ()
    removed: tuple[WireTool, ...] = ()
    referenced: tuple[WireTool, ...] = ()
    added: tuple[WireTool, ...] = ()


@dataclass(frozen=True, slots=True)
class EffortChange:
    level: str


Item = User | Assistant | Results | System | EffortChange


def features_of(items: Iterable[Item]) -> set[str]:
    """The mechanisms that the items use, and whether they hold images or citations, which are part of a cache key."""
    uses: set[str] = set()
    parts: list[Content] = []
    for item in items:
        if isinstance(item, Assistant):
            continue
        if isinstance(item, User):
            parts += item.parts
        elif isinstance(item, Results):
            for result in item.results:
                parts += result.parts
                if result.loaded:
                    uses.add("search_results")
        elif isinstance(item, EffortChange):
            uses.add("effort_in_place")
        elif isinstance(item, System):
            names = ("system_messages", "native_removal", "tool_references", "inline_tools")
            uses.update(compress(names, (item.texts, item.removed, item.referenced, item.added)))
    for part in parts:
        if isinstance(part, Media):
            uses.update(compress(("images", "citations"), (part.is_image, part.citations)))
    return uses
