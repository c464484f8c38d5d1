"""Worker processes on this machine.

`multiprocessing` is no use to a library here: outside Linux, and everywhere from Python 3.14, its workers
run the user's script again. These start from this module instead. They take their work on standard input,
and end when that closes, so that none outlives the audit however it is stopped.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, cast

_ATTEMPTS = 2  # in workers, before a piece of work is done in the audit's own process
GC_THRESHOLD = 1_000_000  # an audit makes millions of objects and hardly any cycles


def pickled(work: Callable[[Any], Any], item: Any) -> bytes:
    """A piece of work as it goes to a worker, and again to another if that one dies."""
    return pickle.dumps((work, item))


def run_pickled(request: bytes) -> Any:
    work, item = pickle.loads(request)
    return work(item)


class WorkerProcess:
    """One Python process that runs a function at a time."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the audit, which then stops its workers
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)

    def run(self, request: bytes) -> tuple[Any, Exception | None]:
        """What the work returned or raised. Raises `ChildProcessError` if the process has died."""
        try:
            pickle.dump(request, self._requests)
            self._requests.flush()
            result, error = pickle.load(self._replies)
        except (OSError, EOFError, pickle.UnpicklingError) as failure:
            raise ChildProcessError("a worker has died") from failure
        return result, error

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        with suppress(BrokenPipeError):  # a request may have been half written
            self._requests.close()
        self._replies.close()
        self._process.wait()


class ProcessPool:
    """Starts up to `size` workers as they are needed, and replaces any that dies."""

    def __init__(self, size: int) -> None:
        self._threads = ThreadPoolExecutor(size)  # each waits for one worker
        self._idle: list[WorkerProcess] = []
        self._started: list[WorkerProcess] = []
        self._closed = False
        self._lock = threading.Lock()

    def submit(self, work: Callable[[Any], Any], item: Any) -> Future[Any]:
        return self._threads.submit(self._run, pickled(work, item))

    def _run(self, request: bytes) -> Any:
        for _ in range(_ATTEMPTS):
            try:
                worker = self._take_worker()
                result, error = worker.run(request)
            except OSError:
                continue
            self._idle.append(worker)
            if error:
                raise error
            return result
        if self._closed:
            raise CancelledError
        return run_pickled(request)

    def _take_worker(self) -> WorkerProcess:
        with self._lock:
            if self._closed:
                raise CancelledError
            if self._idle:
                return self._idle.pop()
            self._started.append(WorkerProcess())
            return self._started[-1]

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._started:
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._started:
            worker.close()


def serve() -> None:
    """The life of a worker."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(GC_THRESHOLD)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    try:
        while True:
            replies.write(_answer(requests.get()))
            replies.flush()
    except BrokenPipeError:
        os._exit(0)  # the audit has ended, and `_listen` has not noticed yet


def _listen(requests: SimpleQueue[bytes]) -> None:
    """Runs beside the work, so that the end of the audit is noticed at once."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _answer(request: bytes) -> bytes:
    try:
        return pickle.dumps((run_pickled(request), None))
    except Exception as error:
        return pickle.dumps((None, error))
