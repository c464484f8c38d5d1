"""Which losses are findings, and which belong to healthy traffic."""

from typing import NamedTuple

from msgspec import Struct

from warmfront.audit.report import Cause

PATTERN = 3  # calls
# A change within a conversation is a fault however rare. Some expiry, a few cold starts and some
# difference between conversations belong to healthy traffic, and count only as a share of the bill.
_SHARE, _SHARE_INTACT, _SHARE_BY_CHANCE, _SHARE_OF_PREMIUMS, _SHARE_BY_LUCK = 0.01, 0.02, 0.05, 0.10, 0.25
_REAL_MONEY = 1.0
_LONG_TAIL = 1 / 3  # of the prompts: a marker on a shorter question is the usual policy, and no fault
_INTACT = ("expired", "below-minimum", "parallel-cold-start", "unmarked", "misplaced-marker", "unexplained")
_NEVER_INTENDED = ("timestamp", "tool-order", "serialization", "lookback")


class Traffic(Struct):
    """A route's calls, as far as they decide which losses matter."""

    units: float = 0.0  # the bill, in tokens at the ordinary input price
    tokens: int = 0
    openings: int = 0
    familiar: int = 0  # openings whose head has come back
    follow_ups: int = 0

    @property
    def one_offs(self) -> bool:
        return 2 * self.follow_ups < self.openings

    @property
    def ever_new(self) -> bool:
        """Each call has a head of its own, as against each user."""
        return self.one_offs and 20 * self.familiar <= self.openings


class Weight(NamedTuple):
    """What one cause loses on one route. Costs are in tokens at the ordinary input price."""

    requests: int
    tokens: float
    usd: float
    units: float
    within: float  # of the units, those lost within conversations
    masked: float  # what the route's other causes lose


def matters(cause: Cause, loss: Weight, traffic: Traffic) -> bool:
    if loss.units <= 0:
        return False
    share = loss.units / max(traffic.units, loss.units)
    costly = loss.usd >= _REAL_MONEY and share >= _SHARE
    # The bill without the other faults, so that a large one does not hide a smaller one.
    rest = max(traffic.units - loss.masked, loss.units)
    if cause == "unread-writes":
        long_tails = loss.tokens >= _LONG_TAIL * traffic.tokens
        regular = loss.requests >= PATTERN and traffic.one_offs
        return regular and share >= _SHARE_OF_PREMIUMS and (costly or long_tails)
    if cause in _INTACT:
        # Passages that come first in two questions by luck are no shared part.
        by_luck = cause == "misplaced-marker" and 2 * loss.requests < traffic.openings
        least = _SHARE_BY_LUCK if by_luck else _SHARE_BY_CHANCE
        return costly or share >= least or loss.within >= _SHARE_INTACT * traffic.units
    unmasked = loss.units >= _SHARE_BY_CHANCE * rest
    if loss.within or cause in _NEVER_INTENDED:
        return share >= _SHARE or unmasked
    return loss.requests > 1 and (costly or unmasked)
