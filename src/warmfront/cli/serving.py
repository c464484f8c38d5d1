"""What the commands that start a server have in common."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

if TYPE_CHECKING:
    from warmfront.runtime.interceptor import Interceptor

_ENGINE = "What it may do"

Host = Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")]
Port = Annotated[
    int, Option(min=0, max=65535, metavar="N", help="The port to listen on; 0 picks a free one.")
]
AllowedHosts = Annotated[
    list[str] | None,
    Option("--allow-host", metavar="NAME", help="A domain name by which callers reach it. Repeatable."),
]
UpstreamOptions = Annotated[
    list[str] | None,
    Option(
        "--upstream",
        metavar="[NAME=]URL",
        help="Where to forward, in place of the vendors' own APIs. With anthropic=, openai= or gemini=, "
        "only that vendor's requests. Repeatable.",
    ),
]
Provider = Annotated[
    str | None, Option(metavar="NAME", help="Whose caching rules apply, where the host does not tell.")
]
Record = Annotated[bool, Option("--record", help="Also log the prompts' text, for excerpts in the audit.")]
State = Annotated[
    str | None,
    Option(
        metavar="URL",
        help="Where repairs are remembered: a SQLite file, or a redis:// URL that several proxies share.",
        show_default="a file in the data folder, with --repair",
        envvar="WARMFRONT_STATE",
    ),
]
ObserveOnly = Annotated[
    bool, Option("--observe-only", help="Meter and log, and change no request.", rich_help_panel=_ENGINE)
]
Repair = Annotated[
    bool,
    Option("--repair", help="Fix the tools' order, and move changing lines back.", rich_help_panel=_ENGINE),
]
KeepAlive = Annotated[
    bool, Option("--keep-alive", help="Refresh idle prefixes while that pays.", rich_help_panel=_ENGINE)
]
Override = Annotated[
    bool, Option("--override", help="Replace the caller's own markers.", rich_help_panel=_ENGINE)
]
Stable = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE",
        help="A text that prompts start with, to cut and mark. Repeatable.",
        rich_help_panel=_ENGINE,
    ),
]
FanOut = Annotated[
    bool, Option(help="Hold parallel calls until the first has warmed their prefix.", rich_help_panel=_ENGINE)
]


def not_negative(value: float) -> float:
    if not 0 <= value < math.inf:
        raise typer.BadParameter("it must be a finite number, and not negative.")
    return value


def positive(value: float) -> float:
    if not not_negative(value):
        raise typer.BadParameter("it must be above zero.")
    return value


def open_interceptor(
    *, observe_only: bool, stable: list[Path] | None, state: str | None, fan_out: bool, **options: Any
) -> "Interceptor":
    from prometheus_client import disable_created_metrics

    from warmfront.journal.state import default_state_path
    from warmfront.runtime.interceptor import Interceptor

    changes = [name for name in ("repair", "keep_alive", "override") if options[name]] + ["stable"] * bool(
        stable
    )
    if observe_only and changes:
        flag = changes[0].replace("_", "-")
        raise ValueError(f"--observe-only changes nothing, so it cannot be combined with --{flag}.")
    logging.basicConfig(format="warmfront: %(message)s")
    disable_created_metrics()  # type: ignore[no-untyped-call]
    return Interceptor(
        observe_only=observe_only,
        stable=[text for path in stable or () for text in _spellings(path)],
        state=state or (default_state_path() if options["repair"] else None),
        fan_out=fan_out and not observe_only,
        **options,
    )


def _spellings(path: Path) -> list[str]:
    """An editor's line ends and final newline need not be in the prompt, and the longest match wins."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"The stable text in {path} is not UTF-8.") from None
    if not text.strip():
        raise ValueError(f"The stable text in {path} is blank.")
    unix = text.replace("\r\n", "\n")
    return list(dict.fromkeys((text, unix, text.rstrip("\r\n"), unix.rstrip("\n"))))


@contextmanager
def plain_errors(doing: str = "") -> Iterator[None]:
    """Ends the command with one line for a bad option, file or address."""
    try:
        yield
    except (ValueError, OSError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.errno:
            reason = os.strerror(error.errno) if doing and error.errno > 0 else error.strerror
            cause = f"{reason}: {error.filename}" if error.filename else f"{reason}"
        typer.echo(f"warmfront: {f'cannot {doing}: ' if doing else ''}{cause}", err=True)
        raise typer.Exit(2) from None
