"""Schemas that a self-hosted server's grammar cannot hold, where the model reads the same copy as the grammar."""

import json

import openai
import pytest
from pydantic import BaseModel, Field

from toolshift import Conversation, Route, Tool, shim
from toolshift.testing import Simulator, Use

SCHEMA = {
    "type": "object",
    "properties": {
        "branch": {"type": "string", "description": "Where to look.", "pattern": "fix-[0-9]+"},
        "number": {"type": "string", "pattern": r"^\d+$"},
        "owner": {"type": "string", "pattern": "^[^A-Z]+$"},
        "labels": {"type": "array", "items": True, "uniqueItems": True},
        "fallback": {"$ref": "#"},
    },
}
FIND = Tool("find", "Finds.", SCHEMA, lambda **_: "Found.")


def shown(sim):
    return sim.requests[-1].view.find("find").parameters["properties"]


@pytest.mark.parametrize(
    ("model", "strategy"), [("llamacpp:granite", "resend"), ("llamacpp:smollm3", "auto"), ("vllm:smollm3", "auto")]
)
def test_the_model_is_told_in_words_and_the_call_is_checked(model, strategy):
    sim = Simulator()
    sim.queue([Use("find", {"branch": "main"}), Use("find", {"branch": "a/fix-7"})])
    reply = Conversation(sim.route(model), [FIND], strategy=strategy).send("Find it.", tool_choice="required")

    assert [call.status for call in reply.calls] == ["invalid", "ok"]
    assert {it.status for it in sim.requests} == {200}
    assert shown(sim)["branch"]["description"] == "Where to look. Must match the regular expression fix-[0-9]+"
    assert shown(sim)["owner"] == SCHEMA["properties"]["owner"]
    assert "differ" in shown(sim)["labels"]["description"]


def test_a_shimmed_clients_tool_is_accepted():
    sim = Simulator()
    client = shim(openai.OpenAI(api_key="dummy"), to=sim.route("llamacpp:smollm3"))
    tools = [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]
    client.chat.completions.create(model="any", messages=[{"role": "user", "content": "Hello."}], tools=tools)

    assert "fix-[0-9]+" in shown(sim)["branch"]["description"]


def test_a_server_that_was_not_named_is_known_by_its_refusal():
    sim = Simulator()
    address = "http://simulated.invalid/llamacpp/v1"
    route = Route("openai-chat:granite", base_url=address, transport=sim.transport, max_retries=0)
    for _ in range(2):
        Conversation(route, [FIND], on_cache_break="allow").send("Hello.")

    assert [it.status for it in sim.requests] == [400, 200, 200]


def test_a_typed_reply_can_be_forced():
    class Fix(BaseModel):
        branch: str = Field(pattern="fix-[0-9]+")

    sim = Simulator()
    sim.queue("It is fix-7.", json.dumps({"branch": "fix-7"}))

    assert Conversation(sim.route("llamacpp:granite"), [FIND]).send("Which?", output=Fix).output.branch == "fix-7"
    assert "response_format" in sim.requests[-1].body
