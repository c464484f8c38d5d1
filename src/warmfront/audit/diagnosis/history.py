"""What became of a conversation's earlier messages from one request to the next."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.audit.diagnosis.changes import Change, Difference, compare_blocks, placed_blocks
from warmfront.audit.diagnosis.lines import Place
from warmfront.wire.outline import FIRST_MESSAGE, Block, Outline, Segment

_COMPACTED = 0.75  # a history that shrinks below this share of itself was shortened on purpose
_SAME_LENGTH = 0.05  # a block whose size changes by less was rendered anew, not replaced
_ID_LENGTH = 32  # bytes by which one id of a tool call may be longer than another
_NOTE_SIZE, _NOTE_REACH = 4_000, 8  # a passing note's bytes, and how many messages from the end it stands


class MessagePair(NamedTuple):
    """An old message and the new one that stands for it, as indexes into the two histories."""

    old: int
    new: int


def shared_messages(old: Sequence[Segment], new: Sequence[Segment]) -> int:
    """How many messages two histories open with alike."""
    for index, (was, now) in enumerate(zip(old, new, strict=False)):
        if was.atoms != now.atoms:
            return index
    return min(len(old), len(new))


def differs_in_id(old: Block, new: Block) -> bool:
    """Whether a tool call or a result is likely the old one under a new id, which its digest takes in."""
    has_new_id = bool(old.identity and new.identity) and old.identity != new.identity
    return has_new_id and old.kind == new.kind and abs(old.size - new.size) <= _ID_LENGTH


def compare_histories(found: Difference, old: Outline, new: Outline) -> None:
    """Add to `found` the first change in the messages, and the size of all that could have been read."""
    before, after = old.segments[old.head :], new.segments[new.head :]
    same = found.appended = shared_messages(before, after)
    found.reusable += _size(after[:same])
    if same in (len(before), len(after)):
        return
    before = _with_results_in_order(before, after, same)
    pairs = _paired(before, after, same)
    kept = [pair for pair in pairs if before[pair.old].atoms == after[pair.new].atoms]
    cause = _rearrangement(old, new, before, same, pairs, kept)
    changes = [replace(cause, at=found.reusable)] if cause else []
    for pair in pairs:
        if before[pair.old].atoms == after[pair.new].atoms:
            found.reusable += after[pair.new].size
        elif not (cause and cause.cause == "sliding-window"):
            changes += _compare_messages(found, old, new, pair, is_first=not changes)
    found.changes += changes
    if pairs:
        found.appended = pairs[-1].new + 1
    if kept:
        found.dropped = max(0, _size(before[same : kept[-1].old]) - _size(after[same : kept[-1].new]))
        edited = len(before) - same - len(kept)
        found.compacted = edited > 2 and _size(after) < _COMPACTED * _size(before)


def _with_results_in_order(before: list[Segment], after: list[Segment], start: int) -> list[Segment]:
    """The old history, with each run of tool results that was only reordered put in the new order."""
    ordered = before[:start]
    for role, group in groupby(before[start:], key=lambda message: message.role):
        old = list(group)
        new = after[len(ordered) : len(ordered) + len(old)]
        swapped = role == "tool" and sorted(each.atoms for each in old) == sorted(each.atoms for each in new)
        ordered += new if swapped else old
    return ordered


def _paired(before: Sequence[Segment], after: Sequence[Segment], start: int) -> list[MessagePair]:
    """Which new message stands for which old one: its equal, or the one of its role in its place."""
    pairs: list[MessagePair] = []
    old = new = start
    for equal in (*_equal_messages(before, after, start), MessagePair(len(before), len(after))):
        if equal.old - old == equal.new - new or equal.old == len(before):
            between = map(MessagePair, range(old, equal.old), range(new, equal.new))
            pairs += [pair for pair in between if before[pair.old].role == after[pair.new].role]
        if equal.old < len(before):
            pairs.append(equal)
        old, new = equal.old + 1, equal.new + 1
    return pairs


def _equal_messages(before: Sequence[Segment], after: Sequence[Segment], start: int) -> list[MessagePair]:
    places: dict[bytes, list[int]] = {}
    for new in reversed(range(start, len(after))):
        places.setdefault(after[new].atoms, []).append(new)
    equal: list[MessagePair] = []
    limit, shift = len(after) - 1, 0
    # From the end, and never further on than before: a repeated "yes" must not match a later one.
    for old in reversed(range(start, len(before))):
        if candidates := [new for new in places.get(before[old].atoms, ()) if new < limit]:
            distances = [abs(new - old + shift) for new in candidates]
            limit = candidates[distances.index(min(distances))]
            shift = old - limit
            equal.append(MessagePair(old, limit))
    return equal[::-1]


def _rearrangement(
    old: Outline,
    new: Outline,
    before: list[Segment],
    same: int,
    pairs: list[MessagePair],
    kept: list[MessagePair],
) -> Change | None:
    """The change, if whole messages were swapped, dropped or added after the `same` first ones."""
    change = Change(cause="history-edited", at=0, old=Place(old.head + same), new=Place(new.head + same))
    if before[same] is not old.segments[old.head + same]:
        return replace(change, cause="serialization", detail="tool-results", spot="tool-results")
    gone = pairs[0].old - same if pairs else 0
    if kept and _has_slid(before, same, gone, kept):
        return replace(change, cause="sliding-window")
    if not pairs or pairs[0] == (same, same):
        return None
    detail = "removed" if gone else "added"
    if gone == 1 and _may_hold_note(before, same) and before[same].size <= _NOTE_SIZE:
        detail = "floating-note"
    return replace(change, detail=detail, spot=detail)


def _has_slid(before: list[Segment], same: int, gone: int, kept: list[MessagePair]) -> bool:
    """Whether messages near the start have dropped off, and the rest has moved up."""
    shift = kept[-1].old - kept[-1].new
    if shift <= 0 or same > len(kept):
        return False
    # Dropped reasoning also shortens the list, but leaves the turn that it belonged to.
    if all(message.has_thinking for message in before[same : same + shift]):
        return False
    return gone > 0 or kept[0].old > kept[0].new


def _may_hold_note(messages: Sequence[Segment], index: int) -> bool:
    """Applications put a note on the present state near the end, and move it on with each request."""
    return messages[index].role not in ("assistant", "tool") and len(messages) - index <= _NOTE_REACH


def _compare_messages(
    found: Difference, old: Outline, new: Outline, pair: MessagePair, is_first: bool
) -> list[Change]:
    """Only the first edit is a change of its own. The later ones are mostly the same fault further on."""
    was, now = old.head + pair.old, new.head + pair.new
    before, after = old.segments[was], new.segments[now]
    is_latest = was == len(old.segments) - 1
    if is_first and is_latest and before.atoms.startswith(after.atoms):
        # Only the last request's closing blocks are gone. All that is sent again is intact.
        found.reusable += after.size
        return []
    own, start = Difference([], found.reusable), found.reusable
    compare_blocks(own, placed_blocks(old, was, was + 1), placed_blocks(new, now, now + 1), "history-edited")
    found.reusable = own.reusable + sum([_rendered_anew(change, after) for change in own.changes])
    if not is_first:
        return []
    whole = Change(cause="history-edited", at=start, old_stop=Place(was), new_stop=Place(now))
    change = own.changes[0] if own.changes else whole
    detail = _edit_detail(old, was, after, change) if own.changes else "fields"
    edit = Change(
        cause=change.cause,
        at=change.at,
        old=change.old if change.old.segment >= FIRST_MESSAGE else Place(was),
        new=change.new if change.new.segment >= FIRST_MESSAGE else Place(now),
        old_stop=change.old_stop,
        new_stop=change.new_stop,
        old_size=change.old_size,
        size=change.size,
        detail="latest" if is_latest and detail != "tool-results" else detail,
        spot=(after.role, is_latest, pair.old == 0),
    )
    return [edit]


def _rendered_anew(change: Change, message: Segment) -> int:
    """How much of a changed text is old content in a new form, which the fix would have had read."""
    if abs(change.size - change.old_size) <= _SAME_LENGTH * change.size:
        return change.size
    # A tool that has run has nothing new to say, however its call or its result is laid out.
    is_of_tool = change.size > 0 and message.blocks[change.new.block].identity
    return min(change.size, change.old_size) if is_of_tool else 0


def _edit_detail(old: Outline, index: int, after: Segment, change: Change) -> str:
    blocks = old.segments[index].blocks
    kind = blocks[change.old.block].kind if blocks else ""
    if kind == "tool_result" and {block.digest for block in blocks} == {
        block.digest for block in after.blocks
    }:
        return "tool-results"
    if any(map(differs_in_id, blocks, after.blocks)):
        return "id"
    if (
        not change.size
        and change.old_size <= _NOTE_SIZE
        and kind == "text"
        and change.cause != "serialization"
    ):
        return "floating-note" if _may_hold_note(old.segments, index) else "edited"
    return "pruned" if 2 * change.size < change.old_size else "edited"


def _size(messages: Sequence[Segment]) -> int:
    return sum([message.size for message in messages])
