"""The `warmfront` command. Each subcommand is the function `command` of the module named after it."""

import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from warmfront import __version__

COMMANDS = ("demo", "audit", "diff", "cost", "batch", "proxy", "run", "mock", "check")
_FROM_ENVIRONMENT = {"auto_envvar_prefix": "WARMFRONT"}
_SETTINGS: dict[str, dict[str, Any]] = {
    "proxy": _FROM_ENVIRONMENT,
    "run": {**_FROM_ENVIRONMENT, "allow_interspersed_args": False},
}


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"warmfront {__version__}")
        raise typer.Exit


def _before_any_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Makes LLM prompt caching work, and proves it."""
    # Kubernetes sets NAME_PORT=tcp://... in every pod, for each service. Ours is likely named warmfront.
    if context.invoked_subcommand == "proxy" and os.environ.get("WARMFRONT_PORT", "").startswith("tcp://"):
        del os.environ["WARMFRONT_PORT"]


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    # Plain help, since the boxed kind cuts off long names in a terminal of 80 columns.
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_before_any_command)
    for name in names:
        command = import_module(f"warmfront.cli.{name}").command
        app.command(name, context_settings=_SETTINGS.get(name))(command)
    return app


def main() -> None:
    # Loading only the command that was asked for keeps start-up short.
    asked = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    build_app(asked or COMMANDS)(prog_name="warmfront")
