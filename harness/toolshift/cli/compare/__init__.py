"""`toolshift compare`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def command(
    model: Annotated[
        list[str] | None, Option(metavar="MODEL", help="A provider:model to play. Repeat it for more.")
    ] = None,
    tools: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Tool definitions in JSON, in place of the built-in ones.")
    ] = None,
    turns: Annotated[int, Option(metavar="N", help="User turns in the conversation, from 6 to 200.")] = 8,
    pause: Annotated[int, Option(metavar="SECONDS", help="The wait between turns. A live run really waits.")] = 0,
    strategy: Annotated[str, Option(metavar="NAME", help="The strategy to prefer.")] = "auto",
    live: Annotated[bool, Option("--live", help="Use the real models. This costs money.")] = False,
    base_url: Annotated[str | None, Option(metavar="URL", help="A server of your own. Implies --live.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before spending.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Play a conversation whose tools change, and compare its cost with resending them. Needs no key."""
    from toolshift.cli.compare.run import run

    run(model or [], tools or [], turns, pause, strategy, live=live, base_url=base_url, agreed=yes, as_json=as_json)
