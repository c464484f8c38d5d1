"""The options of `wrap`, and their types. docs/clients.md explains them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from warmfront.planner.policy import Policy
from warmfront.rules import Rulebook
from warmfront.runtime.completed import Listener
from warmfront.state.store import StateStore

PathLike = str | os.PathLike[str]

# With these, a conversation can break if one of its requests goes out unplanned.
LASTING_OPTIONS = ("stable", "policy", "repair", "trim")
_LOGGED_SWITCHES = (*LASTING_OPTIONS, "keep_alive", "override", "observe_only", "state", "fan_out")
_LONGEST_HOLD = 600
_LEAST_REQUEST_MEMORY = 1_000_000

_PATH = (str, os.PathLike, type(None))
# Any text is true, so "false" from an environment variable would turn on pings or recording.
_FLAGS = ("record", "fan_out", "warn", "repair", "trim", "keep_alive", "override", "observe_only")
_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    **dict.fromkeys(_FLAGS, ("True or False", (int, type(None)))),
    "log": ("a path", _PATH),
    "policy": ("a policy file's path", (*_PATH, Policy)),
    "scope": ("a string", (str,)),
    "state": ("a path, a redis:// URL or a store", (*_PATH, StateStore)),
    "max_wait": ("a number of seconds", (int, float, type(None))),
    "request_memory": ("a number of bytes", (int, type(None))),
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
    max_wait: float | None
    request_memory: int | None
    warn: bool
    otel: bool | Literal["cache"]
    clock: Callable[[], float]
    listeners: Iterable[Listener]

    stable: Sequence[str]
    repair: bool
    trim: bool
    trim_keep_calls: int
    trim_keep_tools: Sequence[str]
    holdout: float
    keep_alive: bool
    override: bool
    observe_only: bool
    policy: PathLike | None
    provider: str | None
    rules: Rulebook | PathLike | None
    memory: int

    cache_objects: bool  # for google-genai only


def check_options(options: Mapping[str, Any]) -> None:
    for name, (wanted, kinds) in _TYPES.items():
        if name in options and not isinstance(options[name], kinds):
            raise TypeError(f"{name}= takes {wanted}, not {type(options[name]).__name__}.")
    otel, max_wait, request_memory = options["otel"], options["max_wait"], options["request_memory"]
    if otel not in (True, False, "cache"):
        raise ValueError(f'otel= takes True, False or "cache", not {otel!r}.')
    if options["record"] and options["log"] is None:
        raise ValueError("record=True needs log=, the file to record in.")
    if max_wait is not None and not 0 <= max_wait <= _LONGEST_HOLD:
        raise ValueError(f"max_wait is from 0 to {_LONGEST_HOLD} seconds, not {max_wait}.")
    if request_memory is not None and request_memory < _LEAST_REQUEST_MEMORY:
        raise ValueError(
            f"request_memory is in bytes, from {_LEAST_REQUEST_MEMORY:,} up, not {request_memory}."
        )


def switches_on(options: Mapping[str, Any]) -> list[str]:
    """For the log, so that the audit does not advise what is on already."""
    return [name for name in _LOGGED_SWITCHES if options.get(name)]
