"""What the commands that start a server have in common."""

import logging
import os
import queue
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any

from typer import Exit, Option, echo

_STDERR = 2
_MAX_WAITING_MESSAGES = 1000
_FLUSH_SECONDS = 2.0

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


class _UnblockingHandler(logging.Handler):
    """Writes to standard error from a thread, so that a pipe that nobody reads stalls no call."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: queue.Queue[str | threading.Event] = queue.Queue(_MAX_WAITING_MESSAGES)
        threading.Thread(target=self._write, name="warmfront stderr", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):  # a full queue, or a message that cannot be formatted
            self._waiting.put_nowait(self.format(record))

    def flush(self) -> None:
        """`logging` calls this at exit."""
        with suppress(queue.Full):
            self._waiting.put_nowait(reached := threading.Event())
            reached.wait(_FLUSH_SECONDS)

    def _write(self) -> None:
        while True:
            item = self._waiting.get()
            if isinstance(item, threading.Event):
                item.set()
            else:
                with suppress(OSError):  # not through sys.stderr, whose lock the exit would wait for
                    os.write(_STDERR, f"{item}\n".encode(errors="replace"))


def log_to_stderr() -> None:
    handler = _UnblockingHandler()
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
