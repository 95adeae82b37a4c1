"""What LiteLLM would lose or leave undone between a conversation and its provider."""

import pytest
from pydantic import BaseModel

from tests.support.rig import STYLES, Rig, speak
from toolshift import Conversation, ProviderUnavailable, RequestRejected, Route
from toolshift.testing import Fail, Simulator, Turn, Use

CLAUDE, GEMINI, GPT = "litellm:anthropic/claude-opus-5", "litellm:gemini/gemini-3.8-flash", "litellm:openai/gpt-4.1"
PATHS = {CLAUDE: "", GEMINI: "/v1beta", GPT: "/v1"}


@pytest.fixture(scope="module")
def served():
    sim = Simulator()
    with sim.serve() as url:
        yield sim, url


def start(url, model, **options):
    return Conversation(Route(model, base_url=url + PATHS.get(model, ""), api_key="dummy", transparent=True, **options))


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("model", "reason", "stop"),
    [
        (CLAUDE, "schema_enforcement_failed", "malformed"),
        (CLAUDE, "something_new", "incomplete"),
        (GEMINI, "MISSING_THOUGHT_SIGNATURE", "incomplete"),
        (GPT, "insufficient_system_resource", "incomplete"),
    ],
)
def test_a_reason_that_litellm_calls_stop_is_no_success(served, model, reason, stop, style):
    sim, url = served
    sim.queue(Turn("Half a", stop=reason), "Whole.")
    chat = start(url, model)
    assert [speak(chat, style, words).stop for words in ("Go.", "Again.")] == [stop, "end"]


@pytest.mark.parametrize("style", ["send", "astream"])
@pytest.mark.parametrize("model", PATHS)
def test_max_retries_holds_for_every_provider(served, model, style, monkeypatch):
    monkeypatch.setattr("litellm.utils.calculate_retry_after", lambda *_: 0)
    sim, url = served
    chat, before = start(url, model, max_retries=1), len(sim.requests)
    sim.queue(Fail(500, retry=True), "Here.", *[Fail(500, retry=True)] * 2, Fail(400, retry=True))
    assert speak(chat, style, "One.").text == "Here."
    for error in (ProviderUnavailable, RequestRejected):
        with pytest.raises(error):
            speak(chat, style, "Two.")
    assert len(sim.requests) - before == 5


def test_a_claude_that_litellm_does_not_know_gets_the_output_schema_as_one(served):
    class Order(BaseModel):
        number: int

    sim, url = served
    sim.queue('{"number": 7}')
    assert start(url, "litellm:anthropic/claude-opus-5-6").send("Which?", output=Order).output == Order(number=7)
    body = sim.requests[-1].body
    assert ("json_tool_call" in str(body), body["output_format"]["schema"]["required"]) == (False, ["number"])


def test_streamed_thinking_goes_back_as_one_signed_block():
    with Rig(CLAUDE, "stream") as rig:
        rig.sim.queue(Turn(Use("read", {"v1": "a"}), thinking="I should read the file first."), "Done.")
        rig.send("Go.")
        first = rig.sim.requests[-1].body["messages"][1]["content"][0]
        assert (first["thinking"], bool(first["signature"])) == ("I should read the file first.", True)
        rig.check()
