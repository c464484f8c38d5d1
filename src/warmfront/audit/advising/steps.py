"""Lists what the reader could do, and ranks it by what it would save."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from warmfront.audit.advising.audience import COMMENT, audiences_of
from warmfront.audit.advising.expiry import before_a_break, long_pause_share
from warmfront.audit.advising.savings import LEAST_OF_ROUTES, SWITCH_BILLS, Savings
from warmfront.audit.diagnosis.advice_table import DEFAULTS, KEEP_ALIVE, OVERRIDE, REPAIR, STABLE, TRIM
from warmfront.audit.report import Finding, NextStep, Report
from warmfront.audit.units import listed, per_month, percent

_LEAST_OF_LOG = 0.005
_SAME_SAVING = 0.01
# A saving is multiplied by a weight for the ranking, so that the safer step wins a near tie.
_CODE_CHANGE = 0.93
_CODE_CHANGE_BESIDE_A_SWITCH = 0.8  # for one who runs warmfront, the switch is one word
_ESTIMATE = 0.2  # it is only an upper bound
_LAST_RESORT = 0.01  # it takes a coding agent's user outside their agent

# The causes that have no "fix:" bill, each with a bill that is there if their remedies were simulated.
_SIMULATED_BY = {"expired": "as-logged", "unmarked": "defaults"}


class SwitchAdvice(NamedTuple):
    action: str
    why: str  # where no finding says it better
    weight: float
    caveat: str = ""


_SWITCHES = {
    DEFAULTS: SwitchAdvice(
        "Let warmfront place the cache markers.",
        "warmfront learns which parts of your prompts come back, and has the provider cache those.",
        weight=1.0,
    ),
    OVERRIDE: SwitchAdvice(
        "Let warmfront override your own cache markers.",
        "warmfront's markers and lifetimes cost less here than the ones that your requests carry.",
        weight=0.96,
    ),
    STABLE: SwitchAdvice(
        "Tell warmfront which text your prompts start with.",
        "warmfront can then have that text cached from the first call.",
        weight=0.94,
        caveat="Keep it on until each conversation ends.",
    ),
    KEEP_ALIVE: SwitchAdvice(
        "Keep the cache warm through pauses.",
        "A tiny request during a pause costs less than caching the whole prompt again.",
        weight=0.9,
        caveat="warmfront then sends small requests of its own. The saving is net of them.",
    ),
    REPAIR: SwitchAdvice(
        "Let warmfront repair the order of your prompts.",
        "Repairs move what changes behind what stays the same.",
        weight=0.9,
        caveat="The model reads the same words in another order. Keep it on until each conversation ends.",
    ),
    TRIM: SwitchAdvice(
        "Trim old tool results from long conversations.",
        "Every call pays again for tool results that the agent finished with long ago.",
        weight=0.4,
        caveat="The model then reads less.",
    ),
}
# For each option of `wrap` that can lose money: how it does so, and what to know before turning it off.
_BETWEEN_CONVERSATIONS = "Turn it off between conversations: one that is under way may depend on it."
_SWITCHES_OFF = {
    "override": ("Your own markers cost less here than warmfront's.", ""),
    "keep_alive": ("The pings cost more here than the misses that they prevent.", ""),
    "repair": ("The repaired prompts cost more here than your own.", _BETWEEN_CONVERSATIONS),
    "trim": ("Caching each trimmed history again costs more here than it saves.", _BETWEEN_CONVERSATIONS),
    "stable": ("Caching the declared prefixes costs more here than it saves.", _BETWEEN_CONVERSATIONS),
    "policy": ("The markers that warmfront learns cost less here than the policy's.", _BETWEEN_CONVERSATIONS),
}
# The defaults, where it is their hold on parallel calls that saves.
_HOLD = ("Let warmfront send one call first.", "The others wait a moment, and then read what it has cached.")


class RankedStep(NamedTuple):
    step: NextStep
    merit: float


def best_steps(report: Report, savings: Savings) -> list[NextStep]:
    """The best first. None is on already, loses money in the replay, or mends a resolved fault."""
    finder = StepFinder(report, savings)
    ranked = [*finder.switches(), *finder.switches_off(), *finder.lifetimes(), *finder.fixes()]
    ranked += finder.fixes_together(ranked)
    ranked += finder.estimates(ranked)
    ranked.sort(key=lambda each: each.merit, reverse=True)
    return _without_repeats([step for step, _ in ranked]) or list(finder.find_out_more())


def set_in_context(step: NextStep, report: Report, saved: float, spend_change: float = 0.0) -> None:
    """Give a step its share and monthly rate, from what it would save on a log's worth of calls."""
    if spend := report.total_usd or report.input_usd:
        step.share = saved / (spend + spend_change)
    step.monthly_usd = report.per_month(saved)


def _without_repeats(steps: list[NextStep]) -> list[NextStep]:
    """Every switch includes the defaults, so one that saves no more than they do is no step of its own."""
    defaults = max((step.saved_usd or 0.0 for step in steps if step.switch == DEFAULTS), default=0.0)
    enough = defaults * (1 + LEAST_OF_ROUTES)
    return [
        step
        for step in steps
        if step.switch in ("", DEFAULTS) or not step.bill or (step.saved_usd or 0) > enough
    ]


class StepFinder:
    """Each method lists the steps of one kind."""

    def __init__(self, report: Report, savings: Savings) -> None:
        self._report, self._savings = report, savings
        self._audiences = audiences_of(report)
        self._routes = {route.route: route for route in report.routes}
        self._ongoing = [finding for finding in report.findings if finding.status == "ongoing"]
        # A step quotes its first finding, which should be on a route that is still called.
        self._ongoing.sort(key=lambda finding: self._routes[finding.route].stopped)

    def switches(self) -> Iterator[RankedStep]:
        """A switch acts on all of a client's calls, so the routes on which it loses count against it."""
        for switch, advice in _SWITCHES.items():
            by_how: defaultdict[str, list[str]] = defaultdict(list)
            for route, audience in self._audiences.items():
                if audience.can_turn_on(switch) and self._savings.pays(switch):
                    by_how[audience.how_to_turn_on(switch)].append(route)
            for how, routes in by_how.items():
                step = NextStep(action=advice.action, why=advice.why, how=how, caveat=advice.caveat)
                step.switch = switch
                mended = [finding for finding in self._on(routes) if finding.switch == switch]
                if mended and mended[0].cause == "parallel-cold-start":
                    step.action, step.why = _HOLD
                weight = _LAST_RESORT if self._audiences[routes[0]].agent else advice.weight
                yield from self._replayed(step, SWITCH_BILLS[switch], routes, mended, weight)

    def switches_off(self) -> Iterator[RankedStep]:
        for option, bill in self._savings.switches_off().items():
            by_how: defaultdict[str, list[str]] = defaultdict(list)
            for route, audience in self._audiences.items():
                if how := audience.how_to_turn_off(option):
                    by_how[how].append(route)
            why, caveat = _SWITCHES_OFF[option]
            for how, routes in by_how.items():
                step = NextStep(action=f"Turn {option} off.", why=why, how=how, caveat=caveat)
                step.switch_off = option
                yield from self._replayed(step, bill, routes, [], weight=1.0)

    def lifetimes(self) -> Iterator[RankedStep]:
        for number, (name, bill) in enumerate(self._savings.lifetimes().items()):
            by_how: defaultdict[str, list[str]] = defaultdict(list)
            for route, audience in self._audiences.items():
                # A coding agent has one setting for all projects. An application chooses in each request.
                gains = self._savings.best_lifetime(route) == name and not self._routes[route].stopped
                if (audience.agent or gains) and (how := audience.how_to_set_lifetime(name)):
                    by_how[how].append(route)
            why = "A longer lifetime costs more to write, and pays for itself by lasting through your pauses."
            if number == 0:
                why = "The short lifetime is the cheapest to write, and few of your pauses outlast it."
            for how, routes in by_how.items():
                everywhere = self._audiences[routes[0]].agent or len(routes) == len(self._audiences)
                where = "" if everywhere else f" on {listed(routes)}"
                step = NextStep(action=f"Cache with the {name} lifetime{where}.", why=why, how=how)
                expired = [each for each in self._on(routes) if number and each.cause == "expired"]
                yield from self._replayed(step, bill, routes, expired, _CODE_CHANGE)

    def fixes(self) -> Iterator[RankedStep]:
        for cause, findings in self._by_cause().items():
            if not (doable := [finding for finding in findings if finding.remedy != "none"]):
                continue
            first = doable[0]
            step, weight = NextStep(action=first.fix, why=""), _CODE_CHANGE
            if first.switch in SWITCH_BILLS:  # which is a step of its own
                step.caveat = f"Or leave it to `{first.how.partition(COMMENT)[0]}`."
                if self._audiences[first.route].has_warmfront:
                    weight = _CODE_CHANGE_BESIDE_A_SWITCH
            else:
                step.switch, step.how = first.switch, first.how
            yield from self._replayed(step, f"fix:{cause}", [each.route for each in doable], doable, weight)

    def fixes_together(self, alone: list[RankedStep]) -> Iterator[RankedStep]:
        """Where two faults spoil the same text, mending either one alone saves next to nothing."""
        best = max((step.saved_usd or 0.0 for step, _ in alone), default=0.0)
        if not self._ongoing or best >= (self._ongoing[0].lost_usd or 0.0) / 2:
            return
        route = self._ongoing[0].route
        findings = [finding for finding in self._on([route]) if finding.remedy != "none"]
        if len(findings) > 1 and not self._audiences[route].agent:
            step = NextStep(action=f"Fix {listed([each.cause for each in findings])} together.", why="")
            step.caveat = (
                "They spoil the same text, so one fix alone saves little. The replay adds warmfront."
            )
            yield from self._replayed(step, "all-fixes", [route], findings, _CODE_CHANGE)

    def estimates(self, replayed: list[RankedStep]) -> Iterator[RankedStep]:
        """For the causes that no replay speaks about. Their loss is the most that a fix can save."""
        handled = {step.cause for step, _ in replayed}
        switches = {step.switch for step, _ in replayed if step.switch}
        for cause, findings in self._by_cause().items():
            if cause == "expired":
                yield from self._long_pauses(findings)
            simulated = _SIMULATED_BY.get(cause, f"fix:{cause}") in self._savings.bills
            doable = [finding for finding in findings if finding.remedy != "none"]
            if doable and cause not in handled and doable[0].switch not in switches and not simulated:
                first = doable[0]
                step = NextStep(action=first.fix, why=_why(first), how=first.how, switch=first.switch)
                yield from self._estimated(step, doable, sum(each.lost_usd or 0.0 for each in doable))

    def _long_pauses(self, findings: list[Finding]) -> Iterator[RankedStep]:
        action = before_a_break(self._audiences[findings[0].route])
        if advised := [each for each in findings if each.fix.startswith(action) and long_pause_share(each)]:
            step = NextStep(action=action, why=_why(advised[0]))
            step.caveat = "Compacting costs something too, and no replay can tell how much."
            lost = sum((each.lost_usd or 0.0) * long_pause_share(each) for each in advised)
            yield from self._estimated(step, advised, lost)

    def find_out_more(self) -> Iterator[NextStep]:
        """For when nothing can be fixed yet. Looking closer saves nothing by itself."""
        for finding in self._ongoing[:1]:
            is_large = finding.lost_usd is None or self._is_worth(finding.lost_usd)
            if finding.cause == "unexplained" and is_large:
                why = f"{_why(finding)} {finding.summary.partition('. ')[2]}".rstrip()
                step = NextStep(action=finding.fix, why=why, basis="estimated")
                step.cause, step.routes = finding.cause, [finding.route]
                yield step

    def _replayed(
        self, step: NextStep, bill: str, routes: list[str], findings: list[Finding], weight: float
    ) -> Iterator[RankedStep]:
        """Yields the step with its saving, if the replay shows one that is worth having."""
        savings = {route: self._savings.saving(bill, route) for route in routes}
        # Steps are judged and ranked by a whole log's worth of calls, whichever of them their savings count.
        scaled = {route: saving.usd * saving.scale for route, saving in savings.items()}
        changes = {route: self._savings.spend_change(route, saving) for route, saving in savings.items()}
        step.routes = sorted((route for route in routes if scaled[route] > 0), key=lambda r: -scaled[r])
        saved, step.saved_usd = sum(scaled.values()), sum(saving.usd for saving in savings.values())
        routes_usd = sum((self._routes[route].input_usd or 0.0) + changes[route] for route in step.routes)
        is_too_late = all(self._routes[route].stopped for route in step.routes)
        if is_too_late or step.saved_usd <= 0 or not self._is_worth(saved, routes_usd):
            return
        step.bill = bill
        step.since_resolved = [route for route in step.routes if savings[route].settled_share is not None]
        set_in_context(step, self._report, saved, sum(changes.values()))
        if not all(savings[route].is_typical for route in step.routes):
            step.monthly_usd = None
        if (rate := self._savings.bills[bill].break_even) is not None:
            step.caveat += f" The saving is gone if {percent(rate)} of its calls must fetch something again."
        if findings:
            step.cause, step.why = findings[0].cause, f"{_why(findings[0])} {step.why}".rstrip()
        step.scope = self._scope(step, routes)
        yield RankedStep(step, saved * weight)

    def _scope(self, step: NextStep, routes: list[str]) -> str:
        """Why a step's saving is not that of its bill, where it is not."""
        if step.since_resolved:
            scope = f"On {listed(step.since_resolved)}, only the calls after the last resolved fault count."
            if step.monthly_usd and step.share:
                scope += f" At their rate, the spend is {per_month(step.monthly_usd / step.share)}."
            return scope
        saved = step.saved_usd or 0.0
        if abs(saved - (self._savings.bills[step.bill].saved_usd or 0.0)) <= saved * _SAME_SAVING:
            return ""
        left_out = "the routes that this is not for"
        if any(self._routes[route].unsimulated_saving_usd for route in routes):
            left_out = "what the real cache saves already"
        elif any(map(self._savings.has_resolved, routes)):
            left_out = "the faults that are resolved"
        return f"Unlike the simulated bill of the whole log, the saving leaves out {left_out}."

    def _estimated(self, step: NextStep, findings: list[Finding], lost: float) -> Iterator[RankedStep]:
        step.basis, step.cause, step.routes = (
            "estimated",
            findings[0].cause,
            [each.route for each in findings],
        )
        if findings[0].lost_usd is None:  # a step with no price ranks last, in the order of the findings
            yield RankedStep(step, 0.0)
        elif self._is_worth(lost):
            step.saved_usd = lost
            set_in_context(step, self._report, lost)
            yield RankedStep(step, lost * _ESTIMATE)

    def _is_worth(self, saved: float, routes_usd: float = 0.0) -> bool:
        """`routes_usd` is the input cost of the routes on which a replay found the saving."""
        return saved > max(LEAST_OF_ROUTES * routes_usd, _LEAST_OF_LOG * (self._report.input_usd or 0.0))

    def _on(self, routes: list[str]) -> list[Finding]:
        wanted = set(routes)
        return [finding for finding in self._ongoing if finding.route in wanted]

    def _by_cause(self) -> dict[str, list[Finding]]:
        by_cause: defaultdict[str, list[Finding]] = defaultdict(list)
        for finding in self._ongoing:
            by_cause[finding.cause].append(finding)
        return by_cause


def _why(finding: Finding) -> str:
    sentence = finding.summary.partition(". ")[0].removesuffix(".")
    place = f" ({finding.where})" if finding.now and finding.where not in sentence else ""
    return f"On {finding.route}, {sentence[:1].lower()}{sentence[1:]}{place}."
