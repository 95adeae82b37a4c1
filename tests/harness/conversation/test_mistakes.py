"""A slip in using the library is an error that gives the way out, and is never passed over."""

from typing import Annotated

import pytest
from pydantic import Field

from tests.support.routes import WIRES
from toolshift import (
    ConfigError,
    Conversation,
    Fallback,
    MCPServer,
    Media,
    Route,
    Tool,
    ToolSet,
    ToolshiftError,
    UsageError,
    shim_http,
    tool,
)
from toolshift.testing import ScriptError, Simulator, Use

MODEL = "openai:gpt-5.4"


def lookahead(text: Annotated[str, Field(pattern="(?=a)")]): ...


SLIPS = {
    "None as a tool": lambda: ToolSet(hidden=None),
    "timeout": lambda: Tool("a", "", {}, timeout="5"),
    "seconds": lambda: ToolSet().suspend("*", seconds="5"),
    "True or False": lambda: Route(MODEL, transparent="false"),
    "as transparent": lambda: shim_http(transparent="false"),
    "as hosted": lambda: MCPServer("a", url="https://a.invalid", hosted="false"),
    "api_key": lambda: Route(MODEL, api_key=b"key"),
    "options": lambda: Route(MODEL, options=5),
    "overrides": lambda: Route(MODEL, overrides="mask"),
    "above 0": lambda: Route(MODEL, timeout=-1),
    "list of routes": lambda: Fallback(5),
    "Check the path": lambda: Media.from_path(None),
    "its bytes": lambda: Media.from_bytes("text", "image/png"),
    "look-ahead": lambda: tool(lookahead),
}


@pytest.mark.parametrize("says", SLIPS)
def test_an_argument_of_the_wrong_kind_is_one_of_our_errors(says):
    with pytest.raises(ToolshiftError, match=says):
        SLIPS[says]()


@pytest.mark.parametrize(("name", "says"), [("allow", "when you make"), ("system", "instruct"), ("route", "switch")])
def test_assigning_a_setting_is_refused(start, name, says):
    with pytest.raises(UsageError, match=says):
        setattr(start(), name, None)


@pytest.mark.parametrize(("name", "says"), [("temperature", r"Route\(model, options="), ("system_prompt", "'system'")])
def test_an_option_that_belongs_elsewhere_is_pointed_there(start, name, says):
    with pytest.raises(ConfigError, match=says):
        start(**{name: 0})


def test_a_list_of_calls_is_not_one_call(start):
    with pytest.raises(UsageError, match="one call"):
        start().approve([])


@pytest.mark.parametrize("model", WIRES)
def test_a_mistake_in_a_script_is_no_outage_to_fall_back_from(model):
    sim = Simulator()
    sim.queue(Use("never_shown"))
    with pytest.raises(ScriptError, match="never_shown"):
        Conversation(Fallback([sim.route(model), sim.route("openai:gpt-5.4")])).send("Go.")
