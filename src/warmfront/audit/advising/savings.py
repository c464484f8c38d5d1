"""What each simulated change saves on each route, less what has been fixed since."""

from collections import defaultdict

from warmfront.audit.diagnosis.advice_table import DEFAULTS, KEEP_ALIVE, OVERRIDE, REPAIR, STABLE, TRIM
from warmfront.audit.report import Report

# The bill that simulates each switch.
SWITCH_BILLS = {
    DEFAULTS: "defaults",
    OVERRIDE: "override",
    KEEP_ALIVE: "keep-alive",
    STABLE: "stable",
    REPAIR: "repair",
    TRIM: "trim",
}
_LIFETIME = "lifetime:"


class Savings:
    """Looks up the replay's results. Without a replay or without prices, it has no bills."""

    def __init__(self, report: Report) -> None:
        self.bills = {bill.name: bill for bill in report.bills if bill.saved_usd is not None}
        self._resolved: defaultdict[str, float] = defaultdict(float)  # dollars lost, by route
        # Dollars lost to ongoing faults, by the bill of the switch that would mend them, and by route.
        self._mendable: defaultdict[tuple[str, str], float] = defaultdict(float)
        for finding in report.findings:
            if finding.status == "resolved":
                self._resolved[finding.route] += finding.lost_usd or 0.0
            elif finding.switch in SWITCH_BILLS:
                self._mendable[SWITCH_BILLS[finding.switch], finding.route] += finding.lost_usd or 0.0
        self._paying = {
            name
            for name, bill in self.bills.items()
            if (bill.saved_usd or 0.0) > 0 and sum(self.on_route(name, route) for route in bill.routes) > 0
        }

    def pays(self, switch: str) -> bool:
        """A switch acts on every route, so what it loses on one counts against what it saves on another."""
        return SWITCH_BILLS[switch] in self._paying

    def lifetimes(self) -> dict[str, str]:
        """The lifetimes that were simulated, shortest first, each with the name of its bill."""
        return {name.removeprefix(_LIFETIME): name for name in self.bills if name.startswith(_LIFETIME)}

    def has_resolved(self, route: str) -> bool:
        return route in self._resolved

    def on_route(self, name: str, route: str) -> float:
        """A switch would also have mended a fault that is now gone, and gets no credit for that."""
        bill, logged = self.bills.get(name), self.bills.get("as-logged")
        if bill is None or logged is None or route not in bill.routes:
            return 0.0
        saved = logged.routes.get(route, 0.0) - bill.routes[route]
        if not self.has_resolved(route) or name.startswith("fix:"):
            return saved
        rest = saved - self._resolved[route]
        if route not in bill.since_resolved or route not in logged.since_resolved:
            return rest
        since = logged.since_resolved[route] - bill.since_resolved[route]
        # A fault that goes on, and that this switch mends, may have been there before the other one ended.
        mendable = self._mendable.get((name, route))
        return max(since, min(rest, mendable)) if mendable else since
