"""Terminal output for all commands. Results go to stdout; questions and progress go to stderr."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from toolshift.cli.text import escape_controls, one_line


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup in the strings that it prints."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def table(*headings: str, figures: tuple[str, ...] = ()) -> Table:
    """`figures` names the columns that are aligned right. A narrow screen folds cells, and cuts none."""
    made = Table(box=None, pad_edge=False, header_style="bold", padding=(0, 2, 0, 0))
    for heading in headings:
        made.add_column(heading, justify="right" if heading in figures else "left", overflow="fold")
    return made


def note(text: str, style: str = "") -> None:
    console(stderr=True).print(escape_controls(text), style=style, soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=lambda odd: float(odd) if isinstance(odd, Decimal) else str(odd)))


def confirm_spending(*, agreed: bool) -> None:
    """Asks only on a terminal. A script cannot answer, and has agreed by running the command."""
    if not agreed and sys.stdin.isatty():
        typer.confirm("Go ahead?", abort=True, err=True)


@contextmanager
def progress(*, logged: bool) -> Iterator[Callable[[str], None]]:
    """A status line on a terminal. Elsewhere each update is a line if `logged`, and otherwise nothing."""
    screen = console(stderr=True)
    if screen.is_terminal:
        with screen.status("") as status:
            yield lambda text: status.update(Text(one_line(text)))
    else:
        yield lambda text: screen.print(one_line(text), soft_wrap=True) if logged else None
