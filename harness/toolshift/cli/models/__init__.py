"""`toolshift models`."""

from typing import Annotated

from typer import Argument, Option


def command(
    text: Annotated[
        str, Argument(metavar="FILTER", help="Part of a provider:model. One match shows its facts in full.")
    ] = "",
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how each model adds, removes and redefines tools, and how we know."""
    from toolshift.cli.models.run import run

    run(text, as_json=as_json)
