"""Names the kind of call that a request is, from its shape alone."""

from collections import OrderedDict
from typing import Any, NamedTuple

from xxhash import xxh32_hexdigest

from warmfront.cache.recent import remember
from warmfront.wire.outline import ATOM, BYTES_PER_TOKEN, TOOLS, Block, Outline

_SAMPLED_LINES = 6
_MAX_LINES = 400
_SHORT_SYSTEM = 200  # "You are a helpful assistant." says nothing about which application is calling
_SHARED_SHARE = 0.3


class _Route(NamedTuple):
    name: str
    lines: bytes  # of the first system prompt seen
    size: int


class Routes:
    """System prompts that share much of their text are one route, whatever changes within them.

    A name is made of sizes and a digest, never of prompt text. Not thread-safe.
    """

    def __init__(self, capacity: int = 50_000) -> None:
        self._capacity = capacity
        self._by_clue: OrderedDict[Any, _Route] = OrderedDict()

    def name(self, outline: Outline, scope: str = "") -> str:
        head = outline.segments[: outline.head]
        exact = (scope, hash(tuple([segment.atoms for segment in head])))
        route = self._by_clue.get(exact)
        if route is None:
            system = [
                block for segment in head[1:] for block in segment.blocks if block.kind != "attribution"
            ]
            route = self._recognise(head[TOOLS].blocks, system, scope)
        remember(self._by_clue, exact, route, self._capacity)
        return route.name

    def _recognise(self, tools: tuple[Block, ...], system: list[Block], scope: str) -> _Route:
        size = sum(block.size for block in system)
        tool_names = b"".join(sorted(tool.likeness for tool in tools))
        lines = _line_sizes(system)
        ends = [system[0].likeness[:ATOM], system[-1].likeness[ATOM:]] if system else [b""]
        digests = list(lines)
        clues = [*ends, *digests[:2], *digests[-2:], *sorted(digests)[:_SAMPLED_LINES]]
        keys = [(scope, tool_names if size < _SHORT_SYSTEM else b"", clue) for clue in clues]
        votes = [self._by_clue.get(key) for key in keys]
        for route in dict.fromkeys(filter(None, votes)):
            # A prompt of a line or two changes as a whole, and only its ends can give it away.
            brief = len(lines) < 3 and route in votes[: len(ends)]
            if brief or _shared_size(route.lines, lines) >= _SHARED_SHARE * min(size, route.size):
                return route
        counts = [f"{len(tools)}-tools" if tools else "", f"{_rounded(size)}-system" if size else ""]
        tag = xxh32_hexdigest(tool_names + b"".join(ends))[:4]
        name = "-".join([*filter(None, counts), tag]) if tools or size else "no-system"
        route = _Route(name, b"".join(digests), size)
        for key, vote in zip(keys, votes, strict=True):
            if vote is None:
                remember(self._by_clue, key, route, self._capacity)
        return route


def _line_sizes(blocks: list[Block]) -> dict[bytes, int]:
    """Short lines, such as blank ones and rules, are common to unrelated prompts."""
    sizes: dict[bytes, int] = {}
    for block in blocks:
        atoms, start = block.lines + block.digest, 0
        for number, end in enumerate((*block.line_ends, block.size)):
            if end - start >= 16:
                sizes[atoms[number * ATOM : (number + 1) * ATOM]] = end - start
            start = end
    if len(sizes) <= _MAX_LINES:
        return sizes
    # The smallest digests are a sample that two similar prompts have in common.
    sample, scale = set(sorted(sizes)[:_MAX_LINES]), len(sizes) / _MAX_LINES
    return {digest: round(size * scale) for digest, size in sizes.items() if digest in sample}


def _shared_size(known: bytes, lines: dict[bytes, int]) -> int:
    return sum([lines.get(known[start : start + ATOM], 0) for start in range(0, len(known), ATOM)])


def _rounded(size: int) -> str:
    tokens = size / BYTES_PER_TOKEN
    return f"{tokens / 1000:.0f}k" if tokens >= 1000 else f"{max(10, round(tokens, -1)):.0f}"
