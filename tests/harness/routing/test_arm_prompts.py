"""An arm of a `Split` with a system prompt of its own."""

import anthropic
import pytest

from tests.support.rig import extends
from toolshift import ConfigError, Conversation, Fallback, Split, Store, shim

OPUS = "anthropic:claude-opus-5"


@pytest.fixture
def split(sim):
    return Split("tone", {"plain": (sim.route(OPUS), 1), "warm": (sim.route(OPUS), 1, "Be warm.")})


def key_for(split, arm):
    return next(key for key in map(str, range(99)) if split.route(key).name == arm)


def system_sent(sim):
    return sim.requests[-1].body["system"][0]["text"]


@pytest.mark.parametrize(("arm", "prompt"), [("plain", "Be brief."), ("warm", "Be warm.")])
@pytest.mark.parametrize("form", [lambda it, key: it, Split.route, lambda it, key: Fallback([it.route(key), OPUS])])
def test_an_arms_prompt_is_sent_and_outlasts_reopening(sim, split, tmp_path, arm, prompt, form):
    key = key_for(split, arm)
    with Store(tmp_path / "chats.db") as store:
        assert store.create(key, form(split, key), system="Be brief.").send("Hello.").arm == arm
        for route in (form(split, key), sim.route(OPUS)):
            store.open(key, route=route, system="Be brief.").send("More.")
        assert [it.text for it in store.open(key).messages if it.role == "system"] == [prompt]
    assert system_sent(sim) == prompt and all(map(extends, sim.requests[1:], sim.requests))


def test_the_prompts_are_saved_with_the_split():
    chat = Conversation(Split("tone", {"warm": (OPUS, 1, "Be warm.")}), system="Be brief.")
    later = Conversation.from_json(chat.to_json(), system="Be briefer.")
    assert later.preview("Hello.").body["system"][0]["text"] == "Be warm."


def test_moving_to_an_arm_without_a_prompt_brings_back_the_conversations_own(sim, split):
    chat = Conversation(split.route(key_for(split, "warm")), system="Be brief.")
    chat.send("Hello.")
    chat.switch(split.route(key_for(split, "plain")))
    chat.send("More.")
    assert "Be brief." in sim.requests[-1].view.instructions[-1]


def test_a_fresh_child_keeps_its_own_prompt(sim, split):
    chat = Conversation(split.route(key_for(split, "warm")))
    chat.child(fresh=True, system="You summarise.").send("Hello.")
    assert system_sent(sim) == "You summarise."


def test_a_prompt_that_could_not_be_applied_is_refused(split):
    with pytest.raises(ConfigError, match="routing function"):
        Conversation(lambda turn: split).send("Hello.")
    with pytest.raises(ConfigError, match="client writes"):
        shim(anthropic.Anthropic(), to=Fallback([split]))
    with pytest.raises(ConfigError, match="weight, system"):
        Split("tone", {"warm": (OPUS, 1, 2)})
