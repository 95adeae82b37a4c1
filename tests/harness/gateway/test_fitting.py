"""A client's token limit and thinking are fitted to the route, on its own API as on another, in any host's dialect."""

import json

import pytest

from tests.harness.gateway.raw import CHAT, GENERATE, INTERACTIONS, MESSAGES, RESPONSES, tool, user
from tests.harness.gateway.rerouting import MODELS, Rerouted
from tests.support.shared import SHARED, needs_shared
from toolshift.gateway.incoming import target_of
from toolshift.testing import Fail, Simulator
from toolshift_adapters.paths import at

HAIKU, PLAIN = "anthropic:claude-haiku-4-5", "openai:gpt-4.1"
FUNCTION = {"name": "read", "description": "Reads.", "parameters": {"type": "object", "properties": {}}}
ADAPTIVE = {"max_tokens": 8_000, "thinking": {"type": "adaptive"}}

DEMANDS = [
    (MESSAGES, {"max_tokens": 200_000, "thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}),
    (MESSAGES, {"max_tokens": 128_000, "thinking": {"type": "enabled", "budget_tokens": 100_000}}),
    (MESSAGES, {"max_tokens": 100, "thinking": {"type": "adaptive"}, "tools": [tool("read")]}),
    (MESSAGES, {"thinking": {"type": "disabled"}, "temperature": 0.5}),
    (RESPONSES, {"reasoning": {"effort": "max", "summary": "auto"}, "text": {"verbosity": "low"}}),
    (RESPONSES, {"reasoning": {"effort": "minimal"}, "include": ["reasoning.encrypted_content"]}),
    (CHAT, {"max_tokens": 200_000, "reasoning_effort": "minimal", "verbosity": "low"}),
    (CHAT, {"thinking": {"type": "enabled"}, "tools": [{"function": FUNCTION}]}),
    (INTERACTIONS, {"generation_config": {"max_output_tokens": 200_000, "thinking_level": "xhigh"}}),
    (GENERATE, {"generationConfig": {"maxOutputTokens": 200_000, "thinkingConfig": {"thinkingLevel": "MINIMAL"}}}),
]
ROUTES = [
    *MODELS.values(),
    HAIKU,
    "anthropic:claude-sonnet-4-6",
    "anthropic:claude-opus-5-6",
    PLAIN,
    "openai-chat:gpt-4.1",
    "openai-chat:gpt-5.4",
]


@pytest.mark.parametrize("to", ROUTES)
def test_a_route_answers_whatever_a_client_asks_of_its_own_model(to):
    client = Rerouted(to)
    for url, fields in DEMANDS:
        client.answered(url, fields if url == GENERATE else fields | {"model": "the-clients-own"})
    assert len(client.sim.requests) == len(DEMANDS)


@pytest.mark.parametrize(
    ("url", "fields", "to", "path", "value", "ignored"),
    [
        (MESSAGES, {"max_tokens": 128_000}, HAIKU, "max_tokens", 64_000, []),
        (MESSAGES, ADAPTIVE, HAIKU, "thinking", {"type": "enabled", "budget_tokens": 4_000}, []),
        (MESSAGES, ADAPTIVE, "anthropic:claude-opus-4-8", "thinking", {"type": "adaptive"}, []),
        (MESSAGES, ADAPTIVE, "openai:gpt-5.2", "reasoning.effort", "medium", []),
        (MESSAGES, ADAPTIVE, PLAIN, "reasoning", None, ["thinking"]),
        (MESSAGES, ADAPTIVE | {"max_tokens": 1_000}, HAIKU, "thinking.type", "disabled", ["thinking"]),
        (
            MESSAGES,
            ADAPTIVE | {"tools": [tool("a")], "tool_choice": {"type": "any"}},
            HAIKU,
            "thinking.type",
            "disabled",
            ["thinking"],
        ),
        (
            MESSAGES,
            {"thinking": {"type": "disabled"}},
            "anthropic:claude-opus-5-6",
            "output_config.effort",
            "low",
            ["thinking"],
        ),
        (RESPONSES, {"reasoning": {"effort": "medium"}}, PLAIN, "reasoning", None, ["reasoning", "reasoning.effort"]),
        (
            RESPONSES,
            {"reasoning": {"effort": "max", "summary": "detailed"}},
            "openai:gpt-5.1",
            "reasoning",
            {"effort": "high", "summary": "detailed"},
            [],
        ),
        (CHAT, {"max_tokens": 500}, "openai-chat:gpt-5.4", "max_completion_tokens", 500, []),
        (CHAT, {"thinking": {"type": "enabled"}}, "deepseek:deepseek-flash", "thinking", {"type": "enabled"}, []),
        (CHAT, {"enable_thinking": False}, "deepseek:deepseek-flash", "thinking", {"type": "disabled"}, []),
        (CHAT, {"provider": {"order": ["a"]}}, "openrouter:openai/gpt-5.2", "provider", {"order": ["a"]}, []),
        (CHAT, {"provider": {"order": ["a"]}}, MODELS["chat"], "provider", None, ["provider.order"]),
        (
            CHAT,
            {"parallel_tool_calls": False, "tools": [{"function": FUNCTION}]},
            MODELS["generate"],
            "toolConfig",
            None,
            ["parallel_tool_calls"],
        ),
    ],
)
def test_the_route_gets_the_nearest_that_it_takes(url, fields, to, path, value, ignored):
    client = Rerouted(to)
    assert client.answered(url, fields) == ignored
    assert at(client.sent, path) == value


@pytest.mark.parametrize(
    ("to", "path"), [(MODELS["responses"], "reasoning.effort"), (MODELS["chat"], "reasoning_effort")]
)
@pytest.mark.parametrize(
    ("fields", "effort"),
    [
        ({"thinking": {"type": "disabled"}}, "none"),
        ({"enable_thinking": False}, "none"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "none"),
        ({"venice_parameters": {"disable_thinking": True}}, "none"),
        ({"reasoning": {"enabled": False}}, "none"),
        ({"reasoning": {"effort": "high", "exclude": True}}, "high"),
        ({"reasoning": {"max_tokens": 2_000}, "include_reasoning": True}, "low"),
        ({"reasoning_effort": "high", "reasoning_format": "parsed"}, "high"),
    ],
)
def test_each_dialect_of_thinking_is_read(fields, effort, to, path):
    client = Rerouted(to)
    assert client.answered(CHAT, fields) == []
    assert at(client.sent, path) == effort


@pytest.mark.parametrize(("hidden", "is_shown"), [({}, True), ({"reasoning_format": "hidden"}, False)])
def test_thoughts_are_shown_unless_the_client_hides_them(hidden, is_shown):
    reply = Rerouted(MODELS["generate"]).post(CHAT, {"reasoning_effort": "high", **hidden}).json()
    assert ("reasoning_content" in reply["choices"][0]["message"]) is is_shown


def test_mistrals_choice_documents_and_thinking_are_read():
    client = Rerouted(MODELS["messages"])
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    messages = [
        user([{"type": "document_url", "document_url": "https://a.example/b.pdf"}]),
        {"role": "assistant", "content": [thought, {"type": "text", "text": "Seen."}]},
        user("Read it."),
    ]
    client.answered(CHAT, {"messages": messages, "tools": [{"function": FUNCTION}], "tool_choice": "any"})
    assert client.sent["tool_choice"] == {"type": "any"}
    assert client.sent["messages"][0]["content"][0]["source"] == {"type": "url", "url": "https://a.example/b.pdf"}
    assert "Hmm." not in json.dumps(client.sent)


def test_a_rule_on_keeping_data_is_not_taken_for_a_hint():
    response = Rerouted(MODELS["messages"]).post(CHAT, {"provider": {"order": ["a"], "data_collection": "deny"}})
    assert response.status_code == 400
    assert "provider.data_collection" in response.text


@pytest.mark.parametrize("url", [MESSAGES, CHAT])
@pytest.mark.parametrize(("limit", "sent"), [(32_000, [None]), (4_090, [4_090, None]), (100, [100])])
def test_vllm_is_given_only_a_limit_that_it_has_room_for(url, limit, sent):
    client = Rerouted("vllm:qwen3", Simulator(max_model_len=4_096))
    client.answered(url, {"max_tokens": limit, "messages": [user("Hi. " * 100)]})
    assert [it.body.get("max_tokens") for it in client.sim.requests if "return_token_strs" not in it.body] == sent


@pytest.mark.parametrize(
    ("to", "complaint"),
    [
        ("deepseek:deepseek-flash", "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
        (MODELS["generate"], "It has a maxOutputTokens value of 99 but the supported range is from 1 to 65"),
    ],
)
def test_a_host_whose_limit_is_unknown_is_asked_again_without_one(to, complaint):
    client = Rerouted(to)
    client.sim.queue(Fail(400, complaint))
    client.answered(MESSAGES)
    assert ['okens": 99' in json.dumps(it.body) for it in client.sim.requests] == [True, False]


def test_a_limit_is_not_lifted_for_any_other_complaint_about_it():
    client = Rerouted(MODELS["chat"])
    client.sim.queue(Fail(400, "max_completion_tokens must be at least 16"))
    assert client.post(CHAT, {"max_tokens": 5}).status_code == 400
    assert len(client.sim.requests) == 1


@needs_shared
@pytest.mark.parametrize("to", [MODELS["messages"], MODELS["chat"]])
@pytest.mark.slow
def test_under_a_tenth_of_other_hosts_recorded_requests_are_refused(to):
    client, statuses = Rerouted(to), []
    for path in sorted((SHARED / "recordings-compatible").glob("*/*.json")):
        for request in (it["request"] for it in json.loads(path.read_text())["exchanges"]):
            if request["method"] == "POST" and target_of(request["url"]):
                statuses.append(client.http.post(request["url"], json=request["body"]).status_code)
    assert len(statuses) > 300
    assert sum(status != 200 for status in statuses) < len(statuses) / 10


def test_a_gemini_model_that_takes_only_a_budget_is_sent_no_level():
    client = Rerouted("gemini-generate:gemini-2.5-flash-lite")
    client.answered(GENERATE, {"generationConfig": {"thinkingConfig": {"thinkingLevel": "HIGH"}}})
    assert at(client.sent, "generationConfig.thinkingConfig.thinkingBudget") > 0
