"""Finds conversations without ids, and for a first request the earlier one that it is most like."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from heapq import nsmallest
from itertools import groupby, islice
from math import inf
from operator import attrgetter

from msgspec import Struct

from warmfront.audit.diagnosis.call import ExaminedCall
from warmfront.audit.diagnosis.history import differs_in_id
from warmfront.bounded import BoundedMap
from warmfront.cache import Match, Prefix, PrefixIndex
from warmfront.wire.outline import ATOM, Block, Outline, Segment

_HORIZON = 86_400  # seconds for which a conversation is remembered
_SEARCHED_MESSAGES = 60
_NOTABLE = 400  # bytes: shorter blocks are alike by chance
_MORE_THAN_A_WORD = 80  # bytes that two histories must share
_MAX_TRAITS = 6_000
_MAX_OF_A_LENGTH = 64  # calls that are searched for one with the same shape
_RETOUCHED = 0.05  # of a message
# What a remembered call takes, what its outline takes for each message, and for each fingerprint.
_CALL_BYTES, _MESSAGE_BYTES, _ATOM_BYTES = 1_500, 700, 56

Matches = list[Match[ExaminedCall]]


class Predecessor(Struct, frozen=True, gc=False):
    """The earlier call that a call is compared with, if there is one."""

    matches: Matches  # the calls that last used each stretch of the exact prefix
    call: ExaminedCall | None = None
    outline: Outline | None = None  # that call's, unless the new one only appends to it
    follows: bool = False  # the new call continues its conversation
    end: int = 0  # the position up to which the exact prefix was there to be reused


class _Opening(Struct, eq=False, gc=False):
    """A conversation's first call, which keeps its outline for as long as it is known by a trait."""

    call: ExaminedCall
    outline: Outline


class ConversationIndex:
    """Remembers the latest call of each live conversation, within about `memory` bytes."""

    def __init__(self, on_retire: Callable[[ExaminedCall], None], memory: int = 90_000_000) -> None:
        self.forgotten = 0  # conversations that were still warm
        self._on_retire = on_retire
        self._index: PrefixIndex[ExaminedCall] = PrefixIndex(memory // 3, _HORIZON, value_bytes=_CALL_BYTES)
        self._room = memory * 2 // 3
        self._latest: OrderedDict[ExaminedCall, int] = OrderedDict()  # with the bytes that each takes
        self._by_message: dict[int, ExaminedCall] = {}
        self._by_trait: BoundedMap[int, _Opening] = BoundedMap(_MAX_TRAITS)
        # The latest calls with their scopes, by how many messages they have.
        self._by_length: dict[int, dict[ExaminedCall, str]] = defaultdict(dict)

    def find_predecessor(
        self, call: ExaminedCall, prefix: Prefix, outline: Outline, history: list[Segment], scope: str
    ) -> Predecessor:
        """`prefix` is what the provider saw, `outline` is for comparing, and `history` is the caller's."""
        while self._latest and (oldest := next(iter(self._latest))).time < call.time - _HORIZON:
            self._retire(oldest)
        matches = self._index.visit(prefix, call.time, call)
        before = self._same_conversation(matches, call, prefix, history, scope)
        return before or self._most_alike(matches, call, prefix.root, outline)

    def add(self, call: ExaminedCall, before: Predecessor, prefix: Prefix, scope: str) -> None:
        """Make a call the latest of its conversation."""
        history = call.history or []
        call.messages, call.opening = len(history), prefix.end
        if before.call and before.follows:
            call.turn, call.opening, call.dropped = (
                before.call.turn + 1,
                before.call.opening,
                before.call.dropped,
            )
            before.call.continued = True
            if not _shares_only_opening(before, before.call):
                self._release(before.call)
        if len(history) > 1 or (history and history[0].size >= _NOTABLE):
            self._by_length[len(history)][call] = scope
        if history:
            # The last message may be sent differently next time, so the one before it is an anchor too.
            call.anchors = _keys(history, len(history) - 1, scope)
            if len(history) > 1:
                call.anchors += (hash((scope, history[-2].atoms)),)
            self._by_message.update(dict.fromkeys(call.anchors, call))
        head = prefix.segment_end(prefix.head - 1)
        own = prefix.end - head if before.end >= head else prefix.end  # calls share an equal head in memory
        self._latest[call] = weight = _MESSAGE_BYTES * len(prefix.segments) + _ATOM_BYTES * own
        self._room -= weight
        while self._room < 0 and (oldest := next(iter(self._latest))) is not call:
            self.forgotten += not call.outlived(oldest)
            self._retire(oldest)

    def close(self) -> None:
        while self._latest:
            self._retire(next(iter(self._latest)))

    def _same_conversation(
        self, matches: Matches, call: ExaminedCall, prefix: Prefix, history: list[Segment], scope: str
    ) -> Predecessor | None:
        last = matches[-1] if matches else None
        contained = last.value.messages if last and last.whole else 0
        goes_back = last is not None and last.value.turn > 0 and last.end >= last.value.opening
        # More than one reply since then means that a call in between was changed.
        is_next_turn = contained and _replies(history[contained:]) <= 1
        if not is_next_turn and (
            parent := self._by_content(history, scope, contained)
            or self._by_shape(call, history, scope, same_opening=goes_back or contained > 0)
        ):
            return Predecessor(matches, parent, parent.outline, True, _end(matches))
        if last and contained:
            return Predecessor(matches, last.value, None, True, last.end)
        if last and goes_back:
            return Predecessor(matches, last.value, None, True, _branch_point(prefix, last.end))
        return None

    def _by_content(self, history: list[Segment], scope: str, known: int) -> ExaminedCall | None:
        """The call whose last messages stand in this one, whatever has happened ahead of them."""
        present: set[bytes] = set()
        for index in reversed(range(max(known, len(history) - _SEARCHED_MESSAGES), len(history) - 1)):
            for key in _keys(history, index, scope):
                found = self._by_message.get(key)
                if found and found.history:
                    present = present or {message.atoms for message in history}
                    if _continues(found.history, history, index, present):
                        return found
        return None

    def _by_shape(
        self, call: ExaminedCall, history: list[Segment], scope: str, same_opening: bool
    ) -> ExaminedCall | None:
        """The call of one turn ago, if it has no message left to be known by, since all came back retouched.

        `same_opening` says that the first message has been sent before, so it is not another one edited.
        """
        length = _before_last_reply(history)
        if not self._by_length.get(length):
            return None
        edits = {
            other: _opening_edit(other.history[0], history[0], same_opening)
            for other, its_scope in islice(reversed(self._by_length[length].items()), _MAX_OF_A_LENGTH)
            if its_scope == scope
            and other.history
            and not call.outlived(other)
            and _same_but_ids(other.history[1:], history[1:length])
        }
        parent = min(edits, key=edits.__getitem__, default=None)
        return parent if parent and edits[parent] <= _RETOUCHED * history[0].size else None

    def _most_alike(self, matches: Matches, call: ExaminedCall, root: int, outline: Outline) -> Predecessor:
        traits = _traits(outline)
        holders = self._by_trait.swap([root ^ trait for trait in traits], _Opening(call, outline))
        shared: dict[_Opening, int] = {}
        for other, size in zip(holders, traits.values(), strict=True):
            if other and other.call.time >= call.time - _HORIZON:
                shared[other] = shared.get(other, 0) + size
        if not shared:
            return Predecessor(matches, end=_end(matches))

        def rank(other: _Opening) -> tuple[int, float]:
            """One that is still warm shows what could have been read, even if an older is more alike."""
            return shared[other] * (1 if call.outlived(other.call) else 2), other.call.time

        best = max(shared, key=rank)
        return Predecessor(matches, best.call, best.outline, False, _end(matches))

    def _retire(self, call: ExaminedCall) -> None:
        self._release(call)
        self._on_retire(call)

    def _release(self, call: ExaminedCall) -> None:
        self._room += self._latest.pop(call, 0)
        self._by_length[call.messages].pop(call, None)
        for key in call.anchors:
            if self._by_message.get(key) is call:
                del self._by_message[key]
        call.outline, call.history, call.anchors = None, None, ()


def _end(matches: Matches) -> int:
    return matches[-1].end if matches else 0


def _shares_only_opening(before: Predecessor, earlier: ExaminedCall) -> bool:
    """Then these may be two conversations that open alike, and the earlier one may go on as well."""
    return before.outline is None and before.end <= earlier.opening and not before.matches[-1].whole


def _keys(history: list[Segment], index: int, scope: str) -> tuple[int, ...]:
    """A message is looked up together with the one before it, and failing that by itself."""
    before = history[index - 1].atoms if index else b""
    return hash((scope, before, history[index].atoms)), hash((scope, history[index].atoms))


def _branch_point(prefix: Prefix, shared: int) -> int:
    """Where a turn was edited or regenerated, an earlier call ended at the last question that is shared."""
    index = prefix.segment_at(shared + 1) - 1 if shared < prefix.end else len(prefix.segments) - 1
    while index > 0 and prefix.segments[index].role == "assistant":
        index -= 1
    return prefix.segment_end(index)


def _replies(messages: Sequence[Segment]) -> int:
    """How many turns the model took in these messages."""
    return [role for role, _ in groupby(messages, attrgetter("role"))].count("assistant")


def _before_last_reply(history: list[Segment]) -> int:
    """How many messages the previous call of a conversation had. 0 if there was none."""
    index = len(history) - 1
    while index > 0 and not (history[index].role == "assistant" and history[index - 1].role != "assistant"):
        index -= 1
    # A reply at the very end is one that the model is asked to go on with.
    return index if index > 0 and history[-1].role != "assistant" else 0


def _same_but_ids(old: list[Segment], new: list[Segment]) -> bool:
    """Whether as many messages hold the same, but for the ids of tool calls. The latest differ soonest."""
    return all(
        was.role == now.role
        and len(was.blocks) == len(now.blocks)
        and all(
            a.digest == b.digest or differs_in_id(a, b) for a, b in zip(was.blocks, now.blocks, strict=True)
        )
        for was, now in zip(reversed(old), reversed(new), strict=True)
    )


def _opening_edit(old: Segment, new: Segment, must_be_equal: bool) -> float:
    """The size of what differs between two first messages. Infinite if one cannot be the other edited."""
    if old.atoms == new.atoms:
        return 0
    if must_be_equal or new.size < _NOTABLE:
        return inf
    # A text of one line has only its length to go by.
    before, after = ({*memoryview(each.atoms[ATOM:]).cast("Q")} for each in (old, new))
    return abs(new.size - old.size) + max(0, len(after - before) - 1) * new.size // len(after)


def _continues(old: list[Segment], new: list[Segment], anchor: int, present: set[bytes]) -> bool:
    """A "yes" in common makes no conversation, and nor do the examples that every request opens with."""
    after_anchor = 0 if old[-1].atoms == new[anchor].atoms else 1
    if len(new) - anchor - 1 <= after_anchor:
        return False
    kept = [message.size for message in old if message.atoms in present]
    return len(kept) == len(old) or (3 * len(kept) >= len(old) - 1 and sum(kept) >= _MORE_THAN_A_WORD)


def _traits(outline: Outline) -> dict[int, int]:
    """Hashes of features that survive a changed line or a reordering, with the size that each stands for."""
    traits: dict[int, int] = {}
    for segment in outline.segments[: outline.head + 1]:
        if segment.size >= _NOTABLE:
            for trait, size in _segment_traits(segment):
                traits.setdefault(trait, size)
    return traits


@lru_cache(maxsize=64)  # first calls mostly have the head of one just before
def _segment_traits(segment: Segment) -> list[tuple[int, int]]:
    if segment.role == "tools":
        names = sorted([tool.likeness for tool in segment.blocks])
        return [(hash(name), segment.size // 2) for name in names[:2]]
    return [trait for block in segment.blocks if block.size >= _NOTABLE for trait in _block_traits(block)]


def _block_traits(block: Block) -> list[tuple[int, int]]:
    traits = [(hash(block.digest), block.size)]
    traits += [(line, block.size // 3) for line in nsmallest(3, set(memoryview(block.lines).cast("Q")))]
    if block.likeness:
        traits += [(hash(end), block.size // 4) for end in (block.likeness[:ATOM], block.likeness[ATOM:])]
    elif block.size > _NOTABLE * len(block.line_ends):
        traits.append((block.size.bit_length(), 1))  # long lines have only their length to go by
    return traits
