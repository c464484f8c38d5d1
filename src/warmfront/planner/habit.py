"""Repeats a conversation's last choice while nothing that it rested on has changed.

Most requests only append a turn. Weighing them afresh would give the same answer, at several times
the cost.
"""

from msgspec import Struct

from warmfront.cache import Placement
from warmfront.cache.lookup import within_lookback
from warmfront.planner.boundaries import Point, ends_with_result
from warmfront.planner.choice import Choice, Mark
from warmfront.planner.decision import Decision
from warmfront.planner.tally import Outlook
from warmfront.planner.traffic import Traffic
from warmfront.planner.visit import Approach, Watch

# The head can become a hub, or lose its company, without any outlook changing.
_MAX_REPEATS = 24


class Habit(Struct):
    given: tuple[object, ...]  # what the request came with
    head: list[Watch]
    tail: Watch
    outlooks: tuple[Outlook, Outlook]  # the tail's, and that of its later uses
    renewals: list[Mark]
    seconds: int
    placement: Placement
    repeats: int = 0


def form(decision: Decision, approach: Approach) -> None:
    """Remember a choice that did no more than keep the head warm and write the new end."""
    visit, choice, rules = approach.visit, decision.choice, decision.prefix.rules
    if (
        not (visit.steady and visit.watches and approach.extended)
        or decision.own.marks
        or decision.hints.limit
    ):
        return
    *earlier, tail = visit.watches
    head = [watch for watch in earlier if watch.point.position < approach.shared]
    renewals = [mark for mark in choice.added if mark.point.position < approach.shared]
    writes = [mark for mark in choice.added if mark.point is tail.point]
    if len(renewals) + len(writes) == len(choice.added) and bool(writes) != choice.placement.implicit:
        outlooks = tail.tally.outlook(rules, decision.pinging), tail.later.outlook(rules, decision.pinging)
        seconds = writes[0].seconds if writes else decision.prefix.seconds()
        visit.habits = dict(approach.extended.habits or ())
        habit = Habit(_given(decision), head, tail, outlooks, renewals, seconds, choice.placement)
        visit.habits[ends_with_result(decision.prefix)] = habit


def follow(decision: Decision, approach: Approach, traffic: Traffic) -> bool:
    """Decide by habit, if there is one that still holds."""
    prefix, earlier, visit = decision.prefix, approach.extended, approach.visit
    habit = earlier and earlier.habits and earlier.habits.get(ends_with_result(prefix))
    last_turn = approach.points.get(approach.shared)
    if not (earlier and habit and last_turn and (entry := last_turn.entry)):
        return False
    rules, tally, later, placement = prefix.rules, habit.tail.tally, habit.tail.later, habit.placement
    if (
        habit.repeats == _MAX_REPEATS
        or habit.given != _given(decision)
        or (entry.lifetime, entry.splits) != (habit.seconds, placement.splits)
        or not entry.live(visit.time)
        or habit.outlooks != (tally.outlook(rules, decision.pinging), later.outlook(rules, decision.pinging))
        or prefix.markable_before(prefix.end) != prefix.end
        or prefix.end == last_turn.position
        or not within_lookback(prefix, last_turn.position, prefix.end, placement.implicit)
        or (placement.implicit and prefix.segments[-1].role == "assistant")
    ):
        return False
    habit.repeats += 1
    tail = Point(prefix.end, prefix.size, "tail")
    tally.expect()
    watches = [*habit.head, Watch(last_turn, later, later), Watch(tail, tally, later)]
    traffic.keep(visit, watches, approach.points.values())
    visit.habits = earlier.habits
    added, marks = habit.renewals, placement.marks
    if not placement.implicit:
        added = [*added, Mark(tail, habit.seconds, "write", tally.chance)]
        marks = (*marks[:-1], (tail.position, habit.seconds))
    decision.choice = Choice(Placement(marks, placement.splits, placement.implicit), added)
    decision.likely_hit = entry
    return True


def _given(decision: Decision) -> tuple[object, ...]:
    outline = decision.prefix.outline
    return decision.own, decision.hints, decision.route, decision.pinging, outline.mode, outline.default_ttl
