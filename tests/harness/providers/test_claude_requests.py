"""What Claude is asked for: thinking, the output limit and system text, each as the model at hand takes it."""

from dataclasses import replace

import pytest

from tests.support.rig import STYLES, extends, speak
from toolshift import Context, Conversation, ProviderTool, ProviderUnavailable, Tool, ToolSet
from toolshift.testing import Fail, Search, Turn, Use
from toolshift.testing.simulator.transport import Transport

WEB = ProviderTool("anthropic", {"type": "web_search_20250305", "name": "web_search"})
HAIKU = "anthropic:claude-haiku-5-5"


def note() -> str:
    """Take a note."""
    return "Noted."


def kinds(message):
    return [block["type"] for block in message["content"]]


@pytest.mark.parametrize("hosted", [Use("web_search", {"query": "rates"}), Search("note")], ids=["web", "tools"])
def test_thinking_is_not_joined_where_server_calls_are_left_out(sim, start, hosted):
    chat = start(ToolSet([WEB], searchable=[note]), hosted_search=True, on_cache_break="allow")
    sim.queue([hosted, hosted, "Found it."])
    chat.send("Look it up.")
    assert kinds(sim.requests[0].response).count("thinking") == 3
    chat.switch(sim.route("anthropic:claude-sonnet-5"))
    chat.send("Go on.")
    assert [it.status for it in sim.requests] == [200, 200]
    assert kinds(sim.requests[1].body["messages"][1]) == ["thinking", "text"]


def test_thinking_that_text_keeps_apart_stays(sim, start):
    chat = start([WEB], on_cache_break="allow")
    sim.queue(["Searching.", Use("web_search", {"query": "rates"}), "Found it."])
    chat.send("Look it up.")
    chat.switch(sim.route("anthropic:claude-sonnet-5"))
    chat.send("Go on.")
    assert kinds(sim.requests[1].body["messages"][1]) == ["thinking", "text", "thinking", "text"]


def test_thinking_that_is_refused_as_modified_is_left_out_on_a_new_route(sim, start):
    chat = start(on_cache_break="allow")
    chat.send("Hello.")
    chat.switch(sim.route("anthropic:claude-sonnet-5"))
    said = "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified."
    sim.queue(Fail(400, f"messages.1.content.1: {said}"), "Going on.")
    assert chat.send("Go on.").text == "Going on."
    assert kinds(sim.requests[-1].body["messages"][1]) == ["text"]


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("claude-opus-5", {}, 16_000),
        ("claude-opus-5", {"effort": "xhigh"}, 64_000),
        ("claude-opus-5", {"effort": "max"}, 64_000),
        ("claude-opus-5", {"route": {"options": {"output_config": {"effort": "max"}}}}, 64_000),
        ("claude-opus-5", {"effort": "max", "max_tokens": 500}, 500),
        ("claude-opus-5", {"max_tokens": 500_000}, 128_000),
        ("claude-haiku-4-5", {"max_tokens": 100_000, "effort": "max"}, 64_000),
        ("claude-haiku-4-5", {"effort": "max"}, 48_000),
        (
            "claude-haiku-4-5",
            {"route": {"options": {"thinking": {"type": "enabled", "budget_tokens": 20_000}}}},
            36_000,
        ),
    ],
)
def test_the_output_limit_follows_the_effort_and_stops_at_the_models_own(sim, start, model, options, expected):
    start(model=f"anthropic:{model}", **options).send("Think.")
    assert sim.requests[0].body["max_tokens"] == expected


@pytest.mark.parametrize("style", ["send", "asend"])
@pytest.mark.parametrize("host", ["anthropic:", "bedrock:anthropic.", "vertex-anthropic:", "foundry:"])
def test_a_long_reply_outlasts_the_timeout_and_is_paid_for_once(sim, start, style, host):
    def slow(*request):
        """Every word takes half of the timeout. A reply that is not streamed says nothing until the last."""
        delivery = sim.handle(*request)
        return replace(delivery, wait=10 * delivery.wait)

    sim.transport = Transport(slow)
    chat = start([note], f"{host}claude-opus-5", {"timeout": 0.002, "max_retries": 2}, max_tokens=30_000)
    sim.queue(Turn("A long reply, word by word.", Use("note"), delay=0.001), "Done.")
    reply = speak(chat, style, "Write.")
    assert (reply.text, reply.calls[0].result) == ("Done.", "Noted.")
    assert [it.body.get("stream") or it.path.endswith("stream") for it in sim.requests] == [True, True]
    assert reply.usage.output == sum(it.usage.output for it in sim.requests)


@pytest.mark.parametrize("failure", [Fail(after=4), Fail(after=4, clean=True), Fail(529, after=4)])
def test_a_long_reply_that_breaks_off_is_an_error(sim, start, failure):
    sim.queue(failure)
    with pytest.raises(ProviderUnavailable):
        start(max_tokens=30_000).send("Write.")


def test_sonnet_5_5_can_stop_thinking(sim, start):
    start(model="anthropic:claude-sonnet-5-5", effort="none").send("Hello.")
    assert sim.requests[0].body["thinking"] == {"type": "between_tools"}
    assert kinds(sim.requests[0].response) == ["text"]


@pytest.mark.parametrize("style", STYLES)
def test_haiku_5_5_hears_an_instruction_that_follows_a_tool_result(sim, start, style):
    def look(context: Context) -> str:
        """Look around."""
        chat.instruct("Answer in French.")
        return "Nothing here."

    chat = start([look], HAIKU)
    sim.queue(Use("look"), "Rien.")
    speak(chat, style, "Look.")
    assert sim.requests[-1].view.instructions == ("Answer in French.",)
    Conversation.from_json(chat.to_json(), [look], route=sim.route(HAIKU)).send("Again.")
    assert extends(sim.requests[2], sim.requests[1])


def test_a_tool_change_alone_needs_no_text_before_it_on_haiku_5_5(sim, start):
    def look(context: Context) -> str:
        """Look around."""
        context.tools.add(Tool("more", "Does more.", {"type": "object"}))
        return "Nothing here."

    sim.queue(Use("look"))
    start([look], HAIKU).send("Look.")
    assert [kinds(it) for it in sim.requests[-1].body["messages"][-2:]] == [["tool_result"], ["tool_addition"]]
