"""Which models a live run covers."""

import os

from toolshift import Route, Usage
from toolshift.cli.models.listing import ModelListing
from toolshift_capabilities import host, hosts, known_models
from toolshift_capabilities.catalog import behind_gateway

# These hosts use Google's default credentials, so naming a project is what turns them on.
PROJECT_VARIABLES = {"vertex": ("GOOGLE_CLOUD_PROJECT",), "vertex-anthropic": ("ANTHROPIC_VERTEX_PROJECT_ID",)}
# Bedrock wants these older models by a longer name than their id.
ON_BEDROCK = {
    "claude-opus-4-6": "claude-opus-4-6-v1",
    "claude-haiku-4-5": "claude-haiku-4-5-20251001-v1:0",
    "claude-opus-4-5": "claude-opus-4-5-20251101-v1:0",
    "claude-sonnet-4-5": "claude-sonnet-4-5-20250929-v1:0",
}


def chosen(setting):
    """`rows` is the cheapest model of each row of the route table. LiteLLM routes are tried only by name."""
    if setting not in ("rows", "all"):
        return [Route(name.strip()).model for name in setting.split(",")]
    listings = [ModelListing(*pair) for pair in known_models() if pair[0] != "litellm"]
    listings = [listing for listing in listings if listing.ways and price(listing) is not None]
    if setting == "rows":
        dearest_first = sorted(listings, key=price, reverse=True)
        cheapest = {(listing.provider, listing.ways): listing for listing in dearest_first}
        listings = [listing for listing in listings if listing in cheapest.values()]
    return [spelt(listing) for listing in listings]


def spelt(listing):
    if listing.provider != "bedrock":
        return str(listing)
    return f"bedrock:global.anthropic.{ON_BEDROCK.get(listing.name, listing.name)}"


def price(listing):
    return Route(str(listing)).cost(Usage(input=10_000))


def variables_of(model):
    provider, _, name = model.partition(":")
    where, _ = behind_gateway(host(provider), name)
    return PROJECT_VARIABLES.get(where.name, where.key_variables)


def has_key(model):
    return any(os.environ.get(name, "").strip() for name in variables_of(model))


def every_variable():
    return list(dict.fromkeys(name for it in hosts() for name in variables_of(f"{it.name}:")[:1]))
