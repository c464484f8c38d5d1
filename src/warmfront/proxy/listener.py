"""Serves one handler over HTTP."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

# Bearer tokens from some identity providers pass aiohttp's default of 8 KB.
MAX_HEADER_BYTES = 64 * 2**10


def _is_own_fault(record: logging.LogRecord) -> bool:
    """A malformed request gets its 400. The error's text quotes the bad header, which is often a key."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_logger = logging.getLogger("warmfront.server")
_logger.addFilter(_is_own_fault)


@asynccontextmanager
async def listening(handler: Handler, host: str, port: int, grace: float) -> AsyncIterator[str]:
    """Gives the server's URL. On leaving, calls in progress get `grace` seconds to finish.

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
        await web.TCPSite(runner, host, port, backlog=2048).start()
        yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))
    finally:
        await runner.cleanup()


def allow_many_connections() -> None:
    """Each open stream takes two descriptors, and the usual soft limit is 1,024, or 256 on macOS."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard  # the most that macOS grants
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
