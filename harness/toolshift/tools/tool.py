"""A tool: its definition, and what runs when it is called."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, TypedDict, Unpack, overload

from toolshift.arguments import is_seconds
from toolshift.errors import InvalidTool
from toolshift.limits import MAX_DESCRIPTION_LENGTH, MAX_NAME_LENGTH
from toolshift.tools.confirm import defaults_of, rule_from
from toolshift.tools.context import Context
from toolshift.tools.functions import BadArguments, Conversion, context_parameter, describe
from toolshift.tools.hints import Hints
from toolshift.tools.validation import checked_schema, problems_with
from toolshift_adapters.jsons import Json, well_formed
from toolshift_adapters.transcript.values import Definition

Confirm = bool | Callable[..., bool]


@dataclass(frozen=True, eq=False)
class Tool:
    """`parameters` is JSON Schema, and the handler gets keyword arguments. With no handler, calls end as pending."""

    name: str
    description: str
    parameters: Json = field(repr=False)
    handler: Callable[..., Any] | None = field(default=None, repr=False)
    _: KW_ONLY
    confirm: Confirm = field(default=False, repr=False)
    """Whether a call waits for approval. A function gets the arguments it names, or all of them as one dict."""
    strict: bool = field(default=False, repr=False)
    timeout: float | None = field(default=None, repr=False)
    read_only: bool | None = field(default=None, repr=False)
    """Whether it changes nothing. None is unknown. Like `destructive`, it is for the application, and is never sent."""
    destructive: bool | None = field(default=None, repr=False)
    """Whether it may delete or overwrite something. If it is not given, it is False for a read-only tool."""
    convert: Callable[[Json], Json] | None = field(default=None, repr=False)
    """Turns validated JSON arguments into what the handler takes."""

    def __post_init__(self) -> None:
        name = self.name
        if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME_LENGTH or not name.isprintable():
            raise InvalidTool(f"Cannot name a tool {name!r:.80}. Use 1 to {MAX_NAME_LENGTH} printable characters.")
        if "*" in name or "?" in name:
            raise InvalidTool(f"Cannot name a tool {name!r}: `*` and `?` are for patterns. Leave them out.")
        if not isinstance(self.description, str) or len(self.description) > MAX_DESCRIPTION_LENGTH:
            limit = f"{MAX_DESCRIPTION_LENGTH:,} characters"
            raise InvalidTool(f"Cannot use the description of the tool {name!r}. Give a string of at most {limit}.")
        if self.handler is not None and not callable(self.handler):
            raise InvalidTool(f"Cannot use the tool {name!r}: its handler is not callable. Give it a function.")
        if self.timeout is not None and not is_seconds(self.timeout):
            raise InvalidTool(f"Cannot use the tool {name!r}: its timeout is {self.timeout!r}. Give seconds above 0.")
        for hint in ("read_only", "destructive"):
            if not isinstance(value := getattr(self, hint), bool | None):
                raise InvalidTool(f"Cannot use the tool {name!r}: {hint} is {value!r:.40}. Give True, False or None.")
        object.__setattr__(self, "destructive", Hints(self.read_only, self.destructive).completed().destructive)
        object.__setattr__(self, "parameters", checked_schema(name, self.parameters))
        if inspect.isasyncgenfunction(self.handler):
            raise InvalidTool(f"Cannot use the tool {name!r}: its handler yields. Return the whole result.")
        _ = self._rule

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the handler, so a decorated function can still be called."""
        if self.handler is None:
            raise InvalidTool(f"Cannot call {self.name!r}: it has no handler. Give it one.")
        return self.handler(*args, **kwargs)

    @cached_property
    def definition(self) -> Definition:
        return Definition(self.name, well_formed(self.description), self.parameters, bool(self.strict))

    @cached_property
    def _context_parameter(self) -> str | None:
        return context_parameter(self.handler) if self.handler else None

    @cached_property
    def _schema_to_check(self) -> Json:
        convert = self.convert
        return convert.without_own_patterns(self.parameters) if isinstance(convert, Conversion) else self.parameters

    def checked(self, arguments: Json) -> Json:
        """The handler's keyword arguments. Raises `BadArguments`."""
        if problems := problems_with(arguments, self._schema_to_check):
            raise BadArguments("; ".join(problems))
        return self.convert(arguments) if self.convert else arguments

    def with_context(self, arguments: Json, context: Context) -> Json:
        return {**arguments, self._context_parameter: context} if self._context_parameter else arguments

    def needs_approval(self, arguments: Json) -> bool:
        if self._rule is None:
            return bool(self.confirm)
        try:
            return self._rule(defaults_of(self.handler, self.parameters) | arguments)
        except Exception:
            # A rule that raises asks for approval, so that a fault in it never lets a call run unchecked.
            return True

    @cached_property
    def _rule(self) -> Callable[[Json], bool] | None:
        return rule_from(self.confirm, self.name, self.parameters) if callable(self.confirm) else None


class ToolOptions(TypedDict, total=False):
    confirm: Confirm
    strict: bool
    timeout: float | None
    read_only: bool | None
    destructive: bool | None


ToolLike = Tool | Callable[..., Any]


@overload
def tool(
    function: Callable[..., Any],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Makes a `Tool` of a function, with or without options: `@tool`, `@tool(confirm=True)`."""

    def make(handler: Callable[..., Any]) -> Tool:
        if not callable(handler):
            raise InvalidTool(
                f"Cannot use {handler!r:.80} as a tool. Give a function or a Tool; load_tools() reads definitions."
            )
        found = describe(handler)
        if name is None and not found.name.isidentifier():
            raise InvalidTool("Cannot use a lambda as a tool: it has no name. Write tool(function, name=...).")
        text = found.description if description is None else description
        return Tool(name or found.name, text, found.schema, handler, convert=found.convert, **options)

    return make if function is None else make(function)


def as_tool(thing: ToolLike) -> Tool:
    return thing if isinstance(thing, Tool) else tool()(thing)
