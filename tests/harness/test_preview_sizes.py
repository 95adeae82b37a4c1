"""A preview gives one size for a request, and it goes by what the provider has counted so far."""

import pytest

from toolshift import Conversation, Tool, ToolSet
from toolshift.testing import Simulator


def test_the_headline_the_reason_and_the_candidate_agree():
    tools = ToolSet([Tool("read", "Reads.", {})], hidden=[Tool("write", "Writes.", {})])
    chat = Conversation(Simulator().route("anthropic:claude-opus-5"), tools)
    before = chat.send("Hello.").usage.prompt
    chat.tools.add("write")
    preview = chat.preview("Go on.")

    [taken] = (it for it in preview.candidates if it.baseline == preview.baseline)
    assert (preview.tokens, preview.cost) == (taken.tokens, taken.cost) and preview.tokens > before
    assert f"about {preview.tokens} tokens" in preview.reasons[0].what
    assert preview.tokens == pytest.approx(chat.send("Go on.").usage.prompt, rel=0.25)
