"""Route labels that a caller gives to single calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ROUTE_HEADER = "x-warmfront-route"
MAX_LABEL = 200

current_route: ContextVar[str | None] = ContextVar("warmfront_route", default=None)


@contextmanager
def route(name: str) -> Iterator[None]:
    """Label the calls that this thread or task starts inside the `with` block."""
    token = current_route.set(checked_label(name))
    try:
        yield
    finally:
        current_route.reset(token)


def checked_label(name: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_LABEL or not name.isprintable():
        raise ValueError(f"A route label is a printable string of 1 to {MAX_LABEL} characters.")
    return name


def label_from_header(value: str) -> str:
    """A bad label is no reason to refuse the call that carries it."""
    return "".join(filter(str.isprintable, value[:MAX_LABEL])).strip()
