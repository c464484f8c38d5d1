"""Lines up two runs of blocks, line by line, on fingerprints alone."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from operator import sub
from typing import NamedTuple

from xxhash import xxh3_64_digest

from warmfront.cache.index import shared_atoms
from warmfront.wire.outline import ATOM, Block, pack_offsets

SHORT = 200  # bytes: a field in a template, as against a passage
_FEW_LINES = 6
_BLANK = 2  # bytes in a line that holds only its ending


class Place(NamedTuple):
    """A line of a request."""

    segment: int
    block: int = 0
    line: int = 0


PARAMETERS = Place(-1)  # stands for what is outside the prompt, such as the model's name
PlacedBlocks = Sequence[tuple[Place, Block]]


class LineRun(NamedTuple):
    """Lines that differ, as index ranges into the old and the new lines."""

    old: range
    new: range
    at: int  # size of the shared lines ahead of it
    size: int  # of its new lines


class Lines:
    """The lines of some blocks. A block that is not text, or has one line, is one line."""

    def __init__(self, blocks: PlacedBlocks) -> None:
        self._blocks = blocks
        self._starts: list[int] = []
        prints, offsets = [], [pack_offsets([0])]
        count = size = 0
        for _, block in blocks:
            self._starts.append(count)
            prints += [block.lines, _last_print(block)]
            ends = pack_offsets([size + end for end in block.line_ends]) if size else block.packed_ends
            count += len(block.lines) // ATOM + 1
            size += block.size
            offsets += [ends, pack_offsets([size])]
        self.prints = b"".join(prints)
        self.keys: Sequence[int] = memoryview(self.prints).cast("Q")  # the same, line by line
        self._offsets = memoryview(b"".join(offsets)).cast("Q")  # of each line, and of the end
        self.size = size

    def size_of(self, lines: range) -> int:
        last = len(self.keys)
        return self._offsets[min(lines.stop, last)] - self._offsets[min(lines.start, last)]

    def longest(self, lines: range) -> int:
        offsets = self._offsets[lines.start : lines.stop + 1].tolist()
        return max(map(sub, offsets[1:], offsets), default=0)

    def line_size(self, index: int) -> int:
        return self._offsets[index + 1] - self._offsets[index]

    def place(self, index: int) -> Place:
        if not self._blocks:
            return PARAMETERS
        number = bisect_right(self._starts, index) - 1
        start = self._blocks[number][0]
        return Place(start.segment, start.block, index - self._starts[number])

    def block(self, index: int) -> Block | None:
        return self._blocks[bisect_right(self._starts, index) - 1][1] if self._blocks else None

    def is_blank(self, index: int) -> bool:
        return index < len(self.keys) and self.line_size(index) <= _BLANK


def _last_print(block: Block) -> bytes:
    """A last line has no fingerprint of its own. Its size and the text's ending stand in."""
    if not block.lines:
        return block.digest or bytes(ATOM)
    return xxh3_64_digest(block.likeness[ATOM:], seed=block.size - block.line_ends[-1])


class Alignment:
    """Walks through the lines of two texts that are known to differ, and collects the runs that do."""

    def __init__(self, old: Lines, new: Lines) -> None:
        self.moved = False  # lines that both texts hold have changed places
        self._old, self._new = old, new
        self._runs: list[LineRun] = []
        self._next_old = self._next_new = self._shared_size = 0

    def differing_runs(self) -> list[LineRun]:
        old, new = self._old, self._new
        if old.prints == new.prints:  # only the last line can differ unseen
            last = range(len(new.keys) - 1, len(new.keys))
            return [LineRun(last, last, new.size - new.size_of(last), new.size_of(last))]
        self._next_old = self._next_new = start = shared_atoms(old.prints, 0, new.prints)
        self._shared_size = new.size_of(range(start))
        end = shared_atoms(old.prints[start * ATOM :][::-1], 0, new.prints[start * ATOM :][::-1])
        was, now = old.keys[start : len(old.keys) - end], new.keys[start : len(new.keys) - end]
        if set(was).isdisjoint(now):  # the usual case, in which one stretch was replaced
            self._take_run(range(start, start + len(was)), range(start, start + len(now)))
        else:
            self._walk(was, now)
        return [field for run in _joined(self._runs) for field in _fields(run, new)]

    def _walk(self, was: Sequence[int], now: Sequence[int]) -> None:
        """`was` and `now` are the lines between the texts' equal starts and ends."""
        # Counted, since one more copy of a line that the text has already is new text, and no reordering.
        only_old, only_new = _surplus(was, now), _surplus(now, was)
        while self._next_old < len(self._old.keys) or self._next_new < len(self._new.keys):
            old = _surplus_run(self._old.keys, self._next_old, only_old)
            new = _surplus_run(self._new.keys, self._next_new, only_new)
            if old or new:
                self._take_run(old, new)
            else:
                self._take_displaced_line()
            self._pass_equal_lines()

    def _pass_equal_lines(self) -> None:
        before, after = self._old.keys, self._new.keys
        old, new = self._next_old, self._next_new
        while old < len(before) and new < len(after) and before[old] == after[new]:
            old, new = old + 1, new + 1
        self._shared_size += self._new.size_of(range(self._next_new, new))
        self._next_old, self._next_new = old, new

    def _take_run(self, old: range, new: range) -> None:
        self._runs.append(LineRun(old, new, self._shared_size, self._new.size_of(new)))
        self._next_old, self._next_new = old.stop, new.stop

    def _take_displaced_line(self) -> None:
        """Both next lines stand elsewhere in the other text. Blank lines do that without any reordering."""
        old, new = self._next_old, self._next_new
        blank_old, blank_new = self._old.is_blank(old), self._new.is_blank(new)
        step_old = old < len(self._old.keys) and not blank_new
        step_new = new < len(self._new.keys) and not blank_old
        if not step_old and not step_new:
            step_old = step_new = True
        self._next_old, self._next_new = old + step_old, new + step_new
        blank = blank_old or blank_new
        if blank or not self.moved:
            steps = range(old, self._next_old), range(new, self._next_new)
            self._runs.append(LineRun(*steps, self._shared_size, 0))
        self.moved = self.moved or not blank
        self._shared_size += self._new.size_of(range(new, self._next_new))


def _surplus(lines: Sequence[int], others: Sequence[int]) -> dict[int, int]:
    """How many more times each line stands in `lines` than in `others`."""
    distinct = set(lines)
    if len(distinct) == len(lines):
        return dict.fromkeys(distinct.difference(others), 1)
    return Counter(lines) - Counter(others)


def _surplus_run(lines: Sequence[int], start: int, surplus: dict[int, int]) -> range:
    """The lines from `start` on that the other text lacks. They are taken out of `surplus`."""
    stop = start
    while stop < len(lines) and surplus.get(lines[stop]):
        surplus[lines[stop]] -= 1
        stop += 1
    return range(start, stop)


def _joined(runs: list[LineRun]) -> list[LineRun]:
    """Passages have lines in common by chance, such as their tags, and are still one change."""
    joined: list[LineRun] = []
    absorbed = 0
    for run in runs:
        run = run._replace(at=run.at - absorbed)
        last = joined[-1] if joined else None
        between = run.at - last.at if last else 0
        if last and last.size > SHORT and between <= max(SHORT // 2, min(last.size, run.size)):
            old, new = range(last.old.start, run.old.stop), range(last.new.start, run.new.stop)
            joined[-1] = LineRun(old, new, last.at, last.size + between + run.size)
            absorbed += between
        else:
            joined.append(run)
    return joined


def _fields(run: LineRun, new: Lines) -> list[LineRun]:
    """A name on one line and the time on the next are two changes."""
    if not 1 < len(run.new) == len(run.old) <= _FEW_LINES or run.size > SHORT:
        return [run]
    return [
        LineRun(range(was, was + 1), range(now, now + 1), run.at, new.line_size(now))
        for was, now in zip(run.old, run.new, strict=True)
    ]
