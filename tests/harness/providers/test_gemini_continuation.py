"""A reply that Gemini 4 gives in several requests is one reply, and every request of it is billed."""

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.gateway import apps
from tests.support.rig import STYLES, SYSTEM, speak
from toolshift import Conversation, ProviderUnavailable, Route
from toolshift.testing import Fail, Simulator, Turn, Use
from toolshift_adapters.failures import Failure
from toolshift_adapters.transcript.values import Usage
from toolshift_adapters.wire import Request

MODELS = ["gemini:gemini-4-hydrogen", "gemini-generate:gemini-4-hydrogen", "vertex:gemini-4-hydrogen"]
both_apis = pytest.mark.parametrize("model", MODELS[:2])
STORY = " ".join(f"word{number}" for number in range(100))


@pytest.fixture
def sim():
    return Simulator(output_per_request=100)


def billed(exchange):
    return Usage(exchange.usage.input, exchange.usage.cache_read, output=exchange.usage.output)


@both_apis
def test_thinking_past_the_real_limit_still_ends_in_a_reply(model):
    sim = Simulator()
    sim.queue(Turn("Forty-two.", thinking="hmm " * 70_000))
    reply = Conversation(sim.route(model), max_tokens=200_000).send("Think hard.")
    assert (reply.text, reply.stop, len(sim.requests)) == ("Forty-two.", "end", 3)
    assert reply.usage.output > 70_000


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("model", MODELS)
def test_the_requests_of_a_long_reply_are_joined_and_each_is_billed(sim, start, model, style):
    ran = []

    def save(title: str) -> None:
        """Save the story."""
        ran.append(title)

    chat = start([save], model, system=SYSTEM)
    sim.queue(Turn(STORY, Use("save", {"title": "Words"}), thinking="hmm " * 150), STORY)
    reply = speak(chat, style, "Write.")
    assert (reply.text, reply.stop, ran) == (STORY, "end", ["Words"])
    assert [it.text for it in chat.messages if it.role == "assistant"] == [STORY, STORY]
    assert (len(reply.steps), len(sim.requests)) == (2, 6)
    assert reply.usage == sum(map(billed, sim.requests), Usage())
    assert reply.cost == sum(sim.route(model).cost(billed(it)) for it in sim.requests)
    assert reply.steps[-1].context == billed(sim.requests[-1])

    restored = Conversation.from_json(chat.to_json(), [save], route=sim.route(model), clock=sim.clock)
    assert restored.send("Thanks.").steps[0].cache_kept
    assert {it.status for it in sim.requests} == {200}


@settings(max_examples=20)
@given(st.sampled_from(MODELS[:2]), st.sampled_from(STYLES[:2]), st.integers(30, 150), st.integers(0, 60))
def test_the_text_is_whole_wherever_it_is_split(model, style, room, thoughts):
    sim = Simulator(output_per_request=room)
    sim.queue(Turn(STORY, thinking="hmm " * thoughts))
    reply = speak(Conversation(sim.route(model), max_tokens=10_000), style, "Write.")
    assert (reply.text, reply.usage.output) == (STORY, sum(it.usage.output for it in sim.requests))


@both_apis
@pytest.mark.parametrize("style", STYLES[:2])
@pytest.mark.parametrize(("max_tokens", "requests"), [(None, 8), (1_000_000, 32)])
def test_a_reply_that_never_ends_is_given_up(sim, start, model, style, max_tokens, requests):
    sim.queue(STORY * 20)
    reply = speak(start(model=model, max_tokens=max_tokens), style, "Write.")
    assert (reply.stop, len(sim.requests), reply.usage.output) == ("incomplete", requests, requests * 100)
    assert reply.text and (STORY * 20).startswith(reply.text)


@both_apis
@pytest.mark.parametrize("style", ["send", "asend"])
def test_what_was_paid_for_is_kept_when_a_later_request_fails(sim, start, model, style, caplog):
    sim.queue(STORY, Fail(503, "Busy."))
    reply = speak(start(model=model), style, "Write.")
    assert (reply.stop, reply.usage) == ("incomplete", billed(sim.requests[0]))
    assert reply.text and STORY.startswith(reply.text)
    assert "503" in caplog.text


@both_apis
def test_a_stream_that_fails_in_a_later_request_has_reported_the_earlier_ones(sim, start, model):
    chat = start(model=model)
    sim.queue(STORY, Fail(503))
    with pytest.raises(ProviderUnavailable):
        list(chat.stream("Write."))

    route = sim.route(model)
    accumulator = route.wire.accumulator()
    sim.queue(STORY, Fail(503))
    with pytest.raises(Failure):
        for event in route.connection.stream(Request(route.name, sim.requests[0].body, {})):
            accumulator.add(event)
    assert accumulator.usage_so_far() == billed(sim.requests[2])


@pytest.mark.parametrize("style", ["plain", "async stream"])
@pytest.mark.parametrize("App", [apps.Messages, apps.Interactions, apps.Generate])
@pytest.mark.parametrize("model", MODELS[:2])
def test_a_route_of_the_shim_gives_its_caller_one_reply(sim, App, style, model):
    app = App(sim, style, to=sim.route(model))
    sim.queue([STORY, Use("read", {"path": "a"})], STORY)
    assert (app.say("Write."), app.ran) == (STORY, ["read"])
    assert app.say("Thanks.") == "OK."
    assert [it.status for it in sim.requests] == [200] * 5


@pytest.mark.parametrize(
    ("App", "style"), [(apps.Interactions, "plain"), (apps.Generate, "plain"), (apps.Generate, "stream")]
)
def test_the_callers_own_sdk_continues_through_the_shim(sim, App, style):
    app = App(sim, style, model="gemini-4-hydrogen")
    sim.queue(Use("read", {"path": "a"}), "Read.")
    app.say("Read it.")
    app.tools["lint"] = "path"
    sim.queue([STORY, Use("lint", {"path": "a"})], STORY)
    assert (app.say("Write."), app.ran) == (STORY, ["read", "lint"])
    assert {it.status for it in sim.requests} == {200}


def test_a_stored_interaction_is_continued_by_its_id(sim):

    route = sim.route(MODELS[0])
    sim.queue(STORY)
    response = route.connection.send(Request(route.name, {"input": "Write."}, {}))
    assert "".join(getattr(part, "text", "") for part in route.wire.read(response).parts) == STORY
    first, second = sim.requests
    assert second.body["previous_interaction_id"] == first.response["id"] and "input" not in second.body


UNFINISHED = {
    MODELS[0]: {
        "status": "requires_continuation",
        "continuation_token": "same",
        "steps": [{"type": "model_output", "content": [{"type": "text", "text": "Once"}]}],
    },
    MODELS[1]: {
        "candidates": [
            {"finishReason": "CONTINUATION", "continuationToken": "same", "content": {"parts": [{"text": "Once"}]}}
        ]
    },
}


@both_apis
@pytest.mark.parametrize("later", ["the same token", [], {}, {"candidates": 7, "status": "failed"}], ids=str)
def test_a_continuation_that_leads_nowhere_ends_the_reply(model, later):
    bodies = [UNFINISHED[model], UNFINISHED[model] if isinstance(later, str) else later]
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=bodies.pop(0)))
    reply = Conversation(Route(model, api_key="dummy", transport=transport)).send("Write.")
    assert (reply.stop, reply.text[:4], bodies) == ("incomplete", "Once", [])
