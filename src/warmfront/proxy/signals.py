"""Signals, delivered in the event loop."""

import asyncio
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress


@contextmanager
def handling(
    numbers: Iterable[signal.Signals], handler: Callable[[signal.Signals], object]
) -> Iterator[None]:
    loop, numbers = asyncio.get_running_loop(), list(numbers)
    before = [signal.getsignal(number) for number in numbers]
    for number in numbers:
        try:
            loop.add_signal_handler(number, handler, number)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda n, _: loop.call_soon_threadsafe(handler, signal.Signals(n)))
    try:
        yield
    finally:
        for number, previous in zip(numbers, before, strict=True):
            with suppress(NotImplementedError):
                loop.remove_signal_handler(number)
            signal.signal(number, previous)


async def serve_until_stopped(
    server: AbstractAsyncContextManager[str],
    announce: Callable[[str], None],
    stop: asyncio.Event | None = None,
) -> None:
    """The first SIGINT or SIGTERM lets open calls finish, as setting `stop` does. A second ends them."""
    stopping = stop or asyncio.Event()
    main = asyncio.current_task()
    was_signalled = False

    def on_signal(_: signal.Signals) -> None:
        nonlocal was_signalled
        if was_signalled and main:
            main.cancel()
        was_signalled = True
        stopping.set()

    with handling((signal.SIGINT, signal.SIGTERM), on_signal), suppress(asyncio.CancelledError):
        async with server as url:
            announce(url)
            await stopping.wait()


def ignore_hangups() -> None:
    """logrotate and closing terminals send SIGHUP. The log finds its new file without being told."""
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
