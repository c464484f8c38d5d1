"""Where independent pieces of work run: here, on this machine's cores, or on a Dask cluster."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from itertools import islice
from typing import Any, NamedTuple, TypeVar, cast

from warmfront.accounts.record import CallRecord
from warmfront.audit.processes import ProcessPool, pickled, run_pickled

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
Submit = Callable[[Callable[[Any], Any], Any], Future[Any]]
Item = TypeVar("Item")

_CONNECT_SECONDS = 10
_BATCH_CALLS, _BATCH_SEGMENTS = 128, 20_000


def batches(
    calls: Iterable[Item], record_of: Callable[[Any], CallRecord] = lambda call: call
) -> Iterator[list[Item]]:
    """A step that takes several calls in a row finds its state in the processor's cache.

    What is worked out for a call grows with its messages, so a long conversation comes in smaller batches.
    """
    batch: list[Item] = []
    segments = 0
    for call in calls:
        batch.append(call)
        if outline := record_of(call).outline:
            segments += len(outline.segments)
        if len(batch) >= _BATCH_CALLS or segments >= _BATCH_SEGMENTS:
            yield batch
            batch, segments = [], 0
    if batch:
        yield batch


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers(NamedTuple):
    """The processes that an audit can hand work to."""

    size: int = 1
    submit: Submit | None = None
    remote: bool = False  # they cannot open this machine's temporary files

    def map(self, is_large: bool = True) -> Map:
        """A `map` that keeps its order. For a small job, starting local workers would take too long."""
        if self.submit is None or not (is_large or self.remote):
            return map
        return partial(_ordered, self.submit, 2 * self.size)


@contextmanager
def open_workers(scheduler: str | None = None) -> Iterator[Workers]:
    """Those of the Dask cluster at `scheduler`, or else one for each core, started when first needed."""
    if scheduler:
        with _cluster(scheduler) as workers:
            yield workers
    elif cores() < 2 or getattr(sys, "frozen", False) or not sys.executable:
        yield Workers()
    else:
        with closing(ProcessPool(cores())) as pool:
            yield Workers(cores(), pool.submit)


def _ordered(submit: Submit, ahead: int, work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Unlike `Executor.map`, this holds only a few results at a time."""
    waiting = iter(items)
    running = [submit(work, item) for item in islice(waiting, ahead)]
    try:
        while running:
            result = running.pop(0).result()
            running += [submit(work, item) for item in islice(waiting, 1)]
            yield result
    finally:
        for future in running:
            future.cancel()


@contextmanager
def _cluster(address: str) -> Iterator[Workers]:
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise ValueError("a scheduler needs Dask: pip install 'warmfront[cluster]'") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ValueError(f"no Dask scheduler answers at {address}") from error
    # Work comes with its calls, so that another worker can take it over. Dask would warn of the size.
    with (
        client,
        import_module("dask").config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}),
    ):
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise ValueError(f"the Dask scheduler at {address} has no workers") from None
        executor = client.get_executor(pure=False)

        def submit(work: Callable[[Any], Any], item: Any) -> Future[Any]:
            # Dask would search through every list in an item for tasks, and build each tuple anew.
            return cast(Future[Any], executor.submit(run_pickled, pickled(work, item)))

        yield Workers(max(2, sum(client.nthreads().values())), submit, remote=True)
