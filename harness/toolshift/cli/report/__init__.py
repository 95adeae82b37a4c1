"""`toolshift report`."""

from pathlib import Path
from typing import Annotated

import typer

from toolshift_capabilities import ConfigError


def command(
    store: Annotated[str, typer.Argument(help="A SQLite file or a PostgreSQL URL.", metavar="STORE")],
    split: Annotated[str | None, typer.Option(help="Only this split.", metavar="NAME")] = None,
    conversation: Annotated[str | None, typer.Option(help="One conversation's timeline.", metavar="ID")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    html: Annotated[Path | None, typer.Option(help="Write one page with charts.", metavar="FILE")] = None,
) -> None:
    """Compare the arms of a store's experiments: cost, cache, latency, errors and scores."""
    from pydantic_core import to_json
    from rich.console import Console, Group

    from toolshift.report import page, summarise, terminal, timeline_of
    from toolshift.store import Store

    if split is not None and conversation is not None:
        raise ConfigError("Cannot use --split with --conversation. Give one of them.")
    with Store(store, read_only=True) as opened:
        shown = summarise(opened, split) if conversation is None else timeline_of(opened, conversation)
    if html is not None:
        _write(html, page.page(shown))
        typer.echo(f"Wrote {html}", err=True)
    if as_json:
        typer.echo(to_json(shown, indent=2, inf_nan_mode="null"))
    elif html is None:
        Console().print(Group(*terminal.show(shown)))


def _write(path: Path, text: str) -> None:
    try:
        if path.is_file():
            with path.open("rb") as file:
                if file.read(16) == b"SQLite format 3\0":
                    raise ConfigError(f"Cannot write the page to {path}: that is a database. Name another file.")
        # It names conversations and what they cost, which only the store's owner could see.
        path.touch(0o600)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write the page to {path}: {error.strerror}. Name another file.") from error
