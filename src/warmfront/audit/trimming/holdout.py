"""Compares trimmed conversations with those that were held out.

Chance put whole conversations in one group or the other, so they, and not single calls, are the samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, log, sqrt
from statistics import variance
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from warmfront.accounts.record import CallRecord
from warmfront.audit.trimming.results import HoldoutComparison, PerTurn
from warmfront.rewrite.trim.transcript import first_call_end, is_from_user
from warmfront.rules import Cost

_FEWEST = 20  # conversations in each group. Costs are so skewed that an interval from fewer misleads
_STANDARD_ERRORS = 2.09  # either way, for 95% by Student's t at that number


@dataclass(slots=True)
class _ConversationCost:
    held_out: bool
    turns: int = 1
    calls: int = 0
    usd: float = 0.0


class _Sample(NamedTuple):
    amount: float
    turns: int


class HoldoutGroups:
    """Adds up each conversation from its first tool call on, which is when it gets its group."""

    def __init__(self) -> None:
        self._conversations: dict[int, _ConversationCost] = {}

    def add(self, record: CallRecord, cost: Cost | None) -> None:
        held_out = "trim_held_out" in record.figures
        in_a_group = held_out or "trim_compared" in record.figures
        outline = record.outline
        if (
            outline is None
            or not record.succeeded
            or not (in_a_group or (record.is_ping and self._conversations))
        ):
            return
        start = first_call_end(outline)
        # Only the roles and the words: a ping holds the request as it was sent, with its calls trimmed.
        key = xxh3_64_intdigest(b"".join([each.atoms for each in outline.segments[outline.head : start]]))
        if in_a_group and not record.is_ping:
            conversation = self._conversations.setdefault(key, _ConversationCost(held_out))
            conversation.calls += 1
            conversation.turns = max(conversation.turns, 1 + sum(map(is_from_user, outline.segments[start:])))
        if cost and key in self._conversations:
            self._conversations[key].usd += cost.input_usd + cost.output_usd

    def merge(self, other: "HoldoutGroups") -> None:
        self._conversations |= other._conversations

    def comparison(self) -> HoldoutComparison | None:
        if not self._conversations:
            return None
        trimmed = [each for each in self._conversations.values() if not each.held_out]
        held_out = [each for each in self._conversations.values() if each.held_out]
        found = HoldoutComparison(trimmed=len(trimmed), held_out=len(held_out))
        groups = trimmed, held_out
        found.usd_per_turn = _difference(*([_Sample(c.usd, c.turns) for c in group] for group in groups))
        found.calls_per_turn = _difference(*([_Sample(c.calls, c.turns) for c in group] for group in groups))
        _conclude(found)
        return found


def _difference(trimmed: Sequence[_Sample], held_out: Sequence[_Sample]) -> PerTurn | None:
    ours, theirs = _per_turn(trimmed), _per_turn(held_out)
    if not (ours and theirs):
        return None
    found = PerTurn(trimmed=ours, held_out=theirs, change=ours / theirs - 1)
    if min(len(trimmed), len(held_out)) >= _FEWEST:
        margin = _STANDARD_ERRORS * sqrt(_relative_variance(trimmed) + _relative_variance(held_out))
        found.low, found.high = (exp(log(ours / theirs) + side) - 1 for side in (-margin, margin))
    return found


def _per_turn(samples: Sequence[_Sample]) -> float:
    return sum(each.amount for each in samples) / sum(each.turns for each in samples) if samples else 0.0


def _relative_variance(samples: Sequence[_Sample]) -> float:
    """Of the amount per turn, as a share of it: the usual linear estimate for a ratio of two sums."""
    per_turn, total = _per_turn(samples), sum(each.amount for each in samples)
    return variance([each.amount - per_turn * each.turns for each in samples]) * len(samples) / total**2


def _conclude(found: HoldoutComparison) -> None:
    counts = f"{found.trimmed:,} trimmed conversations and {found.held_out:,} held out"
    cost, calls = found.usd_per_turn, found.calls_per_turn
    if calls is None or calls.low is None:
        found.summary = f"{counts} are too few to tell what trimming changes. It takes {_FEWEST} of each."
        return
    found.verdict = "no clear difference"
    if cost and cost.high is not None and cost.high < 0:
        found.verdict = "cheaper"
    elif cost and cost.low is not None and cost.low > 0:
        found.verdict = "dearer"
    priced = f"cost {_in_words(cost)}, " if cost else ""
    found.summary = (
        f"Trimmed against held out, per user turn: {priced}calls {_in_words(calls)}. From {counts}."
    )


def _in_words(difference: PerTurn) -> str:
    return f"{difference.change:+.0%} (95% interval {difference.low:+.0%} to {difference.high:+.0%})"
