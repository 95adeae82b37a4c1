"""Names that mean another model, or another price, from one host to the next."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from toolshift import Conversation
from toolshift.testing import Simulator
from toolshift_capabilities import cost, resolve


@pytest.mark.parametrize("provider", ["gemini", "gemini-generate"])
@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("gemini-flash-latest", "gemini-3.8-flash"),
        ("gemini-flash-lite-latest", "gemini-3.5-flash-lite"),
        ("gemini-pro-latest", "gemini-3.1-pro-preview"),
        ("gemini-3.1-pro-preview-customtools", "gemini-3.1-pro-preview"),
        ("gemini-3-flash-preview", "gemini-3-flash-preview"),
    ],
)
def test_the_sdks_gemini_names_are_known(provider, name, model):
    found = resolve(provider, name)
    assert (found.model, found.profile.cache) == (model, "implicit")
    assert Conversation(Simulator().route(f"{provider}:{name}"), effort="none").send("Hello.").cost > 0


@pytest.mark.parametrize(
    ("provider", "name", "expected"),
    [
        ("vertex", "gemini-2.5-pro", "0.01125"),
        ("vertex", "publishers/google/models/gemini-2.5-pro", "0.01125"),
        ("litellm", "vertex_ai/gemini-2.5-pro", "0.01125"),
        ("gemini", "gemini-2.5-pro", "0.009"),
    ],
)
def test_a_retired_model_keeps_its_own_price_where_it_is_still_served(provider, name, expected):
    assert cost(provider, name, input=1000, output=1000, at=datetime(2027, 1, 2, tzinfo=UTC)) == Decimal(expected)


@pytest.mark.parametrize("model", ["claude-fable-5", "claude-fable-5-1", "claude-fable-5-2"])
def test_bedrock_has_no_structured_output_for_fable(model):
    assert resolve("anthropic", model).profile.structured_output
    assert not resolve("bedrock", f"us.anthropic.{model}").profile.structured_output
