"""A model that may be too small for the dispatcher is never left to it by default."""

import pytest

from tests.live.obedient import obedient
from toolshift import Conversation, Route, Tool
from toolshift.probe import Probe
from toolshift.testing import Simulator, Use

SERVER = "http://localhost:1/v1"
LINT = Tool("lint", "Lints.", {"type": "object", "properties": {}}, lambda: "Clean.")


@pytest.mark.parametrize(
    ("model", "base_url"),
    [
        ("openai-chat:granite", SERVER),
        ("openai:granite", SERVER),
        ("anthropic:granite", SERVER),
        ("openai-chat:qwen3-4b-claude-opus-distill", SERVER),
        ("llamacpp:smollm3", None),
        ("vllm:openai/gpt-oss-20b", None),
        ("ollama:gpt-4o", None),
        ("groq:llama-3.1-8b-instant", None),
        ("openrouter:deepseek/deepseek-r1-distill-qwen-1.5b", None),
    ],
)
def test_a_late_tool_is_declared(model, base_url):
    sim = Simulator(lax=bool(base_url))
    route = sim.route(model, base_url=base_url) if base_url else sim.route(model)
    chat = Conversation(route, on_cache_break="allow")
    chat.send("Hello.")
    chat.tools.add(LINT)
    sim.queue(Use("lint"))

    assert chat.send("Lint it.").calls[0].status == "ok"
    assert [(tool.name, tool.via) for tool in sim.requests[-1].view.tools.values()] == [("lint", "declared")]


@pytest.mark.parametrize(
    ("model", "base_url"),
    [
        ("anthropic:claude-opus-5", SERVER),
        ("openai-chat:o9", None),
        ("azure:prod", "https://acme.openai.azure.com"),
        ("openrouter:~anthropic/claude-opus-latest", None),
        ("together:zai-org/GLM-5.3", None),
        ("litellm:deepseek/deepseek-chat", None),
    ],
)
def test_a_large_model_keeps_the_dispatcher(model, base_url):
    assert Route(model, base_url=base_url).capabilities.profile.dispatch


@pytest.mark.parametrize("errs_about", [None, "Lisbon", "Portugal"])
def test_a_probe_turns_dispatch_on_only_if_no_call_is_wrong(errs_about):
    asked = []

    def model(view):
        tool = view.find("get_weather")
        if tool and tool.via != "declared" and errs_about and errs_about in view.last_user_text:
            asked.append(view)
            if len(asked) == 3:
                return Use("get_time", {"city": "Lisbon"})
        return obedient(view)

    probe = Probe(Simulator(model, lax=True).route("openai-chat:granite", base_url=SERVER), padding=100)
    probe.mechanisms = probe.mechanisms[-1:]
    report = probe.run()
    report.save()

    assert report.facts == {"dispatch": errs_about is None}
    assert Route("openai-chat:granite", base_url=SERVER).capabilities.profile.dispatch is (errs_about is None)
