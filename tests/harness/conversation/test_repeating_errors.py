"""A server error that one input causes is a rejection, and a real outage costs no words and no attachments."""

import json
import random

import httpx2
import pytest

from tests.harness.conversation.test_attachments import link, picture
from tests.support.rig import STYLES, speak
from tests.support.routes import WIRES
from toolshift import Conversation, Fallback, ProviderUnavailable, RequestRejected, Route, Tool, ToolshiftWarning
from toolshift.testing import Fail, Simulator, Use

pytestmark = pytest.mark.filterwarnings("ignore::toolshift.ToolshiftWarning")

LLAMA = "llamacpp:granite"


def last_body(sim):
    return json.dumps(sim.requests[-1].body)


def fails_for(sim, text, status=500, **more):
    sim.script = lambda view: Fail(status, "Something odd happened.", **more) if text in last_body(sim) else "Fine."


def test_an_image_that_llamacpp_cannot_fetch_does_not_fail_the_next_message(sim, start):
    chat = start(None, LLAMA)
    with pytest.raises(RequestRejected, match="Check the image"):
        chat.send(["Look.", link(0)])
    assert chat.send("Never mind.").stop == "end"


def test_an_image_from_a_tool_that_llamacpp_cannot_fetch_is_left_out(sim, start):
    sim.queue(Use("shot"), "I cannot see it.")
    assert start([Tool("shot", "", {}, lambda: link(0))], LLAMA).send("Look.").text == "I cannot see it."


@pytest.mark.parametrize(
    ("model", "style", "status"),
    [*((model, "send", 500) for model in WIRES), *((LLAMA, style, 502) for style in STYLES), (LLAMA, "send", 503)],
)
def test_words_that_the_server_always_fails_on_leave_at_the_next_message(sim, start, model, style, status):
    chat = start(None, model)
    fails_for(sim, "Poison.", status)
    with pytest.raises(ProviderUnavailable):
        speak(chat, style, "Poison.")
    with pytest.warns(ToolshiftWarning, match="rejects"):
        assert speak(chat, style, "Something else.").text == "Fine."
    assert [message.text for message in chat.messages] == ["Something else.", "Fine."]


def test_an_attachment_that_the_server_always_fails_on_is_left_out_at_the_next_try(sim, start):
    chat = start([Tool("shots", "", {}, lambda: [picture(1), picture(2)])], LLAMA)
    fails_for(sim, picture(2).data)
    sim.queue(Use("shots"))
    with pytest.raises(ProviderUnavailable):
        chat.send("Look.")
    assert chat.send().text == "Fine."
    assert picture(1).data in last_body(sim)


@pytest.mark.parametrize("said", ["Overloaded", "The request timed out.", "No capacity. Try again later."])
def test_a_server_that_says_it_is_busy_is_believed(sim, start, said):
    chat = start(None, LLAMA)
    sim.script = lambda view: Fail(500, said)
    for words in ("One.", "Two.", "Three."):
        with pytest.raises(ProviderUnavailable):
            chat.send(words)
    assert len(sim.requests) == 3


def test_a_stream_that_fails_halfway_is_not_sent_again(sim, start):
    chat = start(None, "gemini-generate:gemini-3.8-flash")
    fails_for(sim, "One.", after=2)
    for words in ("One.", "Two."):
        with pytest.raises(ProviderUnavailable):
            speak(chat, "stream", words)
    assert len(sim.requests) == 2


def test_a_fallback_is_not_kept_waiting(sim):
    chat = Conversation(Fallback([sim.route(LLAMA), sim.route("ollama:qwen3")]), on_cache_break="allow")
    sim.queue(Fail(500), Fail(500), Fail(500))
    with pytest.raises(ProviderUnavailable):
        chat.send("One.")
    chat.send("Two.")
    assert [it.platform for it in sim.requests] == ["llamacpp", "ollama"] * 2


@pytest.mark.parametrize("seed", range(12))
def test_an_outage_drops_nothing_however_it_comes_and_goes(seed):
    sim, chance = Simulator(), random.Random(seed)
    share = [1, 0.8, 0.5][seed % 3]

    def handle(request):
        if chance.random() < share:
            return httpx2.Response(500, json={"error": {"message": "Internal error"}})
        return sim.transport.handle_request(request)

    chat = Conversation(Route(WIRES[2], api_key="dummy", transport=httpx2.MockTransport(handle), max_retries=0))
    for number in range(7):
        share = share if number < 6 else 0
        try:
            chat.send([f"Message {number}.", picture(number)])
        except ProviderUnavailable:
            continue
    assert all(f"Message {number}." in last_body(sim) and picture(number).data in last_body(sim) for number in range(7))


@pytest.mark.parametrize("model", WIRES)
def test_the_requests_that_test_for_an_outage_are_counted(sim, start, model):
    chat = start(None, model)
    fails_for(sim, "Poison.")
    with pytest.raises(ProviderUnavailable):
        chat.send("Poison.")
    reply = chat.send("Something else.")
    checks = [request for request in sim.requests if '"Hi."' in json.dumps(request.body)]
    assert [step.purpose for step in reply.steps] == [*["check"] * len(checks), "turn"]
    assert reply.cost == chat.cost > sum(step.cost for step in reply.steps if step.purpose == "turn")
