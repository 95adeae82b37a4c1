"""A slip in using the library is an error that gives the way out, and is never passed over."""

import pytest

from tests.support.routes import WIRES
from toolshift import ConfigError, Conversation, Fallback, UsageError
from toolshift.testing import ScriptError, Simulator, Use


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
