"""Numbers the pieces that a run of the log defines."""

from collections.abc import Callable, Hashable, Sequence

from warmfront.journal.records import EMPTY_LIST, AnyDefinition, ListDefinition

_NUMBER_BYTES = 400  # about what a writer or a reader holds for each number


class Pieces:
    """Hands out the numbers of one run, and collects the definitions for its next line."""

    def __init__(self) -> None:
        self.content_bytes = 0  # of the texts and fingerprints behind the numbers
        self._last_number = EMPTY_LIST
        self._new: list[AnyDefinition] = []

    @property
    def weight(self) -> int:
        """About how many bytes it takes to remember them."""
        return self._last_number * _NUMBER_BYTES + self.content_bytes

    def define(self, definition: AnyDefinition, numbers: int = 1) -> int:
        """Gives a new piece its number. A list takes as many `numbers` as it has new items."""
        definition.number = self._last_number + 1
        self._last_number += numbers
        self._new.append(definition)
        return definition.number

    def take_new(self) -> list[AnyDefinition]:
        new, self._new = self._new, []
        return new


class KnownLists(dict[Hashable, "KnownLists"]):
    """A tree of the lists that are defined. It stands for one list, and maps a next item to a longer one."""

    __slots__ = ("number",)

    def __init__(self, number: int = EMPTY_LIST) -> None:
        self.number = number

    def number_of(self, keys: Sequence[Hashable], item_number: Callable[[int], int], pieces: Pieces) -> int:
        """Defines only what follows the longest known start, so that a growing conversation stays cheap.

        `keys` tell the items apart, and `item_number` gives the number of the item at an index.
        """
        known, length = self, 0
        for key in keys:
            if (longer := known.get(key)) is None:
                break
            known, length = longer, length + 1
        if length < len(keys):
            items = list(map(item_number, range(length, len(keys))))
            first = pieces.define(ListDefinition(0, known.number, items), len(items))
            for number, key in enumerate(keys[length:], first):
                known = known.setdefault(key, KnownLists(number))
        return known.number
