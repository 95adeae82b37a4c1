"""Every recorded response, read and sent back through a conversation. docs/internals/evidence.md holds the figures."""

from collections import Counter
from typing import NamedTuple

import pytest

from tests.adapters.recorded import Exchange, Oracle, Player, Reading, exchanges
from tests.adapters.replays import model_turn, normalised, sent_back
from tests.support.shared import needs_shared
from toolshift import (
    AuthenticationFailed,
    ContextOverflow,
    Conversation,
    ProviderError,
    RateLimited,
    RequestRejected,
    Route,
)

pytestmark = needs_shared

MODELS = {
    "messages": "anthropic:claude-opus-5",
    "responses": "openai:gpt-5.4",
    "chat": "openai-chat:gpt-5.2",
    "generate": "gemini-generate:gemini-3.8-flash",
}
FOLDERS = {"anthropic": "messages", "openai-responses": "responses", "openai-chat": "chat", "gemini": "generate"}

# The recorded client changed the provider's content before it sent it back. We send it as it came.
NANO = "openai-responses/rubyllm-function-calling-openai-gpt-5-nano"
CHANGED_BY_THE_CLIENT = {
    "dropped search blocks": [
        "anthropic/pai-defer-loading-tools-discovered#0",
        "anthropic/rubyllm-tool-search-promotes-deferred-tool#0",
        "openai-responses/pai-openai-native-tool-search-round-trip#0",
    ],
    "renamed a search call's `paths` to `queries`": [
        "anthropic/pai-live-tool-search-handoff-openai-to-anthropic#0",
        "openai-responses/pai-openai-hosted-tool-search-stateless-continuation#0",
        "openai-responses/pai-openai-native-tool-search-with-deferred-capability#0",
        "openai-responses/pai-openai-native-tool-search-with-deferred-capability-gpt-5-6-sol#0",
    ],
    "added a `namespace` to a call": [
        "openai-responses/pai-openai-native-tool-search-with-deferred-capability#2",
        "openai-responses/pai-openai-native-tool-search-with-deferred-capability-gpt-5-6-sol#2",
    ],
    "dropped a hosted tool's results": [
        "openai-responses/pai-openai-responses-model-mcp-server-tool#0",
        "openai-responses/pai-openai-responses-model-web-search-tool-stream#0",
    ],
    "dropped a reasoning item's id": [
        f"{NANO}-can-use-parallel-tool-calls#0",
        *(f"{NANO}-can-use-tools-with-multi-turn-streaming#{index}" for index in range(3)),
        "openai-responses/rubyllm-tool-choice-and-calls-control-openai-gpt-5-nano-respects-choice-required-for#0",
    ],
    "copied a signature to a second call": [
        "gemini/rubyllm-function-calling-vertexai-gemini-2-5-flash-can-handle-multiple-tool-calls-in-a#0"
    ],
}
OVERFLOWS = {
    "anthropic": "prompt is too long",
    "gemini": "The input token count",
    "openai-chat": "This model's maximum context length",
    "openai-responses": "Your input exceeds the context window",
}


class Played(NamedTuple):
    exchange: Exchange
    ours: Reading
    theirs: Reading
    replayed: list


@pytest.fixture(scope="module")
def player():
    return Player()


def open_chat(player, exchange):
    player.exchange = exchange
    model = MODELS[exchange.api or FOLDERS[exchange.name.partition("/")[0]]]
    return Conversation(Route(model, api_key="dummy", transport=player, max_retries=0), max_steps=1)


@pytest.fixture(scope="module")
def played(player):
    oracle, results = Oracle(player), []
    for exchange in exchanges():
        if exchange.api and exchange.response["status"] == 200:
            chat = open_chat(player, exchange)
            reply = list(chat.stream("Go."))[-1].reply if exchange.streamed else chat.send("Go.")
            usage, calls = reply.usage, [(call.name, call.arguments) for call in reply.calls]
            ours = Reading(reply.text, calls, usage.prompt, usage.cache_read, usage.cache_write, usage.output)
            following = chat.preview() if reply.stop == "max_steps" else chat.preview("Go on.")
            theirs = getattr(oracle, exchange.api)(exchange.streamed)
            results.append(Played(exchange, ours, theirs, model_turn(exchange.api, following.body, 1)))
    return results


def test_every_recording_is_read():
    assert (len({exchange.name.partition("#")[0] for exchange in exchanges()}), len(exchanges())) == (235, 471)


@pytest.mark.slow
def test_every_response_decodes_as_the_providers_sdk_reads_it(played):
    assert {it.exchange.name: it.ours for it in played} == {it.exchange.name: it.theirs for it in played}
    assert Counter(it.exchange.api for it in played) == {"messages": 149, "responses": 133, "chat": 53, "generate": 72}
    assert sum(it.exchange.streamed for it in played) == 63


def test_a_response_goes_back_as_the_provider_accepted_it(played):
    pairs = [(it, accepted) for it in played if (accepted := sent_back(it.exchange))]
    differing = {it.exchange.name for it, accepted in pairs if normalised(it.replayed) != normalised(accepted)}
    assert differing == {name for names in CHANGED_BY_THE_CLIENT.values() for name in names}
    assert Counter(it.exchange.api for it, _ in pairs) == {"messages": 57, "responses": 55, "chat": 15, "generate": 27}


def test_where_the_client_changed_a_response_we_send_it_as_it_came(played):
    changed = {name for names in CHANGED_BY_THE_CLIENT.values() for name in names}
    for exchange, _, _, replayed in (it for it in played if it.exchange.name in changed):
        body = exchange.response["body"]
        if exchange.streamed:
            came = [event["item"] for event in exchange.events() if event["type"] == "response.output_item.done"]
        elif exchange.api == "generate":
            came = [body["candidates"][0]["content"]]
        else:
            came = body.get("output") or [{"content": body["content"]}]
        assert normalised(replayed) == normalised(came), exchange.name


def test_every_recorded_error_has_its_type(player):
    kinds = Counter()
    for exchange in (it for it in exchanges() if it.response["status"] != 200):
        status, message = exchange.response["status"], exchange.error_message()
        expected = {401: AuthenticationFailed, 403: AuthenticationFailed, 429: RateLimited}.get(status, RequestRejected)
        if message.startswith(OVERFLOWS[exchange.name.partition("/")[0]]):
            expected = ContextOverflow
        elif message.startswith("API key not valid"):
            expected = AuthenticationFailed
        elif message.startswith("CachedContent not found"):
            expected = RequestRejected
        with pytest.raises(ProviderError) as raised:
            open_chat(player, exchange).send("Go.")
        assert (type(raised.value), raised.value.status) == (expected, status), exchange.name
        assert raised.value.detail == message.strip()
        kinds[expected] += 1
    assert kinds == {RequestRejected: 34, AuthenticationFailed: 6, ContextOverflow: 4, RateLimited: 3}
