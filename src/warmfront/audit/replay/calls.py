"""What the scenarios need to know of a logged call, worked out once for all of them."""

from collections.abc import Collection

from msgspec import Struct

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.call import Call
from warmfront.audit.diagnosis.counters import Counters
from warmfront.audit.diagnosis.examiner import Assessment, Examiner
from warmfront.audit.diagnosis.logged import Clock, has_hidden_input, logged_placement, rules_for, unready
from warmfront.cache import Placement, Prefix
from warmfront.rules import Prices, Rulebook
from warmfront.wire.outline import BYTES_PER_TOKEN
from warmfront.wire.usage import Usage

_FIRST_TOKEN = 2.0  # seconds, on a route with cold starts whose log does not give that time


class Logged(Struct):
    """A call with a prompt."""

    exchange: CallRecord
    route: str
    now: float
    unready: float  # seconds until its entries could be read
    sent: Prefix
    placement: Placement  # as sent
    asked: Prefix  # what the caller asked for, which is `sent` unless warmfront was in the path
    density: float  # tokens per unit of size
    prices: Prices | None
    found: Assessment | None  # where some scenario mends requests


class Counted(Struct):
    """A call that is known by its counters."""

    call: Call
    usage: Usage
    usd: float | None
    earlier: Call | None = None  # the one that it appends to
    prices: Prices | None = None  # only where it can be billed under another lifetime


class Preparer:
    """Takes calls in time order. `racing` are the routes with parallel cold starts."""

    def __init__(self, rulebook: Rulebook, racing: Collection[str], mends: bool) -> None:
        self.clock = Clock()
        self._rulebook, self._racing, self._counters = rulebook, racing, Counters()
        self._examiner = Examiner(rulebook) if mends else None

    def prepare(self, exchange: CallRecord, route: str) -> Logged | Counted | None:
        now, outline, usage = self.clock.at(exchange), exchange.sent, exchange.usage
        rules = rules_for(exchange, self._rulebook)
        found = self._examiner.examine(exchange) if self._examiner else None
        if outline is None or outline.partial or not exchange.succeeded or has_hidden_input(exchange):
            return self._counted(exchange, Call(exchange, rules, now), route)
        sent = Prefix(outline, rules, exchange.scope)
        density = usage.prompt_tokens / sent.size if usage and sent.size else 1 / BYTES_PER_TOKEN
        wait = unready(exchange, sent) or (_FIRST_TOKEN if route in self._racing else 0.0)
        asked = (
            Prefix(exchange.outline, rules, exchange.scope) if exchange.outline and exchange.changed else sent
        )
        tier = usage.tier if usage else ""
        prices = self._rulebook.prices(rules, round(sent.size * density), exchange.time, tier)
        placement = logged_placement(exchange, sent)
        return Logged(exchange, route, now, wait, sent, placement, asked, density, prices, found)

    def _counted(self, exchange: CallRecord, call: Call, route: str) -> Counted | None:
        usage, rules = exchange.usage, call.rules
        if usage is None:
            return None
        call.route = route
        cost = self._rulebook.cost(rules, usage, exchange.time)
        counted = Counted(call, usage, cost.input_usd if cost else None)
        if exchange.outline is None and usage.cache_reported and not usage.passes and not exchange.is_ping:
            counted.earlier = self._counters.follow(exchange, call, usage)
            if cost and rules.style in ("markers", "breakpoints"):
                counted.prices = self._rulebook.prices(rules, usage.prompt_tokens, exchange.time, usage.tier)
        return counted
