"""The contract for an API that clients can call the gateway in."""

import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from pydantic_core import to_json

from toolshift_adapters.inbound.reader import Reader
from toolshift_adapters.inbound.values import ClientRequest, ClientSettings, Passthrough, Unreadable, WebSearch
from toolshift_adapters.jsons import Json, without
from toolshift_adapters.lowering.items import WireCall
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.paths import put
from toolshift_adapters.transcript.values import Definition, ModelPart, Stop, Usage
from toolshift_adapters.wire import EFFORTS, THINKING_BUDGETS, Effort
from toolshift_capabilities import Api, Profile

if TYPE_CHECKING:
    from toolshift_adapters.inbound.stream_writer import StreamWriter

OWN_ID = re.compile(r"[a-z0-9]{1,16}[_-]shim[0-9a-f]{32}")
"""Matches an id from `own_id`, which no provider can look up."""

# "toolshift" in base64. With 32 more characters it is still valid base64, which Gemini's SDKs decode.
_OWN_SIGNATURE = "dG9vbHNoaWZ0"

ErrorKind = Literal["overflow", "bad_key", "no_model", "rate_limit", "quota", "overloaded"]


class ErrorForm(NamedTuple):
    status: int
    code: str | None = None
    words: str = ""
    """How the message begins, where clients know the error by that."""


class StopCause(NamedTuple):
    name: str
    """"stop_sequence", "context_window", or one of Gemini's names for a blocked or malformed reply, in lower case."""
    text: str = ""
    """The stop sequence that was met."""


class InboundCodec(ABC):
    """The server's side of one API: it reads and edits a client's requests, and writes replies and errors.

    An implementer sets the class variables that apply to the API, and writes the abstract methods. The other methods
    suit an API whose reply is a flat list of typed items, and are overridden where it is not. One instance serves every
    request, so it keeps no state, and no method may change its arguments. A path is a dotted path in a body.
    """

    api: ClassVar[Api]
    reader: ClassVar[type[Reader]]
    stream_writer: ClassVar[type["StreamWriter"]]

    history_field: ClassVar[str]
    system_field: ClassVar[str | None] = None
    """The field that holds the system prompt, or None if that is among the messages."""
    previous_field: ClassVar[str | None] = None
    """The field that names a stored reply to continue from, if the API stores replies."""
    choice_path: ClassVar[str] = "tool_choice"
    usage_field: ClassVar[str] = "usage"
    items_field: ClassVar[str]
    """The field of a reply that lists its items. Only the default `items` and `with_items` need it."""
    call_type: ClassVar[str]
    result_type: ClassVar[str]
    """The `type` of a result, as `call_type` is of a call. Only the default `is_call` and `is_result` need them."""
    text_type: ClassVar[str] = "text"
    """The `type` of a text part in a request."""
    arguments_field: ClassVar[str] = "arguments"
    event_name_field: ClassVar[str | None] = None
    """The field of a stream's event that is repeated in its `event:` line, if the API has such lines."""
    trailer: ClassVar[bytes] = b""
    """The bytes that follow the last event of a stream."""
    calls_field: ClassVar[str | None] = None
    """The field of a message that lists its calls, or None where each call is a message."""
    results_field: ClassVar[str | None] = None
    """The field of a message that lists its results, or None where each result is a message."""
    result_id_paths: ClassVar[tuple[str, ...]]
    """The paths by which a result names its call."""

    translated_paths: ClassVar[frozenset[str]]
    """The paths that are carried to another API. A request with an unknown path is refused there."""
    hint_paths: ClassVar[frozenset[str]] = frozenset()
    """The paths that do not affect what the model says. Another API is not sent them, and a header says so."""
    dialect_paths: ClassVar[frozenset[str]] = frozenset()
    """Those of both sets that only some hosts of this API take."""
    limit_paths: ClassVar[tuple[str, ...]]
    """Where a request limits the tokens of its reply."""
    needs_limit: ClassVar[bool] = False
    thinking_paths: ClassVar[tuple[str, ...]]
    """Where a request says how much the model is to think."""
    reasoning_only_paths: ClassVar[tuple[str, ...]] = ()
    """The other settings that a model which never thinks refuses."""
    host_fields: ClassVar[tuple[str, ...]] = ()
    """The request fields whose values depend on the host. On another host, the wire's replace the client's."""
    choice_settings: ClassVar[tuple[str, ...]] = ()
    """The settings inside the tool choice that are kept when the gateway replaces that choice."""
    failure_types: ClassVar[tuple[str, ...]] = ("error",)
    stops: ClassVar[Mapping[Stop, str]]
    """The API's word for each way in which a reply can stop. A reply that stops in any other way becomes an error."""
    errors: ClassVar[Mapping[ErrorKind, ErrorForm]]
    """How the API reports each kind of failure. A client acts on these, as when it compacts after an overflow."""
    calls_have_ids: ClassVar[bool] = True
    """Every call has an id. If not, frameworks make ids up, so they do not count when histories are compared."""
    merges_system_messages: ClassVar[bool] = False
    """A client's system messages must be merged with ours, so they are never sent as written."""

    # Requests

    def read(self, body: Json, passthrough: Passthrough, referenced: Mapping[str, Json] | None = None) -> ClientRequest:
        """Reads a request. Raises `Unreadable` if it does not have this API's shape."""
        try:
            reader = self.reader(body, passthrough)
            reader.inbound.referenced = referenced or {}
            inbound = reader.read()
            inbound.settings = self.settings(inbound.body)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else "a field has the wrong type"
            raise Unreadable(f"it is not in this API's form: {fault}") from error
        return inbound

    @abstractmethod
    def settings(self, body: Json) -> ClientSettings:
        """Returns what the request asks of the reply, in neutral terms."""

    def takes_thinking(self, inbound: ClientRequest, profile: Profile) -> bool:
        """Whether the model takes the request's `thinking_paths` as they are written, for all that is known of it."""
        return not profile.efforts or inbound.settings.effort in (None, *profile.efforts)

    def is_call(self, block: Json) -> bool:
        return block.get("type") == self.call_type

    def is_result(self, block: Json) -> bool:
        return block.get("type") == self.result_type

    def renamed(self, call: Json, name: str, arguments: Json) -> Json:
        """A copy of a call with another name and other arguments, as when a dispatched call is unwrapped."""
        return {**call, "name": name, self.arguments_field: arguments}

    def is_user(self, message: Json) -> bool:
        return message.get("role") in ("user", None)

    def call_to_replay(self, call: Json, wire: WireCall, original: Json | None, profile: Profile) -> Json:
        """The client's copy of a call, with any field that the provider needs back and that the client was not given.

        `original` is the call as the provider wrote it, if the log has that.
        """
        return call

    def without_thinking(self, messages: list[Json]) -> list[Json] | None:
        """A turn's messages without their thinking, or None to have the turn rebuilt from its text and calls."""
        return None

    def without_own_signatures(self, messages: list[Json]) -> list[Json]:
        """A turn's messages without what `item` signed with `own_signature`, which the provider would refuse."""
        return messages

    def with_attribution(self, body: Json, inbound: ClientRequest) -> Json:
        """The body with `inbound.attribution` back in its place."""
        return body

    def with_search(self, body: Json, search: WebSearch, profile: Profile) -> Json | None:
        """A route's body with that provider's own web search, or None if it has none that keeps to the same limits."""
        return None

    def with_tools(self, body: Json, ours: list[Json], inbound: ClientRequest) -> Json:
        """The body with our declarations, followed by the client's unmanaged tools, in place of its list of tools."""
        return put(body, "tools", [*ours, *inbound.unmanaged] or None)

    def with_markers(
        self, body: Json, inbound: ClientRequest, opening: int, answered: int, profile: Profile, ttl: Any
    ) -> Json:
        """The body with cache markers, where the API has them and the client has not placed its own.

        `opening` counts the messages before the history, and `answered` those that the previous request held.
        """
        return body

    def beta_headers(self, headers: Mapping[str, str], inbound: ClientRequest) -> dict[str, str]:
        """Those of the client's headers that switch on beta features, as they should be sent on."""
        return {name: value for name, value in headers.items() if name.endswith("-beta")}

    def request_to_count(self, body: Json) -> Json:
        """The request inside the body of a request to count tokens."""
        return body

    def token_count(self, tokens: int) -> Json:
        """The reply to a request to count tokens."""
        return {"input_tokens": tokens}

    # Tools that the reader reads as functions, though the API has other forms for them and for their calls

    def flat_item(self, item: Json, table: ToolTable) -> Json:
        """An item of a provider's reply as it is logged: a call to such a tool becomes a function call."""
        return item

    def call_as_offered(self, call: Json, tool: Definition) -> Json:
        """A function call in the form that the client expects for this tool."""
        return call

    def as_offered_before(
        self, offered: dict[str, Definition], before: Mapping[str, Definition]
    ) -> dict[str, Definition]:
        """The tools, where each that the client has not changed keeps the definition that it was read as before."""
        return offered

    def declared_forms(self, table: ToolTable) -> dict[str, Json]:
        """The entry of each such tool that the provider has been sent, by its name on the wire."""
        return {}

    def with_own_forms(self, body: Json, forms: Mapping[str, Json], stored: list[Json]) -> Json:
        """The body with these tools and their calls in their own forms. `stored` is the stored turn that it follows."""
        return body

    def for_other_host(self, body: Json, profile: Profile) -> Json:
        """The client's body, without what only the host that it addressed is sure to take."""
        return without(body, *self.host_fields)

    # Items of a reply that a later request may name by their id

    def reference_id(self, message: Json) -> str | None:
        """The id that a message names, if it is such a reference."""
        return None

    def referable_items(self, items: list[Json]) -> list[Json]:
        """What the reader will need to know of each item of a reply. Each has its `id`."""
        return []

    # Replies

    def items(self, response: Json) -> list[Json]:
        """The items of a reply's content, in order. Each call is an item of its own."""
        return list(response.get(self.items_field) or [])

    def with_items(self, response: Json, items: list[Json]) -> Json:
        """A copy of the reply with these items as its content."""
        return {**response, self.items_field: items}

    def as_history(self, items: list[Json]) -> list[Json]:
        """The messages in which a client would send these items back in its next request."""
        return items

    @abstractmethod
    def item(self, part: ModelPart) -> Json:
        """Returns the item for a text, thought or call that came from another API."""

    @abstractmethod
    def reply(self, reply_id: str, model: str, stop: Stop | None, inbound: ClientRequest) -> Json:
        """Returns a reply without items or usage.

        If `stop` is None, it is a reply in progress, which opens a stream.
        """

    def stop_cause(self, response: Json) -> StopCause | None:
        """What a reply in this API says of why it stopped, beyond its `Stop`."""
        return None

    def with_stop_cause(self, reply: Json, cause: StopCause, inbound: ClientRequest) -> Json:
        """A result of `reply` with the cause that another API gave, if this one has a word for it."""
        return reply

    @abstractmethod
    def usage(self, usage: Usage) -> Json:
        """Returns the usage in this API's fields."""

    @abstractmethod
    def error(self, status: int, message: str, code: str | None = None) -> Json:
        """Returns the body of an error response, in the form that this API's SDKs parse."""

    @abstractmethod
    def new_id(self) -> str:
        """Returns an id for a reply from another API. Use `own_id` if clients can look replies up by id."""

    def error_event(self, status: int, message: str, code: str | None = None) -> Json:
        """The event that reports an error once a stream has begun."""
        return self.error(status, message, code)

    def is_failure(self, event: Json) -> bool:
        return bool(event.get("error")) or event.get("type") in self.failure_types

    def without_our_fields(self, call: Json, inbound: ClientRequest) -> Json:
        """A call without the fields that it has only because of how we declared its tool."""
        return call

    def with_client_echo(
        self, response: Json, inbound: ClientRequest, sent: Json, is_theirs: Callable[[str], bool]
    ) -> Json:
        """For an API whose replies repeat the request: the reply with the client's request in place of what we `sent`.

        `is_theirs` says whether the client knows a tool by that wire name.
        """
        return response

    def frame(self, event: Json) -> bytes:
        """The bytes of one server-sent event."""
        data = b"data: %b\n\n" % to_json(event)
        if self.event_name_field is None:
            return data
        return b"event: %b\n%b" % (" ".join(str(event.get(self.event_name_field)).split()).encode(), data)


def own_id(prefix: str) -> str:
    return f"{prefix}shim{uuid.uuid4().hex}"


def own_signature() -> str:
    """A signature for what another API's model wrote. Clients insist on one, and the gateway knows them by it."""
    return f"{_OWN_SIGNATURE}{uuid.uuid4().hex}"


def is_own_signature(value: object) -> bool:
    return isinstance(value, str) and value.startswith(_OWN_SIGNATURE)


def effort_named(name: object) -> Effort | None:
    return next((effort for effort in EFFORTS if effort == str(name).lower()), None)


def effort_for(budget: object) -> Effort | None:
    if not isinstance(budget, int) or budget < 0:
        return None
    return min(EFFORTS, key=lambda effort: abs(THINKING_BUDGETS[effort] - budget))


def by_status(names: Mapping[int, str], status: int) -> str:
    return names.get(status) or names[500 if status >= 500 else 400]
