"""Calls as the charts keep them. The cause of a miss is known only once the whole log has been read."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from warmfront.accounts.record import Source
from warmfront.audit.diagnosis.call import Loss, LossSite
from warmfront.audit.diagnosis.causes import Bodies, Explanations
from warmfront.audit.diagnosis.explanation import explain_site
from warmfront.audit.report import Finding, Step

# Quoting a miss means reading two requests again, and holding them in memory.
_QUOTED_MISSES, _QUOTED_TOKENS = 300, 4_000_000
_KINDS_OF_LOSS = 200  # in one conversation or period; past that, new kinds are counted with the latest


class ChartedCall(Struct, gc=False):
    time: float | None
    read: int
    write: int
    fresh: int
    source: Source
    losses: tuple[Loss, ...]
    number: int = 0  # in its conversation, from 1

    @property
    def tokens(self) -> int:
        return self.read + self.write + self.fresh

    def interest(self) -> tuple[float, int]:
        """Where a chart has room for only one of several calls: the dearest miss, or the largest prompt."""
        return sum(loss.units for loss in self.losses if loss.units > 0), self.tokens


class LossKind(NamedTuple):
    """Losses that are alike in this will turn out to have the same causes."""

    sites: tuple[LossSite, ...]
    long_line: LossSite | None


class LossSum(Struct, gc=False):
    usd: float = 0.0
    calls: int = 0  # for which it was the main loss


class PendingLosses(dict[LossKind, LossSum]):
    """The losses of some calls, added up while their causes are still unknown."""

    def add(self, losses: Sequence[Loss]) -> None:
        main = max(losses, key=_prominence)
        for loss in losses:
            total = self._sum_for(LossKind(loss.sites, loss.long_line))
            total.usd += loss.usd or 0.0
            total.calls += loss is main and loss.units > 0

    def merge(self, other: "PendingLosses") -> None:
        for kind, more in other.items():
            total = self._sum_for(kind)
            total.usd += more.usd
            total.calls += more.calls

    def _sum_for(self, kind: LossKind) -> LossSum:
        if kind not in self and len(self) >= _KINDS_OF_LOSS:
            kind = next(reversed(self))
        return self.setdefault(kind, LossSum())

    @property
    def usd(self) -> float:
        return sum(total.usd for total in self.values())


class UnquotedMiss(NamedTuple):
    step: Step
    site: LossSite
    loss: Loss


class MissExplainer:
    """Turns kept calls into steps. Only a loss that is part of a finding counts as a miss."""

    def __init__(self, explanations: Explanations, findings: Iterable[Finding]) -> None:
        self.explanations = explanations
        self._reported = {(finding.route, finding.cause) for finding in findings}
        self._unquoted: list[UnquotedMiss] = []

    def _shares(self, sites: tuple[LossSite, ...], long_line: LossSite | None) -> dict[LossSite, float]:
        shares = self.explanations.shares(sites, long_line)
        return {
            site: share for site, share in shares.items() if self.explanations.finding(site) in self._reported
        }

    def lost_usd(self, losses: PendingLosses) -> float:
        return max(0.0, sum(total.usd * sum(self._shares(*kind).values()) for kind, total in losses.items()))

    def misses(self, losses: PendingLosses) -> int:
        return sum(total.calls for kind, total in losses.items() if self._shares(*kind))

    def step(self, call: ChartedCall) -> Step:
        step = Step(
            time=call.time,
            read=call.read,
            write=call.write,
            fresh=call.fresh,
            cause=None,
            where="",
            number=call.number,
        )
        if call.losses:
            self._explain(step, call)
        return step

    def _explain(self, step: Step, call: ChartedCall) -> None:
        loss = max(call.losses, key=_prominence)
        sites = [site for site in reversed(loss.sites) if site in self._shares(loss.sites, loss.long_line)]
        if loss.units <= 0 or not sites:
            return
        site, evidence = sites[0], loss.evidence
        step.route, step.cause = self.explanations.finding(site)
        step.source = str(call.source)
        step.previous = "" if evidence.earlier == call.source else str(evidence.earlier)
        step.pause = evidence.gap if step.cause == "expired" else 0.0
        if loss.usd is not None:
            own = PendingLosses()
            own.add(call.losses)
            step.lost_usd = self.lost_usd(own)
        if site == loss.sites[-1]:  # the evidence is about this site
            step.where = explain_site(site, [evidence], {}, ever_new=False).where
            self._unquoted.append(UnquotedMiss(step, site, loss))
        else:
            step.where = self.explanations.by_site[site].where

    def quote(self, bodies: Bodies) -> None:
        """Give the dearest of the misses so far the text that changed."""
        chosen: list[UnquotedMiss] = []
        tokens = 0
        for miss in sorted(self._unquoted, key=lambda miss: -miss.loss.units):
            has_text = self.explanations.by_site[miss.site].was or self.explanations.by_site[miss.site].now
            if has_text and len(chosen) < _QUOTED_MISSES and tokens < _QUOTED_TOKENS:
                chosen.append(miss)
                tokens += miss.step.read + miss.step.write + miss.step.fresh
        changes = [miss.loss.evidence for miss in chosen if miss.loss.evidence.change]
        texts = bodies({source for each in changes for source in (each.earlier, each.later)})
        for step, site, loss in chosen:
            explanation = explain_site(site, [loss.evidence], texts, ever_new=False)
            step.where, step.was, step.now = explanation.where, explanation.was, explanation.now


def _prominence(loss: Loss) -> tuple[bool, bool, float]:
    """A real loss comes before a credit, and a certain one before one that the text has yet to confirm."""
    return loss.units > 0, loss.long_line is None, loss.units
