"""A tool's schema and description, from a function's annotations and docstring."""

import inspect
import re
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from types import UnionType
from typing import Annotated, Any, NotRequired, Required, Union, Unpack, cast, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError, core_schema

from toolshift.errors import InvalidTool
from toolshift.tools.context import Context
from toolshift.tools.patterns import PatternTooSlow, json_validator
from toolshift_adapters.jsons import Json, dumps, without
from toolshift_adapters.lowering.references import rewrite


class BadArguments(Exception):
    """Arguments that fit the schema but not the function's types, such as a date that does not exist."""


@dataclass(frozen=True, slots=True)
class Conversion:
    """Turns JSON arguments into the annotated types."""

    validate: Callable[[str], BaseModel]
    always_passed: set[str]
    patterns: frozenset[str]
    """Those that it checks itself."""

    def __call__(self, arguments: Json) -> Json:
        try:
            parsed = self.validate(dumps(arguments))
        except PatternTooSlow as error:
            raise BadArguments(str(error)) from None
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:5])
            raise BadArguments("; ".join(problems)) from error
        except Exception as error:
            # pydantic lets through whatever else a validator raises. Its text may hold a key, as a handler's may.
            raise BadArguments(type(error).__name__) from error
        passed = parsed.model_fields_set | self.always_passed
        fields = (field for field in type(parsed).model_fields if field in passed)
        return {**(parsed.model_extra or {}), **{it.removeprefix("field_"): getattr(parsed, it) for it in fields}}

    def without_own_patterns(self, schema: Json) -> Json:
        """In JSON Schema, `\\w` and `\\d` match only ASCII, so it would refuse text that the function takes."""

        def change(node: Json) -> Json:
            return without(node, "pattern") if str(node.get("pattern")) in self.patterns else node

        return cast(Json, rewrite(schema, change)) if self.patterns else schema


@dataclass(frozen=True, slots=True)
class FunctionSchema:
    name: str
    description: str
    schema: Json
    convert: Conversion
    is_fixed: bool
    """None of the application's callbacks helped to write the schema. One could write another for each tenant."""


class _NoExactSchema(Exception):
    """Why no schema says exactly what a signature takes, and what to write instead."""


class _ExactSchema(GenerateJsonSchema):
    is_fixed = True
    patterns: frozenset[str] = frozenset()

    def generate_inner(self, schema: Any) -> Json:
        metadata, config = schema.get("metadata", {}), getattr(schema.get("cls"), "model_config", {})
        config = config or getattr(schema.get("cls"), "__pydantic_config__", {})
        hooks = [*metadata.get("pydantic_js_functions", ()), *metadata.get("pydantic_js_annotation_functions", ())]
        hooks += [metadata.get("pydantic_js_extra"), config.get("json_schema_extra")]
        self.is_fixed &= not any(map(_is_callback, hooks))
        return super().generate_inner(schema)

    def str_schema(self, schema: core_schema.StringSchema) -> Json:
        written, pattern = super().str_schema(schema), schema.get("pattern")
        if pattern:
            self.patterns |= {written["pattern"]}
        # JSON Schema has no flags, and without them the pattern would refuse what the function takes.
        has_flags = isinstance(pattern, re.Pattern) and pattern.flags & ~(re.UNICODE | re.ASCII)
        return without(written, "pattern") if has_flags else written

    def is_subclass_schema(self, schema: core_schema.IsSubclassSchema) -> Json:
        # pydantic would allow any value here, though none can pass.
        raise _NoExactSchema("a parameter takes a class, which JSON cannot hold. Use an enum or a Literal")


def describe(function: Callable[..., Any]) -> FunctionSchema:
    """The result is kept, since a backend passes the same functions, or new closures of them, for every message."""
    try:
        kept = _kept(_signature_key(function))
    except Exception:
        # It is not a plain function, or has an annotation that cannot be hashed or resolved.
        kept = []
    if kept:
        return kept[0]
    if (described := _describe(function)).is_fixed:
        kept.append(described)
    return described


def _is_callback(hook: object) -> bool:
    function = _unwrapped(cast(Any, hook))
    return callable(function) and str(getattr(function, "__module__", "")).partition(".")[0] != "pydantic"


def _builds_its_own_type(hint: Any) -> bool:
    """Such a hook runs before the schema's generator, which therefore cannot see it."""
    return _is_callback(getattr(hint, "__get_pydantic_core_schema__", None)) or any(
        map(_builds_its_own_type, get_args(hint))
    )


@lru_cache(maxsize=2048)
def _kept(key: Hashable) -> list[FunctionSchema]:
    return []


def _signature_key(it: Any) -> Hashable:
    """All that the schema depends on. It holds no closure, instance or bound argument, which may be a tenant's."""
    if isinstance(it, partial):
        return len(it.args), tuple(it.keywords), _signature_key(it.func)
    if inspect.ismethod(it):
        return it.__doc__ or inspect.getdoc(it), _signature_key(it.__func__)
    if not inspect.isfunction(it) or hasattr(it, "__signature__"):
        raise TypeError
    if hasattr(it, "__wrapped__"):
        return it.__name__, it.__doc__, _signature_key(it.__wrapped__)
    # A closure is made anew each time, so its quoted annotations may stand for other types each time.
    is_closure = "<locals>" in it.__qualname__
    hints = get_type_hints(it, include_extras=True) if is_closure else it.__annotations__
    defaults = (*(it.__defaults__ or ()), *(it.__kwdefaults__ or {}).values())
    values = (*hints.values(), *(value for value in defaults if not isinstance(value, list | dict | set)))
    # The text tells apart what compares equal, such as 1 and True, or two orders of one union.
    text = repr((hints, it.__defaults__, it.__kwdefaults__))
    return it.__code__ if is_closure else weakref.ref(it), it.__name__, it.__doc__, values, text


def _describe(function: Callable[..., Any]) -> FunctionSchema:
    import docstring_parser

    inner = _unwrapped(function)
    name = getattr(inner, "__name__", type(inner).__name__)
    docstring = docstring_parser.parse(inspect.getdoc(inner) or "")
    try:
        model, always_passed = _arguments_model(
            function, {item.arg_name: item.description for item in docstring.params}
        )
        model.model_rebuild()
        generator = _ExactSchema()
        schema = rewrite(generator.generate(model.__pydantic_core_schema__), lambda node: without(node, "title"))
        for field in model.model_fields.values():
            if field.is_required() and field.validation_alias not in schema.get("required", ()):
                raise _NoExactSchema(f"{field.alias!r} is required, but left out of the schema. Give it a default")
    except _NoExactSchema as error:
        raise InvalidTool(f"Cannot make a tool of {name!r}: {error}, or give a Tool its schema.") from None
    except (PydanticUserError, SchemaError, NameError, TypeError, ValueError) as error:
        # A schema error ends with its cause, and the others begin with it.
        fault = str(error).splitlines()[-1 if isinstance(error, SchemaError) else 0].strip().rstrip(".")
        raise InvalidTool(
            f"Cannot make a tool of {name!r}: {fault}. Annotate its parameters with JSON types, enums or pydantic "
            "models that its module can see, or give a Tool its schema."
        ) from error
    hints = (hint for field in model.model_fields.values() for hint in (field.annotation, *field.metadata))
    is_fixed = generator.is_fixed and not any(map(_builds_its_own_type, hints))
    description = (docstring.description or "").strip()
    convert = Conversion(json_validator(model), always_passed, generator.patterns)
    return FunctionSchema(name, description, schema, convert, is_fixed)


def context_parameter(handler: Callable[..., Any]) -> str | None:
    try:
        parameters = inspect.signature(handler).parameters
    except (TypeError, ValueError):
        return None
    return next((name for name, parameter in parameters.items() if _is_context(parameter.annotation)), None)


def _is_context(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return re.fullmatch(r"['\"]?(toolshift\.)?Context( \| None)?['\"]?", annotation) is not None
    is_wrapped = get_origin(annotation) in (Union, UnionType, Annotated)
    return annotation is Context or (is_wrapped and Context in get_args(annotation))


def _unwrapped(function: Callable[..., Any]) -> Any:
    return _unwrapped(function.func) if isinstance(function, partial) else function


def _arguments_model(function: Callable[..., Any], notes: dict[str, str | None]) -> tuple[type[BaseModel], set[str]]:
    inner = inspect.unwrap(_unwrapped(function))
    # Arguments that a partial has bound are left out of the schema, so that the model cannot override them.
    bound = getattr(function, "keywords", ())
    skipped = {context_parameter(function), *bound}
    namespace = getattr(inner if inspect.isroutine(inner) else inner.__call__, "__globals__", {})
    fields: dict[str, Any] = {}
    always_passed: set[str] = set()
    base = _closed()
    parameters = inspect.signature(function).parameters
    for parameter in parameters.values():
        _check_kind(parameter)
        if parameter.name in skipped:
            continue
        annotation = _resolved(parameter, namespace)
        if parameter.kind is not parameter.VAR_KEYWORD:
            found = [(parameter.name, annotation, ... if parameter.default is parameter.empty else parameter.default)]
            always_passed |= {f"field_{parameter.name}"} if isinstance(parameter.default, FieldInfo) else set()
        elif get_origin(annotation) is Unpack:
            found = [key for key in _keys_of(*get_args(annotation)) if key[0] not in bound]
        elif bound or (annotation in (Any, object) and len(parameters) > 1):
            # **kwargs is left out: its names could override bound ones, or are untyped and tell the model nothing.
            found = []
        else:
            found, base = [], _open_to(parameter.name, annotation)
        for name, kind, default in found:
            # The name is an alias, because a parameter may have a name that pydantic keeps for itself.
            named = Field(alias=name, description=notes[name]) if notes.get(name) else Field(alias=name)
            fields[f"field_{name}"] = (Annotated[kind, named], default)
    return create_model("Arguments", __base__=base, **fields), always_passed


@cache
def _closed() -> type[BaseModel]:
    """It is made on first use, since a process's first model has pydantic look for plugins, which slows the import."""
    return create_model("Closed", __config__=ConfigDict(extra="forbid"))


def _open_to(name: str, annotation: Any) -> type[BaseModel]:
    if annotation in (Any, object):
        raise _NoExactSchema(
            f"**{name} takes anything, so the model could not know what to pass. Name the parameters, annotate it "
            "with a type or Unpack[a TypedDict]"
        )
    extra = {"__pydantic_extra__": dict[str, annotation]}
    return type("Open", (BaseModel,), {"__annotations__": extra, "model_config": ConfigDict(extra="allow")})


def _check_kind(parameter: inspect.Parameter) -> None:
    if parameter.kind is parameter.POSITIONAL_ONLY:
        raise _NoExactSchema(f"{parameter.name!r} is positional-only, and handlers get keyword arguments. Remove the /")
    if parameter.kind is parameter.VAR_POSITIONAL:
        raise _NoExactSchema(
            f"*{parameter.name} cannot be filled, since handlers get keyword arguments. Take a list, put "
            "functools.wraps on a decorator's wrapper"
        )


def _keys_of(typed_dict: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each key with its type and its default. One that the model leaves out is not passed on."""
    for name, annotation in get_type_hints(typed_dict, include_extras=True).items():
        # `__required_keys__` cannot see a mark that is written in a string annotation.
        mark = get_origin(annotation)
        is_marked = mark in (Required, NotRequired)
        is_required = mark is Required if is_marked else name in typed_dict.__required_keys__
        default = ... if is_required else Field(default_factory=lambda: None)
        yield name, get_args(annotation)[0] if is_marked else annotation, default


def _resolved(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"it": parameter.annotation}})
    return get_type_hints(holder, namespace, {}, include_extras=True)["it"]
