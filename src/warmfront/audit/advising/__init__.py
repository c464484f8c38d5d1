"""From findings and simulated bills to what the reader should do, in terms that the reader can act on."""

from warmfront.audit.advising.findings import fit_findings
from warmfront.audit.advising.ordering import OrderingStep
from warmfront.audit.advising.savings import Savings
from warmfront.audit.advising.steps import best_steps, set_in_context
from warmfront.audit.report import Report

_OTHER_STEPS = 4


def add_advice(report: Report, ordering: OrderingStep | None = None) -> None:
    """Runs last: after the replay, if there is one."""
    savings = Savings(report)
    fit_findings(report, savings)
    steps = best_steps(report, savings)
    stopped = {route.route for route in report.routes if route.stopped}
    if ordering and not stopped.issuperset(ordering.step.routes):
        set_in_context(ordering.step, report, ordering.step.saved_usd or 0.0)
        steps = ordering.ranked_among(steps)
    if steps:
        report.next_step, report.other_steps = steps[0], steps[1 : 1 + _OTHER_STEPS]
