"""Keeps a map to its most recently stored entries."""

from collections import OrderedDict
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


def remember(recent: OrderedDict[Key, Value], key: Key, value: Value, capacity: int) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > capacity:
        recent.popitem(last=False)
