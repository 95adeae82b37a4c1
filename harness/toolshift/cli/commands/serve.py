"""`toolshift serve`: the shim over HTTP."""

import os
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from toolshift_capabilities import ConfigError

if TYPE_CHECKING:
    from toolshift.shim.serve.config import Config

_IDLE_SECONDS = 75
_SHUTDOWN_SECONDS = 10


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
    from toolshift.shim.serve.config import ANY_MODEL, Config

    if base_url and not to:
        raise ConfigError("Cannot use --base-url without --to. Give --to, or use --upstream.")
    routes: dict[str, Any] = _pairs("--route", "fast=openai:gpt-5.6-sol", route)
    if to:
        routes[ANY_MODEL] = {"model": to, "base_url": base_url, "transparent": transparent}
    upstreams = _pairs("--upstream", "openai=http://localhost:8080", upstream)
    given = {"host": host, "port": port, "store": store, "workers": workers, "transparent": transparent or None}
    flags = {name: value for name, value in given.items() if value is not None}
    _run(Config.of(config, {**flags, "routes": routes, "upstreams": upstreams}))


def _pairs(flag: str, example: str, given: list[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in given or []]
    if not all(name.strip() and value.strip() for name, _, value in pairs):
        raise ConfigError(f"Cannot read a {flag}. Write it as {flag} {example}.")
    return {name.strip(): value for name, _, value in pairs}


def _run(config: "Config") -> None:
    try:
        import uvicorn
        from uvicorn.supervisors import Multiprocess
    except ImportError as error:
        raise ConfigError("Cannot serve without uvicorn. Run: pip install 'toolshift[serve]'") from error
    from toolshift.shim.serve import app

    _check(config)
    os.environ[app.CONFIG_VARIABLE] = config.model_dump_json()
    settings = uvicorn.Config(
        f"{app.__name__}:from_environment",
        factory=True,
        workers=config.workers,
        # An address may hold a key.
        access_log=False,
        log_level="warning",
        ws="none",
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    with _listening(config.host, config.port) as listener:
        _announce(config, listener.getsockname()[1])
        if config.workers > 1:
            Multiprocess(settings, sockets=[listener]).run()
        else:
            uvicorn.Server(settings).run([listener])


def _check(config: "Config") -> None:
    """Whatever would fail each request fails here, once."""
    from toolshift import MissingKey, Store
    from toolshift.shim.serve.config import token_for

    token_for(config)
    config.forwards()
    for route in (route for router in config.routers().values() for route in router.routes()):
        try:
            route.connection.check()
        except MissingKey as error:
            variable = " or ".join([*route.host.key_variables[:1], "the route's api_key_variable"])
            raise MissingKey(f"There is no key for {route}: set {variable}.") from error
    if config.store:
        with Store(config.store) as store:
            store.logs.find(["ready"])
    elif config.workers > 1:
        raise ConfigError(
            "Cannot run several workers without a store: each would miss the others' caches. Add --store."
        )


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, backlog=2_048)
    except (OSError, TypeError) as error:
        fault = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot listen on {host}:{port}: {fault}. Give another --host or --port.") from None
    # Connections inherit this. Without it each reply waits some 40 ms for an acknowledgement.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound


def _announce(config: "Config", port: int) -> None:
    from toolshift.cli.text import harmless

    host = f"[{config.host}]" if ":" in config.host else config.host
    lines = [f"Serving on http://{host}:{port}"]
    for name, router in config.routers().items():
        lines.append(f"  {name} -> {', '.join(route.model for route in router.routes())}")
    lines += [f"  {vendor} requests -> {url}, with the caller's key" for vendor, url in config.forwards().items()]
    print("\n".join(map(harmless, lines)), file=sys.stderr, flush=True)
