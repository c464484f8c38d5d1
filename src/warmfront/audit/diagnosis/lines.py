"""Lines up two runs of blocks, line by line, on fingerprints alone."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from warmfront.wire.outline import ATOM, Block

SHORT = 200  # bytes: a field in a template, as against a passage
_FEW_LINES = 6


class Place(NamedTuple):
    segment: int
    block: int = 0
    line: int = 0


class Run(NamedTuple):
    """Lines that differ, as index ranges into the old and the new lines."""

    old: range
    new: range
    at: int  # size of the shared lines ahead of it
    size: int  # of its new lines


class Lines:
    """The lines of some blocks. A block that is not text, or has one line, is one line."""

    def __init__(self, blocks: Sequence[tuple[Place, Block]]) -> None:
        self.keys: list[object] = []
        self.sizes: list[int] = []
        self._blocks = blocks
        self._starts: list[int] = []
        for _, block in blocks:
            self._starts.append(len(self.keys))
            starts = (0, *block.line_ends)
            self.sizes += map(int.__sub__, (*block.line_ends, block.size), starts)
            self.keys += memoryview(block.lines).cast("Q")
            # A last line has no fingerprint of its own. Its size and the text's ending stand in.
            self.keys.append((block.likeness[ATOM:], self.sizes[-1]) if block.lines else block.digest)

    def place(self, index: int) -> Place:
        number = max(0, sum(start <= index for start in self._starts) - 1)
        if not self._blocks:
            return Place(-1)
        return self._blocks[number][0]._replace(line=index - self._starts[number])

    def block(self, index: int) -> Block | None:
        number = sum(start <= index for start in self._starts) - 1
        return self._blocks[number][1] if number >= 0 else None


def differing_runs(old: Lines, new: Lines) -> tuple[list[Run], bool]:
    """The runs that differ between blocks known to differ, and whether shared lines changed places."""
    before, after = old.keys, new.keys
    if before == after:
        last = range(len(after) - 1, len(after))
        return [Run(last, last, sum(new.sizes[:-1]), new.sizes[-1])], False
    # Counted, since one more copy of a line that the text has already is new text, and no reordering.
    only_old, only_new = _surplus(before, after), _surplus(after, before)
    runs: list[Run] = []
    i = j = at = 0
    moved = False
    while i < len(before) or j < len(after):
        new_start = j
        while i < len(before) and j < len(after) and before[i] == after[j]:
            i, j = i + 1, j + 1
        at += sum(new.sizes[new_start:j])
        old_start, new_start = i, j
        while i < len(before) and only_old.get(before[i]):
            only_old[before[i]] -= 1
            i += 1
        while j < len(after) and only_new.get(after[j]):
            only_new[after[j]] -= 1
            j += 1
        if (i, j) != (old_start, new_start):
            runs.append(Run(range(old_start, i), range(new_start, j), at, sum(new.sizes[new_start:j])))
        elif i < len(before) or j < len(after):
            # Both lines stand elsewhere in the other text. Blank lines do that without any reordering.
            blank_old = i < len(before) and old.sizes[i] <= 2
            blank_new = j < len(after) and new.sizes[j] <= 2
            step_old, step_new = i < len(before) and not blank_new, j < len(after) and not blank_old
            if not step_old and not step_new:
                step_old = step_new = True
            if not moved or blank_old or blank_new:
                runs.append(Run(range(i, i + step_old), range(j, j + step_new), at, 0))
            moved = moved or not (blank_old or blank_new)
            at += new.sizes[j] if step_new else 0
            i, j = i + step_old, j + step_new
    return [field for run in _joined(runs) for field in _fields(run, new)], moved


def _surplus(lines: list[object], others: list[object]) -> dict[object, int]:
    """How many more times each line stands in `lines` than in `others`."""
    distinct = set(lines)
    if len(distinct) == len(lines):
        return dict.fromkeys(distinct.difference(others), 1)
    return Counter(lines) - Counter(others)


def _joined(runs: list[Run]) -> list[Run]:
    """Passages have lines in common by chance, such as their tags, and are still one change."""
    joined: list[Run] = []
    absorbed = 0
    for run in runs:
        run = run._replace(at=run.at - absorbed)
        last = joined[-1] if joined else None
        between = run.at - last.at if last else 0
        if last and last.size > SHORT and between <= max(SHORT // 2, min(last.size, run.size)):
            old, new = range(last.old.start, run.old.stop), range(last.new.start, run.new.stop)
            joined[-1] = Run(old, new, last.at, last.size + between + run.size)
            absorbed += between
        else:
            joined.append(run)
    return joined


def _fields(run: Run, new: Lines) -> list[Run]:
    """A name on one line and the time on the next are two changes."""
    if not 1 < len(run.new) == len(run.old) <= _FEW_LINES or run.size > SHORT:
        return [run]
    return [
        Run(range(i, i + 1), range(j, j + 1), run.at, new.sizes[j])
        for i, j in zip(run.old, run.new, strict=True)
    ]
