"""The bounded series behind the charts: periods of time, and a strip for each conversation."""

from collections.abc import Sequence
from heapq import nlargest

from warmfront.audit.diagnosis.call import Loss, Site
from warmfront.audit.diagnosis.examiner import Assessment
from warmfront.audit.diagnosis.ledger import Names
from warmfront.audit.report import Finding, Period, Step, Strip, Tokens
from warmfront.rules import Cost
from warmfront.wire.usage import Usage

_PERIODS = 240
# Each is a multiple of the one before, so that periods can be merged as the log goes on.
_WIDTHS = (10, 60, 300, 900, 3_600, 21_600, 86_400, 7 * 86_400)
_STRIPS, _STEPS, _FOLLOWED = 40, 200, 1_500


class Periods:
    def __init__(self) -> None:
        self._width = _WIDTHS[0]
        self._first: float | None = None
        # requests, read, write, fresh, tokens without cache counts, priced requests, input $, uncached $
        self._sums: dict[int, list[float]] = {}

    def add(self, time: float, usage: Usage, cost: Cost | None, is_ping: bool) -> None:
        sums = self._sums.get(int(time // self._width)) or self._open(time)
        sums[0] += 1
        sums[1] += usage.read
        sums[2] += usage.write
        sums[3] += usage.fresh
        if not usage.cache_reported:
            sums[4] += usage.fresh
        if cost:
            sums[5] += 1
            sums[6] += cost.input_usd
            sums[7] += 0 if is_ping else cost.uncached_usd

    def _open(self, time: float) -> list[float]:
        if self._first is None:
            self._first = time
        while abs(time // self._width - self._first // self._width) >= _PERIODS:
            wider = next((width for width in _WIDTHS if width > self._width), 2 * self._width)
            merged: dict[int, list[float]] = {}
            for number, sums in self._sums.items():
                into = merged.setdefault(number * self._width // wider, [0] * len(sums))
                into[:] = [total + part for total, part in zip(into, sums, strict=True)]
            self._sums, self._width = merged, wider
        return self._sums.setdefault(int(time // self._width), [0] * 8)

    def read(self) -> list[Period]:
        periods = []
        for number, (requests, read, write, fresh, uncounted, priced, usd, uncached) in sorted(
            self._sums.items()
        ):
            counted = read + write + fresh - uncounted
            tokens, rate = Tokens(int(read), int(write), int(fresh)), read / counted if counted else None
            dollars = (usd, uncached) if priced else (None, None)
            periods.append(Period(number * self._width, self._width, int(requests), tokens, rate, *dollars))
        return periods


class _Thread:
    __slots__ = ("lost", "requests", "steps", "tokens", "usd")

    def __init__(self) -> None:
        self.requests = self.tokens = 0
        self.usd: float | None = None
        self.steps: list[tuple[float | None, int, int, int, tuple[Site, ...]]] = []
        self.lost: dict[tuple[tuple[Site, ...], Site | None], float] = {}

    @property
    def rank(self) -> tuple[float, float, int]:
        return sum(self.lost.values()), self.usd or 0.0, self.tokens


class Strips:
    def __init__(self) -> None:
        self._threads: dict[tuple[str, str], _Thread] = {}

    def add(self, time: float | None, found: Assessment, usage: Usage, cost: Cost | None) -> None:
        key = found.call.route, found.call.conversation
        self._threads[key] = thread = self._threads.pop(key, None) or _Thread()
        thread.requests += 1
        thread.tokens += usage.fresh + usage.write
        if cost:
            thread.usd = (thread.usd or 0.0) + cost.input_usd
        for loss in found.losses:
            if len(thread.lost) < _STEPS or (loss.sites, loss.doubt) in thread.lost:
                pot = loss.sites, loss.doubt
                thread.lost[pot] = thread.lost.get(pot, 0.0) + (loss.usd or 0.0)
        if thread.requests <= _STEPS:
            thread.steps.append(
                (time, usage.read, usage.write, usage.fresh, _largest(found.losses) if found.losses else ())
            )
        if len(self._threads) > _FOLLOWED:
            keys = list(self._threads)
            idle = keys[: _FOLLOWED // 2]
            for dropped in set(idle) - set(nlargest(_STRIPS, idle, key=lambda key: self._threads[key].rank)):
                del self._threads[dropped]

    def read(self, names: Names, findings: Sequence[Finding]) -> list[Strip]:
        reported = {(finding.route, finding.cause) for finding in findings}
        strips = []
        for (own_route, conversation), thread in nlargest(
            _STRIPS, self._threads.items(), key=lambda item: item[1].rank
        ):
            route, steps = names.route(own_route), []
            for time, read, write, fresh, sites in thread.steps:
                blamed = [names.named[site] for site in names.shares(sites, None)]
                named = next((name for name in reversed(blamed) if (route, name.cause) in reported), None)
                steps.append(
                    Step(time, read, write, fresh, named and named.cause, named.where if named else "")
                )
            lost = sum(
                usd * share
                for (sites, doubt), usd in thread.lost.items()
                for site, share in names.shares(sites, doubt).items()
                if (route, names.named[site].cause) in reported
            )
            strips.append(
                Strip(
                    conversation=conversation, route=route, requests=thread.requests, input_usd=thread.usd,
                    lost_usd=None if thread.usd is None else max(0.0, lost), steps=steps,
                )
            )  # fmt: skip
        return strips


def _largest(losses: Sequence[Loss]) -> tuple[Site, ...]:
    real = [loss for loss in losses if loss.units > 0]
    return max(real, key=lambda loss: (not loss.doubt, loss.units)).sites if real else ()
