"""Makes a fork wait for threads that may hold a library's lock, as the Redis client and any import do.

A child that inherited such a lock, from a thread that it does not have, would hang.
"""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 5.0

_changed = threading.Condition()
_inside: Counter[int] = Counter()  # by thread, since a finalizer can enter a second time
_waiting_forks = 0


@contextmanager
def without_forks() -> Iterator[None]:
    """Any number of threads may be inside at once."""
    thread = threading.get_ident()
    with _changed:
        _changed.wait_for(lambda: not _waiting_forks or thread in _inside)
        _inside[thread] += 1
    try:
        yield
    finally:
        with _changed:
            _inside[thread] -= 1
            if not _inside[thread]:
                del _inside[thread]
                _changed.notify_all()


def _before_fork() -> None:
    global _waiting_forks
    _changed.acquire()
    _waiting_forks += 1
    _changed.wait_for(lambda: not _inside, _LONGEST_WAIT)
    _waiting_forks -= 1


def _in_parent() -> None:
    _changed.notify_all()
    _changed.release()


def _in_child() -> None:
    global _changed, _waiting_forks
    _changed, _waiting_forks = threading.Condition(), 0
    _inside.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
