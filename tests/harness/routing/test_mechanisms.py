"""A route never announces a tool by a mechanism that its API cannot send."""

import json

import pytest

from tests.support.routes import WIRES
from toolshift import ConfigError, Conversation, Route, Tool
from toolshift.testing import Simulator
from toolshift_capabilities import known_models

MESSAGES, RESPONSES, CHAT, INTERACTIONS, GENERATE = WIRES


@pytest.mark.parametrize(
    ("model", "fact", "value"),
    [
        (CHAT, "tool_references", True),
        ("litellm:moonshot/kimi-k3", "inline_tools", True),
        (CHAT, "provider_tools", ["web_search"]),
        ("litellm:anthropic/claude-opus-5", "native_removal", True),
        (MESSAGES, "mask", "declared"),
        (RESPONSES, "native_removal", True),
        (RESPONSES, "tool_references", True),
        (INTERACTIONS, "hosted_mcp", True),
        (GENERATE, "system_messages", True),
        (GENERATE, "hosted_search", True),
    ],
)
def test_a_mechanism_that_the_api_cannot_send_is_refused(model, fact, value):
    with pytest.raises(ConfigError, match=f"Cannot use {fact} .* Take it out of the route's overrides"):
        Route(model, overrides={fact: value})


def test_the_registry_claims_no_such_mechanism():
    assert [Route(f"{provider}:{name}").name for provider, name in known_models()] == [it[1] for it in known_models()]


def test_a_conversation_that_was_saved_with_one_opens_and_sends_its_tools():
    late = Tool("late", "Comes late.", {"type": "object", "properties": {}}, lambda: "")
    chat = Conversation(Simulator().route(CHAT, overrides={"tool_references": False, "native_removal": False}))
    chat.send("Hello.")
    saved = json.dumps(json.loads(chat.to_json())).replace('"tool_references": false', '"tool_references": true')
    restored = Conversation.from_json(saved)
    restored.tools.add(late)
    assert "Comes late." in str(restored.preview("Go.").body)
