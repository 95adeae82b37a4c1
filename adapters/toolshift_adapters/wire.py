"""The contract of a wire format, and the values that pass through it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, ClassVar, Literal, NamedTuple, get_args

from toolshift_adapters.failures import Failure
from toolshift_adapters.jsons import Json, dumps, merged, present, well_formed, without
from toolshift_adapters.lowering.dialect import Dialect
from toolshift_adapters.lowering.effort import DEFAULT
from toolshift_adapters.lowering.items import Item, WireTool
from toolshift_adapters.lowering.notices import OUTPUT_IN_WORDS
from toolshift_adapters.lowering.renderer import MessageEncoder, Prompt
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.paths import at, put
from toolshift_adapters.transcript.values import ModelPart, Stop, ToolCall, Usage
from toolshift_capabilities import Profile

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
THINKING_BUDGETS = dict(zip(EFFORTS, (0, 1_024, 2_048, 8_192, 16_384, 24_576, 32_000), strict=True))
"""Tokens for each effort, on models that take a budget."""

Lost = Literal["everything", "system and messages", "messages"]
"""The part of the cached prompt that is lost when a setting changes."""
Factors = Mapping[str, tuple[Lost, tuple[str, ...]]]
"""For each setting in the provider's cache key: what a change loses, and its paths in the body."""
ToolChoice = Literal["auto", "none", "required"] | WireTool

Writes = Literal["all", "opening", "nothing"]
"""How much of a prompt is marked for the cache, where writing to it has a price and needs a marker."""

REFRESH_HEADER = "x-toolshift-refresh"
"""Marks a refresh, so that a proxy or a recording can tell it from a turn."""

_SHAPE_ERRORS = (LookupError, TypeError, AttributeError, ValueError, OverflowError)


@dataclass(frozen=True, slots=True)
class RequestSettings:
    """Everything about a request but its prompt."""

    model: str
    max_tokens: int | None = None
    effort: Effort | None = None
    tool_choice: ToolChoice = "auto"
    parallel_calls: bool = True
    output: WireTool | None = None
    """The schema of a typed reply."""
    cache_ttl: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """The route's own request fields, in the provider's form. `Wire.request` lays them over the body."""
    cache_key: str | None = None
    """For hosts that send requests with one key to one cache. Conversations that open alike have the same key."""
    previous_id: str | None = None
    """The response whose prompt this one extends, for the provider's cache diagnostics."""
    writes: Writes = "all"

    def level(self, profile: Profile) -> Effort | None:
        """Of the efforts that the model takes, the one nearest to the effort that was asked for."""
        if self.effort is None or profile.thinking == "no":
            return None
        taken = [effort for effort in EFFORTS if effort in profile.efforts] or [self.effort]
        if self.effort != "none":
            taken = [effort for effort in taken if effort != "none"] or taken
        asked = EFFORTS.index(self.effort)
        return min(taken, key=lambda effort: abs(EFFORTS.index(effort) - asked))

    def reasons(self, profile: Profile) -> bool:
        """Whether a model that takes OpenAI's efforts will reason."""
        level = self.options.get("reasoning_effort") or at(self.options, "reasoning.effort") or self.level(profile)
        return profile.reasons_by_default if level is None else level != "none"


@dataclass(frozen=True, slots=True)
class Request:
    """A finished request. A `Connection` sends its body as it is."""

    model: str
    body: Json
    headers: dict[str, str]
    secrets: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The secret behind each placeholder in the body. Only the connection fills them in, so no log holds them."""
    output_in_words: Json | None = None
    """The reply's schema, where the system prompt asks for it because the provider would not take it."""
    defers_output: bool = False
    """The reply's schema is left out, since the host would force it and the model could then call no tool."""
    root_path: str | None = None
    """Another endpoint of the same server, by its path beside `/v1`. Such a request is sent only once."""
    omits_mask: bool = False
    """The prompt's mask could not be written, so removed tools have only their notice."""
    ignored: frozenset[str] = frozenset()
    """What a client of the gateway asked for, and this request goes without."""


class Pass(NamedTuple):
    """One run of a model. A single response can bill several, such as an advisor's run beside the main one.

    The fees for the provider's own tools are a run apart, with no tokens.
    """

    usage: Usage
    model: str = ""
    """The model that ran, or empty if it is the one that the request named."""
    aside: bool = False
    """The run was not a reply to the conversation, so its token counts do not show how full the context is."""


@dataclass(frozen=True, slots=True)
class DecodedResponse:
    """A response in neutral terms. Its calls still have their wire names."""

    parts: tuple[ModelPart, ...]
    raw: tuple[Json, ...]
    """The provider's own content, which is logged and comes back to the wire as `Assistant.raw`."""
    stop: Stop
    usage: Usage
    waiting: bool = False
    """The provider is running one of its own tools, and the result will come in the next response."""
    passes: tuple[Pass, ...] = ()
    """The runs that `usage` is the sum of, in order. Empty where there was one, or the provider does not say."""
    state: Json = field(default_factory=dict)
    """What the provider wants to be sent in later requests, such as a container's id. See `Wire.with_state`."""
    cost: Decimal | None = None
    """What the host says that it charged, in US dollars."""
    id: str | None = None
    """Needed only where the provider diagnoses a miss by comparing with an earlier response."""
    diagnosis: str = ""
    """The provider's own word for what changed since then, such as "tools_changed"."""
    withheld: Mapping[str, str] = field(default_factory=dict)
    """The provider's reason for each block of earlier thinking that it kept from the model, by the block's id."""


class Delta(NamedTuple):
    """A piece of a streamed reply that can be shown at once."""

    type: Literal["text", "thinking", "arguments"]
    text: str
    call: int = 0
    """For a piece of arguments, the place of their call among those that `decode` will give, from 0."""
    name: str = ""
    """The wire name of that call."""


class StreamAccumulator(ABC):
    """Collects the events of one stream into the response that an unstreamed request would have got.

    An implementer writes `feed` and `response`. The result goes to `Wire.decode`, so that each API has one decoder.
    Users of the class call `add` and `finish`, which turn the lookup and type errors of a malformed event into
    `Failure`, so an implementer need not check shapes.
    """

    _high_surrogate = ""

    def add(self, event: Json) -> Sequence[Delta]:
        try:
            return [it if it.text.isascii() else self._with_whole_characters(it) for it in self.feed(event)]
        except _SHAPE_ERRORS as error:
            raise _not_understood("stream", error) from error

    def finish(self) -> Json:
        try:
            return self.response()
        except _SHAPE_ERRORS as error:
            raise _not_understood("stream", error) from error

    def _with_whole_characters(self, delta: Delta) -> Delta:
        """Holds back half of a surrogate pair until the next event, since half of one cannot be printed or sent on."""
        text = self._high_surrogate + delta.text
        self._high_surrogate = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
        return delta._replace(text=well_formed(text.removesuffix(self._high_surrogate)))

    @abstractmethod
    def feed(self, event: Json) -> Sequence[Delta]:
        """Records one event, and returns the text, thinking and arguments in it. Raises `Failure` for an error event.

        It must not change the event, which the gateway may relay, nor take longer as the stream grows.
        """

    @abstractmethod
    def response(self) -> Json:
        """Returns the whole response. Raises `self.cut_short()` if the provider never marked the end of the stream."""

    def usage_so_far(self) -> Usage:
        """The usage that has been reported so far, with which a cancelled or broken stream is billed."""
        try:
            return sum((it.usage for it in self.passes_so_far()), Usage())
        except _SHAPE_ERRORS:
            return Usage()

    def passes_so_far(self) -> Sequence[Pass]:
        """Override this, or `usage_so_far`, if the API reports usage before the end of a stream."""
        return ()

    @staticmethod
    def cut_short() -> Failure:
        return Failure("the stream ended before the reply did")


class Wire(ABC):
    """Translates between lowered items and the JSON of one API.

    An implementer sets `dialect` and `history_field`, and writes the four abstract methods. One instance serves every
    conversation, so it keeps no state and does no I/O. The same input must always give the same JSON, or the provider's
    cache is lost. Differences between models are read from the `Profile`, and never from a name.
    """

    dialect: ClassVar[Dialect]
    history_field: ClassVar[str]
    """The field of a request's body that holds the messages."""
    factors: ClassVar[Factors] = {"output": ("everything", ())}
    """The settings that are part of the provider's cache key. They let a preview predict a miss and name its cause."""
    effort_path: ClassVar[str] = ""
    """Where the body has its effort, on an API that can also encode an `EffortChange`."""

    @abstractmethod
    def encode_messages(self, items: list[Item], profile: Profile) -> list[Json]:
        """Returns the API's messages for the items of one gap, which is a model turn and all that follows it.

        The result is kept and joined to that of other gaps, so it must depend on nothing but the arguments. The items
        are already legal and in order. A call that is `as_written` must be taken from its turn's `raw`.
        """

    @abstractmethod
    def encode(self, prompt: Prompt, settings: RequestSettings) -> Request:
        """Returns the request for `prompt.system`, the tools in `prompt.table.declared` and `prompt.messages`.

        The messages are shared with later requests, so copy any that needs a cache marker. Leave `settings.options`
        out, since `request` adds them. Raise `Unsupported` for a setting that cannot be honoured.
        """

    @abstractmethod
    def decode(self, response: Json) -> DecodedResponse:
        """Returns a whole response in neutral terms. Raises `Failure` if the response reports an error.

        Build calls with `decoding.read_call` and the stop with `decoding.stop_for`. There is no need to check shapes,
        since `read` turns lookup and type errors into `Failure`.
        """

    @abstractmethod
    def accumulator(self) -> StreamAccumulator:
        """Returns a new accumulator, for one stream."""

    @property
    def message_encoder(self) -> MessageEncoder:
        """The function that a renderer keeps for encoding its gaps."""
        return self.encode_messages

    def facts_for(self, profile: Profile, settings: RequestSettings) -> Json:
        """The facts that these settings change, such as `tools` on a model that takes none while it reasons."""
        return {}

    def effort(self, profile: Profile, settings: RequestSettings) -> str:
        """The request's effort, or "" if a change to or from it cannot go in the history."""
        if not profile.effort_in_place or self.pins_effort(settings.options):
            return ""
        level = at(settings.options, self.effort_path) or settings.level(profile) or DEFAULT
        return str(level) if level != "none" and level in (*EFFORTS, DEFAULT) else ""

    def pins_effort(self, fields: Mapping[str, Any]) -> bool:
        """Whether these fields of a request rule out a change of effort that we write into its history."""
        return False

    def response_from_failure(self, failure: Failure) -> Json | None:
        """A response to decode if the failure is really the model's outcome, such as a refusal sent as a 400."""
        return None

    def for_host(self, body: Json, profile: Profile, ends: set[int], ttl: str | None) -> Json:
        """Applies the host's own rules to a finished body, which a client of the gateway may have written.

        `ends` counts the messages of the opening, and those of the previous request.
        """
        return body

    def with_shared_start(self, body: Json, prompt: Prompt, ttl: str | None) -> Json:
        """Has a cache entry end where `prompt.own_system` begins. A client of the gateway may have written the body."""
        return body

    def cache_settings(self, settings: RequestSettings) -> object:
        """What two requests must agree on, beside their tools and system prompt, to share an entry for those."""
        paths = (path for lost, paths in self.factors.values() if lost != "messages" for path in paths)
        output = settings.output and settings.output.parameters
        return [settings.effort, settings.parallel_calls, output, *(at(settings.options, path) for path in paths)]

    def late_system(self, profile: Profile) -> str:
        """The system text that would stand after the history, as a gateway client wrote it. We write none there."""
        return ""

    def with_state(self, body: Json, prompt: Prompt) -> Json:
        """Adds to the body what it can use of `prompt.state`, the latest `DecodedResponse.state`."""
        return body

    def without_reply(self, body: Json, profile: Profile) -> Json | None:
        """A body that reads the same cache entry and asks for as little output as it can, or None if there is none."""
        return None

    def refresh(self, request: Request, profile: Profile) -> Request | None:
        body = self.without_reply(without(request.body, "stream", "stream_options"), profile)
        return replace(request, body=body, headers={**request.headers, REFRESH_HEADER: "1"}) if body else None

    def request(self, prompt: Prompt, settings: RequestSettings) -> Request:
        """Calls `encode`, and lays the route's options over the result.

        An output schema that the provider would reject is asked for in the system prompt instead. One that would keep
        the model from calling tools is left out until `tool_choice` is "none".
        """
        in_words, defers = None, False
        if settings.output and _refuses_output(prompt.table, settings.output):
            in_words = settings.output.parameters
            prompt = replace(prompt, system=f"{prompt.system}\n\n{OUTPUT_IN_WORDS}\n{dumps(in_words)}".lstrip())
        elif settings.output:
            defers = output_stops_calls(prompt.table, settings.tool_choice)
        if in_words or defers:
            plain = self.encode(prompt, replace(settings, output=None))
            plain = replace(plain, output_in_words=in_words, defers_output=defers)
        else:
            plain = self.encode(prompt, settings)
        return self.with_route_settings(plain, prompt, settings)

    def with_route_settings(self, plain: Request, prompt: Prompt, settings: RequestSettings) -> Request:
        """Adds the cache key, options, state and effort to a request, which a gateway's client may have written."""
        profile, key = prompt.table.profile, settings.cache_key
        in_body, header = ({it: key} if it and key else {} for it in (profile.affinity_field, profile.affinity_header))
        body = self.with_state(merged(in_body | plain.body, without(settings.options, "extra_headers")), prompt)
        start = prompt.table.baseline.start
        if start and (settings.writes == "opening" or (start.is_shared and settings.writes == "all")):
            body = self.with_shared_start(body, prompt, start.ttl or settings.cache_ttl)
        if (top := prompt.efforts.top) != prompt.efforts.now:
            body = put(body, self.effort_path, None if top == DEFAULT else top)
        # Some hosts miss the cache unless the history comes last.
        body[self.history_field] = body.pop(self.history_field)
        headers = with_headers(header | plain.headers, settings.options.get("extra_headers", {}))
        return replace(plain, body=body, headers=headers)

    def read(self, response: Json) -> DecodedResponse:
        """Calls `decode`, and raises `Failure` for a response that does not have this API's shape."""
        try:
            return _checked(self.decode(response))
        except _SHAPE_ERRORS as error:
            raise _not_understood("response", error) from error

    def cache_factors(self, request: Request, prompt: Prompt) -> Json:
        """The request's value for each of `factors` that it sets, and that the host's cache depends on."""
        profile = prompt.table.profile
        ignored = set(profile.cache_ignores)
        if profile.schema_with_tools == "no_calls":
            # There the schema is a grammar for the reply, and no part of the prompt.
            ignored.add("output")
        found = {}
        for cause, (_, paths) in self.factors.items():
            values = [at(request.body, path) for path in paths]
            if cause not in ignored and any(value is not None for value in values):
                found[cause] = values
        return found | present(output=request.output_in_words)


def _refuses_output(table: ToolTable, output: WireTool) -> bool:
    if table.profile.schema_with_tools == "refused" and table.declared:
        return True
    return not table.takes_output(output)


def output_stops_calls(table: ToolTable, choice: ToolChoice) -> bool:
    """Whether a schema for the reply would keep the model from calling a tool that is on offer."""
    if table.profile.schema_with_tools != "no_calls" or choice == "none":
        return False
    return any(not row.withdrawn for row in table.rows.values())


def with_headers(headers: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    """Merges two sets of headers. Lists of betas are joined, because an SDK would let one replace the other."""
    result = dict(headers)
    for name, value in more.items():
        if name.lower().endswith("-beta") and (ours := result.get(name.lower())):
            value = ",".join(dict.fromkeys(beta.strip() for beta in f"{ours},{value}".split(",")))
        result[name.lower()] = value
    return result


def _checked(decoded: DecodedResponse) -> DecodedResponse:
    """Checks the types of what a decoder passed through, because a log that held others could not be loaded again."""
    if not all(isinstance(block, dict) for block in decoded.raw):
        raise TypeError("a block is not an object")
    if not all(isinstance(part, ToolCall) or isinstance(part.text, str) for part in decoded.parts):
        raise TypeError("a text is not a string")
    if not isinstance(decoded.id, str | None):
        raise TypeError("its id is not a string")
    return decoded


def _not_understood(what: str, error: Exception) -> Failure:
    return Failure(f"the {what} is not in this API's form ({type(error).__name__}: {error!s:.100})")
