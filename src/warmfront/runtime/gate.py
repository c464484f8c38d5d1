"""Fan-out: holds a call until the parallel one that writes its prefix has made that readable."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress


class Gate:
    """Opens once. Threads and tasks of any event loop may wait at the same gate."""

    __slots__ = ("_open", "_wakers", "started", "thread")

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.thread: int | None = None  # that of the call which will open the gate
        self._open = False
        self._wakers: list[Callable[[], object]] = []

    def open(self) -> None:
        # The flag is set before the wakers are read, and a waiter does the reverse, so none is missed.
        self._open = True
        while self._wakers:
            with suppress(RuntimeError, IndexError):  # a closed event loop; a second opener
                self._wakers.pop()()

    def remaining(self, limit: float) -> float:
        """An entry is readable soon after its request starts, so the limit counts from there."""
        return 0.0 if self._open else max(0.0, self.started + limit - time.monotonic())

    def wait(self, limit: float) -> None:
        # A thread that waited for a stream of its own would keep that stream from being read.
        if self.thread != threading.get_ident():
            opened = threading.Event()
            self._wakers.append(opened.set)
            opened.wait(self.remaining(limit))

    async def wait_async(self, limit: float) -> None:
        if (loop := running_loop()) is not None:
            opened = asyncio.Event()
            self._wakers.append(lambda: loop.call_soon_threadsafe(opened.set))
            if seconds := self.remaining(limit):
                timer = loop.call_later(seconds, opened.set)
                try:
                    await opened.wait()
                finally:
                    timer.cancel()


def running_loop() -> asyncio.AbstractEventLoop | None:
    """None outside asyncio, which includes Trio."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
