"""An MCP server that the provider connects to. Its calls never pass through us, and we do not know its tools."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from toolshift.errors import InvalidTool
from toolshift.tools.provider import ProviderDefined
from toolshift.tools.sources import ToolSource
from toolshift.tools.tool import Tool
from toolshift_adapters.jsons import Json
from toolshift_adapters.secrets import placeholder
from toolshift_adapters.transcript.values import Provided


class HostedTool(ProviderDefined):
    """One tool of a hosted server or, as `name.*`, all of them."""

    def __init__(self, name: str, provided: Provided, secrets: Json) -> None:
        super().__init__(provided.name, f"Tools of the MCP server {provided.name}.", {"type": "object"})
        object.__setattr__(self, "name", name)
        self._provide(provided, secrets)


class _AnyTool(Mapping[str, Tool]):
    """Lists the server as a whole, and answers to any `name.tool`, since only the provider sees the real list."""

    def __init__(self, whole: HostedTool) -> None:
        self._whole = whole

    def __getitem__(self, name: str) -> Tool:
        whole = self._whole
        if not name.startswith(whole.name.removesuffix("*")):
            raise KeyError(name)
        return whole if name == whole.name else HostedTool(name, whole.provided, whole.secrets)

    def __iter__(self) -> Iterator[str]:
        yield self._whole.name

    def __len__(self) -> int:
        return 1


class HostedServer(ToolSource):
    def __init__(self, name: str, url: str, headers: Mapping[str, str] | None = None) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            raise InvalidTool(
                f"Cannot name a hosted server {name!r:.80}. Use a letter, then up to 63 letters, digits, `_` or `-`."
            )
        self.name = name
        given = dict(headers or {})
        if not all(isinstance(text, str) and text.isprintable() for pair in given.items() for text in pair):
            raise InvalidTool(f"Cannot use the hosted server {name!r}: a header is not one line of text. Correct it.")
        # The address is withheld too: many servers take their key in its path or query.
        values: Json = {"url": url, **({"headers": given} if given else {})}
        if token := _bearer_token(given):
            values["token"] = token
        entry = {"origin": _origin(name, url), **{field: placeholder(name, field) for field in values}}
        secrets = {entry[field]: value for field, value in values.items()}
        self._tools = _AnyTool(HostedTool(f"{name}.*", Provided("", "mcp", name, entry), secrets))

    def __repr__(self) -> str:
        return f"HostedServer({self.name!r})"

    def tools(self) -> Mapping[str, Tool]:
        return self._tools

    @property
    def available(self) -> bool:
        return True


def _origin(name: str, url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    except (ValueError, TypeError, AttributeError):
        pass
    raise InvalidTool(f"Cannot use the hosted server {name!r}: the provider needs a public https address. Pass url=.")


def _bearer_token(headers: Mapping[str, str]) -> str | None:
    """The token, where it is all that the headers hold."""
    if [name.lower() for name in headers] != ["authorization"]:
        return None
    scheme, _, token = next(iter(headers.values())).partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None
