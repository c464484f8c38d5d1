"""Adds up losses by site, and keeps a few examples of each."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import nan
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from warmfront.audit.diagnosis.call import Evidence, Loss, LossSite

_MAX_KEYS = 20_000  # past this, the sites of one cause are no longer told apart
_SAMPLED = (1, 3, 10, 40, 200)  # the occurrences of a site whose text is looked at; the first may be unusual


class LossTotal(Struct):
    """The sum of some losses."""

    tokens: float = 0.0
    units: float = 0.0
    usd: float | None = None
    confirmed: float = 0.0  # of the units

    def add(self, other: "LossTotal", share: float = 1.0) -> None:
        self.tokens += other.tokens * share
        self.units += other.units * share
        self.confirmed += other.confirmed * share
        if other.usd is not None:
            self.usd = (self.usd or 0.0) + other.usd * share


class SharedBy(NamedTuple):
    """Who bears a loss. It can be divided among them only once the causes of the sites are known."""

    sites: tuple[LossSite, ...]
    long_line: LossSite | None


class LossLedger:
    """The losses of some calls, in memory that grows by one number for each call that lost something."""

    def __init__(self) -> None:
        self.totals: dict[SharedBy, LossTotal] = defaultdict(LossTotal)
        # When each call was made (NaN if unknown), by the sites at which it lost.
        self.times: dict[frozenset[LossSite], array[float]] = {}
        self.samples: dict[LossSite, list[Evidence]] = {}
        self._seen: Counter[LossSite] = Counter()

    def add_unread(self, losses: Sequence[Loss]) -> None:
        """A call's premium, known only later. Its other sites have counted the call already."""
        self.add(losses, counted=losses[0].sites[:-1])

    def add(self, losses: Sequence[Loss], counted: tuple[LossSite, ...] = ()) -> None:
        """The losses of one call."""
        involved: set[LossSite] = set(counted)
        for loss in losses:
            key = self._key(loss)
            self.totals[key].add(LossTotal(loss.tokens, loss.units, loss.usd, loss.confirmed * loss.units))
            for site in key.sites:
                if site not in self.samples or (loss.units >= 0 and site not in involved):
                    # A change has come last in a loss of its own before it shares one.
                    is_last = site is key.sites[-1]
                    self._sample(site, loss.evidence if is_last else replace(loss.evidence, change=None))
            involved.update(key.sites if loss.units >= 0 else ())
        involved.difference_update(counted)
        sites = frozenset(involved if len(self.times) < _MAX_KEYS else key.sites)
        time = losses[0].evidence.time
        self.times.setdefault(sites, array("d")).append(nan if time is None else time)

    def _key(self, loss: Loss) -> SharedBy:
        key = SharedBy(loss.sites, loss.long_line)
        if len(self.totals) < _MAX_KEYS or key in self.totals:
            return key
        return SharedBy((_anywhere(loss.sites[-1]),), loss.long_line and _anywhere(loss.long_line))

    def _sample(self, site: LossSite, evidence: Evidence) -> None:
        self._seen[site] += 1
        if self._seen[site] in _SAMPLED:
            self.samples.setdefault(site, []).append(evidence)

    def merge(self, other: "LossLedger") -> None:
        for key, total in other.totals.items():
            self.totals[key].add(total)
        for sites, times in other.times.items():
            self.times.setdefault(sites, array("d")).extend(times)
        for site, samples in other.samples.items():
            self.samples[site] = (self.samples.get(site, []) + samples)[: len(_SAMPLED)]

    def dearest_sites(self) -> list[LossSite]:
        weights: dict[LossSite, float] = defaultdict(float)
        for key, total in self.totals.items():
            for site in key.sites:
                weights[site] += abs(total.units) / len(key.sites)
        return sorted(self.samples, key=weights.__getitem__, reverse=True)


def _anywhere(site: LossSite) -> LossSite:
    return site if site.cause == "expired" else site._replace(spot=None)
