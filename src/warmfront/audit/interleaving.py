"""Finds bulk work in a poor order: prefixes that go cold while calls with other prefixes take their turns."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf

from msgspec import Struct

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.call import ExaminedCall
from warmfront.audit.diagnosis.examiner import Assessment
from warmfront.audit.diagnosis.logged import prices_for
from warmfront.cache import Match, Prefix
from warmfront.rules import Prices, Rulebook
from warmfront.wire import Usage

_LONGEST_PAUSE = 0.5  # of the shortest lifetime; after a longer one, the calls are not one job
_FEWEST_LATE, _LATE_SHARE = 10, 0.2  # of a model's calls that start a conversation
_STEADY = 0.6  # the gaps' deviation over their mean: 1 for people who arrive at random, 0 for a timed loop
_MOST_ROUTES = 1_000


class Workload(Struct, frozen=True, gc=False):
    scope: str
    model: str


@dataclass
class InterleavedCalls:
    """What the order of one workload's independent calls has cost."""

    calls: int = 0
    late: int = 0  # calls whose prefix was last used more than the shortest lifetime ago, with no pause since
    lost_usd: float = 0.0  # to writing such prefixes again, and to the premium on longer lifetimes
    routes: Counter[str] = field(default_factory=Counter)  # of the late calls
    lifetime: int = 0
    _gaps: int = 0
    _gap_sum: float = 0.0
    _gap_squares: float = 0.0
    _last_call: float = -inf
    _busy_since: float = inf

    @property
    def is_notable(self) -> bool:
        return self.late >= max(_FEWEST_LATE, _LATE_SHARE * self.calls) and self.lost_usd > 0

    @property
    def is_steady(self) -> bool:
        """Whether the calls come at a job's even pace."""
        mean = self._gap_sum / self._gaps
        return self._gap_squares / self._gaps - mean**2 <= (_STEADY * mean) ** 2

    def arrive(self, now: float, lifetime: int) -> None:
        gap, self._last_call, self.lifetime = now - self._last_call, now, lifetime
        self.calls += 1
        if gap > _LONGEST_PAUSE * lifetime:
            self._busy_since = now
        else:
            self._gaps += 1
            self._gap_sum += gap
            self._gap_squares += gap**2

    def was_kept_waiting(self, last_use: float) -> bool:
        """Whether only other calls stood between that use of a prefix and the latest call."""
        return self._busy_since <= last_use < self._last_call - self.lifetime

    def add_late(
        self,
        call: ExaminedCall,
        prefix: Prefix,
        late: list[Match[ExaminedCall]],
        usage: Usage,
        prices: Prices,
    ) -> None:
        """`late` are the stretches of the call's prefix that were kept waiting."""
        per_size = usage.prompt_tokens / max(prefix.size, 1)
        start, end = prefix.size_at(late[0].start) * per_size, prefix.size_at(late[-1].end) * per_size
        if end - start < call.rules.minimum / 2 or end < call.rules.minimum:
            return
        self.late += 1
        self.lost_usd += _unread_usd(usage, start, end, prices) - _first_write_usd(
            late[-1].value, start, end, prices
        )
        if len(self.routes) < _MOST_ROUTES:
            self.routes[call.route] += 1


class Interleaving:
    """Takes a log's calls in time order."""

    def __init__(self) -> None:
        self.workloads: defaultdict[Workload, InterleavedCalls] = defaultdict(InterleavedCalls)

    def add(self, record: CallRecord, found: Assessment, rulebook: Rulebook) -> None:
        call, usage = found.call, found.usage
        # A conversation's turns must wait for each other, and a batch runs in the provider's own order.
        is_independent = not call.turn and not record.batch_id and record.time is not None
        if not (is_independent and found.predecessor and record.sent and usage) or call.rules.style == "none":
            return
        workload = self.workloads[Workload(record.scope, call.rules.model)]
        workload.arrive(call.time, call.rules.lifetimes[0].seconds)
        late = [match for match in found.predecessor.matches if workload.was_kept_waiting(match.time)]
        needs_prices = late or usage.write_by_ttl
        if needs_prices and (prices := prices_for(record, call.rules, usage.prompt_tokens, rulebook)):
            workload.lost_usd += _long_lifetime_usd(usage, prices)
            if late:
                workload.add_late(call, Prefix(record.sent, call.rules, record.scope), late, usage, prices)

    def merge(self, other: "Interleaving") -> None:
        """A log is divided by scope and model, so its parts have no workload in common."""
        self.workloads.update(other.workloads)


def _long_lifetime_usd(usage: Usage, prices: Prices) -> float:
    """What the writes cost beyond the shortest lifetime, which is enough in a good order."""
    return sum(tokens * (prices.write(ttl) - prices.write()) for ttl, tokens in usage.write_by_ttl.items())


def _unread_usd(usage: Usage, start: float, end: float, prices: Prices) -> float:
    """What the tokens from `start` to `end` cost beyond a read. Reads come first, then writes."""
    written_end = usage.read + usage.write
    written = max(0.0, min(end, written_end) - max(start, usage.read))
    fresh = max(0.0, end - max(start, written_end))
    return written * (prices.write() - prices.read) + fresh * (prices.input - prices.read)


def _first_write_usd(earlier: ExaminedCall, start: float, end: float, prices: Prices) -> float:
    """In any order, the first call with a prefix must pay to write it. This is what it had not paid."""
    unwritten = end - max(start, earlier.reach, earlier.read + earlier.write)
    return max(0.0, unwritten) * (prices.write() - prices.input)
