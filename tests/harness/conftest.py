import pytest

from toolshift import Conversation
from toolshift.testing import Simulator

OPUS = "anthropic:claude-opus-5"


@pytest.fixture
def sim():
    simulator = Simulator()
    yield simulator
    assert not simulator.errors


@pytest.fixture
def start(sim):
    """Starts a conversation on the simulator."""

    def start(tools=None, model=OPUS, route=None, **options):
        return Conversation(sim.route(model, **(route or {})), tools, clock=sim.clock, **options)

    return start
