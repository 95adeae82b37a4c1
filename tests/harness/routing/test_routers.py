from collections import Counter

import pytest

from tests.support.rig import SYSTEM, Rig
from toolshift import (
    AuthenticationFailed,
    ConfigError,
    Conversation,
    Fallback,
    ProviderUnavailable,
    RequestRejected,
    Split,
    Tool,
)
from toolshift.testing import Fail, Use

OPUS, SONNET, GPT = "anthropic:claude-opus-5", "anthropic:claude-sonnet-5", "openai:gpt-5.6-sol"
KEYS = [f"user-{number}" for number in range(5_000)]


def arms(**weights):
    split = Split("models", {arm: (OPUS, weight) for arm, weight in weights.items()})
    return [split.route(key).name for key in KEYS]


def test_a_split_follows_its_weights_and_is_the_same_everywhere():
    assigned = arms(a=90, b=10)
    assert Counter(assigned)["b"] == pytest.approx(500, abs=65)
    assert assigned == arms(b=1, a=9)
    # Pinned: a new hash would move every user of every running experiment.
    assert [at for at, arm in enumerate(assigned[:60]) if arm == "b"] == [0, 12, 20, 23, 25, 38]


def test_changing_a_weight_moves_only_the_keys_that_must_move():
    moves = Counter(pair for pair in zip(arms(a=2, b=1, c=1), arms(a=2, b=2, c=1), strict=True) if pair[0] != pair[1])
    assert {to for _, to in moves} == {"b"}
    assert moves.total() / len(KEYS) == pytest.approx(2 / 5 - 1 / 4, abs=0.02)


@pytest.mark.parametrize("weight", [0, -1, float("nan"), float("inf"), "10"])
def test_a_weight_must_be_above_zero(weight):
    with pytest.raises(ConfigError, match="above 0"):
        Split("models", {"a": (OPUS, weight)})


def test_a_key_that_differs_between_processes_is_refused():
    with pytest.raises(ConfigError, match="string or a number"):
        Split("models", {"a": (OPUS, 1)}).route(object())


def test_a_conversation_keeps_its_arm_through_saving_and_new_weights(sim):
    def split(a, b):
        return Split("models", {"a": (sim.route(OPUS), a), "b": (sim.route(GPT), b)})

    chat = Conversation(split(1e9, 1))
    assert chat.send("Hello.").arm == "a"
    reply = Conversation.from_json(chat.to_json(), route=split(1, 1e9)).send("Again.")
    assert (reply.arm, reply.steps[0].route) == ("a", OPUS)


def test_the_key_is_not_saved_and_an_arm_restores_by_itself():
    chat = Conversation(Split("models", {"a": (Fallback([SONNET, GPT]), 1)}).route("ada@example.com"))
    assert "ada@" not in chat.to_json()
    assert Conversation.from_json(chat.to_json()).preview("Hi.").route == SONNET


@pytest.mark.parametrize("fail", [Fail(429), Fail(529), Fail(500), Fail()], ids=str)
def test_a_fallback_takes_over_in_mid_loop_and_stays_while_its_cache_is_warm(fail):
    with Rig(OPUS, on_cache_break="allow") as rig:
        rig.chat.switch(Fallback([rig.route, rig.sim.route(GPT)]))
        rig.sim.queue(Use("read", {"v1": "x"}), fail, "Done.")
        steps = rig.send("Go.").steps
        assert [(step.route, step.failed_routes) for step in steps] == [(OPUS, ()), (GPT, (OPUS,))]
        rig.sim.advance(1_000)
        assert [(step.route, step.is_fallback) for step in rig.send("More.").steps] == [(GPT, True)]
        rig.sim.advance(3_000)
        assert rig.send("Later.").steps[0].route == OPUS
        assert rig.ran == [("read", 1)]
        rig.check()


@pytest.mark.parametrize(("status", "error"), [(400, RequestRejected), (401, AuthenticationFailed)])
def test_a_fallback_does_not_hide_the_callers_mistake(sim, status, error):
    sim.queue(Fail(status))
    with pytest.raises(error):
        Conversation(Fallback([sim.route(OPUS), sim.route(GPT)])).send("Go.")
    assert len(sim.requests) == 1


def test_when_every_route_fails_the_last_error_is_raised(sim):
    sim.queue(Fail(429), Fail(503))
    with pytest.raises(ProviderUnavailable, match=GPT):
        Conversation(Fallback([sim.route(OPUS), sim.route(GPT)])).send("Go.")


def test_a_stream_that_dies_restarts_cleanly_on_the_fallback(sim):
    sim.queue(Fail(after=8), "A whole answer.")
    events = list(Conversation(Fallback([sim.route(SONNET), sim.route(GPT)]), effort="none").stream("Go."))
    at = [event.type for event in events].index("restart")
    assert "".join(event.text for event in events[:at]).startswith("This reply")
    assert "".join(event.text for event in events[at:]) == "A whole answer."
    assert "This reply" not in str(sim.requests[-1].body)


def test_a_fallback_from_an_arm_still_counts_for_that_arm(sim):
    split = Split("models", {"new": (sim.route(OPUS), 1)})
    sim.queue(Fail(503))
    reply = Conversation(Fallback([split.route("ada"), lambda turn: sim.route(GPT)])).send("Go.")
    assert (reply.arm, reply.steps[0].route) == ("new", GPT)


def test_a_function_moves_a_conversation_to_native_removal_when_it_needs_one(sim):
    sonnet, opus = sim.route(SONNET), sim.route(OPUS)

    def route(turn):
        removes = any(change.kind == "remove" for change in turn.preview(sonnet).changes)
        return opus if removes or turn.last_route == OPUS else sonnet

    chat = Conversation(route, [Tool("a", "", {}), Tool("b", "", {})], system=SYSTEM, on_cache_break="allow")
    used = [chat.send("One.").steps[0].route]
    priced = chat.preview("Two.", route=opus)
    chat.tools.remove("a")
    used += [chat.send(text).steps[0].route for text in ("Two.", "Three.")]
    assert used == [SONNET, OPUS, OPUS]
    assert priced.reasons[0].cause == "model_switch"
    assert float(priced.cost) == pytest.approx(float(chat.steps[1].cost), rel=0.15)
