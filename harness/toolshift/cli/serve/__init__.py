"""`toolshift serve`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from toolshift_capabilities import ConfigError


def command(
    config: Annotated[Path | None, Option(help="A TOML file of settings and routes. Flags win over it.")] = None,
    to: Annotated[str | None, Option(metavar="MODEL", help="Send every request to this provider:model.")] = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="The address of the --to model.")] = None,
    route: Annotated[
        list[str] | None, Option(metavar="NAME=MODEL", help="Send requests for NAME to this provider:model.")
    ] = None,
    upstream: Annotated[
        list[str] | None,
        Option(metavar="VENDOR=URL", help="Forward anthropic, openai or google requests that have no route here."),
    ] = None,
    transparent: Annotated[
        bool, Option("--transparent", help="Those addresses forward to the real provider unchanged.")
    ] = False,
    host: Annotated[str | None, Option(help="127.0.0.1 unless given. Any other needs TOOLSHIFT_TOKEN.")] = None,
    port: Annotated[int | None, Option(help="8787 unless given. 0 picks a free one.")] = None,
    store: Annotated[str | None, Option(help="A SQLite file or PostgreSQL URL, for reports and workers.")] = None,
    workers: Annotated[int | None, Option(help="Processes. More than one needs a store.")] = None,
) -> None:
    """Serve the providers' APIs, so that code in any language keeps its cache when its tools change.

    With no route, each request goes on to its own provider, with the caller's key.
    """
    from toolshift.cli.serve.run import run
    from toolshift.gateway.serve.config import ANY_MODEL, Config

    if base_url and not to:
        raise ConfigError("Cannot use --base-url without --to. Give --to, or use --upstream.")
    routes: dict[str, Any] = _pairs("--route", "fast=openai:gpt-5.6-sol", route)
    if to:
        routes[ANY_MODEL] = {"model": to, "base_url": base_url, "transparent": transparent}
    upstreams = _pairs("--upstream", "openai=http://localhost:8080", upstream)
    given = {"host": host, "port": port, "store": store, "workers": workers, "transparent": transparent or None}
    flags = {name: value for name, value in given.items() if value is not None}
    run(Config.of(config, {**flags, "routes": routes, "upstreams": upstreams}))


def _pairs(flag: str, example: str, given: list[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in given or []]
    if not all(name.strip() and value.strip() for name, _, value in pairs):
        raise ConfigError(f"Cannot read a {flag}. Write it as {flag} {example}.")
    return {name.strip(): value for name, _, value in pairs}
