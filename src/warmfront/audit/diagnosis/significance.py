"""Which losses are findings, and which belong to healthy traffic."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from math import ceil, inf, isnan
from typing import NamedTuple

from warmfront.accounts.record import Source
from warmfront.audit.report import Cause
from warmfront.audit.units import DAY

PATTERN = 3  # calls
# A change within a conversation is a fault however rare. Some expiry, a few cold starts and some
# difference between conversations belong to healthy traffic, and count only as a share of the bill.
_SHARE, _SHARE_INTACT, _SHARE_BY_CHANCE, _SHARE_OF_PREMIUMS, _SHARE_BY_LUCK = 0.01, 0.02, 0.05, 0.10, 0.25
_REAL_MONEY = 1.0
_LONG_TAIL = 1 / 3  # of the prompts: a marker on a shorter question is the usual policy, and no fault
_HARDLY_EVER = 0.05
_INTACT = (
    "expired",
    "below-minimum",
    "parallel-cold-start",
    "unmarked",
    "misplaced-marker",
    "separate-processes",
    "upstream-changed",
    "unexplained",
)
# The causes that are mended by moving text from the system prompt to the end.
MOVED_TEXT: tuple[Cause, ...] = ("timestamp", "personalization", "documents-in-system", "system-changed")
_NEVER_INTENDED = ("timestamp", "tool-order", "serialization", "lookback")
# What a new version of an application looks like to the first conversation that meets it.
_RELEASED = (
    "misplaced-marker",
    "personalization",
    "system-changed",
    "documents-in-system",
    "tools-changed",
    "settings-changed",
)
_OPENINGS_PER_RELEASE, _SECONDS_PER_RELEASE = 10, 3_600  # at least, on average
_RELEASES_A_DAY = 6  # at most: what changes more often is a value in the prompt, or one tenant after another


def _numbers() -> "array[float]":
    return array("d")


class ExampleRequest(NamedTuple):
    """A request from whose text a route can be given a name."""

    source: Source
    format: str
    head: int  # segments ahead of its messages


@dataclass(slots=True)
class RouteVolume:
    """A route's calls, as far as they decide which losses matter and whether those have stopped."""

    # For each call: when it was made (NaN if unknown), the size of its prompt, and the cost of that
    # in tokens at the ordinary input price.
    times: "array[float]" = field(default_factory=_numbers)
    tokens: "array[float]" = field(default_factory=_numbers)
    units: "array[float]" = field(default_factory=_numbers)
    # And when its very prompt was first sent, which is earlier for a repeat.
    first_sent: "array[float]" = field(default_factory=_numbers)
    callers_mark: bool = False  # on some calls the markers, or the lack of them, were not warmfront's doing
    first_repair: float = inf  # when warmfront first moved lines of the system prompt
    openings: int = 0
    familiar: int = 0  # openings whose head has come back
    follow_ups: int = 0
    harmless_fields: Counter[str] = field(default_factory=Counter)  # how often each changed without a miss
    example: ExampleRequest | None = None  # only where the log has no name for the route

    def merge(self, other: "RouteVolume") -> None:
        self.times += other.times
        self.tokens += other.tokens
        self.units += other.units
        self.first_sent += other.first_sent
        self.callers_mark |= other.callers_mark
        self.first_repair = min(self.first_repair, other.first_repair)
        self.example = self.example or other.example
        self.openings += other.openings
        self.familiar += other.familiar
        self.follow_ups += other.follow_ups
        self.harmless_fields.update(other.harmless_fields)

    @property
    def seconds(self) -> float:
        """From its first call to its last."""
        known = [time for time in self.times if not isnan(time)]
        return max(known) - min(known) if known else 0.0

    @property
    def one_offs(self) -> bool:
        return 2 * self.follow_ups < self.openings

    @property
    def ever_new(self) -> bool:
        """Each call has a head of its own, as against each user."""
        return self.one_offs and self.familiar <= _HARDLY_EVER * self.openings


class CauseLoss(NamedTuple):
    """What one cause loses on one route. Costs are in tokens at the ordinary input price."""

    requests: int
    tokens: float
    usd: float
    units: float
    within: float  # of the units, those lost within conversations
    masked: float  # what the route's other causes lose
    cold: float  # of the units, those lost by calls that read nothing at all
    last_seen: float


def _is_learning(cause: Cause, loss: CauseLoss, route: RouteVolume) -> bool:
    """warmfront must see a prompt come back before it knows where to mark it, or which lines to move."""
    if loss.requests > PATTERN:
        return False
    if cause in MOVED_TEXT:
        return loss.last_seen <= route.first_repair < inf
    return cause in ("misplaced-marker", "unmarked") and not route.callers_mark


def _is_released(cause: Cause, loss: CauseLoss, route: RouteVolume) -> bool:
    """A prompt that is edited now and then is written once for each version, and that is no fault."""
    if cause not in _RELEASED or loss.within or _OPENINGS_PER_RELEASE * loss.requests > route.openings:
        return False
    if loss.requests <= PATTERN:
        return True
    # More of them may be tenants, whose prompts come back, or follow each other quickly in a batch.
    seconds = route.seconds
    most = min(seconds / _SECONDS_PER_RELEASE, _RELEASES_A_DAY * ceil(seconds / DAY))
    return route.familiar < loss.requests <= most


def _least_share(cause: Cause, loss: CauseLoss, route: RouteVolume) -> float:
    """Passages that come first in two questions by luck are no shared part."""
    is_rare = 2 * loss.requests < route.openings
    by_luck = cause == "misplaced-marker" and is_rare and 2 * loss.cold < loss.units
    return _SHARE_BY_LUCK if by_luck else _SHARE_BY_CHANCE


def matters(cause: Cause, loss: CauseLoss, route: RouteVolume) -> bool:
    if loss.units <= 0 or _is_learning(cause, loss, route) or _is_released(cause, loss, route):
        return False
    bill = sum(route.units)
    share = loss.units / max(bill, loss.units)
    costly = loss.usd >= _REAL_MONEY and share >= _SHARE
    if cause == "unread-writes":
        long_tails = loss.tokens >= _LONG_TAIL * sum(route.tokens)
        regular = loss.requests >= PATTERN and route.one_offs
        return regular and share >= _SHARE_OF_PREMIUMS and (costly or long_tails)
    if cause in _INTACT:
        return costly or share >= _least_share(cause, loss, route) or loss.within >= _SHARE_INTACT * bill
    # Against the bill without the other faults, so that a large one does not hide a smaller one.
    unmasked = loss.units >= _SHARE_BY_CHANCE * (bill - loss.masked)
    if loss.within or cause in _NEVER_INTENDED:
        return share >= _SHARE or unmasked
    return loss.requests > 1 and (costly or unmasked)
