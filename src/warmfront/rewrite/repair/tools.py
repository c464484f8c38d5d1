"""Holds tools, and the keys in their schemas, in the order first seen.

Sorting would need no state, but it would break the conversation that was first, and it would
reorder properties, which a model fills in the order given.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.json import Encoder

from warmfront.rewrite.repair.markers import markers_of, without_markers
from warmfront.rewrite.repair.records import Records, fingerprint
from warmfront.rewrite.repair.request import Request
from warmfront.wire.outline import TOOLS, Json

_encode_sorted = Encoder(order="sorted").encode
_MAX_REMEMBERED = 50_000
_RESTLESS = 3  # spellings of one set of tools, which show that the application keeps no order


class Tool(Struct, frozen=True, array_like=True):
    identity: bytes  # the same for any key order
    digest: bytes
    key_orders: list[int]  # for each object in turn, its keys' ranks in sorted order


class Order(Struct, frozen=True, array_like=True):
    atoms: bytes  # of the tools' segment in this order
    tools: list[Tool]
    spellings: list[bytes]

    @property
    def restless(self) -> bool:
        return len(self.spellings) >= _RESTLESS


class ToolOrders:
    def __init__(self) -> None:
        self._identities: dict[bytes, bytes] = {}  # by block digest; a race only repeats the work

    def first_seen(self, records: Records, request: Request) -> Order | None:
        found = self._identified(request)
        if not found:
            return None
        segment = request.outline.segments[TOOLS]
        key = records.key("tools", sorted([identity for _, identity in found]))
        spelling = fingerprint(segment.atoms)
        order = records.get(key, Order, renew=True)
        if order is None:
            parts = request.format.parts(request.body, TOOLS)
            tools = [
                Tool(identity, segment.blocks[index].digest, list(_key_orders(without_markers(parts[index]))))
                for index, identity in found
            ]
            order = records.claim(key, Order(segment.atoms, tools, [spelling]))
        if not order.restless and spelling not in order.spellings:
            order = Order(order.atoms, order.tools, [*order.spellings, spelling])
            records.put(key, order)
        return order

    def restore(self, request: Request, order: Order) -> tuple[Json, list[str]]:
        """Markers and deferred tools keep their places in the list."""
        parts = request.format.parts(request.body, TOOLS)
        blocks, found = request.outline.segments[TOOLS].blocks, self._identified(request)
        sources = {identity: index for index, identity in found}
        restored, repairs = list(parts), set()
        for (place, identity), tool in zip(found, order.tools, strict=True):
            source = sources[tool.identity]
            part = without_markers(parts[source])
            if identity != tool.identity:
                repairs.add("tool-order")
            if blocks[source].digest != tool.digest:
                part = _in_order(part, iter(tool.key_orders))
                repairs.add("key-order")
            restored[place] = {**part, **markers_of(parts[place])} if blocks[place].marker else part
        return request.format.with_parts(request.body, TOOLS, restored), sorted(repairs, reverse=True)

    def _identified(self, request: Request) -> list[tuple[int, bytes]]:
        """(index, identity) of each tool that is part of the prefix."""
        if len(self._identities) > _MAX_REMEMBERED:
            self._identities = {}
        identities, found = self._identities, []
        parts: list[Json] = []
        for index, block in enumerate(request.outline.segments[TOOLS].blocks):
            if block.digest:
                if block.digest not in identities:
                    parts = parts or request.format.parts(request.body, TOOLS)
                    identities[block.digest] = fingerprint(_encode_sorted(without_markers(parts[index])))
                found.append((index, identities[block.digest]))
        return found


def _key_orders(value: Any) -> Iterator[int]:
    if isinstance(value, dict):
        ranks = {key: rank for rank, key in enumerate(sorted(value))}
        yield from map(ranks.__getitem__, value)
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _key_orders(item)


def _in_order(value: Any, ranks: Iterator[int]) -> Any:
    if isinstance(value, dict):
        keys = sorted(value)
        return {key: _in_order(value[key], ranks) for key in [keys[next(ranks)] for _ in keys]}
    if isinstance(value, list | tuple):
        return [_in_order(item, ranks) for item in value]
    return value
