"""Holds tools, and the keys in their schemas, in the order first seen.

Sorting would need no state, but it would break the conversation that was first, and it would
reorder properties, which a model fills in the order given.
"""

from msgspec import Struct
from msgspec.structs import replace

from warmfront.rewrite.records import Records, fingerprint
from warmfront.rewrite.stage import Rewrite, StageInput
from warmfront.wire.edits import ToolOrder
from warmfront.wire.key_order import key_ranks
from warmfront.wire.outline import TOOLS

_RESTLESS = 3  # spellings of one set of tools, which show that the application keeps no order


class _SeenTool(Struct, frozen=True, array_like=True):
    identity: bytes  # the same for any order of its keys
    digest: bytes
    key_ranks: tuple[int, ...]


class FirstOrder(Struct, frozen=True, array_like=True):
    """One set of tools, as it was first sent."""

    atoms: bytes
    tools: list[_SeenTool]
    spellings: list[bytes]  # the first few ways in which the set has come

    @property
    def is_restless(self) -> bool:
        return len(self.spellings) >= _RESTLESS


def order_key(records: Records, request: StageInput) -> bytes:
    return records.key("tools", sorted(_identities(request).values()))


def first_order(records: Records, request: StageInput) -> FirstOrder | None:
    """None for a request without tools."""
    if not _identities(request):
        return None
    key, atoms = order_key(records, request), request.outline.segments[TOOLS].atoms
    spelling = fingerprint(atoms)
    order = records.get(key, FirstOrder, renew=True)
    if order is None:
        order = records.claim(key, FirstOrder(atoms, _seen_tools(request), [spelling]), FirstOrder)
    if not order.is_restless and spelling not in order.spellings:
        order = replace(order, spellings=[*order.spellings, spelling])
        records.put(key, order)
    return order


def restore_order(request: StageInput, order: FirstOrder) -> Rewrite:
    """Markers and deferred tools keep their places in the list."""
    blocks, identities = request.outline.segments[TOOLS].blocks, _identities(request)
    sources = {identity: number for number, identity in identities.items()}
    edits = []
    for place, tool in zip(identities, order.tools, strict=True):
        if blocks[place].digest != tool.digest:
            source = sources[tool.identity]
            ranks = tool.key_ranks if blocks[source].digest != tool.digest else ()
            edits.append(ToolOrder(place, source, tool.digest, ranks))
    changes = {
        "tool-order": any(identities[edit.place] != identities[edit.source] for edit in edits),
        "key-order": any(blocks[edit.source].digest != edit.digest for edit in edits),
    }
    return Rewrite(edits=tuple(edits), names=tuple([name for name, made in changes.items() if made]))


def _identities(request: StageInput) -> dict[int, bytes]:
    """By their place in the list, for the tools that are part of the prefix."""
    blocks = request.outline.segments[TOOLS].blocks
    # A version 1 log has no identities. A tool's name is the next best.
    return {n: block.identity or block.likeness for n, block in enumerate(blocks) if block.digest}


def _seen_tools(request: StageInput) -> list[_SeenTool]:
    format, blocks = request.format, request.outline.segments[TOOLS].blocks
    parts = [{}] * len(blocks) if request.body is None else format.parts(request.body, TOOLS)
    return [
        _SeenTool(identity, blocks[n].digest, tuple(key_ranks(format.with_marker(parts[n], None))))
        for n, identity in _identities(request).items()
    ]
