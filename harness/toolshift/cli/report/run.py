"""Reads the store, and prints the report or writes it as a page."""

from pathlib import Path

import typer
from pydantic_core import to_json
from rich.console import Group

from toolshift.cli import terminal
from toolshift.report import summarise, timeline_of
from toolshift.report.page import page
from toolshift.report.terminal import show
from toolshift.store import Store
from toolshift_capabilities import ConfigError


def run(store: str, split: str | None, conversation: str | None, *, as_json: bool, html: Path | None) -> None:
    if split is not None and conversation is not None:
        raise ConfigError("Cannot use --split with --conversation. Give one of them.")
    with Store(store, read_only=True) as opened:
        shown = summarise(opened, split) if conversation is None else timeline_of(opened, conversation)
    if html is not None:
        _write(html, page(shown))
        terminal.note(f"Wrote {html}")
    if as_json:
        typer.echo(to_json(shown, indent=2, inf_nan_mode="null"))
    elif html is None:
        terminal.console().print(Group(*show(shown)))


def _write(path: Path, text: str) -> None:
    try:
        if path.is_file():
            with path.open("rb") as file:
                if file.read(16) == b"SQLite format 3\0":
                    raise ConfigError(f"Cannot write the page to {path}: that is a database. Name another file.")
        # Only its owner may read the page, since it shows conversation ids and costs from a private store.
        path.touch(0o600)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write the page to {path}: {error.strerror}. Name another file.") from error
