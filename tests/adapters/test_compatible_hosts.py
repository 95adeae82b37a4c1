"""Recorded traffic of OpenAI-compatible hosts, read and sent back through a conversation."""

import json
from collections import Counter
from typing import NamedTuple

import pytest

from tests.adapters.recorded import Exchange, Player, exchanges
from tests.support.shared import SHARED, needs_shared
from toolshift import Conversation, ProviderError, Reply, Route, Usage

pytestmark = needs_shared


class Played(NamedTuple):
    exchange: Exchange
    outcome: Reply | ProviderError
    streamed: dict
    thinking: str = ""
    sent_back: dict | None = None


def play(player, exchange):
    player.exchange = exchange
    model = "openai-chat:any" if exchange.api == "chat" else "openai:any"
    chat = Conversation(Route(model, base_url="http://localhost:1/v1", transport=player, max_retries=0), max_steps=1)
    try:
        events = list(chat.stream("Go.")) if exchange.streamed else []
        reply = events[-1].reply if events else chat.send("Go.")
    except ProviderError as error:
        return Played(exchange, error, {})
    streamed = {kind: "".join(it.text for it in events if it.type == kind) for kind in ("text", "thinking")}
    history = chat.preview("Go on.").body.get("messages", [])
    sent_back = next((message for message in history if message["role"] == "assistant"), None)
    return Played(exchange, reply, streamed, chat.messages[-1].thinking, sent_back)


@pytest.fixture(scope="module")
def played():
    player = Player()
    return {it.name: play(player, it) for it in exchanges(SHARED / "recordings-compatible") if it.api}


@pytest.fixture(scope="module")
def replies(played):
    """The replies, less those that Groq took back with an error."""
    whole = (it for it in played.values() if "tool_use_failed" not in str(it.exchange.response["body"]))
    return [it for it in whole if isinstance(it.outcome, Reply)]


def pieces(exchange):
    """A Chat response's message, or the deltas of its stream."""
    if exchange.streamed:
        return [choice["delta"] for event in exchange.events() for choice in event.get("choices", [])]
    return [choice["message"] for choice in exchange.response["body"].get("choices", [])]


def test_every_recording_has_a_fitting_outcome(played):
    outcomes = Counter(getattr(it.outcome, "stop", type(it.outcome).__name__) for it in played.values())
    # A reply with calls stops at max_steps, which is 1 here.
    stops = {"end": 168, "max_steps": 131, "max_tokens": 44, "refusal": 5, "empty": 1}
    assert outcomes == {
        **stops,
        "RequestRejected": 9,
        "AuthenticationFailed": 3,
        "ContextOverflow": 3,
        "RateLimited": 3,
    }


def test_no_text_is_lost(replies):
    for it in (it for it in replies if it.exchange.api == "chat"):
        contents = [piece.get("content") or piece.get("refusal") or "" for piece in pieces(it.exchange)]
        texts = (text if isinstance(text, str) else "".join(part.get("text", "") for part in text) for text in contents)
        assert it.outcome.text == "".join(texts), it.exchange.name


def test_a_stream_shows_the_text_and_thinking_that_the_reply_holds(replies):
    for it in (it for it in replies if it.exchange.streamed):
        assert it.streamed == {"text": it.outcome.text, "thinking": it.thinking}, it.exchange.name


def test_mistrals_thinking_goes_back_as_mistral_accepted_it(played, replies):
    streamed = played["mistral/rubyllm-mistral-hybrid-reasoning-streams-thinking-separately-from-content#0"]
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": streamed.thinking}]}
    assert streamed.thinking.startswith("The user is asking for")
    assert streamed.sent_back["content"] == [thinking, {"type": "text", "text": "144"}]
    (plain,) = (it for it in replies if it.exchange.name.startswith("mistral") and it.thinking and it.exchange.later)
    assert plain.sent_back in plain.exchange.later[0].request["messages"]


def test_streamed_reasoning_details_go_back_as_one_block_with_its_signature(replies):
    signed = 0
    for it in (it for it in replies if it.exchange.streamed and it.exchange.api == "chat" and it.sent_back):
        if fragments := [block for piece in pieces(it.exchange) for block in piece.get("reasoning_details") or []]:
            (block,) = it.sent_back["reasoning_details"]
            for name in ("text", "signature", "data"):
                assert block.get(name, "") == "".join(fragment.get(name, "") for fragment in fragments)
            signed += bool(block.get("signature"))
    assert signed == 3


def test_labels_that_only_a_stream_has_are_not_sent_back(replies):
    labelled = [it for it in replies if it.sent_back and any("channel" in piece for piece in pieces(it.exchange))]
    assert labelled
    assert not any("channel" in it.sent_back for it in labelled)


def test_a_call_that_openrouter_cut_off_ends_at_the_token_limit(played):
    cut = [it for name, it in played.items() if name.startswith("openrouter/rig-tool-truncation") and it.outcome.calls]
    stops = {it.outcome.stop for it in cut if "length" in json.dumps(it.exchange.response["body"])}
    assert stops == {"max_tokens"}


def test_every_hosts_cache_reads_count_once(played):
    mistral = played["mistral/pai-multimodal-tool-return-matrix-tool-return-content-binary-audio-mistral#0"]
    assert (mistral.outcome.usage.input, mistral.outcome.usage.cache_read) == (32, 32)
    gemini = played["openrouter/pai-openrouter-cache-instructions-gemini-real-api#0"].outcome.usage
    assert gemini == Usage(input=7, cache_write=2_161, output=gemini.output)
    assert played["groq/pai-groq-model-web-search-tool-stream#0"].outcome.usage.prompt > 0
