"""The `warmfront` command. Each subcommand is the function `command` of the module named after it."""

import sys
from importlib import import_module

import typer

COMMANDS = ("demo", "audit", "diff", "cost", "proxy", "run", "mock", "check")
_SETTINGS = {"run": {"allow_interspersed_args": False}}


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Makes LLM prompt caching work, and proves it.")(lambda: None)
    for name in names:
        command = import_module(f"warmfront.cli.{name}").command
        app.command(name, context_settings=_SETTINGS.get(name))(command)
    return app


def main() -> None:
    # Loading only the command that was asked for keeps start-up short.
    asked = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    build_app(asked or COMMANDS)(prog_name="warmfront")
