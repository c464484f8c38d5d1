"""The step for bulk work whose calls come in a poor order."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from warmfront.audit.interleaving import Interleaving
from warmfront.audit.report import NextStep
from warmfront.audit.units import duration


class OrderingStep(NamedTuple):
    """The advice to use `warmfront.order`."""

    step: NextStep
    is_job: bool  # the calls' even pace suggests that nobody waits for them, so that their order is free

    def ranked_among(self, steps: list[NextStep]) -> list[NextStep]:
        """By its saving, but never first where people may be waiting for these calls."""
        better = sum((other.saved_usd or 0) >= (self.step.saved_usd or 0) for other in steps)
        place = better if self.is_job else max(better, 1)
        return [*steps[:place], self.step, *steps[place:]]


def ordering_step(found: Interleaving, route_name: Callable[[str], str]) -> OrderingStep | None:
    workloads = [workload for workload in found.workloads.values() if workload.is_notable]
    if not workloads:
        return None
    dearest = max(workloads, key=lambda workload: workload.lost_usd)
    saved = sum(workload.lost_usd for workload in workloads)
    routes = sum((workload.routes for workload in workloads), Counter[str]())
    step = NextStep(
        action="Send calls that share a prefix one after another.",
        why=f"{sum(workload.late for workload in workloads):,} calls came back to a prefix after more than "
        f"{duration(dearest.lifetime)} of calls with other prefixes.",
        how="for index in warmfront.order(requests): ...",
        caveat="This is for bulk work, which can run in any order. The shared part still needs a marker.",
        saved_usd=saved,
        basis="estimated",
        routes=list(dict.fromkeys(route_name(route) for route, _ in routes.most_common())),
    )
    return OrderingStep(step, dearest.is_steady)
