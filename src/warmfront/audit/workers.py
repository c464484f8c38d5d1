"""Where independent pieces of work run: here, on this machine's cores, or on a Dask cluster."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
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
        with _cluster(scheduler) as (executor, threads):
            yield partial(_ordered, executor, 2 * threads)
    elif (count := min(tasks, cores())) < 2:
        yield map
    else:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import current_process

        if current_process().daemon:  # it may have no children
            yield map
            return
        with ProcessPoolExecutor(count) as executor:
            yield partial(_ordered, executor, 2 * count)


def _ordered(
    executor: "Executor", ahead: int, work: Callable[[Any], Any], items: Iterable[Any]
) -> Iterator[Any]:
    """Unlike `Executor.map`, this holds only a few results at a time."""
    waiting = iter(items)
    running = [executor.submit(work, item) for item in islice(waiting, ahead)]
    try:
        while running:
            result = running.pop(0).result()
            running += [executor.submit(work, item) for item in islice(waiting, 1)]
            yield result
    finally:
        for future in running:
            future.cancel()


@contextmanager
def _cluster(address: str) -> Iterator[tuple["Executor", int]]:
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
        yield client.get_executor(pure=False), max(threads, 2)
