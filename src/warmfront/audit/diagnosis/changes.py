"""The changes between two versions of a prompt's text, found on fingerprints alone."""

from msgspec import Struct

from warmfront.audit.diagnosis.lines import PARAMETERS, SHORT, Alignment, LineRun, Lines, Place, PlacedBlocks
from warmfront.audit.report import Cause
from warmfront.wire.lines import Trait
from warmfront.wire.outline import ATOM, Block, Outline

MAX_CHANGES = 8  # in one request; more say nothing new
_FIELD = 64  # bytes: the most that a line with a time or a number in it is expected to take
_NUMBERED_LINES = 20


class Change(Struct, frozen=True, kw_only=True, gc=False):
    """One place at which a request differs from an earlier one."""

    cause: Cause  # as far as fingerprints can tell; the text may say more
    at: int  # size of the reusable content ahead of it
    old: Place = PARAMETERS
    new: Place = PARAMETERS
    old_stop: Place = PARAMETERS  # the last line that it takes in
    new_stop: Place = PARAMETERS
    old_size: int = 0
    size: int = 0  # of the content that has no counterpart in the earlier request
    is_long_line: bool = False  # fingerprints cannot tell how much of it has changed
    same_end: bool = False  # a long line starts or ends as it did
    like_a_time: bool = False  # a time of day, or a short line in which only digits changed
    detail: str = ""  # a setting's name, or what happened: "added", "removed", "moved"
    spot: object = None  # the same for changes at the same place in a template

    @property
    def alike(self) -> float:
        """A guess at how much of a long line is old text."""
        return float(self.same_end and abs(self.size - self.old_size) <= SHORT)


class Difference(Struct, gc=False):
    """All the changes in a request, in prompt order, and what it could have read without them."""

    changes: list[Change]
    reusable: int = 0  # size of all that both requests hold
    head: int = 0  # the part of that ahead of the conversation
    dropped: int = 0  # size of the history that the new request no longer carries
    compacted: bool = False  # the history was shortened on purpose, which is no fault
    own_edit: bool = False  # warmfront changed the history, as a trim does
    appended: int = 0  # the first message that continues the conversation, counted from the head


def placed_blocks(outline: Outline, start: int, stop: int, skipped_kind: str = "") -> PlacedBlocks:
    return [
        (Place(index, number), block)
        for index in range(start, stop)
        for number, block in enumerate(outline.segments[index].blocks)
        if block.kind != skipped_kind
    ]


def compare_blocks(found: Difference, old: PlacedBlocks, new: PlacedBlocks, cause: Cause) -> None:
    """Add to `found` what changed between these blocks, and the size of what did not."""
    before, after = [block.digest for _, block in old], [block.digest for _, block in new]
    in_place = len(before) == len(after) and all(
        was == now or now not in before for was, now in zip(before, after, strict=True)
    )
    if not in_place:
        _compare_lines(found, Lines(old), Lines(new), cause)
        return
    for was, now in zip(old, new, strict=True):
        if was[1].digest == now[1].digest:
            found.reusable += now[1].size
        else:
            _compare_lines(found, Lines([was]), Lines([now]), cause)


def _compare_lines(found: Difference, old: Lines, new: Lines, cause: Cause) -> None:
    alignment = Alignment(old, new)
    runs = alignment.differing_runs()
    for number, run in enumerate(runs[:MAX_CHANGES]):
        was, now = old.block(run.old.start), new.block(run.new.start)
        place, old_size = new.place(run.new.start), old.size_of(run.old)
        detail = _detail(run, now, alignment.moved)
        is_long_line = _is_long_line(run, new)
        found.changes.append(
            Change(
                cause="serialization" if detail == "moved" else cause,
                at=found.reusable + run.at,
                old=old.place(run.old.start),
                new=place,
                old_stop=old.place(max(run.old.start, run.old.stop - 1)),
                new_stop=new.place(max(run.new.start, run.new.stop - 1)),
                old_size=old_size,
                size=run.size,
                is_long_line=is_long_line,
                same_end=is_long_line and _same_end(old, new, run),
                like_a_time=_is_clock(was, now, run, place)
                or (old_size == run.size <= _FIELD and _same_but_digits(was, now, place)),
                detail=detail,
                spot=(detail or _landmark(new, run, runs[:number]), bool(run.old), bool(run.new)),
            )
        )
    found.reusable += new.size - sum([run.size for run in runs])


def _detail(run: LineRun, block: Block | None, moved: bool) -> str:
    if block and block.kind == "attribution":
        return "attribution"
    return "moved" if moved and not run.size and run.old and run.new else ""


def _is_long_line(run: LineRun, new: Lines) -> bool:
    block, longest = new.block(run.new.start), new.longest(run.new)
    return longest > max(SHORT, run.size // 2) and block is not None and block.kind == "text"


def _landmark(lines: Lines, run: LineRun, earlier: list[LineRun]) -> object:
    """Near the top a line is known by its number, and further down by the unchanged line above it."""
    index = run.new.start
    if index < _NUMBERED_LINES:
        place = lines.place(index)
        return place.block, place.line
    above = index - 1 - sum(other.new.stop == index for other in earlier)
    return lines.keys[above], index - above


def _same_end(old: Lines, new: Lines, run: LineRun) -> bool:
    """Whether the changed lines reach an end of a system text, and that end is still the same."""
    was, now = old.block(run.old.start), new.block(run.new.start)
    if not was or not now or not now.likeness:
        return False
    first, last = run.new.start, run.new.stop - 1
    opens = new.place(first).line == 0 and new.line_size(first) > SHORT
    closes = new.place(last).line == len(now.line_ends) and new.line_size(last) > SHORT
    same_start, same_end = (
        was.likeness[:ATOM] == now.likeness[:ATOM],
        was.likeness[ATOM:] == now.likeness[ATOM:],
    )
    return (opens and same_start) or (closes and same_end)


def _is_clock(old: Block | None, new: Block | None, run: LineRun, place: Place) -> bool:
    """Whether all that is new in one line of a system prompt is a sentence that shows a time of day."""
    if not (len(run.old) == len(run.new) == 1 and old and old.text and new and new.text and new.text.labels):
        return False
    was, now = old.text, new.text
    if len(now) == len(new.line_ends) + 1 and run.size <= SHORT:  # no line is taken sentence by sentence
        return now.has(place.line, Trait.CLOCK)
    if len(was) != len(now):
        return False
    line_start, line_stop = (0, *new.line_ends, new.size + 1)[place.line : place.line + 2]
    sentences = [number for number, start in enumerate(now.starts()) if line_start <= start < line_stop]
    changed = [number for number in sentences if was.print_of(number) != now.print_of(number)]
    return bool(changed) and all(now.has(number, Trait.CLOCK) for number in changed)


def _same_but_digits(old: Block | None, new: Block | None, place: Place) -> bool:
    """Likeness covers the two ends of a system text, so this can be told of its first and last line."""
    if not old or not new or not new.likeness:
        return False
    return place.line in (0, len(new.line_ends)) and old.likeness == new.likeness
