"""What each simulated change saves on each route, less what is saved anyway or has been fixed since."""

from collections import defaultdict
from typing import NamedTuple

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
LEAST_OF_ROUTES = 0.03  # a smaller share of its routes' input cost is within a replay's error
_LIFETIME, _OFF = "lifetime:", "off:"
_TYPICAL = 0.1  # of a route's tokens: fewer calls say too little about a month of its traffic


class Saving(NamedTuple):
    """What a change saves on one route."""

    usd: float = 0.0
    settled_share: float | None = None  # of the route's tokens, if only the calls after a fault count

    @property
    def scale(self) -> float:
        """From the calls that count to all calls of the route."""
        return 1.0 if self.settled_share is None else 1 / max(self.settled_share, _TYPICAL)

    @property
    def is_typical(self) -> bool:
        return self.settled_share is None or self.settled_share >= _TYPICAL


class Savings:
    """Looks up the replay's results. Without a replay or without prices, it has no bills."""

    def __init__(self, report: Report) -> None:
        self.bills = {bill.name: bill for bill in report.bills if bill.saved_usd is not None}
        self._routes = {route.route: route for route in report.routes}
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

    def loses(self, name: str, route: str) -> bool:
        return self.on_route(name, route) < -LEAST_OF_ROUTES * (self._routes[route].input_usd or 0.0)

    def pays_with_every_fix(self, route: str) -> bool:
        """Whether mending all its faults beats not caching, which dropping the markers would match."""
        bill, found = self.bills.get("all-fixes"), self._routes[route]
        least = min(found.input_usd or 0.0, found.uncached_usd or 0.0)
        return bill is not None and bill.routes.get(route, least) < least * (1 - LEAST_OF_ROUTES)

    def lifetimes(self) -> dict[str, str]:
        """The lifetimes that were simulated, shortest first, each with the name of its bill."""
        return {name.removeprefix(_LIFETIME): name for name in self.bills if name.startswith(_LIFETIME)}

    def best_lifetime(self, route: str) -> str:
        """The one that saves most on a route. Empty if none saves anything."""
        saved = {name: self.on_route(bill, route) for name, bill in self.lifetimes().items()}
        return max([name for name in saved if saved[name] > 0], key=saved.__getitem__, default="")

    def switches_off(self) -> dict[str, str]:
        """The options of `wrap` that were on, each with the name of the bill without it."""
        return {name.removeprefix(_OFF): name for name in self.bills if name.startswith(_OFF)}

    def has_resolved(self, route: str) -> bool:
        return route in self._resolved

    def on_route(self, name: str, route: str) -> float:
        return self.saving(name, route).usd

    def saving(self, name: str, route: str) -> Saving:
        """A switch would also have mended a fault that is now gone, and gets no credit for that."""
        bill, logged = self.bills.get(name), self.bills.get("as-logged")
        if bill is None or logged is None or route not in bill.routes:
            return Saving()
        saved = logged.routes.get(route, 0.0) - bill.routes[route]
        saved = _less(saved, self._routes[route].unsimulated_saving_usd)
        if not (settled := self._routes[route].settled) or route not in bill.since_resolved:
            return Saving(saved)
        simulated = logged.since_resolved[route]
        since = _less(simulated - bill.since_resolved[route], simulated - settled.input_usd)
        # A fault that goes on, and that this change mends, may have been there before the other one ended.
        mended = min(saved - self._resolved[route], self._mendable.get((name, route), 0.0))
        if name.startswith("fix:"):
            mended = saved
        if mended > max(since, 0.0):
            return Saving(mended)
        return Saving() if self._routes[route].stopped else Saving(since, settled.share)

    def spend_change(self, route: str, saving: Saving) -> float:
        """By how much a route's spend would differ, if all its calls were like those that `saving` counts."""
        found = self._routes[route]
        if found.settled is None or saving.settled_share is None or not saving.usd:
            return 0.0
        output = found.output_usd or 0.0
        settled = found.settled.input_usd + output * saving.settled_share
        return settled * saving.scale - (found.input_usd or 0.0) - output


def _less(saved: float, anyway: float) -> float:
    """A saving, less what the real cache saves already. That turns no saving into a loss."""
    return min(saved, max(0.0, saved - anyway))
