"""`--by`: the spend for each route, model, day or conversation, or for each value of a tag."""

from collections import defaultdict
from functools import lru_cache

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.examiner import Assessment
from warmfront.audit.meter import Meter
from warmfront.audit.report import MeterReading, Route, SpendGroup
from warmfront.audit.units import DAY, listed, moment
from warmfront.rules import Cost

BUILT_IN = ("route", "model", "day", "conversation")
NONE = "(none)"  # the group of the calls that lack the tag, a time or a conversation
_TAG_PREFIX = "tag:"  # for a tag that has the name of a built-in grouping
_TAGS_NAMED = 20
_ID_SHOWN = 8  # characters of a conversation's id, which tell equal titles apart


class SpendGroups:
    """One meter for each value of `by`. Every call is in exactly one, so the groups add up to the whole."""

    def __init__(self, by: str) -> None:
        self.by = by
        self._tag = "" if by in BUILT_IN else by.removeprefix(_TAG_PREFIX)
        self._meters: defaultdict[str, Meter] = defaultdict(Meter)
        self._titles: dict[str, str] = {}  # by conversation
        self._other_tags: set[str] = set()

    def add(self, record: CallRecord, found: Assessment, cost: Cost | None) -> None:
        if self.by != "route":  # routes are metered anyway
            self._meters[self._value(record, found) or NONE].add(record, found, cost)

    def _value(self, record: CallRecord, found: Assessment) -> str:
        if self.by == "model":
            return record.model
        if self.by == "day":
            return "" if record.time is None else _date(record.time // DAY)
        if self.by == "conversation":
            if record.title and found.call.conversation:
                self._titles[found.call.conversation] = record.title
            return found.call.conversation
        if len(self._other_tags) < _TAGS_NAMED:
            self._other_tags.update(record.tags)
        # A tag that came in a header has lost its capitals.
        return record.tags.get(self._tag) or record.tags.get(self._tag.lower(), "")

    def merge(self, other: "SpendGroups") -> None:
        for value, meter in other._meters.items():
            self._meters[value].merge(meter)
        self._titles |= other._titles
        self._other_tags |= other._other_tags

    def read(self, routes: list[Route]) -> list[SpendGroup]:
        if self.by == "route":
            return [_group(route.route, route) for route in routes]
        if self.by not in BUILT_IN and set(self._meters) == {NONE}:
            tags = (
                f"the tags {listed(sorted(self._other_tags), _TAGS_NAMED)}" if self._other_tags else "no tags"
            )
            raise ValueError(
                f"cannot group by {self.by!r}: no call has that tag. The log has {tags}, "
                "and can be grouped by route, model, day or conversation."
            )
        groups = [_group(self._name(key), meter.read(MeterReading())) for key, meter in self._meters.items()]
        if self.by == "day":
            return sorted(groups, key=lambda group: (group.name == NONE, group.name))
        return sorted(groups, key=by_spend)

    def _name(self, value: str) -> str:
        return f"{self._titles[value]} ({value[-_ID_SHOWN:]})" if value in self._titles else value


def by_spend(item: SpendGroup | Route) -> tuple[float, int]:
    """Sorts the dearest first, and those with no price by their tokens."""
    return -(item.total_usd or item.input_usd or 0.0), -item.tokens.total


def _group(name: str, reading: MeterReading) -> SpendGroup:
    return SpendGroup(
        name=name,
        requests=reading.requests,
        tokens=reading.all_tokens,
        output_tokens=reading.output_tokens,
        hit_rate=reading.hit_rate,
        input_usd=reading.input_usd,
        output_usd=reading.output_usd,
        total_usd=reading.total_usd,
        unpriced=reading.unpriced,
    )


@lru_cache(maxsize=1)  # calls come in the order of their times
def _date(day: float) -> str:
    return moment(day * DAY, "%Y-%m-%d")
