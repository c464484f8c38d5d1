"""The conversations that cost or lost most, each from its first call to its last."""

from collections.abc import Callable
from heapq import nlargest
from itertools import chain, groupby

from msgspec import Struct

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.examiner import Assessment
from warmfront.audit.report import Strip
from warmfront.audit.series.calls import ChartedCall, MissExplainer, PendingLosses
from warmfront.rules import Cost

_STRIPS = 40  # in a report
_STEPS = 500  # in a strip
# Past these, the idle conversations that cost little first lose their detail, and then are forgotten.
_CALLS_KEPT, _CONVERSATIONS_KEPT = 60_000, 20_000


class StripKey(Struct, frozen=True, gc=False):
    route: str
    conversation: str


class OpenStrip:
    """One conversation, while calls are still being added. Of every `stride` calls, it keeps one."""

    __slots__ = ("calls", "input_usd", "losses", "peak", "requests", "stride", "title", "total_usd", "unread")

    def __init__(self) -> None:
        self.calls: list[ChartedCall] = []
        self.losses = PendingLosses()
        self.requests = self.peak = self.unread = 0  # the last two are tokens
        self.stride = 1
        self.title = ""
        self.input_usd: float | None = None
        self.total_usd: float | None = None

    def add(self, call: ChartedCall, cost: Cost | None, predicted: bool) -> None:
        self.requests += 1
        call.number = self.requests
        self.peak = max(self.peak, call.tokens)
        self.unread += call.write + call.fresh
        if cost:
            self.input_usd = (self.input_usd or 0.0) + cost.input_usd
            if not predicted:
                self.total_usd = (self.total_usd or 0.0) + cost.input_usd + cost.output_usd
        if call.losses:
            self.losses.add(call.losses)
        if self.stride > 1 and self._slot(self.calls[-1]) == self._slot(call):
            call = max(self.calls.pop(), call, key=ChartedCall.interest)
        self.calls.append(call)
        if len(self.calls) > _STEPS:
            self.stride *= 2
            self.calls = [max(run, key=ChartedCall.interest) for _, run in groupby(self.calls, self._slot)]

    def _slot(self, call: ChartedCall) -> int:
        return (call.number - 1) // self.stride

    def forget_detail(self) -> None:
        self.calls = [max(self.calls, key=ChartedCall.interest)]

    def cost(self) -> tuple[float, int]:
        return self.total_usd or self.input_usd or 0.0, self.unread

    def close(self, key: StripKey, explainer: MissExplainer) -> Strip:
        return Strip(
            conversation=key.conversation,
            route=explainer.explanations.route(key.route),
            title=self.title,
            requests=self.requests,
            input_usd=self.input_usd,
            total_usd=self.total_usd,
            lost_usd=None if self.input_usd is None else explainer.lost_usd(self.losses),
            peak_tokens=self.peak,
            misses=explainer.misses(self.losses),
            steps=[explainer.step(call) for call in self.calls],
        )


class Strips:
    """Follows the conversations of a log. Those that were called last stand last."""

    def __init__(self) -> None:
        self._strips: dict[StripKey, OpenStrip] = {}
        self._calls_kept = 0

    def add(self, call: ChartedCall, record: CallRecord, found: Assessment, cost: Cost | None) -> None:
        key = StripKey(found.call.route, found.call.conversation)
        self._strips[key] = strip = self._strips.pop(key, None) or OpenStrip()
        strip.title = record.title or strip.title
        before = len(strip.calls)
        strip.add(call, cost, found.predicted)
        self._calls_kept += len(strip.calls) - before
        self._make_room()

    def merge(self, other: "Strips") -> None:
        self._strips |= other._strips
        self._calls_kept += other._calls_kept
        self._make_room()

    def read(self, explainer: MissExplainer) -> list[Strip]:
        leaders = self._leaders(_STRIPS, explainer.lost_usd)
        leaders.sort(key=lambda key: self._strips[key].cost(), reverse=True)
        return [self._strips[key].close(key, explainer) for key in leaders]

    def _leaders(self, count: int, lost_usd: Callable[[PendingLosses], float]) -> list[StripKey]:
        """Up to half are those that lost most, and the rest those that cost most."""
        strips = self._strips
        dearest = nlargest(count, strips, key=lambda key: strips[key].cost())
        lost = {key: usd for key, strip in strips.items() if strip.losses and (usd := lost_usd(strip.losses))}
        return list(dict.fromkeys(chain(nlargest(count // 2, lost, key=lost.__getitem__), dearest)))[:count]

    def _make_room(self) -> None:
        if self._calls_kept <= _CALLS_KEPT and len(self._strips) <= _CONVERSATIONS_KEPT:
            return
        leaders = set(self._leaders(_STRIPS, lambda losses: losses.usd))
        others = [key for key in self._strips if key not in leaders]
        if len(self._strips) > _CONVERSATIONS_KEPT:
            idle = sorted(others[: len(others) * 2 // 3], key=lambda key: self._strips[key].cost())
            for key in idle[: len(others) // 2]:
                self._calls_kept -= len(self._strips.pop(key).calls)
        for key in others:
            if self._calls_kept > _CALLS_KEPT * 3 // 4 and (strip := self._strips.get(key)):
                self._calls_kept -= len(strip.calls) - 1
                strip.forget_detail()
