"""What a request costs, by genai-prices and the few rates that it lacks."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from . import shipped
from .catalog import behind_gateway, identify
from .directory import host_at

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_MILLION = Decimal(1_000_000)


@dataclass(frozen=True, slots=True)
class _Listing:
    listed: "ModelInfo | None"
    ours: Mapping[str, Any]
    """Rates from our own data, under genai-prices' names. Each is used only if genai-prices lacks it."""
    as_of: datetime | None = None

    def prices(self, at: datetime | None) -> "ModelPrice | None":
        return self.listed.get_prices(self.as_of or at or datetime.now(UTC)) if self.listed else None

    def fees(self, uses: Mapping[str, int], at: datetime | None) -> Decimal:
        """`uses` has a count for each rate, which is the price of a thousand. A use with no known rate is free."""
        prices = self.prices(at)
        return Decimal(sum(count * (self.rate(prices, key, 0) or 0) for key, count in uses.items())) / 1_000

    def rate(self, prices: "ModelPrice | None", key: str, prompt: int) -> Decimal | None:
        """USD per million tokens. A context tier applies to the whole request once the prompt passes its start."""
        price = vars(prices).get(key) if prices is not None else None
        if price is None:
            return Decimal(self.ours[key]) if key in self.ours else None
        if isinstance(price, Decimal):
            return price
        return Decimal(next((tier.price for tier in reversed(price.tiers) if prompt > tier.start), price.base))


def cost(
    provider: str,
    model: str,
    *,
    input: int = 0,
    cache_read: int = 0,
    cache_write: int = 0,
    cache_write_long: int = 0,
    output: int = 0,
    web_searches: int = 0,
    file_searches: int = 0,
    containers: int = 0,
    at: datetime | None = None,
    base_url: str | None = None,
    rates: Mapping[str, Decimal] | None = None,
) -> Decimal | None:
    """The price in USD of one request at the standard tier, or None if the model has no price.

    The counts do not overlap, except that `cache_write_long` is the part of `cache_write` that was written with the
    long lifetime. `at` picks among dated prices, and is now by default. `rates` take the place of the list price of
    tokens. The last three counts are uses of the provider's own tools, which add their fees.
    """
    listing = _Listing(None, rates) if rates else _listing(provider, model, base_url)
    prices = listing.prices(at)
    prompt = input + cache_read + cache_write
    plain = listing.rate(prices, "input_mtok", prompt)
    if plain is None:
        return None

    def charge(tokens: int, key: str, otherwise: Decimal) -> Decimal:
        rate = listing.rate(prices, key, prompt) if tokens else None
        return tokens * (otherwise if rate is None else rate)

    long = min(cache_write_long, cache_write)
    write = charge(1, "cache_write_mtok", plain)
    long_write = plain * listing.ours["long_write_times_input"] if "long_write_times_input" in listing.ours else write
    total = (
        input * plain
        + charge(cache_read, "cache_read_mtok", plain)
        + (cache_write - long) * write
        + charge(long, "cache_write_1h_mtok", long_write)
        + charge(output, "output_mtok", Decimal(0))
    )
    uses = {
        "web_searches_kcount": web_searches,
        "storage_searches_kcount": file_searches,
        "containers_kcount": containers,
    }
    fees = _listing(provider, model, base_url).fees(uses, at) if any(uses.values()) else 0
    return Decimal(total / _MILLION) + fees


@lru_cache(maxsize=1024)
def _listing(provider: str, name: str, base_url: str | None) -> _Listing:
    where, name = behind_gateway(host_at(provider, base_url), name)
    name = next((listed for pattern, listed in where.priced_as.items() if re.fullmatch(pattern, name)), name)
    model = identify(where, name)
    ours = {key: value for claim in model.claims("prices") for key, value in claim.values.items()} if model else {}
    # genai-prices knows many hosts by their address alone.
    address = base_url if where.imitated and not where.is_official(base_url) else where.base_url
    if address and (listed := _find(where.vendor if where.base_url else None, name, address)):
        # A reseller has rates of its own, but a longer lifetime multiplies them as it does the vendor's.
        return _Listing(listed, {key: ours[key] for key in ours.keys() & {"long_write_times_input"}})
    listed = None
    if where.price_list and not (model and model.id == name):
        listed = _find(where.price_list, name.rpartition("/")[2])
    if model is None:
        if not (listed or where.base_url):
            listed = _find(where.vendor, name.rpartition("/")[2] if where.spelling else name)
        return _Listing(listed, _rates_of_vendor(where.vendor), where.priced_as_of.get(listed.id) if listed else None)
    return _Listing(listed or _find(model.vendor, model.id), ours)


def _rates_of_vendor(vendor: str | None) -> dict[str, Any]:
    """Our rates that hold for all of a vendor's models, such as the fees for its tools."""
    claims = shipped.claims(vendor, "prices") if vendor and vendor in shipped.vendors() else ()
    return {key: value for claim in claims if not claim.subjects for key, value in claim.values.items()}


def _find(price_list: str | None, name: str, address: str | None = None) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(name, None, price_list or None, address)[1]
    except LookupError:
        return None
