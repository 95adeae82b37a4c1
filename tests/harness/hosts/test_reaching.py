"""Addresses, keys and prices of the named hosts and of those that a user adds, also through the gateway."""

import json
from decimal import Decimal

import httpx2
import openai
import pytest

from tests.support.rig import SYSTEM
from toolshift import ConfigError, Conversation, MissingKey, Route, Usage, shim, shim_http
from toolshift.testing import Simulator, Use

MILLION = Usage(input=1_000_000)
ADDED = """\
[hosts.acme]
base_url = "https://llm.acme.example/v1/"
key_variable = "ACME_API_KEY"
max_tools = 20

["acme:*"]
input_mtok = 1
output_mtok = 2

["acme:large"]
input_mtok = 3.5
output_mtok = 9
cache_read_mtok = 0.35
"""


@pytest.fixture
def overrides(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLSHIFT_HOME", str(tmp_path))
    return lambda text: (tmp_path / "overrides.toml").write_text(text, "utf-8")


def sent(model, **options):
    """The HTTP request that a route makes."""
    sim, requests = Simulator(lax=True), []

    def handle(request):
        requests.append(request)
        return sim.transport.handle_request(request)

    Conversation(Route(model, transport=httpx2.MockTransport(handle), **options)).send("Hi.")
    return requests[-1]


@pytest.mark.parametrize(
    ("model", "base_url", "url", "key"),
    [
        ("deepseek:m", None, "https://api.deepseek.com/chat/completions", "deepseek-key"),
        (
            "openai-chat:m",
            "https://api.deepseek.com/v1",
            "https://api.deepseek.com/v1/chat/completions",
            "deepseek-key",
        ),
        ("openai:m", "https://api.deepseek.com", "https://api.deepseek.com/responses", "deepseek-key"),
        (
            "anthropic:m",
            "https://api.deepseek.com/anthropic",
            "https://api.deepseek.com/anthropic/v1/messages",
            "deepseek-key",
        ),
        ("deepseek:m", "https://api.deepseek.com.example", "https://api.deepseek.com.example/chat/completions", None),
        ("deepseek:m", "https://api.x.ai/v1", "https://api.x.ai/v1/chat/completions", None),
        ("openai-chat:m", "https://api.x.ai/v1", "https://api.x.ai/v1/chat/completions", None),
        ("vllm:m", None, "http://localhost:8000/v1/chat/completions", "vllm-key"),
        ("vllm:m", "http://gpu.example:8000", "http://gpu.example:8000/v1/chat/completions", None),
        ("openai-chat:m", "http://localhost:8000/v1", "http://localhost:8000/v1/chat/completions", None),
        ("ollama:m", None, "http://localhost:11434/v1/chat/completions", None),
        ("acme:m", None, "https://llm.acme.example/v1/chat/completions", "acme-key"),
        ("openai-chat:m", "https://llm.acme.example/v1", "https://llm.acme.example/v1/chat/completions", "acme-key"),
        ("acme:m", "https://llm.acme.example/other", "https://llm.acme.example/other/chat/completions", None),
    ],
)
def test_a_key_from_the_environment_goes_only_to_its_own_host(model, base_url, url, key, monkeypatch, overrides):
    overrides(ADDED)
    for name in ("deepseek", "vllm", "acme", "openai", "anthropic"):
        monkeypatch.setenv(f"{name.upper()}_API_KEY", f"{name}-key")
    request = sent(model, base_url=base_url)
    given = request.headers.get("x-api-key") or request.headers["authorization"].removeprefix("Bearer ")
    assert (str(request.url), given) == (url, key or "no-key-given")


def test_what_the_sdks_variables_hold_goes_to_another_host_only_if_they_name_it(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "x-token: private")
    monkeypatch.setenv("DEEPSEEK_API_KEY", "deepseek-key")
    for request in (sent("deepseek:m"), sent("anthropic:m", base_url="https://api.deepseek.com/anthropic")):
        assert not any("private" in value for value in request.headers.values())
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.deepseek.com")
    headers = sent("openai-chat:m").headers
    assert (headers["authorization"], headers["x-token"]) == ("Bearer private", "private")


def test_a_missing_key_is_named():
    with pytest.raises(MissingKey, match="Set MISTRAL_API_KEY"):
        sent("mistral:m")


@pytest.mark.parametrize(
    ("model", "base_url"),
    [
        ("openrouter:anthropic/claude-opus-5.5", None),
        ("openrouter:z-ai/glm-4.6", None),
        ("deepseek:deepseek-v4-pro", None),
        ("anthropic:deepseek-flash", "https://api.deepseek.com/anthropic"),
        ("moonshot:kimi-k3", None),
        ("openai:grok-4.3", "https://api.x.ai/v1"),
        ("mistral:mistral-small-latest", "https://proxy.example.com"),
        ("groq:openai/gpt-oss-120b", None),
        ("cerebras:gpt-oss-120b", None),
        ("zai:glm-5.2", None),
        ("fireworks:accounts/fireworks/models/qwen3p7-plus", None),
        ("together:zai-org/GLM-5.3", None),
        ("litellm:openrouter/z-ai/glm-4.6", None),
        ("openai-chat:sonar", "https://api.perplexity.ai"),
    ],
)
def test_a_request_has_a_price_before_it_is_sent(model, base_url):
    assert Route(model, base_url=base_url).cost(MILLION) > 0


def test_a_model_is_priced_by_its_host_and_never_by_another():
    prices = [Route(f"{host}:openai/gpt-oss-120b").cost(MILLION) for host in ("groq", "openrouter", "vllm")]
    assert prices[0] != prices[1] and prices[2] is None
    assert Route("ollama:gpt-4o").cost(MILLION) is None


def test_the_override_file_adds_a_host_with_facts_and_prices(overrides):
    overrides(ADDED + '["anthropic:claude-opus-5"]\ninput_mtok = 4\noutput_mtok = 20\n')
    small, large = Route("acme:small"), Route("openai-chat:large", base_url="https://llm.acme.example/v1")
    assert small.capabilities.profile.max_tools == large.capabilities.profile.max_tools == 20
    assert small.capabilities.profile.alternating_roles
    usage = Usage(input=1_000_000, cache_read=1_000_000, output=1_000_000)
    assert (small.cost(usage), large.cost(usage)) == (4, Decimal("12.85"))
    assert Route("anthropic:claude-opus-5").cost(MILLION) == 4
    assert Conversation(Simulator().route("acme:small"), max_cost=1).send("Hi.").cost > 0


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("hosts.acme]", "hosts.groq]", "line 1: There is already a host named 'groq'"),
        ('base_url = "https://', 'base_url = "', "line 1: The base URL is not a web address"),
        ("https://", "https://me:sk-secret@", "line 1: A host's base_url cannot hold credentials"),
        ("base_url", "url", "line 1: A host needs"),
        ('"ACME_API_KEY"', '"sk-secret"', "line 1: key_variable must name an environment variable"),
        ("max_tools = 20", 'api = "gemini"', "line 1: A host's api must be one of"),
        ("max_tools", "max_tool", "line 4: There is no capability fact named 'max_tool'"),
        ("3.5", '"$3.50"', "line 11: input_mtok must be US dollars"),
        ("3.5", "nan", "line 11: input_mtok must be US dollars"),
        ("cache_read_mtok", "cached_mtok", "line 13: There is no rate named"),
        ("output_mtok = 9", "", "line 11: A price needs both"),
    ],
)
def test_a_mistake_in_an_added_host_or_price_is_located(overrides, old, new, said):
    overrides(ADDED.replace(old, new))
    with pytest.raises(ConfigError, match=said) as raised:
        Route("acme:large")
    assert "sk-secret" not in str(raised.value)


def function(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {}}}}


def run_a_clients_loop(sim, client, model, **fields):
    """The client's history starts with another model's call, and its tools grow inside the loop."""
    call = {"id": "toolu_01A", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": SYSTEM},
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "toolu_01A", "content": "Read."},
    ]
    for names in (["read"], ["read", "lint"], ["read", "lint"]):
        sim.queue(Use(names[-1]))
        reply = client.chat.completions.create(model=model, messages=messages, tools=map(function, names), **fields)
        (made,) = (message := reply.choices[0].message).tool_calls
        assert made.function.name == names[-1]
        messages += [message.to_dict(), {"role": "tool", "tool_call_id": made.id, "content": "Done."}]
        del messages[-2]["refusal"]
    assert [it.error for it in sim.requests] == [None] * 3
    assert all(it.usage.cache_read > 5_000 for it in sim.requests[1:])


@pytest.mark.parametrize(
    "model",
    [
        "openrouter:anthropic/claude-opus-5.5",
        "mistral:mistral-medium-latest",
        "deepseek:deepseek-v4-pro",
        "moonshot:kimi-k3",
    ],
)
@pytest.mark.parametrize("way", ["at its address", "routed to it"])
def test_a_shimmed_client_keeps_its_prefix_on_a_named_host(model, way):
    sim = Simulator()
    route = sim.route(model)
    address = route.base_url if way == "at its address" else None
    client = openai.OpenAI(base_url=address, api_key="dummy", http_client=httpx2.Client(transport=sim.transport))
    client = shim(client) if address else shim(client, to=route)
    run_a_clients_loop(sim, client, route.name, max_completion_tokens=500, store=False)
    assert {it.platform for it in sim.requests} == {route.provider}
    assert ("call_tool" in json.dumps(sim.requests[-1].body)) == (route.name != "kimi-k3")


def test_a_shimmed_clients_own_affinity_key_is_kept():
    sim = Simulator()
    http = httpx2.Client(transport=sim.transport)
    client = shim(openai.OpenAI(base_url="https://api.x.ai/v1", api_key="dummy", http_client=http))
    run_a_clients_loop(sim, client, "grok-4.3", extra_headers={"X-Grok-Conv-Id": "theirs"})
    assert {it.headers["x-grok-conv-id"] for it in sim.requests} == {"theirs"}


@pytest.mark.parametrize("model", ["mistral:mistral-small-latest", "groq:openai/gpt-oss-120b", "cerebras:gpt-oss-120b"])
def test_the_empty_fields_of_openais_sdk_do_not_reach_a_host_that_refuses_them(model):
    sim, history = Simulator(), [{"role": "user", "content": "Hello."}]
    client = shim(openai.OpenAI(api_key="dummy"), to=sim.route(model))
    for _ in range(3):
        message = client.chat.completions.create(model="gpt-5.2", messages=history).choices[0].message
        history += [message.model_dump() | {"annotations": []}, {"role": "user", "content": "Go on."}]
    assert [it.status for it in sim.requests] == [200] * 3


def test_hints_that_a_host_refuses_are_left_out_and_listed():
    sim, hints = Simulator(), {"seed": 7, "service_tier": "auto", "verbosity": "low"}
    http = shim_http(to=sim.route("mistral:mistral-small-latest"))
    body = {"model": "gpt-5.2", "messages": [{"role": "user", "content": "Hello."}], **hints}
    same = http.post("https://api.openai.com/v1/chat/completions", json=body)
    body = {"contents": [{"role": "user", "parts": [{"text": "Hello."}]}], "generationConfig": {"seed": 7}}
    other = http.post("https://generativelanguage.googleapis.com/v1beta/models/any:generateContent", json=body)
    assert [it.status for it in sim.requests] == [200, 200]
    assert [it.headers["toolshift-ignored"] for it in (same, other)] == [", ".join(hints), "generationConfig.seed"]
