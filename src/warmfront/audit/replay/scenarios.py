"""Which replays a log calls for, and which routes each of them could change.

To add a switch, yield one more `Scenario` from `_switches`: its `options` go to the real engine's stages.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from warmfront.audit.diagnosis.causes import Explanations
from warmfront.audit.diagnosis.lines import Place
from warmfront.audit.diagnosis.significance import MOVED_TEXT
from warmfront.audit.replay.fixes import FixedSites
from warmfront.audit.replay.notes import RouteFacts
from warmfront.audit.report import Cause, Finding, Remedy
from warmfront.wire import FORMATS

AS_LOGGED, DEFAULTS = "as-logged", "defaults"
_MAY_LOSE = ("override", "keep_alive", "repair", "trim", "stable", "policy")  # the others only share or wait
_SAME_TRIMS = "Rough: it makes only the log's trims, and warmfront might make others."

# What the application does once a cause is fixed.
_FIXES: dict[Cause, str] = {
    "timestamp": "the time moved to the newest turn",
    "personalization": "the shared text first",
    "tool-order": "the tools in a fixed order",
    "tools-changed": "constant tools",
    "serialization": "a fixed rendering",
    "documents-in-system": "the passages moved to the newest turn",
    "system-changed": "a constant system prompt",
    "history-edited": "an append-only history",
    "sliding-window": "a history that is compacted rarely",
    "settings-changed": "constant settings",
    "model-changed": "one model for each conversation",
    "cache-key": "a stable cache key",
    "upstream-changed": "one upstream host",
    "separate-processes": "one state for all processes",
}
_REPAIRABLE: tuple[Cause, ...] = (
    *MOVED_TEXT,
    "tool-order",
    "serialization",
    "misplaced-marker",
    "unmarked",
)


class Scenario(Struct, frozen=True, eq=False):
    """One change, under which some routes of a log are billed again."""

    name: str
    label: str
    remedy: Remedy
    routes: frozenset[str]  # those that it could change; each of the others keeps the bill of its `baseline`
    # logged: as sent. callers: as they were before warmfront. planned: by warmfront.
    # unchanged: by warmfront on the calls that it had planned, and as sent on the others.
    markers: Literal["logged", "callers", "planned", "unchanged"] = "logged"
    options: frozenset[str] = frozenset()  # switches of `wrap` that are turned on
    keeps_options: bool = True  # those that were on when the log was written stay on
    off: str = ""  # except for this one
    lifetime: str = ""  # of every marker
    fixed: FixedSites = {}
    marks_head: bool = False  # the fix includes a marker at the end of the shared text
    declared: Mapping[str, Place] = {}  # by route, the last line of the prefix that is declared stable
    note: str = ""

    def baseline(self, route: RouteFacts) -> str:
        """The scenario that gives the same bill for a route which this one does not change."""
        adds_warmfront = self.markers == "planned" and self.name != DEFAULTS and route.options is None
        return DEFAULTS if adds_warmfront and route.prompts else AS_LOGGED


class ScenarioChooser:
    """Lists the scenarios that have something to say about a log, each baseline ahead of its users."""

    def __init__(
        self, facts: Mapping[str, RouteFacts], findings: list[Finding], explanations: Explanations
    ) -> None:
        self._facts, self._findings, self._explanations = facts, findings, explanations

    def scenarios(self) -> Iterator[Scenario]:
        yield Scenario(AS_LOGGED, "As it was", "none", frozenset(self._facts))
        if wrapped := self._where(lambda route: route.changed):
            yield Scenario("without", "Without warmfront", "none", wrapped, "callers")
        yield from self._lifetimes()
        if self._where(lambda route: route.prompts):
            planned = (self._where(_is_plannable) - self._well_marked()) | self.losing("parallel-cold-start")
            yield Scenario(
                DEFAULTS, "warmfront's defaults", "switch", planned, "planned", keeps_options=False
            )
        yield from map(self._noting_trims, [*self._switches(), *self._switches_off(), *self._fixes()])

    def _noting_trims(self, scenario: Scenario) -> Scenario:
        """Choosing what to trim takes the text, which no replay has."""
        trims = any("trim" in (self._facts[route].options or ()) for route in scenario.routes)
        if not trims or scenario.off == "trim":
            return scenario
        return replace(scenario, note=f"{scenario.note} {_SAME_TRIMS}".lstrip())

    def _well_marked(self) -> frozenset[str]:
        """The caller's markers stay by default, so the defaults gain only where more markers would.

        No marker mends a prompt that changes right after the part that is read, or a pause that is too long.
        """
        marked = self._where(lambda route: route.marked and not route.changed and _needs_markers(route))
        losing = self.losing(*{finding.cause for finding in self._findings})
        return marked - (losing & self._where(lambda route: route.lacked_marker))

    def _lifetimes(self) -> Iterator[Scenario]:
        offered = {
            name: seconds for route in self._facts.values() for name, seconds in _choices(route).items()
        }
        unmarked = any(0 in route.lifetimes for route in self._facts.values())
        note = "Calls with no marker get one on the head and the last message." if unmarked else ""
        for name in sorted(offered, key=lambda name: (offered[name], name)):
            routes = frozenset(
                label
                for label, route in self._facts.items()
                if name in _choices(route) and (route.pings or route.lifetimes != {offered[name]})
            )
            label = f"Every entry for {name}"
            yield Scenario(f"lifetime:{name}", label, "application", routes, lifetime=name, note=note)

    def _switches(self) -> Iterator[Scenario]:
        marker_losses = self.losing(
            "misplaced-marker", "unread-writes", "expired", "history-edited", "lookback"
        )
        if marker_losses & (marked := self._where(lambda route: route.marked)):
            yield from self._switch("override", "override", marked)
        if self.losing("expired", even_a_little=True):
            pingable = self._where(lambda route: any(rules.ping_tokens is not None for rules in route.rules))
            counted = not all(self._facts[route].prompts for route in pingable)
            note = "An estimate from the token counts. Never sent on a subscription login." if counted else ""
            yield from self._switch("keep-alive", "keep_alive", pingable, note)
        with_prompts = self._where(lambda route: route.prompts)
        binding = self._where(lambda route: any(rules.binds_thinking for rules in route.rules))
        declared = self._shared_lines()
        stranded = self.losing("misplaced-marker") | self.losing("unmarked").intersection(declared)
        if stranded := stranded & with_prompts & binding:
            note = "A prefix that ends inside a line is not simulated."
            for scenario in self._switch("stable", "stable", stranded, note, "the shared prefix declared"):
                yield replace(scenario, declared=declared)
        if self.losing(*_REPAIRABLE) & with_prompts:
            routes = self.losing(*_REPAIRABLE, even_a_little=True) & with_prompts
            for scenario in self._switch("repair", "repair", routes):
                # Where several processes wrote the log, the advice names a state as well.
                yield replace(scenario, options=scenario.options | {"state"})

    def _switch(
        self, name: str, option: str, routes: frozenset[str], note: str = "", what: str = ""
    ) -> Iterator[Scenario]:
        if routes := frozenset(route for route in routes if option not in (self._facts[route].options or ())):
            label = f"warmfront with {what or option + '=True'}"
            yield Scenario(name, label, "switch", routes, "planned", frozenset([option]), note=note)

    def _switches_off(self) -> Iterator[Scenario]:
        for option in _MAY_LOSE:
            routes = frozenset(name for name, route in self._facts.items() if option in _droppable(route))
            if routes:
                label = f"warmfront with {option} off"
                yield Scenario(f"off:{option}", label, "switch", routes, "unchanged", off=option)

    def _fixes(self) -> Iterator[Scenario]:
        with_prompts = self._where(lambda route: route.prompts)
        causes = list(dict.fromkeys(finding.cause for finding in self._findings))
        fixable = [cause for cause in causes if cause in _FIXES and self.losing(cause) & with_prompts]
        for cause in fixable:
            options = frozenset(["state"] if cause == "separate-processes" else [])
            routes, label, fixed = self.losing(cause), f"With {_FIXES[cause]}", self._fixed_sites(cause)
            scenario = Scenario(f"fix:{cause}", label, "application", routes, "unchanged", options)
            yield replace(scenario, fixed=fixed, marks_head=cause == "personalization")
        if fixable and len(causes) > 1:
            routes = self._where(lambda route: route.marked) | self.losing(*causes)
            # A fixed application leaves nothing to repair, except for instructions that take no marker.
            formats = {rules.format for route in routes for rules in self._facts[route].rules}
            markable = all(FORMATS[name].system_takes_markers for name in formats if name in FORMATS)
            options = frozenset(["override", "state", "stable" if markable else "repair"])
            fixed = self._fixed_sites(*fixable)
            label = "With every fix, and warmfront"
            yield Scenario("all-fixes", label, "application", routes, "planned", options, fixed=fixed)

    def _fixed_sites(self, *causes: Cause) -> FixedSites:
        wanted = {(finding.route, finding.cause) for finding in self._findings if finding.cause in causes}
        return {
            site: 1 - explanation.alike if explanation.cause in MOVED_TEXT else 0.0
            for site, explanation in self._explanations.by_site.items()
            if self._explanations.finding(site) in wanted
        }

    def _shared_lines(self) -> dict[str, Place]:
        """For each route, the line at which the shared part ends, where that is inside a text."""
        places: dict[str, Place] = {}
        for site, explanation in self._explanations.by_site.items():
            segment, block, lines = explanation.evidence.place or (0, 0, 0)
            if explanation.cause in ("misplaced-marker", "unmarked") and lines:
                places.setdefault(site.route, Place(segment, block, lines - 1))
        return places

    def _where(self, test: Callable[[RouteFacts], bool]) -> frozenset[str]:
        return frozenset(name for name, route in self._facts.items() if test(route))

    def losing(self, *causes: Cause, even_a_little: bool = False) -> frozenset[str]:
        """The routes that have a finding of one of these causes, or any loss to it."""
        if even_a_little:
            explained = self._explanations.by_site.items()
            return frozenset(site.route for site, explanation in explained if explanation.cause in causes)
        reported = {finding.route for finding in self._findings if finding.cause in causes}
        return frozenset(route for route in self._facts if self._explanations.route(route) in reported)


def _choices(route: RouteFacts) -> dict[str, int]:
    """The lifetimes that a marker on this route can choose among, with their seconds."""
    choosing = [rules for rules in route.rules if rules.marker_field and len(rules.lifetimes) > 1]
    return {life.name: life.seconds for rules in choosing for life in rules.lifetimes}


def _droppable(route: RouteFacts) -> Collection[str]:
    """No replay has a policy's file. So beside one, any other option would get the blame for its markers."""
    options = route.options or frozenset()
    return options & {"policy"} or options


def _needs_markers(route: RouteFacts) -> bool:
    return all(rules.style == "markers" for rules in route.rules)


def _is_plannable(route: RouteFacts) -> bool:
    """Not where the defaults wrote the log, nor where the provider caches by itself and offers no choice."""
    choices = any(rules.marker_field or rules.lifetime_field for rules in route.rules)
    is_on = route.options is not None and route.options - {"state"} == {"fan_out"}
    return route.prompts and (choices or route.changed) and not is_on
