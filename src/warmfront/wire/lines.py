"""A text as the fingerprints of its lines, which is enough to split it or to move lines without reading it.

A text is its lines joined by newlines. In a system prompt, a very long line counts as its
sentences, so that one sentence can be moved out of a paragraph.
"""

import re
import struct
from collections.abc import Iterable
from enum import IntFlag
from itertools import accumulate, chain, compress, pairwise
from operator import not_

from msgspec import Struct
from xxhash import xxh3_64_digest

ATOM = 8  # bytes in one fingerprint

# Each line costs memory. Past these limits the rest of a text counts as one line.
_MAX_LINES, _ALWAYS_ALLOWED, _BYTES_PER_FURTHER_LINE = 50_000, 32, 12
_LONG_LINE = 1024  # bytes from which a line of a system prompt is taken sentence by sentence
_LONGEST_CLOCK_LINE = 200  # a time within more text than this is part of a passage

# Not after an initial or a title, and not inside a date such as "Jan. 4".
_SENTENCE_END = re.compile(
    rb"[.!?](?<![\s.]\w\.)(?<![MD]r\.)(?<!Ms\.)(?<!Mrs\.) +(?=[^\s\d])|\xe3\x80\x82(?=[^\s\xe3])"
)
_CLOCK = re.compile(rb":(?<=\d:)[0-5]\d")  # a search is fastest where it begins with a fixed byte
_OPENING_TAG = re.compile(rb"<([\w:.-]+)(?:\s[^<>]*)?>")
_CLOSING_TAG = re.compile(rb"</([\w:.-]+)>")
_FENCE = re.compile(rb"```\w*")
_HEADING = re.compile(rb"#{1,6} .{1,80}")
_COLONS = (b":", "\N{FULLWIDTH COLON}".encode())
_COLON, _WIDE_COLON_END = (colon[-1] for colon in _COLONS)  # as single bytes
_LEAD_IN = re.compile(rb".{1,80}(?:%s)" % b"|".join(_COLONS))
_AFTER_LINE = b"\xff"  # no UTF-8 text holds it, so it can part lines that are searched together
# The look ahead changes no match. It rules out a colon several times faster than the set of bytes after it.
_LABEL = re.compile(rb"((?=[^:]{0,40}+:)[^:\xff]*+:|[^\s\xff]*+)[^\xff]*+\xff")


class Trait(IntFlag):
    """What a line looks like. Outside system prompts, only `BLANK` is noted."""

    BLANK = 1
    CONTINUED = 2  # a sentence whose line goes on
    CLOCK = 4  # shows a time of day
    OPENS = 8  # an opening tag or code fence, alone on its line
    CLOSES = 16
    HEADING = 32  # a Markdown heading
    LEAD_IN = 64  # a short line that ends in a colon


class TextLines(Struct, frozen=True, array_like=True, gc=False):
    """One entry for each line, in every field. It holds no text."""

    prints: bytes
    sizes: tuple[int, ...]  # UTF-8 bytes, without the newline
    traits: bytes
    # System prompts only: the fingerprint of a line's name, such as "Current time:" or its tag.
    labels: bytes = b""

    def __len__(self) -> int:
        return len(self.sizes)

    def print_of(self, line: int) -> bytes:
        return self.prints[line * ATOM : (line + 1) * ATOM]

    def numbers(self) -> tuple[int, ...]:
        """The fingerprints as numbers, which sort as they do."""
        return struct.unpack(f">{len(self.sizes)}Q", self.prints)

    def label_of(self, line: int) -> bytes:
        return self.labels[line * ATOM : (line + 1) * ATOM]

    def has(self, line: int, trait: Trait) -> bool:
        return bool(self.traits[line] & trait.value)

    @property
    def is_blank(self) -> bool:
        return not self.traits.strip(_ONLY_BLANK)

    def starts(self) -> list[int]:
        """The offset at which each line starts, and then the one at which a further line would."""
        continued = Trait.CONTINUED.value
        steps = [size + (not trait & continued) for size, trait in zip(self.sizes, self.traits, strict=True)]
        return list(accumulate(steps, initial=0))

    def between(self, start: int, stop: int) -> "TextLines":
        atoms = slice(start * ATOM, stop * ATOM)
        return TextLines(
            self.prints[atoms], self.sizes[start:stop], self.traits[start:stop], self.labels[atoms]
        )

    def with_middle(self, start: int, middle: "TextLines", stop: int) -> "TextLines":
        """With other lines in place of those from `start` up to `stop`."""
        return TextLines(
            self.prints[: start * ATOM] + middle.prints + self.prints[stop * ATOM :],
            self.sizes[:start] + middle.sizes + self.sizes[stop:],
            self.traits[:start] + middle.traits + self.traits[stop:],
            self.labels[: start * ATOM] + middle.labels + self.labels[stop * ATOM :],
        )

    def ended(self) -> "TextLines":
        """With the last sentence, if it was one, ending its line."""
        last = self.traits[-1] & ~Trait.CONTINUED.value
        return TextLines(self.prints, self.sizes, self.traits[:-1] + bytes([last]), self.labels)

    def whole_lines(self) -> "TextLines":
        """With the sentences of each line taken together again."""
        if not _CONTINUED_LINE.search(self.traits):
            return self
        ends = [line + 1 for line in range(len(self)) if not self.has(line, Trait.CONTINUED)]
        lines = [self.between(start, stop) for start, stop in pairwise([0, *ends])]
        return joined(
            [
                line if len(line) == 1 else one_line(xxh3_64_digest(line.prints), sum(line.sizes))
                for line in lines
            ]
        )


_NO_TRAITS, _ONLY_BLANK = bytes([0]), bytes([Trait.BLANK])
_CONTINUED_LINE = re.compile(b"[%s]" % re.escape(bytes([n for n in range(256) if n & Trait.CONTINUED.value])))
_NO_LABEL = xxh3_64_digest(b"")
EMPTY_LINE = TextLines(xxh3_64_digest(b""), (0,), _ONLY_BLANK, _NO_LABEL)


def one_line(fingerprint: bytes, size: int) -> TextLines:
    """A line of which nothing else is known."""
    return TextLines(fingerprint, (size,), _NO_TRAITS, _NO_LABEL)


def joined(texts: Iterable[TextLines]) -> TextLines:
    parts = list(texts)
    if len(parts) == 1 and parts[0].labels:
        return parts[0]
    return TextLines(
        b"".join([part.prints for part in parts]),
        tuple(chain.from_iterable([part.sizes for part in parts])),
        b"".join([part.traits for part in parts]),
        b"".join([part.labels or _NO_LABEL * len(part) for part in parts]),
    )


def read_lines(data: bytes) -> TextLines:
    lines = _split(data)
    blanks = bytes(map(not_, map(str.strip, map(bytes.decode, lines))))
    return TextLines(b"".join(map(xxh3_64_digest, lines)), tuple(map(len, lines)), blanks)


def read_system_lines(data: bytes) -> TextLines:
    """As `read_lines`, with the traits and labels by which repairs tell lines apart."""
    lines = _split(data)
    if max(map(len, lines)) < _LONG_LINE:
        return _described(lines)
    sentences = list(map(_sentences, lines))
    text = _described([sentence for line in sentences for sentence in line])
    continued = [number + 1 < len(line) for line in sentences for number in range(len(line))]
    traits = [
        trait | Trait.CONTINUED * goes_on for trait, goes_on in zip(text.traits, continued, strict=True)
    ]
    return TextLines(text.prints, text.sizes, bytes(traits), text.labels)


def _split(data: bytes) -> list[bytes]:
    return data.split(b"\n", min(_MAX_LINES, _ALWAYS_ALLOWED + len(data) // _BYTES_PER_FURTHER_LINE))


def _sentences(line: bytes) -> list[bytes]:
    if len(line) < _LONG_LINE:
        return [line]
    ends = [found.end() for found in _SENTENCE_END.finditer(line)]
    most = len(line) // _BYTES_PER_FURTHER_LINE
    return [line[start:stop] for start, stop in pairwise([0, *ends[:most], len(line)])]


# A prompt in which one line changes is read again on every call. This spares the patterns the other lines.
# It is emptied when full, which needs no lock, and costs a new line less than keeping an order would.
_descriptions: dict[bytes, bytes] = {}  # fingerprint -> traits, then label
_MOST_DESCRIPTIONS = 20_000
_NEARLY_ALL, _SAMPLE_STRIDE = 0.95, 16


def _described(lines: list[bytes]) -> TextLines:
    prints = list(map(xxh3_64_digest, lines))
    found = list(map(_descriptions.get, prints))
    is_new = list(map(not_, found))
    new = _describe(compress(lines, is_new))
    # A text that is nearly all new may never come again. A sample of its lines will show if it does.
    stride = _SAMPLE_STRIDE if len(new) > _NEARLY_ALL * len(lines) else 1
    _remember(list(compress(prints, is_new))[::stride], new[::stride])
    next_new = iter(new).__next__
    described = bytearray().join([known or next_new() for known in found])
    traits = bytes(described[:: 1 + ATOM])
    del described[:: 1 + ATOM]
    return TextLines(b"".join(prints), tuple(map(len, lines)), traits, bytes(described))


def _remember(prints: list[bytes], descriptions: list[bytes]) -> None:
    if len(_descriptions) >= _MOST_DESCRIPTIONS:
        _descriptions.clear()
    _descriptions.update(zip(prints[:_MOST_DESCRIPTIONS], descriptions, strict=False))


def _describe(lines: Iterable[bytes]) -> list[bytes]:
    """For each line, its traits and the fingerprint of its label. One search finds all the labels."""
    stripped = [line.decode().strip().encode() for line in lines]
    without_digits = _AFTER_LINE.join([*stripped, b""]).translate(None, b"0123456789")
    labels = map(xxh3_64_digest, _LABEL.findall(without_digits))
    # Most lines are prose, which is told by a glance.
    return [
        _NO_TRAITS + label
        if line and line[0] not in b"<`#" and _COLON not in line and line[-1] != _WIDE_COLON_END
        else _describe_closely(line, label)
        for line, label in zip(stripped, labels, strict=True)
    ]


def _describe_closely(line: bytes, label: bytes) -> bytes:
    if not line:
        return _ONLY_BLANK + label
    if line[0] in b"<`" and (delimiter := _describe_delimiter(line)):
        trait, name = delimiter
        return trait.to_bytes() + xxh3_64_digest(name)
    traits = 0
    if line.startswith(b"#") and _HEADING.fullmatch(line):
        traits = Trait.HEADING
    elif line.endswith(_COLONS) and _LEAD_IN.fullmatch(line):
        traits = Trait.LEAD_IN
    if len(line) <= _LONGEST_CLOCK_LINE and _CLOCK.search(line):
        traits |= Trait.CLOCK
    return traits.to_bytes() + label


def _describe_delimiter(line: bytes) -> tuple[Trait, bytes] | None:
    if tag := _OPENING_TAG.fullmatch(line):
        return Trait.OPENS, tag[1]
    if tag := _CLOSING_TAG.fullmatch(line):
        return Trait.CLOSES, tag[1]
    return (Trait.OPENS | Trait.CLOSES, b"```") if _FENCE.fullmatch(line) else None
