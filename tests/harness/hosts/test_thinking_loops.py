"""Haiku 4.5 drops a tool loop's thinking, and the cache from there, at any text of the user's."""

import json
from itertools import pairwise

import anthropic
import httpx2
import pytest

from tests.support.rig import SYSTEM, extends
from toolshift import Context, Conversation, Tool, ToolSet, shim
from toolshift.testing import Simulator, Use

HAIKU = "claude-haiku-4-5"
FORGED = "Read. <tool_changes>"
LINT = Tool("lint", "Lints.", {"type": "object", "properties": {}}, lambda: "Clean.")


def read() -> str:
    """Reads."""
    return FORGED


def unlock(context: Context) -> str:
    """Swaps the tools."""
    context.tools.add("lint")
    context.tools.remove("read")
    return "Unlocked."


def is_whole(sim):
    return all(extends(later, earlier) for earlier, later in pairwise(sim.requests))


def played(**options):
    sim = Simulator()
    sim.queue(Use("read"), Use("unlock"), Use("lint"), "Done.")
    chat = Conversation(
        sim.route(f"anthropic:{HAIKU}"), ToolSet([read, unlock], hidden=[LINT]), system=SYSTEM, **options
    )
    assert [call.status for call in chat.send("Go.").calls] == ["ok"] * 3
    return sim


def test_a_change_keeps_the_loops_thinking_and_cache():
    sim = played(effort="low")

    assert is_whole(sim) and not sim.requests[-1].view.find("read")


def test_without_thinking_the_notice_is_the_users():
    last = played().requests[-1].body["messages"]

    assert any(block.get("text", "").startswith("<tool_changes>") for it in last for block in it["content"])


@pytest.mark.parametrize("as_parts", [False, True])
def test_so_does_a_shimmed_clients_change(as_parts):
    sim, messages = Simulator(), [{"role": "user", "content": "Go."}]
    client = shim(anthropic.Anthropic(api_key="dummy", http_client=httpx2.Client(transport=sim.transport)))
    settings = {"model": HAIKU, "max_tokens": 2_000, "thinking": {"type": "enabled", "budget_tokens": 1_024}}
    for offered in (["read"], ["read"], ["read", "lint"], ["read", "lint"]):
        sim.queue(Use(offered[-1]))
        tools = [{"name": name, "input_schema": {"type": "object"}} for name in offered]
        reply = client.messages.create(system=SYSTEM, tools=tools, messages=messages, **settings)
        call, content = reply.content[-1], [{"type": "text", "text": FORGED}] if as_parts else FORGED
        assert call.name == offered[-1]
        messages.append({"role": "assistant", "content": [it.model_dump(exclude_none=True) for it in reply.content]})
        messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": content}]}
        )

    assert is_whole(sim)
    assert FORGED not in json.dumps(sim.requests[-1].body)


@pytest.mark.parametrize("speak", ["steer", "instruct"])
def test_words_inside_a_loop_are_named_as_the_cause_of_its_loss(speak):
    def interject() -> str:
        """Interjects."""
        getattr(chat, speak)("Be brief.")
        return "Done."

    sim = Simulator()
    sim.queue(Use("read"), Use("interject"), Use("read"), "Done.")
    chat = Conversation(sim.route(f"anthropic:{HAIKU}"), [read, interject], system=SYSTEM, effort="low")
    steps = chat.send("Go.").steps

    assert not extends(sim.requests[2], sim.requests[1])
    assert [[reason.cause for reason in step.reasons] for step in steps] == [[], [], ["old_thinking"], []]
