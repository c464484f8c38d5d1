"""When a cache write pays for itself. Prices are multiples of the ordinary input price."""

import math


def break_even(write: float, read: float) -> float:
    """The number of uses, the writing one included, at which caching costs the same as not caching."""
    return 1 + break_even_reuses(write, read)


def break_even_reuses(write: float, read: float) -> float:
    """The number of reads, after the write, at which caching costs the same as not caching."""
    if not 0 <= read < 1:
        raise ValueError(f"read must be at least 0 and below 1, as a multiple of the input price; got {read}")
    if not 0 <= write < math.inf:
        raise ValueError(f"write must be a finite multiple of the input price, such as 1.25; got {write}")
    return (write - 1) / (1 - read)
