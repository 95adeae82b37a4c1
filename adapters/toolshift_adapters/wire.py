"""What every wire format provides, and the values that pass through it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, get_args

from toolshift_adapters.failures import Failure
from toolshift_adapters.jsons import Json, dumps, merged, present, well_formed, without
from toolshift_adapters.lowering.dialect import Dialect
from toolshift_adapters.lowering.items import Item, WireTool
from toolshift_adapters.lowering.notices import OUTPUT_IN_WORDS
from toolshift_adapters.lowering.renderer import MessageEncoder, Prompt
from toolshift_adapters.paths import at
from toolshift_adapters.transcript.values import ModelPart, Stop, ToolCall, Usage
from toolshift_capabilities import Profile

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
THINKING_BUDGETS = dict(zip(EFFORTS, (0, 1_024, 2_048, 8_192, 16_384, 24_576, 32_000), strict=True))
"""Tokens for each effort, on models that take a budget."""

Lost = Literal["everything", "system and messages", "messages"]
Factors = Mapping[str, tuple[Lost, tuple[str, ...]]]
"""For each setting in the provider's cache key: what a change loses, and its paths in the body."""
ToolChoice = Literal["auto", "none", "required"] | WireTool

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

    def level(self, profile: Profile) -> Effort | None:
        """The effort that the model takes and that is nearest to the one asked for."""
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
    model: str
    body: Json
    headers: dict[str, str]
    secrets: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What the stand-ins in the body stand for. Only the connection fills them in."""
    output_in_words: Json | None = None
    """The reply's schema, where the system prompt asks for it because the provider would not take it."""


class Pass(NamedTuple):
    """One run of a model, where a response bills several."""

    usage: Usage
    model: str = ""
    """Set where it is not the model that was asked, such as an advisor."""
    aside: bool = False
    """It was no reply to the conversation, so its size says nothing of the context."""


@dataclass(frozen=True, slots=True)
class DecodedResponse:
    """A decoded response. Its calls still bear their wire names."""

    parts: tuple[ModelPart, ...]
    raw: tuple[Json, ...]
    stop: Stop
    usage: Usage
    waiting: bool = False
    passes: tuple[Pass, ...] = ()
    """The runs that `usage` is the sum of, in order. Empty where there was one, or the provider does not say."""
    state: Json = field(default_factory=dict)
    """It comes back as `Prompt.state`, for `Wire.with_state`."""


class Delta(NamedTuple):
    type: Literal["text", "thinking"]
    text: str


class StreamAccumulator(ABC):
    """Folds a stream into the response that a plain request would have got."""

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
        """A server may split a character between two events, and half of one cannot be printed or sent on."""
        text = self._high_surrogate + delta.text
        self._high_surrogate = text[-1] if "\ud800" <= text[-1] <= "\udbff" else ""
        return Delta(delta.type, well_formed(text.removesuffix(self._high_surrogate)))

    @abstractmethod
    def feed(self, event: Json) -> Sequence[Delta]: ...

    @abstractmethod
    def response(self) -> Json:
        """Raises `Failure` if the stream ended early."""

    def usage_so_far(self) -> Usage:
        """What the provider has reported up to here, for a stream that is left or breaks off."""
        try:
            return sum((it.usage for it in self.passes_so_far()), Usage())
        except _SHAPE_ERRORS:
            return Usage()

    def passes_so_far(self) -> Sequence[Pass]:
        return ()

    @staticmethod
    def cut_short() -> Failure:
        return Failure("the stream ended before the reply did")


class Wire(ABC):
    dialect: ClassVar[Dialect]
    history_field: ClassVar[str]
    factors: ClassVar[Factors] = {"output": ("everything", ())}

    @abstractmethod
    def encode_messages(self, items: list[Item], profile: Profile) -> list[Json]: ...

    @abstractmethod
    def encode(self, prompt: Prompt, settings: RequestSettings) -> Request: ...

    @abstractmethod
    def decode(self, response: Json) -> DecodedResponse: ...

    @abstractmethod
    def accumulator(self) -> StreamAccumulator: ...

    @property
    def message_encoder(self) -> MessageEncoder:
        """`encode_messages`, as a function for a renderer to keep."""
        return self.encode_messages

    def narrow(self, profile: Profile, settings: RequestSettings) -> Json:
        """The capability facts that these settings change."""
        return {}

    def salvage(self, failure: Failure) -> Json | None:
        """A response for a failure that is really the model's outcome, such as a refusal sent as a 400."""
        return None

    def with_state(self, body: Json, prompt: Prompt) -> Json:
        """The body, with as much of `prompt.state` as this request can use."""
        return body

    def request(self, prompt: Prompt, settings: RequestSettings) -> Request:
        """The encoded request with the route's own options laid over it."""
        output = settings.output
        in_words = output.parameters if output and not prompt.table.takes_output(output) else None
        if in_words:
            system = f"{prompt.system}\n\n{OUTPUT_IN_WORDS}\n{dumps(in_words)}".lstrip()
            prompt, settings = replace(prompt, system=system), replace(settings, output=None)
        plain = self.encode(prompt, settings)
        body = self.with_state(merged(plain.body, without(settings.options, "extra_headers")), prompt)
        # Some hosts miss the cache unless the history comes last.
        body[self.history_field] = body.pop(self.history_field)
        headers = with_headers(plain.headers, settings.options.get("extra_headers", {}))
        return Request(plain.model, body, headers, output_in_words=in_words)

    def read(self, response: Json) -> DecodedResponse:
        try:
            return _checked(self.decode(response))
        except _SHAPE_ERRORS as error:
            raise _not_understood("response", error) from error

    def cache_factors(self, request: Request, prompt: Prompt) -> Json:
        """The request's value for each of `factors` that it sets."""
        found = {cause: [at(request.body, path) for path in paths] for cause, (_, paths) in self.factors.items()}
        found = {cause: values for cause, values in found.items() if any(value is not None for value in values)}
        return found | present(output=request.output_in_words)


def with_headers(headers: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    """Both sets of headers. Lists of betas are joined, where an SDK would let one replace the other."""
    result = dict(headers)
    for name, value in more.items():
        if name.lower().endswith("-beta") and (ours := result.get(name.lower())):
            value = ",".join(dict.fromkeys(beta.strip() for beta in f"{ours},{value}".split(",")))
        result[name.lower()] = value
    return result


def _checked(decoded: DecodedResponse) -> DecodedResponse:
    """What a decoder passes through goes into the log, which must open again."""
    if not all(isinstance(block, dict) for block in decoded.raw):
        raise TypeError("a block is not an object")
    if not all(isinstance(part, ToolCall) or isinstance(part.text, str) for part in decoded.parts):
        raise TypeError("a text is not a string")
    return decoded


def _not_understood(what: str, error: Exception) -> Failure:
    return Failure(f"the {what} is not in this API's form ({type(error).__name__}: {error!s:.100})")
