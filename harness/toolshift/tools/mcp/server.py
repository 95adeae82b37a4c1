"""An MCP server, or several, as a context manager that goes wherever a tool does."""

import asyncio
import atexit
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent import futures
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from toolshift.arguments import expect_flag
from toolshift.errors import ToolError, UsageError, warn
from toolshift.tools.choices import is_pattern
from toolshift.tools.hosted_mcp import HostedServer
from toolshift.tools.mcp.listing import Listing
from toolshift.tools.mcp.secrets import Secrets
from toolshift.tools.mcp.spec import Spec, Word, refusal, table, word, words
from toolshift.tools.sources import ToolSource
from toolshift.tools.tool import Tool
from toolshift_adapters import bridge
from toolshift_adapters.extras import need_extra
from toolshift_adapters.jsons import Json
from toolshift_capabilities import ConfigError, nearest

if TYPE_CHECKING:
    from toolshift.tools.mcp.link import Link


class _Opens:
    """Starts its servers side by side. If one fails, none stays open."""

    def _servers(self) -> "list[MCPServer]":
        raise NotImplementedError

    def __enter__(self) -> Self:
        held: list[MCPServer] = []
        try:
            self._open(held)
        except BaseException:
            _release(held)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        _release(self._servers())

    async def __aenter__(self) -> Self:
        held: list[MCPServer] = []
        # Importing the SDK takes a second, which the caller's loop should not wait for.
        await asyncio.wrap_future(bridge.in_thread(self._load_sdk))
        try:
            await asyncio.gather(*map(asyncio.wrap_future, self._start(held)))
            self._warn()
        except BaseException:
            await _released(held)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await _released(self._servers())

    def _open(self, held: "list[MCPServer]") -> None:
        for started in futures.as_completed(self._start(held)):
            started.result()
        self._warn()

    def _load_sdk(self) -> None:
        if self._servers():
            import toolshift.tools.mcp.link  # noqa: F401

    def _start(self, held: "list[MCPServer]") -> list[futures.Future[None]]:
        starts = []
        for server in self._servers():
            starts.append(server._hold().started)
            held.append(server)
        return starts

    def _warn(self) -> None:
        for server in self._servers():
            for message in server._oddities():
                warn(message)


class MCPServer(_Opens, ToolSource):
    """A server that is started with `command` or reached at `url`. Its tools are named `name.tool`.

    `confirm` and `exclude` hold names or patterns of its tools; `confirm=True` means all. A call fails after `timeout`
    seconds with no result or progress. A lost server is tried again after `backoff` seconds, doubling up to a minute.
    """

    def __init__(
        self,
        name: str,
        *,
        command: str | PathLike[str] | None = None,
        args: Iterable[Word] = (),
        env: Mapping[str, Word] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        confirm: bool | str | Iterable[str] = (),
        hosted: bool = False,
        exclude: str | Iterable[str] = (),
        cwd: str | PathLike[str] | None = None,
        sse: bool = False,
        timeout: float = 60,
        start_timeout: float = 60,
        backoff: float = 0.5,
    ) -> None:
        expect_flag("hosted", hosted)
        self.name = name
        self._spec = Spec(
            name,
            None if command is None else word(name, "`command`", command),
            words(name, "args", args),
            table(name, "env", env or {}),
            None if cwd is None else word(name, "`cwd`", cwd),
            url,
            {key: value.strip() for key, value in table(name, "headers", headers or {}).items()},
            sse,
            _patterns(name, "confirm", confirm),
            _patterns(name, "exclude", exclude),
            timeout,
            start_timeout,
            backoff,
        )
        self._hosted = _hosted(self._spec) if hosted else None
        if not hosted:
            need_extra("mcp", f"use the MCP server {name!r}", "mcp", "psutil")
        self.secrets = Secrets(self._spec)
        self._listing = Listing(self._spec, self.secrets, self._call)
        self._link: Link | None = None
        self._holds = 0
        self._was_opened = hosted
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"MCPServer({self.name!r}, {'hosted' if self._hosted else self.problem or f'{len(self.tools())} tools'})"

    def tools(self) -> Mapping[str, Tool]:
        return self._hosted.tools() if self._hosted else self._listing.tools

    @property
    def available(self) -> bool:
        return self.problem is None

    @property
    def problem(self) -> str | None:
        """Why its tools are withdrawn, if they are."""
        link = self._link
        return link.problem if link else None if self._hosted else "it is not open"

    @property
    def skipped(self) -> Mapping[str, str]:
        """The tools that it lists and that cannot be used, each with the reason."""
        return self._listing.skipped

    @property
    def read_only(self) -> frozenset[str]:
        """The tools that the server itself marks as changing nothing."""
        return frozenset(name for name in self.tools() if name in self._listing.read_only)

    def check_started(self) -> None:
        if not self._was_opened:
            raise UsageError(
                f"Cannot offer the tools of the MCP server {self.name!r}: it has not been opened. "
                "Use it inside `with server:` or `async with server:`."
            )

    def _servers(self) -> "list[MCPServer]":
        return [] if self._hosted else [self]

    async def _call(self, name: str, arguments: Json) -> Any:
        if (link := self._link) is None:
            raise ToolError(f"The server {self.name} is closed. The call did not run.")
        return await link.call(name, arguments)

    def _hold(self) -> "Link":
        """Nested and overlapping `with` blocks share one connection, which the last of them closes."""
        from toolshift.tools.mcp.link import Link

        with self._lock:
            if self._link is None:
                self._link = Link(self._spec, self.secrets, self._listing)
                atexit.register(self._close_at_exit)
            self._holds += 1
            self._was_opened = True
            return self._link

    def _let_go(self) -> "Link | None":
        with self._lock:
            self._holds = max(self._holds - 1, 0)
            if self._holds or self._link is None:
                return None
            link, self._link = self._link, None
            atexit.unregister(self._close_at_exit)
        link.stop()
        return link

    def _close_at_exit(self) -> None:
        if link := self._link:
            link.stop()
            link.join()

    def _oddities(self) -> Iterator[str]:
        yield from (f"Skipped the tool {name!r:.200}: {why}" for name, why in self.skipped.items())
        names = sorted(self._listing.names)
        for option, patterns in (("confirm", self._spec.confirm), ("exclude", self._spec.exclude)):
            for pattern in patterns:
                if pattern != "*" and not any(self._listing.is_named([pattern], name) for name in names):
                    hint = "" if is_pattern(pattern) else nearest(pattern, names)
                    yield f"No tool of the MCP server {self.name!r} matches {pattern!r} in `{option}`.{hint}"


class MCPServers(_Opens):
    """Servers that open and close together. It goes wherever a list of them does, and `servers["name"]` is one."""

    def __init__(self, servers: Iterable[MCPServer]) -> None:
        self._members = list(servers)

    def __repr__(self) -> str:
        return f"MCPServers({self._members})"

    def __iter__(self) -> Iterator[MCPServer]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, name: str) -> MCPServer:
        by_name = {server.name: server for server in self}
        if name not in by_name:
            raise ConfigError(f"There is no MCP server {name!r}. Use one of: {', '.join(by_name)}.")
        return by_name[name]

    def _servers(self) -> list[MCPServer]:
        return [server for member in self._members for server in member._servers()]


def _hosted(spec: Spec) -> HostedServer:
    if spec.url is None:
        raise refusal(spec.name, "a provider cannot run a command. Give it a public `url`, or leave out hosted=True")
    if spec.confirm:
        raise refusal(spec.name, "the provider runs a hosted call, so we cannot hold it. Drop `confirm` or `hosted`")
    if spec.exclude:
        raise refusal(spec.name, "we do not see a hosted server's list. In place of `exclude`, call tools.remove(...)")
    return HostedServer(spec.name, spec.url, spec.headers)


def _patterns(server: str, option: str, given: bool | str | Iterable[str]) -> tuple[str, ...]:
    if isinstance(given, bool):
        return ("*",) if given else ()
    return words(server, option, [given] if isinstance(given, str) else given)


def _release(servers: Iterable[MCPServer]) -> None:
    for link in [server._let_go() for server in servers]:
        if link:
            link.join()


async def _released(servers: Iterable[MCPServer]) -> None:
    closing = bridge.in_thread(lambda: _release(servers))
    try:
        await asyncio.wrap_future(closing)
    finally:
        # Even a cancelled block ends only once its processes have.
        closing.result()
