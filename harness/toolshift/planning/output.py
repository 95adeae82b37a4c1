"""A typed reply: the schema that asks for it, and the value that is read from it.

Some hosts force the schema on every token, so that no tool can be called. There an instruction asks for the type, and
the schema is sent only if the answer does not fit.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, PydanticUserError, ValidationError
from pydantic_core import from_json

from toolshift.errors import InvalidOutput
from toolshift.planning.inputs import PlanInput
from toolshift.routing.route import Route
from toolshift_adapters.errors import Unsupported
from toolshift_adapters.jsons import Json, dumps, present, without
from toolshift_adapters.lowering.arguments import without_filler_nulls
from toolshift_adapters.lowering.items import WireTool
from toolshift_adapters.lowering.names import legal_name
from toolshift_adapters.lowering.notices import OUTPUT_IN_WORDS
from toolshift_adapters.lowering.references import with_root_inlined
from toolshift_adapters.lowering.schema_rules import SchemaRulesLike
from toolshift_adapters.lowering.strict import strict_schema
from toolshift_adapters.transcript.events import OUTPUT_KEY, Instruction
from toolshift_adapters.transcript.values import text_of
from toolshift_adapters.wire import DecodedResponse, Request
from toolshift_capabilities import Profile

_TOOLS_FIRST = "First call any tools that you need."
_NO_TYPE = "Final answers are no longer to be JSON that fits a schema."
_WRAPPER_KEY = "value"
# A model that is only asked for JSON, and not held to it, often fences it.
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class _Root(NamedTuple):
    schema: Json
    is_wrapped: bool


def output_schema(model: type[BaseModel], route: Route) -> WireTool:
    return _output_schema(model, route.wire.dialect.schemas)


@lru_cache(maxsize=256)
def _output_schema(model: type[BaseModel], rules: SchemaRulesLike) -> WireTool:
    schema = _root_of(model).schema
    closed = strict_schema(schema, rules)
    return WireTool(legal_name(model.__name__, 64), "", closed or schema, strict=closed is not None)


@lru_cache(maxsize=256)
def _root_of(model: type[BaseModel]) -> _Root:
    """OpenAI takes only an object. Others get the same, so that a reply reads alike whichever route gave it."""
    try:
        schema = model.model_json_schema()
    except PydanticUserError as error:
        fault = error.message.splitlines()[0].rstrip(".")
        raise Unsupported(f"Cannot use {model.__name__} as the output type: {fault}. Use JSON types in it.") from error
    if (inlined := with_root_inlined(schema)).get("type") == "object":
        return _Root(inlined, is_wrapped=False)
    wrapper = {"type": "object", "properties": {_WRAPPER_KEY: without(schema, "$defs")}, "required": [_WRAPPER_KEY]}
    return _Root(wrapper | present(**{"$defs": schema.get("$defs")}), is_wrapped=True)


def instruction(given: PlanInput, profile: Profile) -> Instruction | None:
    """Tells the model of an output type that it has not been told of. In the history, that keeps the cache."""
    told = given.log.instructions.get((OUTPUT_KEY, ""))
    is_needed = given.output and profile.structured_output and profile.schema_with_tools == "no_calls"
    if not (told or is_needed):
        return None
    text = _NO_TYPE
    if given.output:
        text = f"{_TOOLS_FIRST} {OUTPUT_IN_WORDS}\n{dumps(_root_of(given.output).schema)}"
    return None if text == told else Instruction(text, OUTPUT_KEY, given.clock())


def needs_forcing(given: PlanInput, request: Request, answer: DecodedResponse) -> bool:
    """Whether the model has finished with an answer that does not fit, and the host can be made to force one."""
    if not (given.output and request.defers_output and answer.stop in ("end", "empty")):
        return False
    try:
        typed(text_of(answer.parts), given.output)
    except InvalidOutput:
        return True
    return False


def typed(text: str, model: type[BaseModel]) -> Any:
    root, fenced = _root_of(model), _FENCED.fullmatch(text.strip())
    try:
        value = without_filler_nulls(from_json(fenced[1] if fenced else text), root.schema)
        if root.is_wrapped and isinstance(value, dict) and list(value) == [_WRAPPER_KEY]:
            value = value[_WRAPPER_KEY]
        return model.model_validate_json(dumps(value))
    except ValueError as error:
        first = error.errors()[0] if isinstance(error, ValidationError) else None
        fault = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ") if first else "it is not JSON"
        message = f"Cannot read the reply as {model.__name__}: {fault}. Call regenerate(), or say so in a message."
        raise InvalidOutput(message, text) from error
