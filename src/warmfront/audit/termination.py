"""Lets a terminated audit remove its temporary files, which hold prompts."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """On a signal that would end the process on the spot, leave the block first, and end it then.

    Signals that the program handles or ignores are left to it. So are all signals outside the main thread,
    where Python allows no handlers.
    """
    received: list[int] = []

    def unwind(number: int, _frame: object) -> None:
        if not received:  # a second signal must not interrupt the cleaning up
            received.append(number)
            raise SystemExit(128 + number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [number for number in _SIGNALS if in_main_thread and signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
