"""The diagnosis of a run of calls, from the first call to the findings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from warmfront.accounts.record import CallRecord, Source
from warmfront.audit.diagnosis.examiner import Assessment, Examiner
from warmfront.audit.diagnosis.ledger import Bodies, Ledger, Names
from warmfront.audit.diagnosis.significance import Traffic
from warmfront.audit.report import Finding
from warmfront.rules import Rulebook
from warmfront.wire import Json


class Diagnosis:
    def __init__(self, rulebook: Rulebook) -> None:
        self._ledger = Ledger()
        self.examiner = Examiner(rulebook, self._ledger.add_unread)
        self.traffic: dict[str, Traffic] = defaultdict(Traffic)

    def add(self, exchange: CallRecord) -> Assessment:
        """Calls must come in the order of their times."""
        found = self.examiner.examine(exchange)
        call, usage = found.call, found.usage
        if usage:
            traffic, rules = self.traffic[call.route], call.rules
            traffic.units += usage.fresh + usage.read * rules.read + usage.write * rules.lifetimes[0].write
            traffic.tokens += usage.prompt_tokens
            if call.conversation and not exchange.is_ping:
                traffic.openings += call.turn == 0
                traffic.familiar += found.familiar
                traffic.follow_ups += call.turn > 0
        if found.losses:
            self._ledger.add(found.losses)
        return found

    def conclude(self, bodies: Bodies) -> tuple[list[Finding], float, Names]:
        """The findings, the dollars of the losses too small to be one, and the cause of each site."""
        self.examiner.close()
        names = self._ledger.name(bodies, self.traffic)
        return *self._ledger.findings(names, self.traffic), names


def diagnose(
    exchanges: Iterable[CallRecord], rulebook: Rulebook, bodies: Mapping[Source, Json] | None = None
) -> list[Finding]:
    """The findings of calls that are at hand, in time order. Only `was` and `now` quote their text."""
    diagnosis = Diagnosis(rulebook)
    for exchange in exchanges:
        diagnosis.add(exchange)
    return diagnosis.conclude(lambda _: bodies or {})[0]
