"""The `toolshift` command."""

import sys
from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

import typer

from toolshift.cli import commands
from toolshift_capabilities import ToolshiftError


def application() -> typer.Typer:
    # A traceback's local variables could hold a key.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def toolshift() -> None:
        """Change an agent's tools in mid-conversation, on any model, without losing the prompt cache."""

    for module in iter_modules(commands.__path__):
        app.command(module.name)(import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        application()(arguments, prog_name="toolshift")
    except ToolshiftError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
