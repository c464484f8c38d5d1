"""The options of `wrap`, and their types. docs/clients.md explains them."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypedDict

from warmfront.rules import Rulebook
from warmfront.runtime.completed import Listener
from warmfront.state.store import StateStore

PathLike = str | os.PathLike[str]

_PATH = (str, os.PathLike, type(None))
# Any text is true, so "false" from an environment variable would turn on pings or recording.
_FLAGS = ("record", "fan_out", "warn", "repair", "keep_alive", "override", "observe_only")
_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    **dict.fromkeys(_FLAGS, ("True or False", (int, type(None)))),
    "log": ("a path", _PATH),
    "scope": ("a string", (str,)),
    "state": ("a path, a redis:// URL or a store", (*_PATH, StateStore)),
    "max_wait": ("a number of seconds", (int, float)),
    "listeners": ("a list of functions", (Iterable,)),
    "rules": ("a Rulebook or a TOML file's path", (*_PATH, Rulebook)),
}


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
    rules: Rulebook | PathLike | None
    memory: int

    cache_objects: bool  # for google-genai only


def check_types(**options: object) -> None:
    for name, (wanted, kinds) in _TYPES.items():
        if name in options and not isinstance(options[name], kinds):
            raise TypeError(f"{name}= takes {wanted}, not {type(options[name]).__name__}.")
