"""Several worker processes behind one port.

A supervisor accepts each connection and hands it to the next worker, over a Unix socket called that worker's
channel. It reads no request. Workers that shared the listening socket would each take bursts of connections,
and since SDKs keep theirs open, the load would stay uneven.

A worker's channel is its standard input. The first thing to come over it is the worker's settings.
"""

import asyncio
import logging
import os
import pickle
import signal
import socket
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

from aiohttp import web

from warmfront.proxy.listener import BACKLOG, Handler, running, url_of
from warmfront.proxy.metrics import forget_worker, sharing_environment

logger = logging.getLogger("warmfront")

_STDIN = 0
_RETRY_SECONDS = 0.01  # while no worker can take a connection
_RESTART_SECONDS = 1.0  # after a worker that could not even start
# A worker's event loop sends a beat this often. A worker that misses many is taken to hang, and is killed.
_BEAT_SECONDS = 1.0
_MISSED_TO_PASS_OVER, _MISSED_TO_KILL = 3, 30
_BEATS_PER_READ = 4096


@asynccontextmanager
async def supervise(
    count: int, command: Sequence[str], settings: object, host: str, port: int
) -> AsyncIterator[str]:
    """Gives the URL once `count` runs of `command` are ready. On leaving, they finish their open calls.

    Each run gets a copy of `settings` from `join_supervisor`.
    """
    with tempfile.TemporaryDirectory(prefix="warmfront-metrics-") as folder:
        pool = _Pool(command, pickle.dumps(settings), folder)
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: _Accepted(pool.waiting), host, port, backlog=BACKLOG)
        try:
            await pool.start(count)
            yield url_of(host, server.sockets[0].getsockname()[1])
        finally:
            server.close()
            await pool.stop()


class _Accepted(asyncio.Protocol):
    """Takes a new connection away from asyncio, before a byte of it is read."""

    def __init__(self, waiting: asyncio.Queue[socket.socket]) -> None:
        self._waiting = waiting

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._waiting.put_nowait(transport.get_extra_info("socket").dup())
        cast(asyncio.Transport, transport).abort()


@dataclass(eq=False)
class _Worker:
    """A worker that has said that it is ready."""

    process: asyncio.subprocess.Process
    channel: socket.socket
    missed_beats: int = 0

    async def watch(self) -> None:
        """Returns when the worker has closed its channel, or has died."""
        counting = asyncio.create_task(self._kill_if_silent())
        try:
            # The read has no timeout, since a read that is cancelled may already have taken a beat.
            with suppress(ConnectionError):
                while await asyncio.get_running_loop().sock_recv(self.channel, _BEATS_PER_READ):
                    self.missed_beats = 0
        finally:
            counting.cancel()

    async def _kill_if_silent(self) -> None:
        # Beats are counted and not timed, so a machine that was suspended loses no worker.
        while self.missed_beats < _MISSED_TO_KILL:
            await asyncio.sleep(_BEAT_SECONDS)
            self.missed_beats += 1
        logger.warning("Worker %d hangs, so it is replaced.", self.process.pid)
        with suppress(ProcessLookupError):
            self.process.kill()

    def take(self, connection: socket.socket) -> bool:
        if self.missed_beats < _MISSED_TO_PASS_OVER:
            with suppress(OSError):  # it has just died, or is far behind
                socket.send_fds(self.channel, [b"c"], [connection.fileno()])
                return True
        return False


class _Pool:
    """Keeps the workers running, and deals the connections out to them in turn."""

    def __init__(self, command: Sequence[str], settings: bytes, metrics_folder: str) -> None:
        self.waiting: asyncio.Queue[socket.socket] = asyncio.Queue()
        self._command = command
        self._settings = settings
        self._metrics_folder = metrics_folder
        self._processes: set[asyncio.subprocess.Process] = set()
        self._ready: deque[_Worker] = deque()
        self._starts_fail = False
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self, count: int) -> None:
        starts = [asyncio.get_running_loop().create_future() for _ in range(count)]
        self._tasks = [asyncio.create_task(job) for job in (self._deal(), *map(self._keep_one, starts))]
        if not all(await asyncio.gather(*starts)):
            raise ChildProcessError("a worker ended as it started.")

    async def stop(self) -> None:
        """Cancelling this ends the open calls at once."""
        for task in self._tasks:
            task.cancel()  # which closes its worker's channel, and so tells that one to finish
        try:
            for process in self._processes:
                await process.wait()
        except asyncio.CancelledError:
            for process in self._processes:
                with suppress(ProcessLookupError):
                    # A worker takes its second signal as the order to end at once.
                    process.send_signal(signal.SIGINT)
                    process.send_signal(signal.SIGTERM)
            await asyncio.gather(*(process.wait() for process in self._processes))
            raise

    async def _keep_one(self, started: asyncio.Future[bool]) -> None:
        """`started` is told whether the first worker in this place became ready."""
        while True:
            try:
                was_ready = await self._run_one(started)
            except OSError as error:
                logger.warning("Cannot start a worker: %s.", error.strerror)
                was_ready = False
            if not started.done():
                started.set_result(False)
            if not was_ready:
                self._starts_fail = True
                await asyncio.sleep(_RESTART_SECONDS)

    async def _run_one(self, started: asyncio.Future[bool]) -> bool:
        """Returns, when the worker has ended, whether it had become ready."""
        channel, theirs = socket.socketpair()
        channel.setblocking(False)
        with channel:
            with theirs:
                process = await self._start_process(theirs)
            self._processes.add(process)
            if is_ready := await self._becomes_ready(channel):
                self._starts_fail = False
                if not started.done():
                    started.set_result(True)
                self._ready.append(worker := _Worker(process, channel))
                await worker.watch()
                self._ready.remove(worker)
        code = await process.wait()
        self._processes.remove(process)
        forget_worker(process.pid, self._metrics_folder)
        logger.warning("Worker %d ended with code %d.", process.pid, code)
        return is_ready

    async def _start_process(self, channel: socket.socket) -> asyncio.subprocess.Process:
        environment = os.environ | sharing_environment(self._metrics_folder)
        # What the shell opened stays open, since the log may be one of those descriptors, as /dev/fd/3.
        return await asyncio.create_subprocess_exec(
            *self._command, env=environment, stdin=channel.fileno(), close_fds=False
        )

    async def _becomes_ready(self, channel: socket.socket) -> bool:
        loop = asyncio.get_running_loop()
        try:
            await loop.sock_sendall(channel, self._settings)
            return bool(await loop.sock_recv(channel, 1))
        except ConnectionError:
            return False

    async def _deal(self) -> None:
        while True:
            with await self.waiting.get() as connection:
                # With no worker in prospect the connection is closed, so callers and health checks fail fast.
                while not self._hand_over(connection) and (self._ready or not self._starts_fail):
                    await asyncio.sleep(_RETRY_SECONDS)

    def _hand_over(self, connection: socket.socket) -> bool:
        for _ in range(len(self._ready)):
            self._ready.rotate()
            if self._ready[0].take(connection):
                return True
        return False


async def _beat(channel: socket.socket) -> None:
    """The first beat says that the worker is ready."""
    with suppress(ConnectionError):
        while True:
            await asyncio.get_running_loop().sock_sendall(channel, b"b")
            await asyncio.sleep(_BEAT_SECONDS)


def join_supervisor() -> tuple[socket.socket, Any]:
    """In a worker: its channel, and its settings."""
    channel = socket.socket(fileno=os.dup(_STDIN))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), _STDIN)  # or closing the channel would leave it open there
    with channel.makefile("rb") as stream:
        return channel, pickle.load(stream)


@asynccontextmanager
async def receiving(
    handler: Handler, grace: float, *, channel: socket.socket, stop: asyncio.Event
) -> AsyncIterator[str]:
    """Serves the connections that come over `channel`. Sets `stop` when the supervisor closes it, or dies."""
    loop = asyncio.get_running_loop()
    adopting: set[asyncio.Task[object]] = set()

    def receive(server: web.Server) -> None:
        try:
            message, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
        except ConnectionError:
            message, descriptors = b"", []
        for descriptor in descriptors:
            task = loop.create_task(loop.connect_accepted_socket(server, socket.socket(fileno=descriptor)))
            adopting.add(task)
            task.add_done_callback(adopting.discard)
        if not message:
            loop.remove_reader(channel)
            stop.set()

    async with running(handler, grace) as runner:
        with channel:
            channel.setblocking(False)
            loop.add_reader(channel, receive, cast(web.Server, runner.server))
            beating = loop.create_task(_beat(channel))
            try:
                yield ""
            finally:
                beating.cancel()
                loop.remove_reader(channel)
