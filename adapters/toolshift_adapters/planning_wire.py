"""All that planning asks of a wire."""

from typing import Any, Protocol

from toolshift_adapters.failures import Failure
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.dialect import Dialect
from toolshift_adapters.lowering.renderer import MessageEncoder, Prompt
from toolshift_adapters.wire import DecodedResponse, Factors, Request, RequestSettings, StreamAccumulator
from toolshift_capabilities import Profile


class PlanningWire(Protocol):
    """An API's `Wire`, which documents each member, or a `GatewayWire` around it.

    Planning builds a request under each baseline that it prices, and sends only one. So no method may change anything.
    It reads nothing of `Prompt.messages` but their size, and hands them back to the wire whose encoder made them.
    """

    @property
    def dialect(self) -> Dialect: ...

    @property
    def factors(self) -> Factors: ...

    @property
    def message_encoder(self) -> MessageEncoder[Any]: ...

    def facts_for(self, profile: Profile, settings: RequestSettings) -> Json: ...

    def effort(self, profile: Profile, settings: RequestSettings) -> str: ...

    def cache_settings(self, settings: RequestSettings) -> object: ...

    def late_system(self, profile: Profile) -> str: ...

    def request(self, prompt: Prompt[Any], settings: RequestSettings) -> Request: ...

    def cache_factors(self, request: Request, prompt: Prompt[Any]) -> Json: ...

    def read(self, response: Json) -> DecodedResponse: ...

    def accumulator(self) -> StreamAccumulator: ...

    def response_from_failure(self, failure: Failure) -> Json | None: ...
