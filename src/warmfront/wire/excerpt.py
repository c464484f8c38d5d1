"""Lines on their way into a new block: their fingerprints, and their text where the request is at hand."""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct
from xxhash import xxh3_64_digest

from warmfront.wire.lines import EMPTY_LINE, TextLines, Trait, joined, one_line, read_lines


class Excerpt(Struct, frozen=True):
    lines: TextLines
    data: bytes = b""  # empty where only an outline is edited

    @property
    def is_continued(self) -> bool:
        return self.lines.has(len(self.lines) - 1, Trait.CONTINUED)

    def ended(self) -> "Excerpt":
        """So that what follows starts on a new line, also after a sentence from the middle of one."""
        return Excerpt(self.lines.ended(), self.data)

    def take(self, spans: Sequence[range]) -> list["Excerpt"]:
        starts, sizes = self.lines.starts(), self.lines.sizes
        return [
            Excerpt(
                self.lines.between(span.start, span.stop),
                self.data[starts[span.start] : starts[span[-1]] + sizes[span[-1]]],
            )
            for span in spans
        ]

    def split(self, offset: int) -> tuple["Excerpt", "Excerpt"]:
        lines, starts = self.lines, self.lines.starts()
        line = min(bisect_right(starts, offset), len(lines)) - 1
        inside = offset - starts[line]
        before, after = lines.between(0, line), lines.between(line + 1, len(lines))
        if not inside:
            continued = line > 0 and lines.has(line - 1, Trait.CONTINUED)
            first = before.ended() if continued else joined([before, EMPTY_LINE])
            return Excerpt(first, self.data[:offset]), Excerpt(
                lines.between(line, len(lines)), self.data[offset:]
            )
        if self.data:
            halves = self.data[:offset], self.data[offset:]
            return Excerpt(read_lines(halves[0]), halves[0]), Excerpt(read_lines(halves[1]), halves[1])
        start = one_line(xxh3_64_digest(lines.print_of(line), inside), inside)
        end = one_line(xxh3_64_digest(start.prints), lines.sizes[line] - inside)
        return Excerpt(joined([before, start])), Excerpt(joined([end, after]))


BLANK_LINE = Excerpt(EMPTY_LINE)


def join(excerpts: Sequence[Excerpt]) -> Excerpt:
    pieces = [part.data if part.is_continued else part.data + b"\n" for part in excerpts[:-1]]
    lines = joined([part.lines for part in excerpts])
    return Excerpt(lines.ended(), b"".join(pieces) + excerpts[-1].data)


def runs(numbers: Sequence[int]) -> list[range]:
    """Rising numbers, as the ranges of those that follow one another."""
    found: list[range] = []
    for number in numbers:
        if found and found[-1].stop == number:
            found[-1] = range(found[-1].start, number + 1)
        else:
            found.append(range(number, number + 1))
    return found
