"""Finds conversations without ids, and for a first request the earlier one that it is most like."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from heapq import nsmallest
from typing import NamedTuple

from warmfront.audit.diagnosis.call import Call
from warmfront.cache import Match, Prefix, PrefixIndex
from warmfront.wire.outline import ATOM, TOOLS, Outline, Segment

_HORIZON = 86_400
_SEARCHED_MESSAGES = 60
_NOTABLE = 400  # bytes: shorter blocks are alike by chance
_MAX_TRAITS = 6_000
_MAX_UNANSWERED = 64
_RETOUCHED = 0.05  # of a message
# What a remembered outline takes, for each message and for each fingerprint.
_MESSAGE_BYTES, _ATOM_BYTES = 700, 56


class Kin(NamedTuple):
    matches: list[Match[Call]]  # the calls that last used each stretch of the exact prefix
    relative: Call | None = None
    outline: Outline | None = None  # the relative's, unless the call only appends to it
    follows: bool = False  # the call continues its relative's conversation
    end: int = 0  # the position up to which the exact prefix was there to be reused


class Lineage:
    """Remembers the latest call of each live conversation, within about `memory` bytes."""

    def __init__(self, on_retire: Callable[[Call], None], memory: int = 90_000_000) -> None:
        self.forgotten = 0  # conversations that were still warm
        self._on_retire = on_retire
        self._index: PrefixIndex[Call] = PrefixIndex(memory // 3, _HORIZON, value_bytes=1_500)
        self._room = memory * 2 // 3
        self._latest: OrderedDict[Call, int] = OrderedDict()
        self._by_message: dict[int, Call] = {}
        self._by_trait: OrderedDict[int, tuple[Call, Outline]] = OrderedDict()
        self._unanswered: deque[tuple[str, Call]] = deque(maxlen=_MAX_UNANSWERED)  # calls of one long message

    def admit(self, call: Call, prefix: Prefix, outline: Outline, scope: str) -> Kin:
        """`prefix` is what the provider saw, and `outline` what later calls are compared with."""
        messages = outline.segments[outline.head :]
        call.messages = len(messages)
        while self._latest and (oldest := next(iter(self._latest))).time < call.time - _HORIZON:
            self._retire(oldest)
        matches = self._index.visit(prefix, call.time, call)
        kin = (
            self._conversation(matches, prefix, messages, scope)
            or self._second_turn(matches, call, messages, scope)
            or self._template(matches, call, prefix.root, outline)
        )
        call.opening = prefix.end
        if kin.relative and kin.follows:
            parent = kin.relative
            call.turn, call.opening, call.dropped = parent.turn + 1, parent.opening, parent.dropped
            parent.continued = True
            self._release(parent)
        elif len(messages) == 1 and messages[0].size >= _NOTABLE:
            self._unanswered.append((scope, call))
        self._remember(call, prefix, messages, scope, kin.end)
        return kin

    def close(self) -> None:
        while self._latest:
            self._retire(next(iter(self._latest)))

    def _conversation(
        self, matches: list[Match[Call]], prefix: Prefix, messages: list[Segment], scope: str
    ) -> Kin | None:
        last = matches[-1] if matches else None
        exact = last if last and last.whole and last.value.messages else None
        if exact and _replies(messages[exact.value.messages :]) <= 1:
            return Kin(matches, exact.value, None, True, exact.end)
        parent = self._by_content(messages, scope, exact.value.messages if exact else 0)
        if parent:
            return Kin(matches, parent, parent.outline, True, last.end if last else 0)
        if exact:
            return Kin(matches, exact.value, None, True, exact.end)
        if last and last.value.turn and last.end >= last.value.opening:
            # A branch: an edited or regenerated turn. An earlier call ended at the last shared question.
            index = prefix.segment_at(last.end + 1) - 1 if last.end < prefix.end else len(prefix.segments) - 1
            while index > 0 and prefix.segments[index].role == "assistant":
                index -= 1
            return Kin(matches, last.value, None, True, prefix.segment_end(index))
        return None

    def _by_content(self, messages: list[Segment], scope: str, known: int) -> Call | None:
        """The call whose last messages stand in this one, whatever has happened ahead of them."""
        present: set[bytes] = set()
        for index in range(len(messages) - 2, max(known, len(messages) - _SEARCHED_MESSAGES) - 1, -1):
            before = messages[index - 1].atoms if index else b""
            for key in (hash((scope, before, messages[index].atoms)), hash((scope, messages[index].atoms))):
                found = self._by_message.get(key)
                if found and found.outline:
                    present = present or {message.atoms for message in messages}
                    if _continues(found.outline.segments[found.outline.head :], messages, index, present):
                        return found
        return None

    def _second_turn(
        self, matches: list[Match[Call]], call: Call, messages: list[Segment], scope: str
    ) -> Kin | None:
        """A conversation whose only message so far comes back edited has no message left to be known by."""
        if len(messages) < 3 or messages[0].size < _NOTABLE or _replies(messages) != 1:
            return None
        candidates = [
            (_retouched(other.outline.segments[-1], messages[0]), other)
            for its_scope, other in self._unanswered
            if its_scope == scope and other.outline and call.time - other.time <= other.lifetime
        ]
        size, parent = min(candidates, key=lambda pair: pair[0], default=(0, None))
        if parent is None or size > _RETOUCHED * messages[0].size:
            return None
        return Kin(matches, parent, parent.outline, True, matches[-1].end if matches else 0)

    def _template(self, matches: list[Match[Call]], call: Call, root: int, outline: Outline) -> Kin:
        votes: dict[Call, tuple[int, Outline]] = {}
        for trait, size in _traits(outline):
            key = hash((root, trait))
            found = self._by_trait.pop(key, None)
            if found and found[0].time >= call.time - _HORIZON:
                votes[found[0]] = votes.get(found[0], (0,))[0] + size, found[1]
            self._by_trait[key] = call, outline
        while len(self._by_trait) > _MAX_TRAITS:
            self._by_trait.popitem(last=False)
        votes.pop(call, None)
        end = matches[-1].end if matches else 0
        if not votes:
            return Kin(matches, end=end)
        # A call that is still warm shows what could have been read, even if an older one is more alike.
        relative = max(
            votes,
            key=lambda other: (
                votes[other][0] * (1 + (call.time - other.time <= other.lifetime)),
                other.time,
            ),
        )
        return Kin(matches, relative, votes[relative][1], False, end)

    def _remember(self, call: Call, prefix: Prefix, messages: list[Segment], scope: str, shared: int) -> None:
        # The last message may be sent differently next time, so the one before it is an anchor too.
        atoms = [message.atoms for message in messages[-2:]]
        pair = hash((scope, *[b"", b"", *atoms][-2:]))
        call.anchors = (pair, *[hash((scope, each)) for each in atoms])
        for key in call.anchors:
            self._by_message[key] = call
        head = prefix.segment_end(len(prefix.segments) - len(messages) - 1)
        own = prefix.end - head if shared >= head else prefix.end  # calls share an equal head in memory too
        self._latest[call] = weight = _MESSAGE_BYTES * (len(messages) + 2) + _ATOM_BYTES * own
        self._room -= weight
        while self._room < 0 and (oldest := next(iter(self._latest))) is not call:
            self.forgotten += call.time - oldest.time <= oldest.lifetime
            self._retire(oldest)

    def _retire(self, call: Call) -> None:
        self._release(call)
        self._on_retire(call)

    def _release(self, call: Call) -> None:
        self._room += self._latest.pop(call, 0)
        for key in call.anchors:
            if self._by_message.get(key) is call:
                del self._by_message[key]
        call.outline, call.anchors = None, ()


def _replies(messages: Sequence[Segment]) -> int:
    """How many turns the model took in these messages."""
    count, before = 0, ""
    for message in messages:
        count += message.role == "assistant" != before
        before = message.role
    return count


def _retouched(old: Segment, new: Segment) -> int:
    """The size of what differs between two messages. A text of one line has only its length to go by."""
    before, after = ({*memoryview(each.atoms[ATOM:]).cast("Q")} for each in (old, new))
    return abs(new.size - old.size) + max(0, len(after - before) - 1) * new.size // len(after)


def _continues(old: list[Segment], new: list[Segment], anchor: int, present: set[bytes]) -> bool:
    """A "yes" in common makes no conversation, and nor do the examples that every request opens with."""
    after_anchor = 0 if old[-1].atoms == new[anchor].atoms else 1
    if len(new) - anchor - 1 <= after_anchor:
        return False
    kept = [message.size for message in old if message.atoms in present]
    return len(kept) == len(old) or (3 * len(kept) >= len(old) - 1 and sum(kept) >= 80)


def _traits(outline: Outline) -> Iterator[tuple[object, int]]:
    """Features that survive a changed line or a reordering, each with the size that it stands for."""
    tools = outline.segments[TOOLS]
    if tools.size >= _NOTABLE:
        for name in nsmallest(2, [block.likeness for block in tools.blocks]):
            yield name, tools.size // 2
    for segment in outline.segments[TOOLS + 1 : outline.head + 1]:
        for block in segment.blocks:
            if block.size >= _NOTABLE:
                yield block.digest, block.size
                for line in nsmallest(3, set(memoryview(block.lines).cast("Q"))):
                    yield line, block.size // 3
                if block.likeness:
                    yield block.likeness[:ATOM], block.size // 4
                    yield block.likeness[ATOM:], block.size // 4
                elif block.size > _NOTABLE * len(block.line_ends):
                    yield block.size.bit_length(), 1  # long lines have only their length to go by
