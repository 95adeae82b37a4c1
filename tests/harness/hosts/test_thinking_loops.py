"""Haiku 4.5 drops a tool loop's thinking, and the cache from there, at any text in the user's role."""

import pytest

from tests.support.rig import SYSTEM, extends
from toolshift import Conversation
from toolshift.testing import Simulator, Use

INTERJECTIONS = {
    "steered words": lambda chat: chat.steer("Be brief."),
    "an instruction": lambda chat: chat.instruct("Be brief."),
    "a notice": lambda chat: chat.tools.remove("interject"),
}


def read() -> str:
    """Reads."""
    return "Read."


@pytest.mark.parametrize("kind", INTERJECTIONS)
def test_words_inside_a_loop_are_named_as_the_cause_of_its_loss(kind):
    def interject() -> str:
        """Interjects."""
        INTERJECTIONS[kind](chat)
        return "Done."

    sim = Simulator()
    sim.queue(Use("read"), Use("interject"), Use("read"), "Done.")
    chat = Conversation(sim.route("anthropic:claude-haiku-4-5"), [read, interject], system=SYSTEM, effort="low")
    steps = chat.send("Go.").steps

    assert not extends(sim.requests[2], sim.requests[1])
    assert [[reason.cause for reason in step.reasons] for step in steps] == [[], [], ["old_thinking"], []]
