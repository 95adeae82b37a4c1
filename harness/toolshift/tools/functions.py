"""A tool's schema and description, from a function's annotations and docstring."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, get_args, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import SchemaError

from toolshift.errors import InvalidTool
from toolshift.tools.context import Context
from toolshift_adapters.jsons import Json, dumps, without
from toolshift_adapters.lowering.references import rewrite


class BadArguments(Exception):
    """Arguments that fit the schema but not the function's types, such as a date that does not exist."""


@dataclass(frozen=True, slots=True)
class Described:
    name: str
    description: str
    schema: Json
    convert: Callable[[Json], Json]
    """Turns JSON arguments into the annotated types."""


def describe(function: Callable[..., Any]) -> Described:
    inner = _unwrapped(function)
    name = getattr(inner, "__name__", type(inner).__name__)
    docstring = docstring_parser.parse(inspect.getdoc(inner) or "")
    try:
        model, always_passed = _arguments_model(
            function, {item.arg_name: item.description for item in docstring.params}
        )
        schema = rewrite(model.model_json_schema(), lambda node: without(node, "title"))
    except (PydanticUserError, SchemaError, NameError, TypeError, ValueError) as error:
        # A schema error ends with its cause, and the others begin with it.
        fault = str(error).splitlines()[-1 if isinstance(error, SchemaError) else 0].strip().rstrip(".")
        raise InvalidTool(
            f"Cannot make a tool of {name!r}: {fault}. Annotate its parameters with JSON types, enums or pydantic "
            "models that its module can see, or give a Tool its schema."
        ) from error
    return Described(name, (docstring.description or "").strip(), schema, partial(_convert, model, always_passed))


def context_parameter(handler: Callable[..., Any]) -> str | None:
    try:
        parameters = inspect.signature(handler).parameters
    except (TypeError, ValueError):
        return None
    return next((name for name, parameter in parameters.items() if _is_context(parameter.annotation)), None)


def _is_context(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return re.fullmatch(r"['\"]?(toolshift\.)?Context( \| None)?['\"]?", annotation) is not None
    return annotation is Context or Context in get_args(annotation)


def _unwrapped(function: Callable[..., Any]) -> Any:
    return _unwrapped(function.func) if isinstance(function, partial) else function


def _arguments_model(function: Callable[..., Any], notes: dict[str, str | None]) -> tuple[type[BaseModel], set[str]]:
    inner = inspect.unwrap(_unwrapped(function))
    # What a partial has bound is the author's choice, and not for the model to override.
    bound = getattr(function, "keywords", ())
    skipped = {context_parameter(function), *bound}
    namespace = getattr(inner if inspect.isroutine(inner) else inner.__call__, "__globals__", {})
    fields: dict[str, Any] = {}
    always_passed: set[str] = set()
    open_ended = False
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"{name!r} is positional-only, and handlers get keyword arguments")
        open_ended = open_ended or parameter.kind is parameter.VAR_KEYWORD
        if name in skipped or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        # An alias, since a parameter may have a name that pydantic keeps for itself.
        named = Field(alias=name, description=notes[name]) if notes.get(name) else Field(alias=name)
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"field_{name}"] = (Annotated[_resolved(parameter, namespace), named], default)
        if isinstance(default, FieldInfo):
            always_passed.add(f"field_{name}")
    config = ConfigDict(extra="allow" if open_ended and not bound else "forbid")
    return create_model("Arguments", __config__=config, **fields), always_passed


def _resolved(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
    return get_type_hints(holder, namespace, {}, include_extras=True)["it"]


def _convert(model: type[BaseModel], always_passed: set[str], arguments: Json) -> Json:
    try:
        parsed = model.model_validate_json(dumps(arguments))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:5])
        raise BadArguments("; ".join(problems)) from error
    except Exception as error:
        # pydantic lets through whatever else a validator raises.
        raise BadArguments(f"{type(error).__name__}: {error}") from error
    passed = (field for field in model.model_fields if field in parsed.model_fields_set or field in always_passed)
    return {**(parsed.model_extra or {}), **{field.removeprefix("field_"): getattr(parsed, field) for field in passed}}
