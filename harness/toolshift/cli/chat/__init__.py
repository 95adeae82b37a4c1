"""`toolshift chat`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    model: Annotated[str, Option("--model", metavar="MODEL", help="The provider:model to talk to.")],
    prompt: Annotated[str | None, Argument(metavar="PROMPT", help="Answer this and exit.")] = None,
    mcp: Annotated[Path | None, Option(metavar="FILE", help="A JSON file of mcpServers, whose tools it gets.")] = None,
    base_url: Annotated[str | None, Option(metavar="URL", help="A gateway or a server of your own.")] = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="A system prompt.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Run tools that are not marked read-only without asking.")] = False,
) -> None:
    """Talk to a model, and change its tools as you go."""
    from toolshift.cli.chat.run import run

    run(model, prompt, mcp=mcp, base_url=base_url, system=system, auto_approve=yes)
