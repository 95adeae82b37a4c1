"""What the shim must know of each API that it can be called in."""

import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic_core import to_json

from toolshift_adapters.inbound.reader import Reader
from toolshift_adapters.inbound.values import ClientRequest, ClientSettings, Passthrough, Unreadable
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.items import WireCall
from toolshift_adapters.paths import put
from toolshift_adapters.transcript.values import ModelPart, Stop, Usage
from toolshift_adapters.wire import EFFORTS, THINKING_BUDGETS, Effort
from toolshift_capabilities import Api, Profile

if TYPE_CHECKING:
    from toolshift_adapters.inbound.stream_writer import StreamWriter

OWN_ID = re.compile(r"[a-z0-9]{1,16}[_-]shim[0-9a-f]{32}")
"""The id of a reply from another API, on the APIs that store replies."""


class InboundCodec(ABC):
    api: ClassVar[Api]
    reader: ClassVar[type[Reader]]
    stream_writer: ClassVar[type["StreamWriter"]]

    history_field: ClassVar[str]
    system_field: ClassVar[str | None] = None
    previous_field: ClassVar[str | None] = None
    choice_path: ClassVar[str] = "tool_choice"
    usage_field: ClassVar[str] = "usage"
    items_field: ClassVar[str]
    call_type: ClassVar[str]
    result_type: ClassVar[str]
    arguments_field: ClassVar[str] = "arguments"
    event_name_field: ClassVar[str | None] = None
    trailer: ClassVar[bytes] = b""
    calls_field: ClassVar[str | None] = None
    """The field of a message that lists its calls, or None where each call is a message."""
    results_field: ClassVar[str | None] = None
    result_id_paths: ClassVar[tuple[str, ...]]
    """The paths by which a result names its call."""

    translated_paths: ClassVar[frozenset[str]]
    """The paths that are read, and so reach another API."""
    hint_paths: ClassVar[frozenset[str]] = frozenset()
    """The paths that do not bear on what the model says."""
    host_fields: ClassVar[tuple[str, ...]] = ()
    """The request fields whose values depend on the host. On another host, the wire's replace the caller's."""
    choice_settings: ClassVar[tuple[str, ...]] = ()
    """The settings inside the tool choice that are kept when the gateway replaces that choice."""
    failure_types: ClassVar[tuple[str, ...]] = ("error",)
    tells_incomplete: ClassVar[bool] = False
    """A reply can say that it broke off without giving a cause. Elsewhere only an error can."""

    # Requests

    def read(self, body: Json, passthrough: Passthrough) -> ClientRequest:
        try:
            inbound = self.reader(body, passthrough).read()
            inbound.settings = self.settings(inbound.body)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else "a field has the wrong type"
            raise Unreadable(f"it is not in this API's form: {fault}") from error
        return inbound

    @abstractmethod
    def settings(self, body: Json) -> ClientSettings: ...

    def is_call(self, block: Json) -> bool:
        return block.get("type") == self.call_type

    def is_result(self, block: Json) -> bool:
        return block.get("type") == self.result_type

    def renamed(self, call: Json, name: str, arguments: Json) -> Json:
        return {**call, "name": name, self.arguments_field: arguments}

    def is_user(self, message: Json) -> bool:
        return message.get("role") in ("user", None)

    def call_to_replay(self, call: Json, wire: WireCall, original: Json | None, profile: Profile) -> Json:
        """The caller's copy of a call, with whatever else the provider wants back."""
        return call

    def without_thinking(self, messages: list[Json]) -> list[Json] | None:
        """None where the turn must be rebuilt from its neutral parts."""
        return None

    def with_tools(self, body: Json, ours: list[Json], inbound: ClientRequest) -> Json:
        return put(body, "tools", [*ours, *inbound.unmanaged] or None)

    def with_markers(
        self, body: Json, inbound: ClientRequest, opening: int, answered: int, profile: Profile, ttl: Any
    ) -> Json:
        """`opening` and `answered` count the messages ahead of the history, and of what is new in it."""
        return body

    def beta_headers(self, headers: Mapping[str, str], inbound: ClientRequest) -> dict[str, str]:
        """Those of the caller's headers that switch on beta features, as they should be sent on."""
        return {name: value for name, value in headers.items() if name.endswith("-beta")}

    # Replies

    def items(self, response: Json) -> list[Json]:
        """The pieces of a reply's content. Each call is one."""
        return list(response.get(self.items_field) or [])

    def with_items(self, response: Json, items: list[Json]) -> Json:
        return {**response, self.items_field: items}

    def as_history(self, items: list[Json]) -> list[Json]:
        return items

    @abstractmethod
    def item(self, part: ModelPart) -> Json: ...

    @abstractmethod
    def reply(self, reply_id: str, model: str, stop: Stop | None, inbound: ClientRequest) -> Json:
        """A reply without its items and usage. With no `stop`, it is still being written."""

    @abstractmethod
    def usage(self, usage: Usage) -> Json: ...

    @abstractmethod
    def error(self, status: int, message: str, code: str | None = None) -> Json: ...

    @abstractmethod
    def new_id(self) -> str: ...

    def error_event(self, status: int, message: str, code: str | None = None) -> Json:
        return self.error(status, message, code)

    def is_failure(self, event: Json) -> bool:
        return bool(event.get("error")) or event.get("type") in self.failure_types

    def tidy(self, call: Json, inbound: ClientRequest) -> Json:
        """A call, less what it has only because of how we declared its tool."""
        return call

    def unechoed(self, response: Json, inbound: ClientRequest, sent: Json, is_theirs: Callable[[str], bool]) -> Json:
        """A reply whose echo of the request shows the caller's own."""
        return response

    def frame(self, event: Json) -> bytes:
        data = b"data: %b\n\n" % to_json(event)
        if self.event_name_field is None:
            return data
        return b"event: %b\n%b" % (" ".join(str(event.get(self.event_name_field)).split()).encode(), data)


def own_id(prefix: str) -> str:
    return f"{prefix}shim{uuid.uuid4().hex}"


def effort_named(name: object) -> Effort | None:
    return next((effort for effort in EFFORTS if effort == str(name).lower()), None)


def effort_for(budget: object) -> Effort | None:
    if not isinstance(budget, int) or budget < 0:
        return None
    return min(EFFORTS, key=lambda effort: abs(THINKING_BUDGETS[effort] - budget))


def by_status(names: Mapping[int, str], status: int) -> str:
    return names.get(status) or names[500 if status >= 500 else 400]
