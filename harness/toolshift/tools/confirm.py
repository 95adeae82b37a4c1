"""Calls a tool's `confirm` function with the arguments that its signature asks for."""

import inspect
from collections.abc import Callable
from typing import Any

from toolshift.errors import InvalidTool
from toolshift_adapters.jsons import Json
from toolshift_capabilities import nearest

_NAMES_FOR_ALL = ("args", "arguments", "kwargs", "params", "input", "inputs", "data")


def rule_from(confirm: Callable[..., bool], tool: str, schema: Json) -> Callable[[Json], bool]:
    """Adapts `confirm` to a call's arguments. A misspelt parameter raises, since the rule could never see its value."""
    parameters = inspect.signature(confirm).parameters
    known = schema.get("properties", {})
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return lambda arguments: bool(confirm(**arguments))
    unknown = [it for name, it in parameters.items() if name not in known and it.default is it.empty]
    if len(parameters) == len(unknown) == 1 and _wants_all(unknown[0]):
        return lambda arguments: bool(confirm(arguments))
    if unknown and known:
        raise InvalidTool(
            f"Cannot use the `confirm` function of {tool!r}: the tool has no parameter {unknown[0].name!r}."
            f"{nearest(unknown[0].name, known)} To get all of them as one dict, name it `arguments`."
        )
    return lambda arguments: bool(confirm(**{name: arguments[name] for name in parameters if name in arguments}))


def defaults_of(handler: Callable[..., Any] | None, schema: Json) -> Json:
    """What the handler will use for the arguments that a model leaves out."""
    properties = schema.get("properties", {})
    found = {name: it["default"] for name, it in properties.items() if isinstance(it, dict) and "default" in it}
    for name, parameter in inspect.signature(handler).parameters.items() if handler else ():
        if name in properties and parameter.default is not parameter.empty:
            found[name] = parameter.default
    return found


def _wants_all(parameter: inspect.Parameter) -> bool:
    annotation = str(parameter.annotation).lower()
    return (
        len(parameter.name) <= 2 or parameter.name in _NAMES_FOR_ALL or "dict" in annotation or "mapping" in annotation
    )
