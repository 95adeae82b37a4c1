"""A lowered history: every name and id legal, every call paired, every change placed. A wire only spells it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from toolshift_adapters.jsons import Json
from toolshift_adapters.transcript.values import Content, Media, Provided, Text


@dataclass(frozen=True, slots=True)
class WireTool:
    name: str
    description: str
    parameters: Json
    strict: bool = False
    deferred: bool = False
    loader: bool = False
    """Its results may carry tools: it is the provider's client-side tool search."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The author's name for each parameter that the wire spells differently."""
    provided: Provided | None = None
    member: str = ""
    """One tool of the server that `provided` is."""
    written: Json | None = None
    """The whole entry, to be sent as it is but for its name."""

    @property
    def label(self) -> str:
        """What a notice calls it."""
        is_server = self.provided is not None and self.provided.is_server
        return f"{self.name}.{self.member or '*'}" if is_server else self.name


@dataclass(frozen=True, slots=True)
class WireCall:
    id: str
    name: str
    arguments: Json
    as_written: bool = False
    """The name and arguments in the turn's raw content still stand."""
    anonymous: bool = False
    """The raw content gives the call no id."""
    top_level: bool = True
    """The tool is in the request's own list of tools."""
    loads: bool = False
    """It is a call to the loader."""
    form: str = ""


@dataclass(frozen=True, slots=True)
class WireResult:
    call: WireCall
    parts: tuple[Content, ...] = ()
    is_error: bool = False
    loaded: tuple[WireTool, ...] = ()


@dataclass(frozen=True, slots=True)
class User:
    parts: tuple[Content, ...]


@dataclass(frozen=True, slots=True)
class Assistant:
    parts: tuple[Text | WireCall, ...]
    raw: tuple[Json, ...] | None = None
    """Present where this route can read it. Its calls are those of `parts`, in order."""
    own: bool = False
    """Produced under this very baseline, so whatever it refers to is still there."""
    thinking_valid: bool = True
    abandoned: bool = False
    """The conversation went on without the result of a call that the provider was running."""

    @property
    def calls(self) -> list[WireCall]:
        return [part for part in self.parts if isinstance(part, WireCall)]


@dataclass(frozen=True, slots=True)
class Results:
    results: tuple[WireResult, ...]


@dataclass(frozen=True, slots=True)
class System:
    texts: tuple[str, ...] = ()
    removed: tuple[WireTool, ...] = ()
    referenced: tuple[WireTool, ...] = ()
    added: tuple[WireTool, ...] = ()


Item = User | Assistant | Results | System


def features_of(items: Iterable[Item]) -> set[str]:
    """The mechanisms that the items use, by their capability facts, and the content that a cache is keyed on."""
    uses: list[tuple[str, object]] = []
    parts: list[Content] = []
    for item in items:
        match item:
            case Results():
                uses += [("search_results", result.loaded) for result in item.results]
                parts += [part for result in item.results for part in result.parts]
            case User():
                parts += item.parts
            case System():
                uses += [("system_messages", item.texts), ("native_removal", item.removed)]
                uses += [("tool_references", item.referenced), ("inline_tools", item.added)]
    for part in parts:
        if isinstance(part, Media):
            uses += [("images", part.is_image), ("citations", part.citations)]
    return {feature for feature, used in uses if used}
