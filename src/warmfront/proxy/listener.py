"""Serves one handler over HTTP."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
# Serves a handler while it is entered, and gives the URL. Its second argument is the grace, in seconds.
Entrance = Callable[[Handler, float], AbstractAsyncContextManager[str]]

# Bearer tokens from some identity providers pass aiohttp's default of 8 KB.
MAX_HEADER_BYTES = 64 * 2**10
BACKLOG = 2048


def _is_own_fault(record: logging.LogRecord) -> bool:
    """A malformed request gets its 400. The error's text quotes the bad header, which is often a key."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_logger = logging.getLogger("warmfront.server")
_logger.addFilter(_is_own_fault)


@asynccontextmanager
async def running(handler: Handler, grace: float) -> AsyncIterator[web.ServerRunner]:
    """A server that has no socket yet. On leaving, calls in progress get `grace` seconds to finish.

    Request bodies reach the handler as they were sent, and a client that leaves cancels it.
    """
    server = web.Server(
        handler,
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        logger=_logger,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
    )
    # aiohttp waits out its timeout twice, and takes zero to mean for ever.
    runner = web.ServerRunner(server, shutdown_timeout=max(grace / 2, 0.001))
    await runner.setup()
    try:
        yield runner
    finally:
        await runner.cleanup()


@asynccontextmanager
async def listening(handler: Handler, host: str, port: int, grace: float) -> AsyncIterator[str]:
    """Gives the server's URL."""
    async with running(handler, grace) as runner:
        await web.TCPSite(runner, host, port, backlog=BACKLOG).start()
        yield url_of(host, runner.addresses[0][1])


def on_port(host: str, port: int) -> Entrance:
    return lambda handler, grace: listening(handler, host, port, grace)


def url_of(host: str, port: int) -> str:
    return str(URL.build(scheme="http", host=host, port=port))


def allow_many_connections() -> None:
    """Each open stream takes two descriptors, and the usual soft limit is 1,024, or 256 on macOS."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard  # the most that macOS grants
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
