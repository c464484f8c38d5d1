"""Threads for what would stall an event loop. None starts before it is needed."""

import asyncio
import contextvars
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from warmfront.engine.faults import report_fault
from warmfront.state.store import running_late

_Result = TypeVar("_Result")

# A smaller request is planned in about the time that handing it to a thread would take.
LARGE_REQUEST_BYTES = 256_000
_THREADS_FOR_STATE, _THREADS_WITHOUT_STATE = 16, 2
_LATE_SECONDS = 0.5  # in the queue for a thread
_MAX_BACKLOG = 2_000


class EngineThreads:
    """Runs the engine's slow steps for the calls of event loops.

    Large requests take turns in one thread, so that the memory that planning takes does not add up.
    """

    def __init__(self, uses_state: bool) -> None:
        threads = _THREADS_FOR_STATE if uses_state else _THREADS_WITHOUT_STATE
        self._for_small = ThreadPoolExecutor(threads, "warmfront")
        self._for_large = ThreadPoolExecutor(1, "warmfront large")
        self._large_steps: set[Future[Any]] = set()

    @property
    def is_planning_large(self) -> bool:
        """Meanwhile even a quick step might have to wait for the engine's lock."""
        return bool(self._large_steps)

    async def run(
        self, step: Callable[[], _Result], is_large: bool, undo: Callable[[_Result], object] | None = None
    ) -> _Result:
        """The step runs even if this is cancelled. Its result then goes to `undo`."""
        threads = self._for_large if is_large else self._for_small
        try:
            context = contextvars.copy_context()
            future: Future[_Result] = threads.submit(context.run, _run_queued, step, time.monotonic())
        except RuntimeError:  # the interpreter is shutting down
            return step()
        if is_large:
            self._large_steps.add(future)
            future.add_done_callback(self._large_steps.discard)
        try:
            return await asyncio.shield(asyncio.wrap_future(future))
        except asyncio.CancelledError:
            if undo:
                future.add_done_callback(lambda ended: ended.exception() or undo(ended.result()))
            raise


def _run_queued(step: Callable[[], _Result], queued_at: float) -> _Result:
    running_late.set(time.monotonic() - queued_at > _LATE_SECONDS)
    return step()


class _Job(NamedTuple):
    run: Callable[[], object]
    posted_at: float


class JobQueue:
    """Runs jobs in order, in one thread. A program does not end before its jobs have.

    Waking a thread costs more than most jobs do, so those that can wait gather for `gather_seconds`.
    """

    def __init__(self, name: str, gather_seconds: float = 0.0) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._gather_seconds = gather_seconds
        self._jobs: deque[_Job] = deque()  # the first stays until it has ended
        self._lock = threading.Lock()
        self._is_awaited = threading.Event()

    @property
    def delay(self) -> float:
        """For how many seconds the oldest unfinished job has been waiting."""
        try:
            return time.monotonic() - self._jobs[0].posted_at
        except IndexError:
            return 0.0

    def post(self, job: Callable[[], object]) -> bool:
        """False: too many jobs are waiting, and this one is dropped."""
        with self._lock:
            if (waiting := len(self._jobs)) >= _MAX_BACKLOG:
                return False
            self._jobs.append(_Job(job, time.monotonic()))
        if not waiting:
            try:
                self._thread.submit(self._run_all)
            except RuntimeError:  # the interpreter is shutting down
                self._run_all()
        return True

    def finish(self, timeout: float) -> None:
        finished = threading.Event()
        if self._jobs and self.post(finished.set):
            self._is_awaited.set()
            finished.wait(timeout)

    def _run_all(self) -> None:
        if self._gather_seconds:
            self._is_awaited.wait(self._gather_seconds)
            self._is_awaited.clear()
        while True:
            try:
                self._jobs[0].run()
            except Exception as error:
                report_fault(error, "left a call out of its accounts")
            with self._lock:
                self._jobs.popleft()
                if not self._jobs:
                    return


class Leftovers:
    """Runs what a finalizer cannot, since its own thread may hold a lock that the job needs."""

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], object]] = deque()
        self._lock = threading.RLock()

    def add(self, job: Callable[[], object]) -> None:
        self._jobs.append(job)
        main = threading.main_thread()
        if threading.current_thread() is main and not main.is_alive():
            self.finish()  # the program is ending, and would wait for no new thread
        elif not sys.is_finalizing():
            # Not a daemon: a program that ends just after cancelling a stream still logs it.
            with suppress(RuntimeError):
                threading.Thread(target=self.finish, name="warmfront close", daemon=False).start()

    def finish(self) -> None:
        with self._lock:
            while self._jobs:
                self._jobs.popleft()()
