"""The block model: a request in the order that the model reads it, as fingerprints and sizes.

An outline holds no prompt text. Sizes are UTF-8 bytes of text, or the equivalent for media, so a
size of four is roughly a token until reported usage says otherwise.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from struct import pack
from typing import Any, Literal

from msgspec import Struct
from msgspec.json import encode
from xxhash import xxh3_64_digest

from warmfront.wire.lines import ATOM as ATOM
from warmfront.wire.lines import TextLines

Json = dict[str, Any]
Section = Literal["tools", "system", "messages"]

BYTES_PER_TOKEN = 4
TOOLS, SYSTEM, FIRST_MESSAGE = 0, 1, 2  # indexes into Outline.segments
HEAD_ROLES = ("tools", "system", "developer")


class Marker(Struct, frozen=True, gc=False):
    field: str  # "cache_control", "prompt_cache_breakpoint" or "cachePoint"
    ttl: str = ""  # as written; empty means the provider's default
    nested: bool = False  # it stands inside the block's content, or where no block can hold it
    earlier: tuple[str, ...] = ()  # the `ttl` of each further marker inside the same block, ahead of this one


class Block(Struct, frozen=True, array_like=True, gc=False):
    """One tool definition or content part. Its marker is no part of its digest."""

    kind: str  # "tool", "text", "tool_use", "tool_result", "thinking", "image", or the API's own type
    digest: bytes
    size: int
    markable: bool
    marker: Marker | None = None
    # For a system or user text that may be split: a fingerprint and an end offset per line but the last.
    lines: bytes = b""
    packed_ends: bytes = b""  # from `pack_offsets`; a tuple would take five times the memory
    # For tools, the digest of the name. For system text, digests of its two ends without digits.
    likeness: bytes = b""
    has_image: bool = False
    text: TextLines | None = None  # every line of such a text. Make the block with `blocks.lined_block`.
    # What stays the same when things are reordered: a tool with its keys sorted, or the id of a tool call.
    identity: bytes = b""
    cites: bool = False  # a source with citations switched on, which changes the system prompt

    @property
    def line_ends(self) -> Sequence[int]:
        return memoryview(self.packed_ends).cast("Q")


def pack_offsets(offsets: Iterable[int]) -> bytes:
    listed = list(offsets)
    return pack(f"{len(listed)}Q", *listed)


class Segment(Struct, array_like=True, gc=False, eq=False):
    """The tool list, the top-level system prompt, or one message. Make one with `segment`."""

    role: str  # "tools", "system", "developer", "user", "assistant" or "tool"
    header: bytes  # digest of the role and the message's other fields; empty for an absent section
    blocks: tuple[Block, ...]
    atoms: bytes  # the header, then each block's lines and digest
    atom_ends: tuple[int, ...]  # per block, in atoms from the segment's start
    size_ends: tuple[int, ...]
    atom_count: int
    size: int
    marked: bool
    has_thinking: bool
    has_image: bool
    has_call: bool  # of a tool
    cites: bool
    has_unseen: bool  # one of its blocks is no part of the prefix
    has_server_tools: bool = False  # noted as a tool list is read, for `Outline.server_tools`


def is_call(kind: str) -> bool:
    return kind in ("tool_use", "mcp_tool_use") or kind.endswith("_call")


def require_names(*names: str) -> None:
    """Names come straight from a request's JSON, where anything can stand in their place."""
    "".join(names)  # raises TypeError for anything but strings


@lru_cache(maxsize=16)
def role_header(role: str) -> bytes:
    """The header of a message that has no field but its role and its content."""
    return xxh3_64_digest(encode([("role", role)]))


def segment(role: str, blocks: Sequence[Block], header: bytes | None = None) -> Segment:
    """A block with an empty digest, such as a deferred tool, is no part of the prefix."""
    require_names(role)
    if header is None:
        header = role_header(role) if blocks else b""
    pieces, atom_ends, size_ends = [header], [], []
    atom_count, size = len(header) // ATOM, 0
    marked = has_thinking = has_image = has_call = cites = has_unseen = False
    for block in blocks:
        atoms = block.lines + block.digest
        atom_count += len(atoms) // ATOM
        size += block.size
        pieces.append(atoms)
        atom_ends.append(atom_count)
        size_ends.append(size)
        if block.marker:
            marked = True
            require_names(block.marker.ttl)
        has_thinking |= block.kind == "thinking"
        has_image |= block.has_image
        has_call |= is_call(block.kind)  # which also refuses a kind that is no string
        cites |= block.cites
        has_unseen |= not block.digest
    return Segment(
        role,
        header,
        tuple(blocks),
        b"".join(pieces),
        tuple(atom_ends),
        tuple(size_ends),
        atom_count,
        size,
        marked,
        has_thinking,
        has_image,
        has_call,
        cites,
        has_unseen,
    )


class Setting(Struct, frozen=True, gc=False):
    """A request parameter that is part of the prefix, from `section` onward."""

    name: str
    section: Section
    digest: bytes


class Outline(Struct, gc=False):
    format: str
    model: str
    segments: list[Segment]  # tools, top-level system, then one per message; the first two may be empty
    settings: tuple[Setting, ...] = ()
    tail_marker: Marker | None = None  # a top-level `cache_control`
    mode: str = ""  # `prompt_cache_options.mode`, as written
    default_ttl: str = ""  # `prompt_cache_options.ttl`, as written
    cache_key: bytes = b""  # digest of `prompt_cache_key`
    partial: bool = False  # the server holds part of the prompt, as with `previous_response_id`
    may_think: bool = True
    server_tools: bool = False
    output_limit: int = 0  # tells apart unlike calls that share a system prompt
    fields: dict[str, bytes] = {}  # the digest of every other top-level field of the request

    @property
    def size(self) -> int:
        return sum([segment.size for segment in self.segments])

    @property
    def head(self) -> int:
        """How many segments come before the conversation."""
        index, segments = FIRST_MESSAGE, self.segments
        while index < len(segments) and segments[index].role in HEAD_ROLES:
            index += 1
        return index
