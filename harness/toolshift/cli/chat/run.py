"""Opens the servers, and reads what the user types."""

import io
import select
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import takewhile
from pathlib import Path

import typer

from toolshift.cli.chat.repl import Repl
from toolshift.cli.chat.screen import Screen
from toolshift.cli.routes import checked_route
from toolshift.errors import UsageError
from toolshift.tools.mcp import MCPServer, load_mcp_servers

_PIPE_WAIT_SECONDS = 3


def run(
    model: str, prompt: str | None, *, mcp: Path | None, base_url: str | None, system: str | None, auto_approve: bool
) -> None:
    if prompt is not None and not prompt.strip():
        raise UsageError("Cannot answer an empty prompt. Give it some text, or leave it out to chat.")
    screen = Screen()
    servers: list[MCPServer] = []
    with ExitStack() as stack:
        stack.callback(screen.clear_status)
        screen.wait("Starting")
        route = checked_route(model, base_url)
        if mcp:
            servers += stack.enter_context(load_mcp_servers(mcp))
        screen.clear_status()
        repl = Repl(screen, route, base_url, servers, system=system, auto_approve=auto_approve)
        if prompt is not None:
            attached = "".join(_piped()) if _has_piped_input(screen) else ""
            went_well = repl.answer(f"{prompt}\n\n{attached}" if attached.strip() else prompt)
        elif sys.stdin.isatty():
            repl.greet()
            for line in _until_quit(_typed(screen)):
                repl.handle(line)
            went_well = True
        else:
            went_well = all(map(repl.handle, _until_quit(_piped())))
    raise typer.Exit(0 if went_well else 1)


def _until_quit(lines: Iterable[str]) -> Iterator[str]:
    return takewhile(lambda line: line not in ("/quit", "/exit"), filter(None, map(str.strip, lines)))


def _has_piped_input(screen: Screen) -> bool:
    """Waits only briefly, because a parent process may hold the pipe open and never write to it."""
    if sys.stdin.isatty():
        return False
    with suppress(OSError):
        if not select.select([sys.stdin], [], [], _PIPE_WAIT_SECONDS)[0]:
            screen.note(f"Nothing was piped in within {_PIPE_WAIT_SECONDS} seconds. Going on with the prompt alone.")
            return False
    return True


def _piped() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict")
    try:
        yield from sys.stdin
    except UnicodeDecodeError:
        raise UsageError("Cannot read the piped input: it is not UTF-8 text. Save it as UTF-8.") from None


def _typed(screen: Screen) -> Iterator[str]:
    with suppress(ImportError):
        # Once imported, it gives `input` line editing and history.
        import readline  # noqa: F401
    while True:
        screen.console.print()
        try:
            yield input("> ")
        except KeyboardInterrupt:
            screen.note("\nTo leave, type /quit or press Ctrl-D.")
        except EOFError:
            screen.console.print()
            return
