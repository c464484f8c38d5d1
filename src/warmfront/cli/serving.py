"""What the commands that start a server have in common."""

import logging
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Exit, Option, echo

Host = Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")]
Port = Annotated[
    int, Option(min=0, max=65535, metavar="N", help="The port to listen on; 0 picks a free one.")
]
AllowedHosts = Annotated[
    list[str] | None, Option(metavar="NAME", help="A domain name by which callers reach it. Repeatable.")
]


class _WithoutErrorText(logging.Formatter):
    """Shows where an error arose and its type. Its text can quote a header, a URL or a prompt."""

    def formatException(self, info: Any) -> str:
        kind, _, trace = info
        return "".join(traceback.format_tb(trace)) + getattr(kind, "__name__", "")

    def formatMessage(self, record: logging.LogRecord) -> str:
        # After its first line, asyncio prints the failed task, and with it the error's text.
        message = record.message.partition("\n")[0] if record.name == "asyncio" else record.message
        return f"warmfront: {message}"


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_WithoutErrorText())
    logging.basicConfig(handlers=[handler])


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
        echo(f"warmfront: cannot {doing}: {cause}" if doing else f"warmfront: {cause}", err=True)
        raise Exit(2) from None
