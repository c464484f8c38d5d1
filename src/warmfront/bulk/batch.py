"""Markers for a batch. Nothing has to be learned here: every request is in view before any is sent."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf

from warmfront.bulk.groups import Group, find_groups
from warmfront.cache import Placement, Prefix, refusal
from warmfront.engine import outgoing
from warmfront.engine.pings import up_to_last_mark
from warmfront.rules import Rulebook, Rules
from warmfront.rules.model import Lifetime
from warmfront.wire import FORMATS, Format, Json, SegmentMemo, UnreadableRequest, detect_format
from warmfront.wire.editor import edit_body
from warmfront.wire.outline import BYTES_PER_TOKEN, SYSTEM

# A token count is a guess, and a marker under the minimum costs nothing, so this errs towards marking.
_MINIMUM_MARGIN = 0.6
_SMALLEST_SPLIT = 128 * BYTES_PER_TOKEN  # what a split must add to the boundary before it
_FEWEST_PRIMED = 10  # requests that share a prefix; for fewer, the priming batch would not be small
# No provider says how many of a batch's requests start before their prefix is written. This is a low guess.
_COLD_SHARE = 0.05
# In place of a request's own ending. OpenAI's JSON mode refuses a prompt that lacks that word.
_PRIMER_QUESTION = "Reply with empty JSON."


@dataclass(frozen=True, slots=True)
class BatchRequest:
    url: str
    body: Json


@dataclass(frozen=True, slots=True)
class _SharedEnd:
    """A boundary at, or just ahead of, the end of what a group shares."""

    position: int
    group: Group
    gain: int  # its size beyond the boundary before it
    splits: bool


@dataclass(slots=True)
class BatchSummary:
    """What a `BatchPlanner` has done so far. Token counts are estimates."""

    requests: int = 0
    marked: int = 0
    endings_unwritten: int = 0  # requests for which the provider's own write was turned off
    tokens: int = 0
    readable_tokens: int = 0  # of the marked requests, if each shared prefix is written only once
    unmarked: Counter[str] = field(default_factory=Counter)  # by the reason


class BatchPlanner:
    """Marks the prefixes that two or more requests of one batch share, and nothing else.

    It is made from all the requests, of which it keeps no text. Then pass each to `mark`, in turn.
    `lifetime` names the markers' lifetime; by default the shortest. `split` allows splitting a text
    on models that bind their thinking, which is safe if no reply will be continued.
    """

    def __init__(
        self,
        requests: Iterable[BatchRequest],
        *,
        rules: Rulebook | None = None,
        provider: str | None = None,
        lifetime: str = "",
        split: bool = False,
    ) -> None:
        self._rulebook = rules or Rulebook.from_environment()
        self._provider, self._lifetime, self._always_splits = provider, lifetime, split
        self._memo = SegmentMemo()
        self._written: set[Group] = set()
        self._primed: set[Group] = set()
        self.summary = BatchSummary()
        self._groups = find_groups(self._atoms(request) for request in requests)
        self._largest_subgroup = _largest_subgroups(self._groups.values())

    def mark(self, index: int, request: BatchRequest) -> Json:
        """The body to send: a changed copy, or the caller's own where nothing is worth changing."""
        self.summary.requests += 1
        prefix = self._prefix(request)
        if prefix is None:
            self.summary.unmarked["warmfront cannot read them"] += 1
            return request.body
        self.summary.tokens += prefix.size // BYTES_PER_TOKEN
        if reason := _left_alone(prefix):
            self.summary.unmarked[reason] += 1
            return request.body
        body, own = self._with_markers(index, request.body, prefix), prefix.placement()
        if not own.implicit or own.marks:
            return body
        # OpenAI would otherwise write each request's own ending, at a premium, whether it shares any or not.
        self.summary.endings_unwritten += 1
        return outgoing.explicit(body)

    def _with_markers(self, index: int, body: Json, prefix: Prefix) -> Json:
        own, shared = prefix.placement(), self._shared_ends(prefix, self._groups[index])
        chosen = _within_slots(shared, own, prefix)
        if not chosen:
            self.summary.unmarked[self._why_none(prefix, index, shared)] += 1
            return body
        self._count(prefix, chosen)
        marks = [(end.position, self._seconds(prefix, own, end.position)) for end in chosen]
        edits = outgoing.edits_for(prefix, marks, [end.position for end in shared if end.splits])
        return edit_body(FORMATS[prefix.outline.format], body, prefix.outline, edits)

    def primer(self, index: int, request: BatchRequest) -> Json | None:
        """A small request that writes this one's widely shared prefix, unless an earlier one has."""
        lineage = [group for group in self._groups[index].lineage() if group.members >= _FEWEST_PRIMED]
        prefix = self._prefix(request) if lineage else None
        if prefix is None or _left_alone(prefix):
            return None
        enough = self._members_to_repay_a_primer(prefix.rules)
        large = [group for group in lineage if group.members >= enough]
        # A subgroup's primer writes this group's prefix too.
        if not large or self._largest_subgroup[large[-1]] >= enough:
            return None
        shared = self._shared_ends(prefix, large[-1])
        if not shared or shared[-1].group in self._primed:
            return None
        self._primed.add(shared[-1].group)
        return _primer(request.body, prefix, shared)

    def _members_to_repay_a_primer(self, rules: Rules) -> float:
        """It costs one write. It turns the first request's write into a read, and each other cold one's."""
        spared = (rules.lifetime(self._lifetime) or rules.lifetimes[0]).write - rules.read
        cold_requests = _primer_lifetime(rules).write / spared if spared > 0 else inf
        return max(_FEWEST_PRIMED, 1 + (cold_requests - 1) / _COLD_SHARE)

    def _prefix(self, request: BatchRequest) -> Prefix | None:
        format = detect_format(request.url)
        if format is None:
            return None
        try:
            outline = format.outline(request.body, self._memo, request.url)
        except UnreadableRequest:
            return None
        rules = self._rulebook.resolve(request.url, format.name, outline.model, self._provider)
        return Prefix(outline, rules)

    def _atoms(self, request: BatchRequest) -> bytes:
        prefix = self._prefix(request)
        return prefix.atoms if prefix else b""

    def _shared_ends(self, prefix: Prefix, closest: Group, split: bool = False) -> list[_SharedEnd]:
        """Each choice rests only on what stands ahead of it, so that a group's members all choose alike."""
        rules = prefix.rules
        may_split = split or self._always_splits or not (rules.binds_thinking and prefix.outline.may_think)
        ends: list[_SharedEnd] = []
        covered, splits_left = 0, rules.max_markers if may_split else 0
        for group in closest.lineage():
            position = prefix.markable_before(group.position)
            ahead = max(covered, prefix.size_at(position))
            splits = splits_left > 0 and _worth_splitting(prefix, group.position, ahead)
            if splits:
                position = group.position
            size = prefix.size_at(position)
            if size > covered and size >= rules.minimum * BYTES_PER_TOKEN * _MINIMUM_MARGIN:
                ends.append(_SharedEnd(position, group, size - covered, splits))
                covered, splits_left = size, splits_left - splits
        return ends

    def _why_none(self, prefix: Prefix, index: int, shared: list[_SharedEnd]) -> str:
        if shared:
            return "their own markers already cover what they share, or take every slot"
        if self._shared_ends(prefix, self._groups[index], split=True):
            return "what they share ends inside a text, and this model binds its thinking to that text"
        if prefix.outline.segments[SYSTEM].blocks and not prefix.markable_before(prefix.segment_end(SYSTEM)):
            return "their `instructions` can take no marker: send shared text as a developer message"
        return "they share less than the model's minimum with any other"

    def _seconds(self, prefix: Prefix, own: Placement, position: int) -> int:
        """Beside the caller's markers, no lifetime may be longer than one ahead of it."""
        wanted = prefix.rules.lifetime(self._lifetime)
        if wanted is None:
            offered = ", ".join(lifetime.name for lifetime in prefix.rules.lifetimes)
            raise ValueError(
                f"{prefix.rules.model} has no lifetime {self._lifetime!r} here; it has {offered}"
            )
        seconds = wanted.seconds if self._lifetime else prefix.seconds()
        if prefix.rules.style != "markers":
            return seconds
        seconds = max([seconds, *(later for at, later in own.marks if at > position)])
        return min([seconds, *(earlier for at, earlier in own.marks if at < position)])

    def _count(self, prefix: Prefix, chosen: list[_SharedEnd]) -> None:
        warm = [end for end in chosen if end.group in self._written]
        self.summary.marked += 1
        self.summary.readable_tokens += prefix.size_at(warm[-1].position) // BYTES_PER_TOKEN if warm else 0
        self._written.update(end.group for end in chosen)


def _left_alone(prefix: Prefix) -> str:
    if not prefix.rules.marker_field:
        return "their model takes no markers"
    if prefix.outline.partial:
        return "the provider holds part of their prompt"
    if prefix.outline.mode == "explicit":
        return "they choose for themselves what is cached"
    return "the provider would refuse their own markers" if refusal(prefix) else ""


def _worth_splitting(prefix: Prefix, position: int, size_ahead: int) -> bool:
    index, number, lines = prefix.locate(position)
    if not lines or prefix.size_at(position) - size_ahead < _SMALLEST_SPLIT:
        return False
    return prefix.takes_marker(index, prefix.segments[index].blocks[number])


def _within_slots(shared: list[_SharedEnd], own: Placement, prefix: Prefix) -> list[_SharedEnd]:
    """The longest shared prefix, and of the shorter ones those that most other groups start from."""
    taken = {position for position, _ in own.marks}
    slots = prefix.rules.max_markers - len(taken) - own.doubled - (own.implicit and bool(taken))
    free = [end for end in shared if end.position not in taken]
    if slots <= 0 or not free:
        return []
    *shorter, longest = free
    shorter.sort(key=lambda end: end.gain * (end.group.members - longest.group.members), reverse=True)
    return sorted([*shorter[: slots - 1], longest], key=lambda end: end.position)


def _largest_subgroups(closest: Iterable[Group]) -> Counter[Group]:
    """For each group, the members of the largest one within it."""
    largest: Counter[Group] = Counter()
    for group in set(closest):
        for each in group.lineage():
            if each.parent:
                largest[each.parent] = max(largest[each.parent], each.members)
    return largest


def _primer_lifetime(rules: Rules) -> Lifetime:
    # Claude's five minutes would be over before the main batch starts. OpenAI's half hour is likely to do.
    return rules.lifetimes[-1 if rules.style == "markers" else 0]


def _primer(body: Json, prefix: Prefix, shared: list[_SharedEnd]) -> Json | None:
    seconds = _primer_lifetime(prefix.rules).seconds
    marks = tuple((end.position, seconds) for end in _within_slots(shared, Placement(), prefix))
    splits = tuple(end.position for end in shared if end.splits)
    format = FORMATS[prefix.outline.format]
    shortened = up_to_last_mark(format, body, prefix, Placement(marks, splits))
    return format.with_least_output(_without_own_question(format, shortened))


def _without_own_question(format: Format, body: Json) -> Json:
    """Replaces the user's texts after the last marker. Images stay, since they bear on the whole prefix."""
    segments = format.outline(body, SegmentMemo()).segments
    last, blocks = len(segments) - 1, list(segments[-1].blocks)
    if segments[last].role != "user":
        return body
    while blocks and blocks[-1].kind == "text" and not blocks[-1].marker:
        blocks.pop()
    kept = format.parts(body, last)[: len(blocks)]
    return format.with_parts(body, last, [*kept, format.text_part(_PRIMER_QUESTION)])
