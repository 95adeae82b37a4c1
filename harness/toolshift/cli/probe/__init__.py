"""`toolshift probe`."""

from typing import Annotated

from typer import Argument, Option


def command(
    model: Annotated[str, Argument(metavar="MODEL", help="The provider:model to test.")],
    base_url: Annotated[str | None, Option(metavar="URL", help="A gateway or a server of your own.")] = None,
    save: Annotated[bool, Option("--save", help="Use what is found from now on, on this machine.")] = False,
    padding: Annotated[
        int | None, Option(metavar="N", help="Tokens of filler. It must exceed the cache's minimum.")
    ] = None,
    max_tokens: Annotated[int, Option(metavar="N", help="The limit on each reply.")] = 1_024,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before spending.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Test which ways of changing tools really work on a model. This sends real requests."""
    from toolshift.cli.probe.run import run

    run(model, base_url, padding=padding, max_tokens=max_tokens, save=save, agreed=yes, as_json=as_json)
