"""The shipped data gives each route the mechanisms that it really has, and no others."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolshift_capabilities import ConfigError, Profile, host, hosts, known_models, resolve

PROXY = "http://localhost:8080/v1"
CHANGES = ("inline_tools", "tool_references", "native_removal", "redefine", "search_results", "mask", "system_messages")
BY_REFERENCE = {"tool_references": True, "native_removal": True, "search_results": True, "system_messages": True}
INLINE = {**BY_REFERENCE, "inline_tools": True, "redefine": "any"}
MASKED = {"mask": "declared", "system_messages": True}
CLAUDE_WITH_CHANGES = [
    f"claude-{name}"
    for name in (
        *("opus-5-6", "sonnet-5-6", "fable-5-2", "mythos-5-2", "haiku-5-5", "sonnet-5-5", "opus-5-5"),
        *("fable-5-1", "mythos-5-1", "fable-5", "mythos-5", "opus-5", "opus-4-8"),
    )
]


def mechanisms(profile):
    return {name: getattr(profile, name) for name in CHANGES if getattr(profile, name) != getattr(Profile(), name)}


def expected_mechanisms(provider, model):
    match provider:
        case "anthropic" | "foundry" if model in CLAUDE_WITH_CHANGES:
            return INLINE
        case "bedrock" | "vertex-anthropic" if model in CLAUDE_WITH_CHANGES:
            return BY_REFERENCE
        case "anthropic" | "foundry" | "bedrock" | "vertex-anthropic":
            return {"search_results": True}
        case "openai" if model.startswith(("gpt-6", "gpt-5.6")):
            return {"inline_tools": True, "redefine": "inline", "mask": "any", "system_messages": True}
        case "openai":
            return {**MASKED, "inline_tools": True}
        case "openai-chat" | "azure":
            return MASKED
        case "gemini" if model in ("gemini-helium", "gemini-4-hydrogen", "gemini-4-neon"):
            return {"inline_tools": True, "native_removal": True, "system_messages": True}
    return {}


@pytest.mark.parametrize("provider", [where.name for where in hosts() if not where.base_url])
def test_every_model_has_the_mechanisms_of_its_route(provider):
    models = [model for where, model in known_models() if where == provider]
    assert len(models) >= 10
    for model in models:
        found = resolve(provider, model)
        assert (found.model, found.known) == (model, True)
        assert mechanisms(found.profile) == expected_mechanisms(provider, model), model
        assert resolve(provider, model, base_url=PROXY, transparent=True) == found


def test_no_mechanism_is_assumed_behind_a_proxy():
    for provider, model in known_models():
        found = resolve(provider, model, base_url=PROXY)
        assert (found.model, found.known, mechanisms(found.profile)) == (model, False, {})
        assert not found.profile.hosted_search and not found.profile.hosted_mcp
        assert found.profile.cache == ("markers" if model.startswith("claude") else "unknown")


def test_a_models_restrictions_hold_behind_a_proxy():
    restrictions = ("bound_thinking", "forced_choice", "tools", "max_output", "thinking", "efforts", "cache_min")
    for provider, model in known_models():
        direct, proxied = resolve(provider, model).profile, resolve(provider, model, base_url=PROXY).profile
        for name in restrictions:
            assert getattr(proxied, name) == getattr(direct, name), (provider, model, name)


@pytest.mark.parametrize("where", hosts(), ids=lambda where: where.name)
def test_an_unknown_model_gets_plain_function_calling(where):
    found = resolve(where.name, "something-new")
    assert (found.model, found.known) == (None, False)
    assert mechanisms(found.profile) == ({"system_messages": True} if where.vendor == "openai" else {})
    assert found.profile.cache_ttls == (("5m", "1h") if where.api == "messages" else ())


def test_a_compatible_server_gets_the_fields_that_all_of_them_take():
    cautious = Profile(alternating_roles=True, dispatch=False, schema_with_tools="no_calls")
    assert resolve("openai-chat", "granite", base_url=PROXY).profile == cautious


@pytest.mark.parametrize(
    ("route", "facts"),
    [
        ("anthropic:claude-opus-5-6", {"bound_thinking": True, "forced_choice": False, "cache_min": 512}),
        ("anthropic:claude-haiku-5-5", {"bound_thinking": True, "forced_choice": True}),
        ("anthropic:claude-opus-5", {"bound_thinking": False, "thinking": "adaptive", "max_output": 128_000}),
        ("anthropic:claude-haiku-4-5", {"thinking": "manual", "drops_old_thinking": True, "cache_min": 4096}),
        ("openai:gpt-6.2-sol", {"tools": "yes", "cache_ttls": ("30m", "12h")}),
        ("openai:gpt-5.4-nano", {"hosted_search": False, "cache": "intervals", "call_namespaces": True}),
        ("openai-chat:gpt-6.2-sol", {"tools": "no", "cache_ttls": ("30m",), "max_tools": 128}),
        ("openai-chat:gpt-5.6-sol", {"tools": "without_reasoning", "reasons_by_default": True}),
        ("openai-chat:gpt-5.4", {"tools": "without_reasoning", "reasons_by_default": False}),
        ("openai-chat:gpt-4o", {"tools": "yes", "thinking": "no", "max_tokens_field": "max_completion_tokens"}),
        ("gemini:gemini-helium", {"changes_in_loop": False, "cache_tail": 2050, "dispatch_arguments": "string"}),
        ("vertex:gemini-4-argon", {"cache_min": 6144}),
        ("litellm:anthropic/claude-opus-5-5", {"cache": "markers", "bound_thinking": True}),
        ("litellm:gemini/gemini-3.8-flash", {"cache": "implicit", "dispatch_arguments": "string", "cache_ttls": ()}),
    ],
)
def test_facts_that_differ_between_neighbours(route, facts):
    profile = resolve(*route.split(":")).profile
    assert {name: getattr(profile, name) for name in facts} == facts


@pytest.mark.parametrize(
    ("route", "model"),
    [
        ("anthropic:claude-haiku-4-5-20251001", "claude-haiku-4-5"),
        ("anthropic:claude-sonnet-5-5", "claude-sonnet-5-5"),
        ("anthropic:claude-sonnet-5-9", None),
        ("anthropic:claude-opus-5-20990101", None),
        ("anthropic:us.anthropic.claude-opus-5", None),
        ("anthropic:gpt-5.6-sol", None),
        ("bedrock:anthropic.claude-opus-5-5", "claude-opus-5-5"),
        ("bedrock:global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("bedrock:us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5"),
        ("bedrock:arn:aws:bedrock:us-east-1::foundation-model/anthropic.claude-opus-5", "claude-opus-5"),
        (
            "bedrock:arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.anthropic.claude-opus-5",
            "claude-opus-5",
        ),
        ("bedrock:arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3", None),
        ("vertex-anthropic:claude-haiku-4-5@20251001", "claude-haiku-4-5"),
        ("vertex-anthropic:claude-opus-5@20990101", None),
        ("openai:gpt-5.6", "gpt-5.6-sol"),
        ("openai:gpt-4o-mini-2024-07-18", "gpt-4o-mini"),
        ("openai:gpt-5.5-ultra", None),
        ("gemini:models/gemini-helium", "gemini-helium"),
        ("gemini:gemini-3.7-flash", "gemini-3.8-flash"),
        ("vertex:gemini-3.7-flash", None),
        ("vertex:publishers/google/models/gemini-4-neon", "gemini-4-neon"),
        ("litellm:openai/responses/gpt-6.2-sol", "gpt-6.2-sol"),
        ("litellm:bedrock/us.anthropic.claude-opus-5", "claude-opus-5"),
        ("litellm:vertex_ai/claude-opus-4-5@20251101", "claude-opus-4-5"),
        ("litellm:vertex_ai/gemini-4-neon", "gemini-4-neon"),
        ("litellm:ollama/claude-opus-5", None),
    ],
)
def test_host_spellings_and_aliases_name_one_model(route, model):
    assert resolve(*route.split(":", 1)).model == model


@settings(max_examples=50)
@given(st.sampled_from(known_models()), st.text("xz_", min_size=1, max_size=4), st.sampled_from(["", "-", "."]))
def test_an_id_never_matches_by_prefix(route, suffix, joint):
    provider, model = route
    assert resolve(provider, model + joint + suffix).model is None


@pytest.mark.parametrize(
    ("provider", "url", "official"),
    [
        ("anthropic", None, True),
        ("anthropic", "https://API.Anthropic.com:443/", True),
        ("anthropic", "https://api.anthropic.com.example.com", False),
        ("anthropic", "https://api.anthropic.com@example.com", False),
        ("anthropic", "https://example.com/api.anthropic.com", False),
        ("anthropic", "http://[", False),
        ("openai", "https://eu.api.openai.com/v1", True),
        ("openai", "https://api.anthropic.com", False),
        ("azure", "https://mine.openai.azure.com/openai/v1/", True),
        ("azure", "https://mine.azure-api.net/", False),
        ("foundry", "https://mine.services.ai.azure.com/anthropic/", True),
        ("bedrock", "https://bedrock-runtime.us-gov-west-1.amazonaws.com", True),
        ("bedrock", "https://abc.execute-api.us-east-1.amazonaws.com", False),
        ("vertex", "https://us-east5-aiplatform.googleapis.com/", True),
        ("gemini", "https://generativelanguage.googleapis.com/", True),
        ("litellm", PROXY, False),
    ],
)
def test_only_the_providers_own_hostnames_are_official(provider, url, official):
    assert host(provider).is_official(url) is official


def test_a_mistyped_provider_gets_the_nearest():
    with pytest.raises(ConfigError, match=r"'antropic'\. Did you mean 'anthropic'\?"):
        resolve("antropic", "claude-opus-5")
