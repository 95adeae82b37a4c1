"""The `toolshift` command.

Each folder here is one subcommand. Its `__init__.py` declares the options, in a function `command` that imports
`run.py` only when it is called, so that `--help` stays quick.
"""

import io
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules
from typing import Annotated

import typer

from toolshift.cli.text import error_text, escape_controls
from toolshift_capabilities import ToolshiftError


def application() -> typer.Typer:
    # Typer's own tracebacks are off, because they show local variables, which could hold a key.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback()
    def toolshift(
        _: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version)] = False,
    ) -> None:
        """Change an agent's tools in mid-conversation, on any model, without losing the prompt cache."""

    for name in (module.name for module in iter_modules(__path__) if module.ispkg):
        command = import_module(f"{__name__}.{name}").command
        # Typer would cut the summary short. One that is given as `short_help` is wrapped instead.
        app.command(name, short_help=(command.__doc__ or "").partition("\n")[0])(command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if threading.current_thread() is threading.main_thread():
        # These signals become an exit, so that the stack unwinds and stops any server that a command started.
        for number in filter(None, (signal.SIGTERM, getattr(signal, "SIGHUP", None))):
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            application()(arguments, prog_name="toolshift")
        except (OSError, ToolshiftError) as error:
            print(escape_controls(f"Error: {error_text(error)}"), file=sys.stderr)
            sys.exit(1)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"toolshift {version('toolshift')}")
        raise typer.Exit


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(escape_controls(f"Warning: {message}"), file=sys.stderr)
