"""Where models are reached: the word before the colon of a model string."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from urllib.parse import urlsplit

from . import shipped
from .errors import ConfigError, nearest
from .profile import Api


@dataclass(frozen=True, slots=True, kw_only=True)
class Host:
    name: str
    api: Api
    vendor: str
    """Whose SDK speaks to it: "anthropic", "openai", "google" or "litellm"."""
    key_variables: tuple[str, ...] = ()
    """The environment variables that the SDK takes a key from, in its order."""
    base_url_variables: tuple[str, ...] = ()
    hostnames: tuple[str, ...] = field(default=(), repr=False)
    """Patterns for the provider's own hostnames."""
    spelling: str | None = field(default=None, repr=False)
    """A pattern for this host's model names. Its groups, joined by hyphens, give an id or an alias."""
    forwards: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False, hash=False)
    """For a gateway: the hosts behind each prefix of a model name."""
    price_list: str | None = field(default=None, repr=False)
    """The genai-prices provider that prices this host's own spellings, where they differ from the vendor's."""
    priced_as_of: Mapping[str, datetime] = field(default_factory=dict, repr=False, hash=False)
    """For a model whose later list prices do not hold on this host: a time at which they still did."""

    def is_official(self, base_url: str | None) -> bool:
        """Whether requests to `base_url` go straight to the provider. `None` is the SDK's default address."""
        if base_url is None:
            return True
        try:
            hostname = urlsplit(base_url).hostname or ""
        except ValueError:
            return False
        return any(re.fullmatch(pattern, hostname.removesuffix(".")) for pattern in self.hostnames)


@cache
def _by_name() -> dict[str, Host]:
    found = {}
    for name, table in shipped.read("hosts")["hosts"].items():
        values = table | {key: tuple(value) for key, value in table.items() if isinstance(value, list)}
        found[name] = Host(name=name, **values)
    return found


def hosts() -> tuple[Host, ...]:
    return tuple(_by_name().values())


def host(name: str) -> Host:
    known = _by_name()
    if name not in known:
        raise ConfigError(
            f"There is no provider named {name!r}.{nearest(name, known)} The providers are: {', '.join(known)}."
        )
    return known[name]
