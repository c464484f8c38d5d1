"""The options of `wrap`, for type checkers and editors. docs/clients.md explains them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypedDict

from warmfront.clients.completed import Listener
from warmfront.clients.interceptor import PathLike
from warmfront.engine.repair import StateStore
from warmfront.rules import Rulebook


class Options(TypedDict, total=False):
    log: PathLike | None
    record: bool
    rotate_bytes: int | None
    keep_logs: int | None
    route: str | None
    scope: str
    state: PathLike | StateStore | None
    fan_out: bool
    max_wait: float
    warn: bool
    otel: bool | Literal["cache"]
    clock: Callable[[], float]
    listeners: Iterable[Listener]

    stable: Sequence[str]
    repair: bool
    keep_alive: bool
    override: bool
    observe_only: bool
    provider: str | None
    rules: Rulebook | None
    memory: int

    cache_objects: bool  # for google-genai only
