"""The calls of a log that a policy can apply to, as the engine would be given them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.logged import LogClock, rules_for
from warmfront.cache import Prefix
from warmfront.planner.routes import Routes
from warmfront.rewrite.stage import StageInput
from warmfront.rules import Rulebook
from warmfront.wire import FORMATS


class RouteAndModel(NamedTuple):
    """What one rule of a policy is for."""

    route: str
    model: str


class MarkableCall(NamedTuple):
    record: CallRecord
    request: StageInput  # as the caller wrote it

    @property
    def group(self) -> RouteAndModel:
        return RouteAndModel(self.request.route, self.request.rules.model)

    def prefix(self) -> Prefix:
        return Prefix(self.request.outline, self.request.rules, self.request.scope)


def markable_calls(records: Iterable[CallRecord], rulebook: Rulebook) -> Iterator[MarkableCall]:
    clock, routes = LogClock(), Routes()
    for record in records:
        now, outline = clock.at(record), record.outline
        if outline is None or outline.partial or record.is_ping or not record.succeeded:
            continue
        rules = rules_for(record, rulebook)
        if rules.marker_field:
            route = record.route or routes.name(outline, record.scope)
            request = StageInput(
                format=FORMATS[outline.format],
                outline=outline,
                rules=rules,
                now=now,
                scope=record.scope,
                route=route,
            )
            yield MarkableCall(record, request)
