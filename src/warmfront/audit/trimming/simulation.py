"""Sends logged calls through the real engine twice, with and without trimming, and bills both."""

from collections import defaultdict
from dataclasses import dataclass

from warmfront.audit.diagnosis.logged import logged_options, usual_placement
from warmfront.audit.replay.billing import RouteBills
from warmfront.audit.trimming.texts import TextCall
from warmfront.cache import CacheModel, Prefix
from warmfront.engine import Engine
from warmfront.prompt.target import find_target
from warmfront.rules import Rulebook
from warmfront.wire import FORMATS, Json, Marker, detect_format
from warmfront.wire.editor import edit_body
from warmfront.wire.edits import Mark

_MEMORY = 64_000_000
_SIMULATED_SWITCHES = frozenset(["repair", "override"])


@dataclass
class TwoBills:
    """The simulated input of some calls, without and with trimming, and their real output."""

    whole_usd: float = 0.0
    trimmed_usd: float = 0.0
    output_usd: float = 0.0
    trimmed_read: int = 0  # tokens
    trimmed_tokens: int = 0

    @property
    def ratio(self) -> float:
        return self.trimmed_usd / self.whole_usd if self.whole_usd else 1.0

    @property
    def break_even(self) -> float:
        """The extra calls, per call, that would use up the saving, if each cost as much as an average one."""
        return max(self.whole_usd - self.trimmed_usd, 0.0) / (self.trimmed_usd + self.output_usd)


class TrimSimulation:
    def __init__(self, rulebook: Rulebook) -> None:
        self._rulebook = rulebook
        self._whole, self._trimmed = _SimulatedClient(rulebook, False), _SimulatedClient(rulebook, True)
        self._output_usd: defaultdict[str, float] = defaultdict(float)
        self.trimmed_anything = False

    def add(self, call: TextCall) -> None:
        record, url = call.record, call.record.url
        if detect_format(url) is None:
            url = find_target(self._rulebook, record.model, record.format, "", None).url
        body = _with_agents_markers(call) if call.has_stand_in_head else call.body
        self._whole.send(call, url, body)
        self.trimmed_anything |= self._trimmed.send(call, url, body)
        self._output_usd[call.route] += record.usage.output * call.prices.output if record.usage else 0.0

    def bills(self, routes: set[str] | None = None) -> TwoBills:
        """Of these routes together, or of all."""
        found = TwoBills()
        for route in sorted(self._output_usd.keys() & (routes or self._output_usd.keys())):
            whole, trimmed = self._whole.bills.routes[route], self._trimmed.bills.routes[route]
            found.whole_usd += whole.usd or 0.0
            found.trimmed_usd += trimmed.usd or 0.0
            found.output_usd += self._output_usd[route]
            found.trimmed_read += trimmed.read
            found.trimmed_tokens += trimmed.tokens
        return found


class _SimulatedClient:
    """Engines with the switches that wrote the log, and a provider's cache of their own."""

    def __init__(self, rulebook: Rulebook, trim: bool) -> None:
        self._rulebook, self._trim = rulebook, trim
        self._engines: dict[frozenset[str], Engine] = {}
        self._cache, self.bills = CacheModel(_MEMORY // 4), RouteBills({})

    def send(self, call: TextCall, url: str, body: Json) -> bool:
        """True if the call was trimmed."""
        record = call.record
        engine = self._engine_with(_SIMULATED_SWITCHES.intersection(logged_options(record) or ()))
        plan = engine.plan(url, body, call.now, record.scope, call.route)
        prefix = Prefix(engine.sent_outline(plan) or call.outline, call.rules, record.scope)
        outcome = self._cache.serve(
            prefix, prefix.placement(), call.now, tokens=round(prefix.size * call.density)
        )
        engine.observe(plan, None)
        self.bills.charge_outcome(call.route, record, outcome, call.prices, pings=0)
        return "trimmed_tokens" in plan.figures

    def _engine_with(self, switches: frozenset[str]) -> Engine:
        if switches not in self._engines:
            repair, override = "repair" in switches, "override" in switches
            self._engines[switches] = Engine(
                trim=self._trim, repair=repair, override=override, rules=self._rulebook, memory=_MEMORY
            )
        return self._engines[switches]


def _with_agents_markers(call: TextCall) -> Json:
    """A coding agent marks its own requests, though its transcript does not show that."""
    rules, usage = call.rules, call.record.usage
    if rules.style != "markers" or not usage:
        return call.body
    granted = [life for life in rules.lifetimes if usage.write_by_ttl.get(life.name)]
    lifetime, prefix = (granted or rules.lifetimes)[-1 if granted else 0], Prefix(call.outline, rules)
    places = [prefix.locate(position) for position, _ in usual_placement(prefix, lifetime.seconds).marks]
    marks = [Mark(segment, block, Marker(rules.marker_field, lifetime.name)) for segment, block, _ in places]
    return edit_body(FORMATS[call.record.format], call.body, call.outline, marks)
