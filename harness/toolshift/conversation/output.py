"""A typed reply: the schema that asks for it, and the value that is read from it."""

from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from toolshift.errors import InvalidOutput
from toolshift.routing.route import Route
from toolshift_adapters.errors import Unsupported
from toolshift_adapters.jsons import dumps
from toolshift_adapters.lowering.items import WireTool
from toolshift_adapters.lowering.names import legal_name
from toolshift_adapters.lowering.strict import strict_schema, without_filler_nulls


def output_schema(model: type[BaseModel], route: Route) -> WireTool:
    return _output_schema(model, route.wire.dialect.schemas)


@lru_cache(maxsize=256)
def _output_schema(model: type[BaseModel], dialect: str) -> WireTool:
    schema = model.model_json_schema()
    closed = strict_schema(schema, dialect)
    if closed is None and dialect == "anthropic":
        raise Unsupported(
            f"Cannot use {model.__name__} as the output type here: Claude takes no recursive types, open dicts or "
            "untyped fields. Use lists and models with fixed fields."
        )
    return WireTool(legal_name(model.__name__, 64), "", closed or schema, strict=closed is not None)


def typed(text: str, model: type[BaseModel]) -> Any:
    try:
        schema = model.model_json_schema()
        return model.model_validate_json(dumps(without_filler_nulls(from_json(text), schema, schema)))
    except ValueError as error:
        first = error.errors()[0] if isinstance(error, ValidationError) else None
        fault = f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first else "it is not JSON"
        message = f"Cannot read the reply as {model.__name__}: {fault}. Send a message that says so, to get another."
        raise InvalidOutput(message, text) from error
