"""The log as it is stored: a `LogLine` for each call. Every line of version 1 is also one of version 2.

A writer numbers each piece of a prompt and defines it once, in the line that first needs it.
The numbers hold for one *run*: an unbroken series of lines by one process in one file.
A run ends after an idle hour or about 32 MB of pieces, which bounds the memory of writers and readers.
"""

from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from warmfront.wire import Marker, Setting, Usage

VERSION = 2
EMPTY_LIST = 0  # the one number that needs no definition
RUN_IDLE_SECONDS = 3600  # a writer that was idle for longer starts a new run, so readers may forget the old

Size = Annotated[int, Meta(ge=0, le=2**40)]


class Definition(Struct, array_like=True, gc=False):
    number: int


class Likeness(Struct, array_like=True, gc=False):
    """An earlier block, and how many of its first and last lines stand around a new block's own."""

    number: int
    first: Size
    last: Size


class TextDefinition(Definition, tag="text"):
    """A system or user text, as the fields of its `TextLines`."""

    prints: bytes
    sizes: tuple[Size, ...]
    traits: bytes
    labels: bytes = b""
    likeness: bytes = b""
    like: Likeness | None = None
    kind: str = "text"
    markable: bool = True


class BlockDefinition(Definition, tag="block"):
    kind: str
    digest: bytes
    size: Size
    markable: bool = True
    likeness: bytes = b""
    # Version 1 stored a text as a block with these three.
    lines: bytes = b""
    line_lengths: tuple[Size, ...] = ()
    like: Likeness | None = None
    has_image: bool = False
    identity: bytes = b""
    cites: bool = False


class SegmentDefinition(Definition, tag="segment"):
    role: str
    header: bytes
    blocks: list[int]


class ListDefinition(Definition, tag="list"):
    """The list `start` with `items` appended. Each longer list on the way takes the next number."""

    start: int
    items: list[int]


class SettingsDefinition(Definition, tag="settings"):
    """The fields of an `Outline` other than its segments and markers."""

    model: str
    settings: tuple[Setting, ...]
    mode: str
    default_ttl: str
    cache_key: bytes
    partial: bool
    may_think: bool
    server_tools: bool
    output_limit: int
    fields: dict[str, bytes] = {}


class ValueDefinition(Definition, tag="value"):
    json: Raw


class ObjectDefinition(Definition, tag="object"):
    fields: dict[str, int]


AnyDefinition = (
    TextDefinition
    | BlockDefinition
    | SegmentDefinition
    | ListDefinition
    | SettingsDefinition
    | ValueDefinition
    | ObjectDefinition
)


class PlacedMarker(Struct, array_like=True, frozen=True, gc=False):
    segment: int
    block: int
    field: str
    ttl: str = ""
    nested: bool = False
    earlier: tuple[str, ...] = ()


class StoredRequest(Struct, omit_defaults=True, gc=False):
    """An outline, by number. Markers stand apart, so that moving one defines nothing new."""

    settings: int
    head: list[int]
    messages: int
    markers: list[PlacedMarker] = []
    tail_marker: Marker | None = None
    body: dict[str, int] | None = None  # the request's fields, in a recorded log


class Facts(Struct, omit_defaults=True, gc=False):
    """The fields of a `CallRecord` that a line holds as plain values."""

    time: float
    url: str
    format: str
    status: int
    model: str = ""
    provider: str = ""
    scope: str = ""
    route: str = ""
    usage: Usage | None = None
    ttft: float | None = None
    duration: float | None = None
    waited: float | None = None
    is_ping: bool = field(default=False, name="ping")
    partial: bool = False
    repairs: tuple[str, ...] = ()
    conversation: str = ""
    title: str = ""
    tags: dict[str, str] = {}
    figures: dict[str, float] = {}
    clues: dict[str, str] = {}


class LogLine(Struct, kw_only=True, omit_defaults=True, gc=False):
    warmfront: int  # the version, first on the line so that a log is recognised by its first bytes
    run: str
    serial: int  # this line's place in its run
    call: Facts
    after: str = ""  # the run that this one ends
    rotated: str = ""  # the name that the file before this one was given, just before this line
    request: StoredRequest | None = None  # as the caller wrote it
    sent: StoredRequest | None = None  # absent where the request went out as it came
    define: list[AnyDefinition] = []  # the pieces that are new to this run, each as [kind, number, ...]
