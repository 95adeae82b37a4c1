import pytest

from toolshift import Conversation
from toolshift.testing import Simulator


@pytest.mark.parametrize("host", ["gemini-generate", "vertex"])
@pytest.mark.parametrize("model", ["gemini-2.5-pro", "gemini-2.5-flash", "gemini-2.5-flash-lite"])
def test_an_effort_goes_as_a_budget(host, model):
    sim = Simulator()
    Conversation(sim.route(f"{host}:{model}"), effort="high").send("Hello.")

    [request] = sim.requests
    assert request.body["generationConfig"]["thinkingConfig"]["thinkingBudget"] > 0
