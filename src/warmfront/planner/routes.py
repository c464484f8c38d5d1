"""Names the kind of call that a request is, from its shape alone."""

from itertools import islice

from msgspec import Struct, msgpack
from xxhash import xxh3_64_digest

from warmfront.bounded import BoundedMap
from warmfront.cache.templates import LineSample, same_template, sample_lines
from warmfront.wire.blocks import lines_of
from warmfront.wire.outline import ATOM, TOOLS, Block, Outline

_SHORT_SYSTEM = 200  # bytes; "You are a helpful assistant." says nothing about which application is calling
_FEW_LINES = 3  # a prompt with fewer changes as a whole, and only its ends can give it away
_OPENING_LINES = 12
_SAMPLED_CLUES = 6
_TAG_DIGITS = 6
_unpack_lines = msgpack.Decoder(LineSample).decode


class _Route(Struct, eq=False, gc=False):
    name: str
    packed_lines: bytes  # of the first system prompt seen; as objects they would take six times the memory

    def fits(self, lines: LineSample) -> bool:
        return same_template(_unpack_lines(self.packed_lines), lines)


class _Clue(Struct, frozen=True, gc=False):
    """A fingerprint that other requests of the same route are likely to have too."""

    scope: str
    tools: bytes  # their names, where the system prompt is too short to tell routes apart
    fingerprint: bytes


class Routes:
    """System prompts that come from one template are one route, whatever is filled into them.

    A name is a digest of the part of a prompt that is least likely to be filled in, so every process
    gives a route the same name, whichever of its requests it sees first. Not thread-safe.
    """

    def __init__(self, capacity: int = 50_000) -> None:
        self._by_clue: BoundedMap[_Clue, _Route] = BoundedMap(capacity)

    def name(self, outline: Outline, scope: str = "") -> str:
        head = outline.segments[: outline.head]
        exact = _Clue(scope, b"", xxh3_64_digest(b"".join([segment.atoms for segment in head])))
        route = self._by_clue.get(exact)
        if route is None:
            blocks = [block for segment in head[TOOLS + 1 :] for block in segment.blocks]
            system = [block for block in blocks if block.kind != "attribution"]
            route = self._recognise(head[TOOLS].blocks, system, scope)
        self._by_clue[exact] = route
        return route.name

    def _recognise(self, tools: tuple[Block, ...], system: list[Block], scope: str) -> _Route:
        lines = sample_lines(system)
        naming_tools = tools if lines.size < _SHORT_SYSTEM else ()
        tool_names = b"".join(sorted(tool.likeness for tool in naming_tools))
        ends = [system[0].likeness[:ATOM], system[-1].likeness[ATOM:]] if system else [b""]
        is_brief = len(lines.sizes) < _FEW_LINES
        anchor = ends[0] if is_brief else _longest_opening_line(system)

        telling = [anchor, *ends] if is_brief else [anchor]
        in_order = list(lines.sizes)
        sampled = [
            line.to_bytes(ATOM) for line in (*in_order[:2], *in_order[-2:], *lines.clues(_SAMPLED_CLUES))
        ]
        clues = [_Clue(scope, tool_names, fingerprint) for fingerprint in (*telling, *ends, *sampled)]
        unlike = None  # several clues often lead to one route
        for clue in clues:
            route = self._by_clue.get(clue)
            if route and route is not unlike:
                if (is_brief and clue.fingerprint in telling) or route.fits(lines):
                    return route
                unlike = route
        route = _Route(_name(len(naming_tools), bool(system), tool_names + anchor), msgpack.encode(lines))
        for clue in clues:
            self._by_clue.setdefault(clue, route)
        return route


def _longest_opening_line(system: list[Block]) -> bytes:
    """What is filled in near the top of a prompt, such as a name or a date, stands in short lines."""
    opening: list[tuple[int, bytes]] = []
    for block in system:
        lines = lines_of(block)
        not_empty = (number for number, size in enumerate(lines.sizes) if size)
        for number in islice(not_empty, _OPENING_LINES - len(opening)):
            opening.append((lines.sizes[number], lines.print_of(number)))
    _, fingerprint = max(opening)
    return fingerprint


def _name(tools: int, has_system: bool, identity: bytes) -> str:
    tag = xxh3_64_digest(identity).hex()[:_TAG_DIGITS]
    if tools:
        return f"{tools}-tools-{tag}"
    return f"system-{tag}" if has_system else "no-system"
