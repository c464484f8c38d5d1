"""Finds the interceptor that a wrapped client plans, logs and counts with."""

from warmfront.runtime.counters import Stats
from warmfront.runtime.interceptor import Interceptor


def find_interceptor(client: object) -> Interceptor | None:
    """The hook is searched too, since an SDK's `with_options` carries over nothing else."""
    for holder in (client, *getattr(client, "middleware", ()), getattr(client, "_client", None)):
        if isinstance(found := getattr(holder, "_warmfront", None), Interceptor):
            return found
    return None


def interceptor_of(client: object) -> Interceptor:
    """Raises ValueError for a client that is not wrapped."""
    if (found := find_interceptor(client)) is None:
        raise ValueError(f"This {type(client).__name__} is not wrapped: use the client that wrap() returns.")
    return found


def stats(client: object) -> Stats:
    """A wrapped client's totals for each route, over the calls that have ended in this process."""
    return interceptor_of(client).stats()
