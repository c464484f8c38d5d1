"""Every way in which a request differs from an earlier one, on fingerprints alone.

A provider stops at the first difference. This goes on past it, to find the later faults too and how
much could have been read without any of them.
"""

from collections.abc import Sequence

from msgspec import Struct

from warmfront.audit.diagnosis.lines import SHORT, Lines, Place, Run, differing_runs
from warmfront.audit.report import Cause
from warmfront.rules.model import Rules
from warmfront.wire.outline import ATOM, FIRST_MESSAGE, SYSTEM, TOOLS, Block, Outline, Segment

REQUEST = Place(-1)  # the place of a parameter
_DELIBERATE = 0.75  # a history that shrinks below this share of itself was compacted on purpose
MAX_CHANGES = 8  # in one request; more say nothing new
_FIELD = 64  # bytes

Placed = list[tuple[Place, Block]]


class Change(Struct, frozen=True, kw_only=True, gc=False):
    cause: Cause  # as far as fingerprints can tell; the text may say more
    at: int  # size of the reusable content ahead of it
    old: Place = REQUEST
    new: Place = REQUEST
    old_stop: Place = REQUEST  # the last line that it takes in
    new_stop: Place = REQUEST
    old_size: int = 0
    size: int = 0  # of the content that has no counterpart in the earlier request
    is_long_line: bool = False  # fingerprints cannot tell how much of it has changed
    same_end: bool = False  # a long line starts or ends as it did
    alike: float = 0.0  # a guess at how much of a long line is old text
    digits: bool = False  # a short line in which only digits changed
    detail: str = ""  # a setting's name, or what happened: "added", "removed", "moved"
    spot: object = None  # the same for changes at the same place in a template


class Difference(Struct, gc=False):
    changes: list[Change]
    reusable: int = 0  # size of all that both requests hold
    head: int = 0  # the part of that ahead of the conversation
    dropped: int = 0  # size of the history that the new request no longer carries
    compacted: bool = False
    appended: int = 0  # the first segment that continues the conversation


def difference(old: Outline, new: Outline, rules: Rules, same_model: bool, follows: bool) -> Difference:
    """`follows` says that `new` continues the conversation of `old`; otherwise both are openings."""
    found = Difference([])
    if not same_model:
        found.changes.append(Change(cause="model-changed", at=0, detail="model"))
    if old.cache_key != new.cache_key:
        found.changes.append(Change(cause="cache-key", at=0, detail="prompt_cache_key"))
    old_head, new_head = old.head, new.head
    _settings(found, old, new, "tools")
    _tools(found, old.segments[TOOLS], new.segments[TOOLS])
    _settings(found, old, new, "system")
    skipped = "attribution" if rules.ignores_attribution else ""
    before, after = _placed(old, SYSTEM, old_head, skipped), _placed(new, SYSTEM, new_head, skipped)
    _blocks(found, before, after, "system-changed")
    found.head = found.reusable
    _settings(found, old, new, "messages")
    if follows:
        _history(found, old, old_head, new, new_head)
    else:
        before, after = _placed(old, old_head, len(old.segments)), _placed(new, new_head, len(new.segments))
        _opening(found, before, after)
    return found


def _placed(outline: Outline, start: int, stop: int, skipped: str = "") -> Placed:
    return [
        (Place(index, number), block)
        for index in range(start, stop)
        for number, block in enumerate(outline.segments[index].blocks)
        if block.kind != skipped
    ]


def _settings(found: Difference, old: Outline, new: Outline, section: str) -> None:
    if old.settings != new.settings:
        for name in sorted({s.name for s in set(old.settings) ^ set(new.settings) if s.section == section}):
            # Whether a prompt has images is not the caller's setting, and an edit that removes one is found.
            if name != "images":
                found.changes.append(
                    Change(cause="settings-changed", at=found.reusable, detail=name, spot=name)
                )


def _tools(found: Difference, old: Segment, new: Segment) -> None:
    at = found.reusable
    found.reusable += new.size
    if old.atoms == new.atoms:
        return
    before, after = (
        {
            block.likeness: (Place(TOOLS, number), block)
            for number, block in enumerate(tools.blocks)
            if block.size
        }
        for tools in (old, new)
    )
    kept_before, kept_after = [n for n in before if n in after], [n for n in after if n in before]

    def add(cause: Cause, detail: str, was: bytes | None, now: bytes | None) -> None:
        old_place = REQUEST if was is None else before[was][0]
        new_place = REQUEST if now is None else after[now][0]
        ahead = min(place.block for place in (old_place, new_place) if place != REQUEST)
        size = new.size_ends[min(ahead, len(new.blocks)) - 1] if ahead and new.blocks else 0
        spot = now if detail == "edited" else detail
        found.changes.append(
            Change(cause=cause, at=at + size, old=old_place, new=new_place, detail=detail, spot=spot)
        )

    start = len(found.changes)
    removed = next((name for name in before if name not in after), None)
    added = next((name for name in after if name not in before), None)
    if removed or added:
        add(
            "tools-changed",
            "replaced" if removed and added else "added" if added else "removed",
            removed,
            added,
        )
    # A list that is picked anew for each call also comes in a new order, which is no second fault.
    elif moved := next(
        (pair for pair in zip(kept_before, kept_after, strict=True) if pair[0] != pair[1]), None
    ):
        add("tool-order", "moved", *moved)
    if edited := next((name for name in kept_after if before[name][1].digest != after[name][1].digest), None):
        add("tools-changed", "edited", edited, edited)
    found.changes[start:] = sorted(found.changes[start:], key=lambda change: change.at)


def _blocks(found: Difference, old: Placed, new: Placed, cause: Cause) -> None:
    before, after = [block.digest for _, block in old], [block.digest for _, block in new]
    if before == after:
        found.reusable += sum([block.size for _, block in new])
    elif len(before) == len(after) and all(
        a == b or b not in before for a, b in zip(before, after, strict=True)
    ):
        for was, now in zip(old, new, strict=True):
            if was[1].digest == now[1].digest:
                found.reusable += now[1].size
            else:
                _lines(found, [was], [now], cause)
    else:
        _lines(found, old, new, cause)


def _lines(found: Difference, old: Placed, new: Placed, cause: Cause) -> None:
    before, after = Lines(old), Lines(new)
    runs, moved = differing_runs(before, after)
    for number, run in enumerate(runs[:MAX_CHANGES]):
        was, now = before.block(run.old.start), after.block(run.new.start)
        old_size = sum(before.sizes[run.old.start : run.old.stop])
        detail = "moved" if moved and not run.size and run.old and run.new else ""
        if now and now.kind == "attribution":
            detail = "attribution"
        longest = max(after.sizes[run.new.start : run.new.stop], default=0)
        long_line = longest > max(SHORT, run.size // 2) and now is not None and now.kind == "text"
        same_end = long_line and _same_end(before, after, run)
        shared_line = run.new.start - 1 - sum(other.new.stop == run.new.start for other in runs[:number])
        found.changes.append(
            Change(
                cause="serialization" if detail == "moved" else cause,
                at=found.reusable + run.at,
                old=before.place(run.old.start),
                new=after.place(run.new.start),
                old_stop=before.place(max(run.old.start, run.old.stop - 1)),
                new_stop=after.place(max(run.new.start, run.new.stop - 1)),
                old_size=old_size,
                size=run.size,
                is_long_line=long_line,
                same_end=same_end,
                alike=float(same_end and abs(run.size - old_size) <= SHORT),
                digits=old_size == run.size <= _FIELD
                and _same_but_digits(was, now, after.place(run.new.start)),
                detail=detail,
                spot=(_spot(after, run.new.start, shared_line, detail), bool(run.old), bool(run.new)),
            )
        )
    found.reusable += sum(after.sizes) - sum([run.size for run in runs])


def _spot(lines: Lines, index: int, shared_line: int, detail: str) -> object:
    """Near the top a line is known by its number, and further down by the line above it."""
    if detail or index < 20:
        return detail or lines.place(index)[1:]
    return lines.keys[shared_line], index - shared_line


def _same_end(old: Lines, new: Lines, run: Run) -> bool:
    """Whether the changed lines reach an end of a system text, and that end is still the same."""
    was, now = old.block(run.old.start), new.block(run.new.start)
    if not was or not now or not now.likeness:
        return False
    opens, closes = new.place(run.new.start).line == 0, new.place(run.new.stop - 1).line == len(now.line_ends)
    long_first, long_last = (new.sizes[index] > SHORT for index in (run.new.start, run.new.stop - 1))
    return (opens and long_first and was.likeness[:ATOM] == now.likeness[:ATOM]) or (
        closes and long_last and was.likeness[ATOM:] == now.likeness[ATOM:]
    )


def _same_but_digits(old: Block | None, new: Block | None, place: Place) -> bool:
    """Likeness covers the two ends of a system text, so this can be told of its first and last line."""
    if not old or not new or not new.likeness:
        return False
    return place.line in (0, len(new.line_ends)) and old.likeness == new.likeness


def _opening(found: Difference, old: Placed, new: Placed) -> None:
    """First messages differ by nature. That is a fault only where most of the text is a shared template."""
    own = Difference([], found.reusable)
    _blocks(own, old, new, "personalization")
    total = sum([block.size for _, block in new])
    if own.changes and own.reusable - own.changes[0].at < max(
        0.6 * (total + found.reusable - own.changes[0].at), SHORT
    ):
        # A long line may still hide a template, which only the text can show.
        first = own.changes[0]
        own = Difference([first] if first.is_long_line and first.size > 10 * SHORT else [], first.at)
    found.changes += own.changes
    found.reusable = own.reusable


def _history(found: Difference, old: Outline, old_head: int, new: Outline, new_head: int) -> None:
    before, after = old.segments[old_head:], new.segments[new_head:]
    same = 0
    while same < min(len(before), len(after)) and before[same].atoms == after[same].atoms:
        same += 1
    found.reusable += sum([message.size for message in after[:same]])
    found.appended = new_head + same
    if same in (len(before), len(after)):
        return
    pairs = _paired(before, after, same)
    found.appended = new_head + pairs[-1][1] + 1 if pairs else found.appended
    kept = [(i, j) for i, j in pairs if before[i].atoms == after[j].atoms]
    gone = pairs[0][0] - same if pairs else 0
    shift = kept[-1][0] - kept[-1][1] if kept else 0
    # Dropped reasoning also shortens the list, but leaves the turn that it belonged to.
    slid = shift > 0 and same <= len(kept) and not all(m.has_thinking for m in before[same : same + shift])
    slid = slid and (gone > 0 or kept[0][0] > kept[0][1])
    at, start = found.reusable, len(found.changes)
    if slid:
        place = Place(old_head + same), Place(new_head + same)
        found.changes.append(Change(cause="sliding-window", at=at, old=place[0], new=place[1]))
    elif pairs and pairs[0] != (same, same):
        places = Place(old_head + same), Place(new_head + same)
        detail = "removed" if gone else "added"
        found.changes.append(
            Change(cause="history-edited", at=at, old=places[0], new=places[1], detail=detail, spot=detail)
        )
    for i, j in pairs:
        if before[i].atoms == after[j].atoms:
            found.reusable += after[j].size
        elif not slid:
            _message(found, old, old_head + i, new, new_head + j, first=len(found.changes) == start)
    if kept:
        found.dropped = max(0, _size(before[same : kept[-1][0]]) - _size(after[same : kept[-1][1]]))
        edited = len(before) - same - len(kept)
        found.compacted = edited > 2 and _size(after) < _DELIBERATE * _size(before)


def _paired(before: Sequence[Segment], after: Sequence[Segment], start: int) -> list[tuple[int, int]]:
    """Which new message stands for which old one: its equal, or the one of its role in its place."""
    places: dict[bytes, list[int]] = {}
    for j in range(len(after) - 1, start - 1, -1):
        places.setdefault(after[j].atoms, []).append(j)
    equal: list[tuple[int, int]] = []
    # From the end, and never further on than before: a repeated "yes" must not match a later one.
    for i in range(len(before) - 1, start - 1, -1):
        limit = equal[-1][1] if equal else len(after) - 1
        if found := [j for j in places.get(before[i].atoms, ()) if j < limit]:
            expected = i - (equal[-1][0] - equal[-1][1] if equal else 0)
            equal.append((i, min(found, key=lambda j: abs(j - expected))))
    pairs: list[tuple[int, int]] = []
    i = j = start
    for next_i, next_j in (*reversed(equal), (len(before), len(after))):
        if next_i - i == next_j - j or next_i == len(before):
            gap = zip(range(i, next_i), range(j, next_j), strict=False)
            pairs += [(a, b) for a, b in gap if before[a].role == after[b].role]
        if next_i < len(before):
            pairs.append((next_i, next_j))
        i, j = next_i + 1, next_j + 1
    return pairs


def _message(found: Difference, old: Outline, was: int, new: Outline, now: int, first: bool) -> None:
    before, after = old.segments[was], new.segments[now]
    if before.atoms.startswith(after.atoms) and was == len(old.segments) - 1 and first:
        # Only the last request's closing blocks are gone. All that is sent again is intact.
        found.reusable += after.size
        return
    own = Difference([], found.reusable)
    _blocks(own, _placed(old, was, was + 1), _placed(new, now, now + 1), "history-edited")
    if first:
        # The first edit breaks the prefix, and the later ones are mostly the same fault further on.
        change = own.changes[0] if own.changes else None
        whole = Place(was), Place(now)
        found.changes.append(
            Change(
                cause=change.cause if change else "history-edited",
                at=change.at if change else found.reusable,
                old=change.old if change and change.old.segment >= FIRST_MESSAGE else whole[0],
                new=change.new if change and change.new.segment >= FIRST_MESSAGE else whole[1],
                old_stop=change.old_stop if change else whole[0],
                new_stop=change.new_stop if change else whole[1],
                old_size=change.old_size if change else 0,
                size=change.size if change else 0,
                detail="latest" if was == len(old.segments) - 1 else "edited" if change else "fields",
                spot=(after.role, was == len(old.segments) - 1, was == old.head),
            )
        )
    # A block that keeps its length was rendered anew, not replaced.
    found.reusable = own.reusable + sum(
        [c.size for c in own.changes if 20 * abs(c.size - c.old_size) <= c.size]
    )


def _size(messages: Sequence[Segment]) -> int:
    return sum([message.size for message in messages])
