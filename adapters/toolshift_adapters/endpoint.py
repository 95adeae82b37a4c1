"""Where a request goes, and with which credentials."""

import os
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from toolshift_adapters.errors import MissingKey
from toolshift_capabilities import Host

NO_KEY = "no-key-given"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Equal endpoints share one SDK client and its connections."""

    host: Host
    base_url: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)
    key_is_ambient: bool = False
    """The key came from the SDK's own environment variables."""
    is_third_party: bool = False
    """The host is not the one that the SDK's environment variables were set for."""
    client_options: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """More arguments for the SDK's client, such as a region."""
    transport: Any = None
    timeout: float = 600
    max_retries: int = 2

    @property
    def address(self) -> str | None:
        """The base URL without its query, since an SDK appends its path to the very end."""
        return self.base_url and self.base_url.strip().partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.base_url or "").query))

    @property
    def secrets(self) -> list[str | None]:
        url = urlsplit(self.base_url or "")
        in_query = (value for name, value in self.query.items() if "version" not in name)
        return [self.key, url.password, unquote(url.password or url.username or ""), *in_query]

    def missing_key(self) -> MissingKey:
        variable = f"Set {' or '.join(self.host.key_variables)}, or pass" if self.host.key_variables else "Pass"
        return MissingKey(f"Cannot send to {self.host.name}: there is no key. {variable} api_key= to Route.")


def from_environment(variables: tuple[str, ...]) -> str | None:
    return next((value for name in variables if (value := os.environ.get(name, "").strip())), None)
