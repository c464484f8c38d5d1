"""Finds the texts of a log that begin alike, and so where a policy should split them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from warmfront.accounts.record import CallRecord
from warmfront.audit.policy.calls import MarkableCall, RouteAndModel
from warmfront.bounded import BoundedMap
from warmfront.cache import Prefix, PrefixIndex
from warmfront.planner.policy import SplitRule, line_size, lines_before_question, split_rule
from warmfront.rewrite.policy import splittable_texts
from warmfront.wire.edits import BlockPlace
from warmfront.wire.outline import BYTES_PER_TOKEN, Block

_MOST_CANDIDATES, _MOST_SPLITS = 20_000, 50  # in memory; for one route
_FEWEST_FORKS = 2
_LASTING_SHARE = 0.25  # of a route's time in the log: a scaffold lasts, and one person's document does not
_SMALLEST_GAIN = 500  # bytes that a split must add to what a block's start, or another split, gives
_MOST_CLOSING_LINES = 40
_CLOSING_FORKS_SHARE = 0.2  # of a route's calls must have repeated a text but for its closing lines
_CLOSING_LINES_COVERED = 0.95  # of those; a split that is a few lines early loses little


@dataclass(slots=True)
class Candidate:
    """The opening lines of a text, after which requests have parted."""

    group: RouteAndModel
    rule: SplitRule
    block: Block
    record: CallRecord  # of a call that has it
    first_seen: float
    last_seen: float = 0.0
    forks: int = 0
    closing_lines: Counter[int] = field(default_factory=Counter)  # how many came after it, in a first message


class Closing(NamedTuple):
    """How a route's first messages end: a `RouteRule`'s `closing_lines` and `heading_bytes`."""

    lines: int = 0
    heading_bytes: int = 0


class SplitFinder:
    """Give it every call in order, then ask for the routes' splits."""

    def __init__(self) -> None:
        self.calls: Counter[RouteAndModel] = Counter()
        self._index: PrefixIndex[None] = PrefixIndex(value_bytes=0)
        self._candidates: BoundedMap[str, Candidate] = BoundedMap(_MOST_CANDIDATES)
        self._first_call: dict[RouteAndModel, float] = {}
        self._last_call: dict[RouteAndModel, float] = {}

    def add(self, call: MarkableCall) -> None:
        prefix, now = call.prefix(), call.request.now
        self.calls[call.group] += 1
        self._first_call.setdefault(call.group, now)
        self._last_call[call.group] = now
        for match in self._index.visit(prefix, now, None):
            if not match.whole:
                self._note_fork(call, prefix, match.end, match.time)

    def _note_fork(self, call: MarkableCall, prefix: Prefix, position: int, earlier: float) -> None:
        index, number, lines = prefix.locate(position)
        block = dict(splittable_texts(prefix.outline)).get(BlockPlace(index, number)) if lines else None
        if block is None or prefix.size_at(position) < prefix.rules.minimum * BYTES_PER_TOKEN * 3 // 4:
            return
        rule = split_rule(block, lines)
        key = f"{call.group} {rule.layout}"
        candidate = self._candidates.get(key) or Candidate(call.group, rule, block, call.record, earlier)
        self._candidates[key] = candidate
        candidate.forks, candidate.last_seen = candidate.forks + 1, call.request.now
        if index == prefix.head:
            candidate.closing_lines[len(block.line_ends) + 1 - lines] += 1

    def results(self) -> tuple[dict[RouteAndModel, list[Candidate]], dict[RouteAndModel, Closing]]:
        """For each route: the splits that last, and the closing lines of the texts that come and go."""
        splits: dict[RouteAndModel, list[Candidate]] = defaultdict(list)
        passing: dict[RouteAndModel, list[Candidate]] = defaultdict(list)
        for candidate in sorted(self._candidates.values(), key=lambda it: -it.forks * it.rule.bytes):
            chosen = splits[candidate.group]
            if any(_adds_little(candidate, other) for other in chosen):
                continue
            if not self._lasts(candidate):
                passing[candidate.group].append(candidate)
            elif len(chosen) < _MOST_SPLITS and candidate.rule.bytes >= _SMALLEST_GAIN:
                chosen.append(candidate)
        return splits, {group: _closing(texts, self.calls[group]) for group, texts in passing.items()}

    def _lasts(self, candidate: Candidate) -> bool:
        duration = self._last_call[candidate.group] - self._first_call[candidate.group]
        lasted = candidate.last_seen - candidate.first_seen
        return candidate.forks >= _FEWEST_FORKS and lasted >= _LASTING_SHARE * duration


def _adds_little(candidate: Candidate, chosen: Candidate) -> bool:
    """Whether the two split the same text, a few lines apart."""
    shorter, longer = sorted([candidate, chosen], key=lambda it: it.rule.bytes)
    if longer.rule.bytes - shorter.rule.bytes >= _SMALLEST_GAIN:
        return False
    return replace(shorter.rule, fingerprint=None).matches(longer.block)


def _closing(texts: list[Candidate], calls: int) -> Closing:
    """A heading is taken only if it finds the very place where most of the log's requests parted."""
    counts: Counter[int] = Counter()
    for text in texts:
        counts.update(text.closing_lines)
    lines = _closing_lines(counts, calls)
    if not lines:
        return Closing()
    found: Counter[int] = Counter()
    for text in texts:
        size = line_size(text.block, text.rule.lines)
        if lines_before_question(text.block, lines, size) == text.rule.lines:
            found[size] += text.closing_lines.total()
    return Closing(lines, next((size for size, forks in found.items() if 2 * forks > counts.total()), 0))


def _closing_lines(counts: Counter[int], calls: int) -> int:
    if counts.total() < _CLOSING_FORKS_SHARE * calls:
        return 0
    ordered = sorted(counts)
    covered = zip(ordered, accumulate(counts[lines] for lines in ordered), strict=True)
    lines = next(lines for lines, count in covered if count >= _CLOSING_LINES_COVERED * counts.total())
    return lines if lines <= _MOST_CLOSING_LINES else 0
