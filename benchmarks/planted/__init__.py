"""Exchange logs with one fault planted in each, and the same traffic without it.

The fake provider bills both, so the difference between a log and its healthy twin is what the fault costs.
"""

from benchmarks.planted import marking, prompts, timing
from benchmarks.planted.traffic import Plant, exchanges

PLANTS: dict[str, Plant] = {plant.name: plant for part in (prompts, marking, timing) for plant in part.PLANTS}

__all__ = ["PLANTS", "Plant", "exchanges"]
