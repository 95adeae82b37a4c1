"""Opens the servers, and reads what the user types."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import takewhile
from pathlib import Path

import typer

from toolshift import MCPServer, UsageError, load_mcp_servers
from toolshift.cli.chat.screen import Screen
from toolshift.cli.chat.talk import Talk
from toolshift.cli.routes import connected


def run(
    model: str, prompt: str | None, *, mcp: Path | None, base_url: str | None, system: str | None, trusting: bool
) -> None:
    if prompt is not None and not prompt.strip():
        raise UsageError("Cannot answer an empty prompt. Give it some text, or leave it out to chat.")
    screen = Screen()
    servers: list[MCPServer] = []
    with ExitStack() as stack:
        stack.callback(screen.settle)
        screen.wait("Starting")
        route = connected(model, base_url)
        if mcp:
            servers += stack.enter_context(load_mcp_servers(mcp))
        screen.settle()
        talk = Talk(screen, route, base_url, servers, system=system, trusting=trusting)
        if prompt is not None:
            went_well = talk.answer(prompt)
        elif sys.stdin.isatty():
            talk.greet()
            for line in _until_quit(_typed(screen)):
                talk.take(line)
            went_well = True
        else:
            went_well = all(map(talk.take, _until_quit(sys.stdin)))
    raise typer.Exit(0 if went_well else 1)


def _until_quit(lines: Iterable[str]) -> Iterator[str]:
    return takewhile(lambda line: line not in ("/quit", "/exit"), filter(None, map(str.strip, lines)))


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
