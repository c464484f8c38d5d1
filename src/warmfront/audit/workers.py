"""Where independent pieces of work run: here, on this machine's cores, or on a Dask cluster."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from itertools import islice
from typing import Any, TypeVar

from warmfront.audit.processes import ProcessPool

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
Submit = Callable[[Callable[[Any], Any], Any], Future[Any]]
Item = TypeVar("Item")

_CONNECT_SECONDS = 10
_BATCH = 128


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    """A step that takes several items in a row finds its state in the processor's cache."""
    rest = iter(items)
    while batch := list(islice(rest, _BATCH)):
        yield batch


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def workers(tasks: int, scheduler: str | None = None) -> Iterator[Map]:
    """A `map` that keeps its order. With one task, or one core, it is the built-in one."""
    if scheduler:
        with _cluster(scheduler) as (submit, threads):
            yield partial(_ordered, submit, 2 * threads)
    elif (count := min(tasks, cores())) < 2 or getattr(sys, "frozen", False) or not sys.executable:
        yield map
    else:
        with closing(ProcessPool(count)) as pool:
            yield partial(_ordered, pool.submit, 2 * count)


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
def _cluster(address: str) -> Iterator[tuple[Submit, int]]:
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise ValueError("a scheduler needs Dask: pip install 'warmfront[cluster]'") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ValueError(f"no Dask scheduler answers at {address}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise ValueError(f"the Dask scheduler at {address} has no workers") from None
        threads = sum(client.nthreads().values())
        yield client.get_executor(pure=False).submit, max(threads, 2)
