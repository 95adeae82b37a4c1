"""Streams as servers really send them."""

import pytest

from tests.support.routes import WIRES
from toolshift import Conversation, ProviderUnavailable, Usage
from toolshift.testing import Fail, Simulator, Turn, Use
from toolshift_adapters.api import wire_for


def fold(api, events):
    wire = wire_for(api)
    accumulator = wire.accumulator()
    for event in events:
        accumulator.add(event)
    return wire.read(accumulator.finish())


def fragment(arguments, name=None, call_id=None, index=0):
    call = {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}
    return {"choices": [{"delta": {"tool_calls": [call]}}]}


CHAT_END = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}


@pytest.mark.parametrize(
    "fragments",
    [
        [fragment('{"n":1}', "f", "a"), fragment('{"n":2}', "f", "b")],
        [fragment('{"n":1}', "f"), fragment('{"n":2}', "f")],
        [fragment('{"n":1}', "f", "same"), fragment('{"n":2}', "f", "same")],
        [fragment("", "f"), fragment('{"n":1}'), fragment("", "f"), fragment('{"n":2}')],
        [fragment('{"n":', "f", "a"), fragment("1}", "f", "a"), fragment("", "f", "a"), fragment('{"n":2}', "f", "b")],
        [fragment('{"n":', "f", "a"), fragment('{"n":', "f", "b", 1), fragment("1}"), fragment("2}", index=1)],
    ],
)
def test_two_calls_stay_two_whatever_their_index(fragments):
    answer = fold("chat", [*fragments, CHAT_END])
    assert [(call.name, call.arguments) for call in answer.parts] == [("f", {"n": 1}), ("f", {"n": 2})]


def test_claudes_counts_are_running_totals():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 1_000, "output_tokens": 1}
    events = [
        {"type": "message_start", "message": {"content": [], "usage": usage}},
        {"type": "message_delta", "delta": {}, "usage": {**usage, "input_tokens": None, "output_tokens": 9}},
        {"type": "message_stop"},
    ]
    assert fold("messages", events).usage == Usage(input=5, cache_read=1_000, output=9)


def test_cached_tokens_are_not_counted_twice():
    expected = Usage(input=100, cache_read=1_900)
    chat = {"prompt_tokens": 2_000, "prompt_tokens_details": {"cached_tokens": 1_900}}
    assert fold("chat", [CHAT_END, {"choices": [], "usage": chat}]).usage == expected
    gemini = {"promptTokenCount": 2_000, "cachedContentTokenCount": 1_900}
    assert fold("generate", [{"candidates": [{"finishReason": "STOP"}], "usageMetadata": gemini}] * 2).usage == expected


@pytest.mark.parametrize("model", WIRES)
def test_a_call_that_is_cut_off_never_runs(model):
    ran = []

    def write(text: str) -> None:
        """Write."""
        ran.append(text)

    sim, use = Simulator(), Use("write", {"text": "a long text " * 40})
    chat = Conversation(sim.route(model), [write])
    sim.queue(Turn(use, stop="max_tokens"))
    assert list(chat.stream("Write."))[-1].reply.stop == "max_tokens"
    sim.queue(Fail(after=1 if "generate" in model else 4, clean=True, turn=["Writing it all down now.", use]))
    with pytest.raises(ProviderUnavailable):
        list(chat.stream("Again."))
    assert (chat.send("Never mind.").stop, ran) == ("end", [])
