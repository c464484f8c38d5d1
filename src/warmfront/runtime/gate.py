"""A signal that threads, and tasks of any event loop, can wait for together."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial


class Gate:
    """Opens once. Both ways to wait give False if their time ran out first."""

    __slots__ = ("_wakers", "is_open")

    def __init__(self) -> None:
        self.is_open = False
        self._wakers: list[Callable[[], object]] = []

    def open(self) -> None:
        # The flag is set before the wakers are read, and a waiter does the reverse, so none is missed.
        self.is_open = True
        while self._wakers:
            with suppress(RuntimeError, IndexError):  # a closed event loop; a second opener
                self._wakers.pop()()

    def wait(self, seconds: float) -> bool:
        opened = threading.Event()
        self._wakers.append(opened.set)
        return self.is_open or opened.wait(seconds)

    async def wait_async(self, seconds: float) -> bool:
        loop = asyncio.get_running_loop()
        woken = loop.create_future()
        self._wakers.append(partial(loop.call_soon_threadsafe, _wake, woken))
        if not self.is_open:
            timer = loop.call_later(seconds, _wake, woken)
            try:
                await woken
            finally:
                timer.cancel()
        return self.is_open


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


def running_loop() -> asyncio.AbstractEventLoop | None:
    """None outside asyncio, which includes Trio."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
