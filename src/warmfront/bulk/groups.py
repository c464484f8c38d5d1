"""Finds every prefix that two or more requests of a set share."""

from collections.abc import Iterable
from dataclasses import dataclass

from warmfront.bulk.sorting import sort_by_prefix
from warmfront.cache.index import shared_atoms


@dataclass(slots=True, eq=False)
class Group:
    """The requests that share a prefix, and part ways where it ends."""

    position: int  # where the prefix ends
    first_rank: int  # of its members, in sorted order
    members: int = 0
    parent: "Group | None" = None  # the group with the next shorter prefix

    def lineage(self) -> list["Group"]:
        """This group and those that contain it, the shortest prefix first."""
        groups, group = [], self
        while group.parent:
            groups.append(group)
            group = group.parent
        return groups[::-1]


def find_groups(prefixes: Iterable[bytes]) -> dict[int, Group]:
    """For each request, by its index, the group with which it shares most."""
    closest: dict[int, Group] = {}
    open_groups = [Group(position=0, first_rank=0)]  # those that the latest request belongs to
    previous, previous_number = b"", 0
    for rank, item in enumerate(sort_by_prefix(prefixes)):
        shared = shared_atoms(previous, 0, item.atoms)
        closed = _close(open_groups, shared, rank)
        if open_groups[-1].position < shared:
            group = Group(shared, closed.first_rank if closed else rank - 1, parent=open_groups[-1])
            open_groups.append(group)
            if closed:
                closed.parent = group
            else:
                closest[previous_number] = group
        closest[item.number] = open_groups[-1]
        previous, previous_number = item
    _close(open_groups, 0, len(closest))
    return closest


def _close(open_groups: list[Group], position: int, rank: int) -> Group | None:
    """End the groups whose prefix runs beyond `position`. Gives the last, whose prefix is the shortest."""
    closed = None
    while open_groups[-1].position > position:
        closed = open_groups.pop()
        closed.members = rank - closed.first_rank
    return closed
