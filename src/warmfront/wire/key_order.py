"""The order of the keys in a JSON value, as numbers that give nothing of the keys away."""

from collections.abc import Iterator
from typing import Any


def key_ranks(value: Any) -> Iterator[int]:
    """For each object in turn, where its keys would stand if they were sorted."""
    if isinstance(value, dict):
        ranks = {key: rank for rank, key in enumerate(sorted(value))}
        yield from (ranks[key] for key in value)
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from key_ranks(item)


def with_key_ranks(value: Any, ranks: Iterator[int]) -> Any:
    """A copy with its keys in the order that `key_ranks` gave for an equal value."""
    if isinstance(value, dict):
        keys = sorted(value)
        ordered = [keys[next(ranks)] for _ in keys]
        return {key: with_key_ranks(value[key], ranks) for key in ordered}
    if isinstance(value, list | tuple):
        return [with_key_ranks(item, ranks) for item in value]
    return value
