"""Costs agree with the providers' price lists of 2026-12-31."""

from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pytest

from toolshift_capabilities import cost, known_models

AT = datetime(2026, 12, 31, tzinfo=UTC)
KINDS = (["input"], ["cache_read"], ["cache_write"], ["cache_write", "cache_write_long"], ["output"])

# USD per million tokens: input, read, write, long write, output. With no write fee, a write costs plain input.
PRICE_LIST = {
    "claude-opus-5-6 claude-opus-5-5": "4 0.20 5 8 20",
    "claude-sonnet-5-6 claude-sonnet-5-5": "2 0.10 2.50 4 10",
    "claude-fable-5-2 claude-mythos-5-2": "8 0.20 10 16 40",
    "claude-haiku-5-5": "0.10 0.01 0.125 0.20 0.50",
    "claude-fable-5-1 claude-mythos-5-1": "10 0.25 12.50 20 50",
    "claude-fable-5 claude-mythos-5": "10 1 12.50 20 50",
    "claude-opus-5 claude-opus-4-8 claude-opus-4-7 claude-opus-4-6 claude-opus-4-5": "5 0.50 6.25 10 25",
    "claude-sonnet-5": "2 0.20 2.50 4 10",
    "claude-sonnet-4-6 claude-sonnet-4-5": "3 0.30 3.75 6 15",
    "claude-haiku-4-5": "1 0.10 1.25 2 5",
    "gpt-6.3-astra gpt-6.2-astra": "8 0.40 10 20 40",
    "gpt-6.2-sol gpt-6.1-sol": "2 0.10 2.50 5 10",
    "gpt-6.1-terra": "1 0.05 1.25 2.50 5",
    "gpt-6-astra": "10 1 12.50 25 50",
    "gpt-6-sol": "2 0.20 2.50 5 10",
    "gpt-6-luna": "0.10 0.01 0.125 0.25 0.50",
    "gpt-5.6-sol": "5 0.50 6.25 12.50 30",
    "gpt-5.6-terra": "2 0.20 2.50 5 12",
    "gpt-5.6-luna": "0.20 0.02 0.25 0.50 1.20",
    # The specialised and pro models are as genai-prices or LiteLLM's model map lists them.
    "gpt-6.3-astra-law gpt-6.2-astra-law gpt-6.3-astra-healthcare gpt-6.2-astra-healthcare": "8 0.40 10 20 40",
    "gpt-6.2-sol-healthcare": "2 0.10 2.50 5 10",
    "gpt-6.1-sol-healthcare": "2 0.10 2 5 10",
    "gpt-6.1-terra-healthcare": "1 0.05 1.25 2.50 5",
    "gpt-6-astra-healthcare": "10 1 10 25 50",
    "gpt-6-luna-healthcare": "0.10 0.01 0.125 0.25 0.50",
    "gpt-6-rosalind": "10 1 12.50 25 50",
    "gpt-6.2-cyber": "40 2 50 100 200",
    "gpt-6-cyber": "20 2 25 50 100",
    "gpt-5.6-cyber": "12.50 1.25 15.625 31.25 75",
    "gpt-daybreak-blue-latest": "5 0.50 6.25 6.25 30",
    "gpt-daybreak-red-latest": "12.50 1.25 15.625 15.625 75",
    "gpt-5.5-pro": "30 30 30 30 180",
    "gpt-5.2-pro": "21 21 21 21 168",
    "gpt-5.5": "5 0.50 5 5 30",
    "gpt-5.4": "2.50 0.25 2.50 2.50 15",
    "gpt-5.4-mini": "0.75 0.075 0.75 0.75 4.50",
    "gpt-5.4-nano": "0.20 0.02 0.20 0.20 1.25",
    "gpt-5.2 gpt-5.3-codex": "1.75 0.175 1.75 1.75 14",
    "gpt-5.1": "1.25 0.125 1.25 1.25 10",
    "gpt-4.1": "2 0.50 2 2 8",
    "gpt-4.1-mini": "0.40 0.10 0.40 0.40 1.60",
    "gpt-4o": "2.50 1.25 2.50 2.50 10",
    "gpt-4o-mini": "0.15 0.075 0.15 0.15 0.60",
    "gemini-helium gemini-4-hydrogen": "1.50 0.075 1.50 1.50 7.50",
    "gemini-4-neon": "3 0.15 3 3 15",
    "gemini-4-carbon gemini-4-argon": "4 0.20 4 4 20",
    "gemini-3.8-flash gemini-3.6-flash": "0.75 0.075 0.75 0.75 3.75",
    "gemini-3.5-flash-lite": "0.30 0.03 0.30 0.30 2.50",
    "gemini-3.1-pro-preview": "2 0.20 2 2 12",
    "gemini-3.1-flash-lite": "0.25 0.025 0.25 0.25 1.50",
    "gemini-3-flash-preview": "0.50 0.05 0.50 0.50 3",
}
RATES = {model: [*map(Decimal, rates.split())] for models, rates in PRICE_LIST.items() for model in models.split()}


def rates(provider, model, tokens=1000, at=AT):
    return [cost(provider, model, at=at, **dict.fromkeys(kind, tokens)) * 1_000_000 / tokens for kind in KINDS]


def test_every_model_costs_its_list_price_on_every_host():
    assert {model for _, model in known_models()} == set(RATES)
    wrong = {route: rates(*route) for route in known_models() if rates(*route) != RATES[route[1]]}
    assert not wrong


def test_a_long_write_is_part_of_the_write_and_not_added_to_it():
    counts = {"input": 100, "cache_read": 50_000, "cache_write": 3000, "cache_write_long": 1000, "output": 200}
    assert cost("anthropic", "claude-opus-5", **counts) == Decimal("0.053")


@pytest.mark.parametrize(
    ("provider", "model", "threshold", "above"),
    [
        ("anthropic", "claude-haiku-5-5", 100_000, "0.50 0.05 0.625 1 2.50"),
        ("openai", "gpt-6.2-sol", 272_000, "4 0.20 5 10 15"),
        ("gemini", "gemini-3.1-pro-preview", 200_000, "4 0.40 4 4 18"),
    ],
)
def test_a_long_prompt_moves_the_whole_request_to_the_next_tier(provider, model, threshold, above):
    *prompt_rates, output_rate = map(Decimal, above.split())
    assert rates(provider, model, threshold) == RATES[model]
    assert rates(provider, model, threshold + 1)[:4] == prompt_rates
    prompt = {"input": 1, "cache_read": threshold, "at": AT}
    assert cost(provider, model, output=1_000_000, **prompt) - cost(provider, model, **prompt) == output_rate


def test_prices_follow_the_date():
    doubled = [2 * rate for rate in RATES["gemini-3.8-flash"]]
    assert rates("gemini", "gemini-3.8-flash", at=datetime(2027, 1, 1, tzinfo=UTC)) == doubled


@pytest.mark.parametrize(
    ("provider", "model", "input_rate"),
    [
        ("bedrock", "us.anthropic.claude-opus-5", "5.5"),
        ("bedrock", "global.anthropic.claude-opus-5", "5"),
        ("litellm", "anthropic/claude-mythos-5", "10"),
        ("litellm", "groq/llama-3.3-70b-versatile", "0.59"),
        ("openai", "gpt-5-mini", "0.25"),
    ],
)
def test_host_spellings_and_models_outside_the_registry_are_priced(provider, model, input_rate):
    assert rates(provider, model)[0] == Decimal(input_rate)


@pytest.mark.parametrize(("provider", "model"), [("openai-chat", "granite"), ("litellm", "mine"), ("azure", "prod")])
def test_a_model_without_a_price_is_not_called_free(provider, model):
    assert cost(provider, model, input=1000) is None


def test_a_resellers_hour_long_write_of_claude_costs_twice_its_input():
    price = partial(cost, "openrouter", "anthropic/claude-opus-5.5", at=AT)
    assert price(cache_write=1_000, cache_write_long=1_000) == 2 * price(input=1_000) > price(cache_write=1_000)
