"""Generated images and reasoning summaries on the Responses API."""

import base64

import pytest

from tests.support.rig import speak
from toolshift import Conversation, Media, ProviderTool, Route
from toolshift.testing import Simulator, Use
from toolshift_capabilities import resolve

GPT = "openai:gpt-5.6-sol"
DRAW = ProviderTool("openai", {"type": "image_generation"})
PICTURE = Media("image/png", base64.b64encode(b"a cat").decode())


def save() -> str:
    """Save it."""
    return "Saved."


@pytest.mark.parametrize("style", ["send", "astream"])
@pytest.mark.parametrize("rest", [["Here it is."], [Use("save"), "Saved it."]], ids=["text", "call"])
def test_a_generated_image_reaches_the_caller_and_the_next_request(style, rest):
    sim = Simulator()
    chat = Conversation(sim.route(GPT), [DRAW, save])
    sim.queue([Use("image_generation", result="a cat"), rest[0]], *rest[1:])
    speak(chat, style, "Draw a cat.")
    speak(chat, style, "Make it blue.")
    assert [it.status for it in sim.requests] == [200] * (len(rest) + 1)
    assert Conversation.from_json(chat.to_json(), [DRAW, save]).messages[1].media == (PICTURE,)
    earlier, last = sim.requests[-2:]
    assert str(last.body).count(PICTURE.link) == 1
    assert last.prompt[: len(earlier.prompt)] == earlier.prompt


def test_a_reply_that_is_only_an_image_is_not_empty():
    sim = Simulator()
    chat = Conversation(sim.route(GPT), [DRAW])
    sim.queue(Use("image_generation", result="a cat"))
    assert chat.send("Draw a cat.").stop == "end"
    assert chat.messages[-1].media == (PICTURE,)


def test_a_model_that_reasons_is_asked_for_its_thinking():
    events = list(Conversation(Simulator().route(GPT)).stream("Hello."))
    assert "".join(event.text for event in events if event.type == "thinking") == "Thinking it over."


@pytest.mark.parametrize(
    ("route", "effort"),
    [(Route(GPT), "none"), (Route("openai:gpt-4.1"), "low"), (Route(GPT, base_url="http://localhost:1/v1"), "low")],
)
def test_no_summary_is_asked_for_where_it_may_not_be_understood(route, effort):
    assert "summary" not in str(Conversation(route, effort=effort).preview("Hello.").body)


@pytest.mark.filterwarnings("ignore:Going on without thinking_text")
@pytest.mark.parametrize("style", ["send", "astream"])
def test_an_unverified_organisation_loses_one_request_and_no_more(style):
    sim = Simulator(verified=False)
    for _ in range(2):
        chat = Conversation(sim.route(GPT), on_cache_break="raise")
        assert [speak(chat, style, words).stop for words in ("Hello.", "Again.")] == ["end", "end"]
    assert [it.status for it in sim.requests] == [400, 200, 200, 200, 200]


@pytest.mark.parametrize("name", ["gpt-5.5-pro", "gpt-6-cyber", "gpt-6.2-astra-law", "gpt-daybreak-red-latest"])
def test_a_specialised_model_takes_a_new_tool_natively(name):
    chat = Conversation(Simulator().route(f"openai:{name}"), [DRAW], effort="low")
    chat.send("Hello.")
    chat.tools.add(save)
    assert [change.strategy for change in chat.send("Go.").steps[0].changes] == ["native"]
    assert resolve("openai", name).known
