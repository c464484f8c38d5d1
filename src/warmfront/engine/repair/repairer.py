"""Decides which repairs a conversation gets."""

from typing import Any

from msgspec import Struct

from warmfront.engine.repair.store import StateStore
from warmfront.rules.model import Rules
from warmfront.wire.outline import Json, Outline


class Repaired(Struct, frozen=True):
    body: Json  # the caller's own object when nothing was repaired
    repairs: tuple[str, ...] = ()  # for the log; no prompt text
    boundaries: tuple[tuple[int, int], ...] = ()  # (segment, block) ends in `body` that others share


class Repairer:
    def __init__(self, store: StateStore) -> None:
        self._store = store

    def repair(
        self, format: Any, body: Json, outline: Outline, rules: Rules, scope: str, route: str, now: float,
        refused: bool = False,
    ) -> Repaired:  # fmt: skip
        return Repaired(body)

    def observe(self, repaired: Repaired, response: Json, now: float) -> None:
        pass
