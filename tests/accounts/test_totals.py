import pytest

from warmfront.accounts.record import CallRecord
from warmfront.accounts.totals import Totals
from warmfront.rules import Cost
from warmfront.wire import Usage

CALLS = [
    (CallRecord(usage=Usage(80, 10, 10, 5), figures={"trimmed": 7}), Cost(1.0, 4.0, 0.5)),
    (CallRecord(usage=Usage(100), is_ping=True), Cost(0.25, 4.0, 0.0)),
    (CallRecord(usage=Usage(fresh=50, cache_reported=False), figures={"trimmed": 2}), None),
    (CallRecord(status=529), None),
    (CallRecord(partial=True), None),
]


def totals_of(calls):
    totals = Totals()
    for call, cost in calls:
        totals.add(call, cost)
    return totals


def test_each_call_is_counted_under_what_is_known_of_it():
    totals = totals_of(CALLS)
    assert (totals.requests, totals.failed, totals.partial, totals.pings) == (5, 1, 1, 1)
    assert (totals.no_usage, totals.no_cache_counts, totals.unpriced) == (1, 1, 1)
    assert (totals.input, totals.hit_rate, totals.figures) == (250, 0.9, {"trimmed": 9})
    assert (totals.total_usd, totals.saved_usd) == (1.75, 2.75)  # a ping saves nothing


def test_unknown_dollars_are_not_zero():
    totals = totals_of(CALLS[2:])
    assert (totals.input_usd, totals.total_usd, totals.saved_usd, totals.hit_rate) == (None,) * 4


@pytest.mark.parametrize("first", range(len(CALLS) + 1))
def test_the_totals_of_parts_add_up_to_those_of_the_whole(first):
    start = totals_of(CALLS[:first])
    assert start + totals_of(CALLS[first:]) == totals_of(CALLS)
    assert start == totals_of(CALLS[:first])
