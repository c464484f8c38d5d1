"""The processes of `warmfront proxy`: one that serves alone, or a supervisor and its workers."""

import asyncio
import gc
import os
import sys
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from warmfront.cli import serving
from warmfront.journal import pipes
from warmfront.journal.state import default_state_path
from warmfront.planner.policy_file import read_policy
from warmfront.proxy.guard import Access
from warmfront.proxy.listener import Entrance, allow_many_connections
from warmfront.proxy.server import serve
from warmfront.proxy.signals import ignore_hangups, serve_until_stopped
from warmfront.proxy.upstreams import Upstreams
from warmfront.proxy.workers import join_supervisor, receiving, supervise
from warmfront.runtime.interceptor import Interceptor

# -P keeps a `warmfront` folder in the working directory from being run.
WORKER_COMMAND = (sys.executable, "-P", "-c", f"from {__name__} import work; work()")
# With Python's default of 700, the garbage collector visits each open call's objects again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


@dataclass(frozen=True)
class ProxySettings:
    """All that a process needs in order to serve.

    Workers get this and read no option or file of their own, so one that starts late is like the others.
    """

    interceptor_options: dict[str, Any] = field(repr=False)
    upstreams: Upstreams
    access: Access
    timeout: float
    grace: float

    def one_process(self, entrance: Entrance) -> AbstractAsyncContextManager[str]:
        interceptor = Interceptor(**self.interceptor_options)
        # Nothing loaded so far is ever garbage, so the collector need not visit it again.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        return serve(
            interceptor,
            self.upstreams,
            entrance=entrance,
            access=self.access,
            timeout=self.timeout,
            grace=self.grace,
        )

    def workers(self, count: int, host: str, port: int) -> AbstractAsyncContextManager[str]:
        if os.name != "posix":
            raise ValueError(
                "--workers needs Linux or macOS. Start several proxies with one --state instead."
            )
        # Through the state, workers share what they learn.
        options: dict[str, Any] = {"state": default_state_path()} | self.interceptor_options
        if Path(options["log"]).is_fifo() and not pipes.CAN_BE_SHARED:
            raise ValueError("Only on Linux can workers share a log that is a pipe. Give --log a file.")
        if "policy" in options:
            options["policy"] = read_policy(options["policy"])
        Interceptor(**options).close()  # to show that the options work
        return supervise(count, WORKER_COMMAND, replace(self, interceptor_options=options), host, port)


def prepare_process() -> None:
    serving.log_to_stderr()
    ignore_hangups()
    allow_many_connections()


def work() -> None:
    """A worker's whole life."""
    prepare_process()
    try:
        channel, settings = join_supervisor()
    except (EOFError, UnpicklingError, ConnectionError):
        return  # the supervisor has stopped meanwhile
    stop = asyncio.Event()
    try:
        server = settings.one_process(partial(receiving, channel=channel, stop=stop))
    except (ValueError, OSError) as error:
        sys.exit(f"warmfront: {error}")
    asyncio.run(serve_until_stopped(server, lambda _: None, stop))
