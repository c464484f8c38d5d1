"""A map that cannot grow without bound."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, Self, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedMap(OrderedDict[Key, Value]):
    """Holds the `capacity` entries that were stored last. Storing a key again makes it the newest.

    Reading changes nothing, so readers need no lock. Writers must not run at the same time.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity

    def __setitem__(self, key: Key, value: Value) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > self.capacity:
            self.popitem(last=False)

    def swap(self, keys: Iterable[Key], value: Value) -> list[Value | None]:
        """Store one value under all of these keys, and give what each held before."""
        earlier, store = [], super().__setitem__
        for key in keys:
            earlier.append(self.pop(key, None))
            store(key, value)
        while len(self) > self.capacity:
            self.popitem(last=False)
        return earlier

    def __reduce__(self) -> tuple[type[Self], tuple[int], None, None, Any]:
        """Lets it be pickled and copied, which `OrderedDict` would try without the capacity."""
        return type(self), (self.capacity,), None, None, iter(self.items())
