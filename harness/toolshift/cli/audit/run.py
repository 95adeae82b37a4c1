"""Reads the source, and prints the audit or writes it as a page."""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import typer
from pydantic_core import to_json
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from toolshift.audit import sources
from toolshift.audit import summary as words
from toolshift.audit.ledger import Ledger
from toolshift.audit.page import page
from toolshift.audit.spool import Spool
from toolshift.cli import terminal
from toolshift.cli.pages import is_database, write_page
from toolshift.report.wording import printable
from toolshift.store import Store
from toolshift_capabilities import ConfigError

_MOST_SHOWN = 15
_FORMS = (
    'Give JSON Lines of {"time", "url", "request", "response"}, a HAR file, a store that observe has filled, '
    "LiteLLM's logging payloads, OpenTelemetry spans as OTLP JSON, or Claude Code's transcripts."
)


def run(
    source: str | None, *, sample: bool, transparent: bool, with_text: bool, as_json: bool, html: Path | None
) -> None:
    if sample == bool(source):
        raise ConfigError(f"Cannot audit without exactly one source. {_FORMS} Or pass --sample alone.")
    path = Path(os.path.expanduser(source or str(files("toolshift.audit") / "sample.jsonl.gz")))
    if html and html.exists() and path.exists() and html.samefile(path):
        raise ConfigError(f"Cannot write the page to {html}: that is the log. Name another file.")
    with closing(Spool()) as spool:
        ledger = Ledger(spool, transparent, with_text)
        try:
            name = _fill(ledger, source or "", path)
        except sqlite3.OperationalError as error:
            raise ConfigError(f"Cannot keep a working copy of the log: {error}. Point TMPDIR at more space.") from None
        for sentence in words.skipped_lines(ledger, _MOST_SHOWN):
            terminal.note(sentence, "yellow")
        if not ledger.counts["requests"]:
            raise ConfigError(f"Cannot audit {name}: it holds no answered request to a model. {_FORMS}")
        summary = words.summarise("A simulated sample" if sample else name, ledger)
        if html is not None:
            write_page(html, page(summary, ledger))
        if as_json:
            skipped = ({**it.place._asdict(), "why": it.why} for it in ledger.skipped())
            _print_json(summary, {"skipped": skipped, "misses": ledger.misses()})
        elif html is None:
            for part in _screen(summary, ledger):
                terminal.console().print(part)


def _fill(ledger: Ledger, source: str, path: Path) -> str:
    """Reads and replays the source, and gives its name."""
    screen = terminal.console(stderr=True)
    with Progress(console=screen, transient=True, disable=not screen.is_terminal) as bars:
        reading, replaying = bars.add_task("Reading", total=1), bars.add_task("Replaying", total=1)
        # The store explains a mistyped database address without repeating its password.
        if is_database(path) or (not path.exists() and re.search("://|@|=", source)):
            with Store(source, read_only=True) as store:
                ledger.read(sources.from_store(store, lambda done: bars.update(reading, completed=done)))
                name = store.name
        elif not path.exists():
            raise ConfigError(f"Cannot audit {source!r:.200}: there is no such file. Check the path, or try --sample.")
        else:
            entries_in = sources.from_folder if path.is_dir() else sources.from_file
            ledger.read(entries_in(path, lambda done: bars.update(reading, completed=done)))
            name = path.absolute().name
        ledger.replay(lambda done: bars.update(replaying, completed=done))
    return name


def _print_json(summary: words.Summary, lists: dict[str, Iterable[object]]) -> None:
    """The lists are written an item at a time, since they can be as long as the log."""
    typer.echo(to_json(summary, indent=2, ensure_ascii=True).removesuffix(b"\n}"), nl=False)
    for name, items in lists.items():
        typer.echo(f',\n  "{name}": [', nl=False)
        for index, item in enumerate(items):
            typer.echo(b"%b\n    %b" % (b"," * bool(index), to_json(item, ensure_ascii=True)), nl=False)
        typer.echo("\n  ]", nl=False)
    typer.echo("\n}")


def _screen(summary: words.Summary, ledger: Ledger) -> Iterator[object]:
    heading, rows = words.miss_rows(ledger, _MOST_SHOWN)
    misses = [[*cells, sentences] for cells, sentences in rows]
    yield from (printable(words.subject(summary)), "")
    if misses:
        causes = (it.cells for it in words.cause_lines(summary))
        yield from (heading, _table(words.MISS_COLUMNS, misses), "")
        yield _table(("Cause", "Misses", "Avoided", "Lost", "What helps"), causes)
    else:
        yield "No request missed the cache."
    yield from ("", _table(("", "", "Cost", "Uncached tokens"), (it.cells for it in words.total_lines(summary))), "")
    yield from (*summary.notes, Text(words.BASES, "dim"), "", *summary.advice, Text(summary.verdict, "bold"))


def _table(headings: tuple[str, ...], rows: Iterable[Sequence[Sequence[str]]]) -> Table:
    """A cell that is a list has a line for each of its items."""
    table = terminal.table(*headings, figures=("Line", "Misses", "Avoided", "Lost", "Cost", "Uncached tokens"))
    for cells in rows:
        lines = ([cell] if isinstance(cell, str) else cell for cell in cells)
        table.add_row(*(Text("\n".join(map(printable, it))) for it in lines))
    return table
