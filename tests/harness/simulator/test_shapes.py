"""The SDKs parse loosely, so responses are also held to their published types."""

import json

import pytest
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.harness.simulator.agents import Chat, Claude, Generate, Responses, http
from toolshift.testing.simulator import Search, Simulator, Turn, Use

CLAUDE_HOSTED = [
    {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"},
    {"type": "web_search_20250305", "name": "web_search"},
    {"type": "web_fetch_20250910", "name": "web_fetch"},
    {"type": "code_execution_20250825", "name": "code_execution"},
    Claude.tool("lint", defer_loading=True),
]
OPENAI_HOSTED = [
    {"type": "tool_search"},
    {"type": "web_search"},
    Responses.tool("lint", defer_loading=True, strict=False),
]
SEARCHES = [Search("lint"), Use("web_search", {"query": "a"})]


@pytest.mark.parametrize(
    ("Agent", "hosted", "uses", "whole", "event"),
    [
        (
            Claude,
            CLAUDE_HOSTED,
            [*SEARCHES, Use("web_fetch"), Use("code_execution")],
            BetaMessage,
            BetaRawMessageStreamEvent,
        ),
        (Responses, OPENAI_HOSTED, SEARCHES, Response, ResponseStreamEvent),
        (Chat, [], [], ChatCompletion, ChatCompletionChunk),
        (Generate, [], [], GenerateContentResponse, GenerateContentResponse),
    ],
)
def test_responses_and_events_validate_against_the_sdks_types(Agent, hosted, uses, whole, event):
    sim = Simulator(lambda view: Turn(*uses, "Reading.", Use("read", {"path": "a"}), thinking="Hmm."))
    read = Agent.tool("read", strict=False) if Agent is Responses else "read"
    Agent(sim, [read, *hosted]).say("Go.")
    plain = sim.requests[0]
    whole.model_validate(plain.response)

    path = plain.path.replace(":generateContent", ":streamGenerateContent")
    body = plain.body if Agent is Generate else plain.body | {"stream": True}
    headers = {name: value for name, value in plain.headers.items() if name != "content-length"}
    lines = http(sim).post(f"http://simulator{path}", json=body, headers=headers).text.splitlines()
    events = [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data: {")]
    adapter = TypeAdapter(event)
    assert len([adapter.validate_python(one) for one in events if one.get("type") != "ping"]) >= 3
