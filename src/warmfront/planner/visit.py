"""One request, as the engine remembers it."""

from bisect import bisect_left
from operator import attrgetter
from typing import TYPE_CHECKING

from msgspec import Struct

from warmfront.cache import Outcome
from warmfront.planner.boundaries import Point
from warmfront.planner.tally import Tally

if TYPE_CHECKING:
    from warmfront.planner.habit import Habit

_position = attrgetter("position")


class Watch(Struct, frozen=True):
    """A boundary of one request, waiting to be passed again."""

    point: Point
    tally: Tally  # predicts its next use, and learns from it
    later: Tally  # predicts the uses after that


class Visit:
    """One request, less whatever later requests have taken over."""

    __slots__ = ("band", "continued", "habits", "points", "steady", "time", "watches")

    def __init__(self, time: float) -> None:
        self.time = time
        self.band = 0
        self.points: list[Point] = []
        self.watches: list[Watch] = []
        self.continued = False  # its conversation has moved on
        self.steady = False  # it only appends to a conversation that is expected to go on
        self.habits: dict[bool, Habit] | None = None  # its conversation's

    def note_entries(self, outcome: Outcome) -> None:
        """Tie the entries that the request reads or writes to its points."""
        points = self.points
        for entry in (outcome.hit, *outcome.renewed, *outcome.entries):
            if entry is None:
                continue
            number = bisect_left(points, entry.position, key=_position)
            # The caller's own markers and the provider's can stand where no boundary was offered.
            if number == len(points) or points[number].position != entry.position:
                points.insert(
                    number, Point(entry.position, entry.size, "message", entry.position in entry.splits)
                )
            points[number].entry = entry


class Approach(Struct):
    """What earlier requests have left on a new one's prefix."""

    visit: Visit
    points: dict[int, Point]
    shared: int  # how far they cover it
    forked: list[Point]  # where it parts from them
    extended: Visit | None  # the one that it holds whole, and carries on
    other_end: int  # where the one that it parts from last ended, or 0
