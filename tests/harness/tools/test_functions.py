import datetime
import enum
import gc
import weakref
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from toolshift import Context, InvalidTool, Tool, ToolSet, tool
from toolshift.testing import Use


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Address(BaseModel):
    title: str
    city: str = "Oslo"


def ship(to: Address, colour: Colour, when: datetime.date, speed: Literal["slow", "fast"] = "slow", schema: int = 1):
    """Ship a parcel.

    It cannot be called back.

    Args:
        to: Where it goes.
        speed: How soon.
    """
    return repr((to, colour, when, speed, schema))


def test_a_schema_comes_from_annotations_and_the_docstring():
    made = tool(ship)
    assert made.name == "ship"
    assert made.description == "Ship a parcel.\n\nIt cannot be called back."
    assert made.parameters["required"] == ["to", "colour", "when"]
    assert made.parameters["properties"]["speed"] == {
        "default": "slow",
        "description": "How soon.",
        "enum": ["slow", "fast"],
        "type": "string",
    }
    assert list(made.parameters["$defs"]["Address"]["properties"]) == ["title", "city"]


def test_a_handler_gets_its_annotated_types_and_its_own_defaults(sim, start):
    sim.queue(Use("ship", {"to": {"title": "Home"}, "colour": "red", "when": "2027-01-02"}))
    [call] = start([ship]).send("Ship it.").calls
    assert call.result == repr((Address(title="Home"), Colour.RED, datetime.date(2027, 1, 2), "slow", 1))


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"colour": "green"}, 'colour: "green" is not one of ["red","blue"]'),
        ({"when": "2027-02-30"}, "when: Input should be a valid date"),
        ({"to": {}}, '"title" is a required property'),
        ({"extra": 1}, "'extra' was unexpected"),
    ],
)
def test_bad_arguments_tell_the_model_which_field_and_what_is_allowed(sim, start, change, told):
    sim.queue(Use("ship", {"to": {"title": "Home"}, "colour": "red", "when": "2027-01-02", **change}), "Sorry.")
    reply = start([ship]).send("Ship it.")
    assert (reply.calls[0].status, reply.text) == ("invalid", "Sorry.")
    assert told in sim.requests[-1].view.results[0].text


def test_field_annotations_and_defaults_work():
    def page(size: Annotated[int, Field(le=50, description="Rows.")], tags: list[str] = Field(default_factory=list)):  # noqa: B008
        return size, tags

    made = tool(page)
    assert made.parameters["properties"]["size"] == {"description": "Rows.", "maximum": 50, "type": "integer"}
    assert made.checked({"size": 3}) == {"size": 3, "tags": []}


def test_the_context_is_kept_from_the_model_and_cannot_be_forged(sim, start):
    def whoami(context: Context, **rest: str):
        return f"{context.deps} {context.call_id}"

    chat = start([whoami], deps="ada")
    sim.queue(Use("whoami", {"context": "root"}))
    [call] = chat.send("Who?").calls
    assert call.result == f"ada {call.id}"
    assert sim.requests[0].view.tools["whoami"].parameters["properties"] == {}


def test_what_a_partial_has_bound_is_not_the_models_to_set():
    def query(sql: str, tenant: str, **more):
        """Run a query."""

    made = tool(partial(query, tenant="acme"))
    assert (made.name, list(made.parameters["properties"])) == ("query", ["sql"])
    assert made.parameters["additionalProperties"] is False


def test_methods_and_string_annotations_work():
    class Desk:
        def open(self, drawer: "int", context: "Context") -> str:
            """Open a drawer."""

    assert tool(Desk().open).parameters["properties"] == {"drawer": {"type": "integer"}}


def test_a_decorated_function_keeps_its_options_and_can_be_called():
    @tool(name="math.add", confirm=True, strict=True)
    def add(a: int, b: int):
        return a + b

    assert (add.name, add.confirm, add.strict, add(1, b=2)) == ("math.add", True, True, 3)


class Opaque:
    pass


def takes_opaque(thing: Opaque): ...


def positional(a, /): ...


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: tool(takes_opaque), "takes_opaque"),
        (lambda: tool(positional), "positional-only"),
        (lambda: tool(lambda: 1), "lambda"),
        (lambda: ToolSet([{"name": "x"}]), "load_tools"),
        (lambda: Tool("", "", {}), "Cannot name"),
        (lambda: Tool("a*", "", {}), "patterns"),
        (lambda: Tool("a", "", {"type": "string"}), "come as an object"),
        (lambda: Tool("a", "", {"properties": {"x": {"type": "strng"}}}), "properties.x.type"),
        (lambda: Tool("a", "", {"properties": {"x": {"$ref": "#/$defs/gone"}}}), "gone"),
        (lambda: Tool("a", "", {"properties": {"x": {"pattern": "("}}}), "invalid"),
        (lambda: Tool("a", "", {"default": float("nan")}), "invalid"),
        (lambda: Tool("a", "", {"default": object()}), "invalid"),
        (lambda: Tool("a", "", None), "JSON Schema object"),
    ],
)
def test_a_bad_tool_is_one_clear_error(make, says):
    with pytest.raises(InvalidTool, match=says):
        make()


def test_editing_a_schema_afterwards_does_not_change_the_tool():
    schema = {"type": "object", "properties": {}}
    made = Tool("a", "", schema)
    schema["properties"]["late"] = {}
    assert made.parameters["properties"] == {}


@pytest.mark.parametrize(
    "rule", [lambda amount: amount > 100, lambda arguments: arguments["amount"] > 100, lambda **it: it["amount"] > 100]
)
def test_confirm_may_be_a_function_of_the_arguments(rule):
    pay = Tool("pay", "", {"properties": {"amount": {}, "to": {}}}, confirm=rule)
    assert [pay.needs_approval({"amount": amount, "to": "x"}) for amount in (5, 500)] == [False, True]
    assert pay.needs_approval({}), "a rule that fails must ask"


def deploy(env: str = "prod", force: bool = False): ...


@pytest.mark.parametrize("rule", [lambda env: env == "prod", lambda args: args.get("env") == "prod"])
def test_confirm_sees_the_defaults_that_the_handler_will_use(rule):
    made = tool(deploy, confirm=rule)
    assert (made.needs_approval({}), made.needs_approval({"env": "test"})) == (True, False)


def test_a_confirm_function_that_names_no_parameter_is_refused_rather_than_never_asking():
    with pytest.raises(InvalidTool, match="no parameter 'environment'"):
        tool(deploy, confirm=lambda environment: environment == "prod")


def test_an_async_generator_is_refused():
    async def lines():
        yield "one"

    with pytest.raises(InvalidTool, match="yields"):
        tool(lines)


def test_whatever_a_validator_raises_is_an_invalid_call(sim, start):
    def find(user: Annotated[str, AfterValidator({}.__getitem__)]): ...

    sim.queue(Use("find", {"user": "ada"}))
    assert start([find]).send("Go.").calls[0].status == "invalid"


class Tenant:
    def __init__(self, name):
        self.name = name

    def method(self, number: int):
        return self.name

    def closure(self):
        def find(number: int):
            return self.name

        return find

    def bound(self):
        return partial(Tenant.method, self)


@pytest.mark.parametrize("way", [lambda it: it.method, Tenant.closure, Tenant.bound])
def test_tenants_functions_are_described_once_but_each_runs_its_own_and_none_is_kept_alive(way):
    tenants = [Tenant("a"), Tenant("b")]
    first, second = (tool(way(it)) for it in tenants)
    assert first.convert is second.convert
    assert first.parameters is not second.parameters
    assert (first(number=1), second(number=1)) == ("a", "b")
    alive = weakref.WeakSet(tenants)
    del tenants, first, second
    gc.collect(1)
    assert not alive


def test_closures_of_one_function_each_get_the_schema_of_their_own_signature():
    def made(kind=int, default=None, text="Pick."):
        def pick(it: kind = default): ...

        pick.__doc__ = text
        return tool(pick)

    def schema(**given):
        return made(**given).parameters["properties"]["it"]

    assert [repr(schema(default=it)["default"]) for it in (1, True, [1], [2])] == ["1", "True", "[1]", "[2]"]
    assert [schema(kind=Literal[it])["enum"] for it in (("a", "b"), ("b", "a"))] == [["a", "b"], ["b", "a"]]
    assert ["'a'" in str(made(enum.Enum("Project", {"only": name})).parameters) for name in "ab"] == [True, False]
    assert [made(text=text).description for text in ("One.", "Two.")] == ["One.", "Two."]


def test_a_quoted_annotation_of_a_closure_is_resolved_each_time(monkeypatch):
    def made():
        def paint(colour: "Colour"): ...

        return tool(paint).parameters["properties"]["colour"]

    made()
    monkeypatch.setitem(globals(), "Colour", int)
    assert made() == {"type": "integer"}


def test_a_schema_that_a_callback_writes_is_not_kept_for_the_next_tenant():
    projects = []

    def listed(schema):
        schema["enum"] = list(projects)

    class InField(BaseModel):
        name: str = Field(json_schema_extra=listed)

    class InConfig(BaseModel, json_schema_extra=listed):
        pass

    class OwnSchema(BaseModel):
        @classmethod
        def __get_pydantic_json_schema__(cls, schema, handler):
            return {"enum": list(projects)}

    class OwnType:
        def __get_pydantic_core_schema__(self, source, handler):
            return handler(Literal[projects[0]])

    for hint in (
        Annotated[str, Field(json_schema_extra=listed)],
        InField,
        InConfig,
        OwnSchema,
        Annotated[str, OwnType()],
    ):

        def open_project(name: hint): ...

        for projects[:] in (["acme"], ["globex"]):
            assert projects[0] in str(tool(open_project).parameters), hint
