"""Faults in when and where a request is sent."""

from benchmarks.planted.traffic import MIDNIGHT, Plant, Turn, plain, text, usual
from warmfront.wire.outline import Json


def steady(turn: Turn, broken: bool) -> Json:
    return usual(turn)


def pauses(turn: Turn, broken: bool) -> float:
    return turn.time + 900 * (turn.step // 3) * broken


def slow_turns(turn: Turn, broken: bool) -> float:
    """Each reply takes nearly five minutes, and the next request follows it at once."""
    return turn.time + 290 * turn.step * broken


def lifetime_drops(turn: Turn, broken: bool) -> Json:
    return usual(turn, ttl="1h" if turn.step < 3 else "5m")


def shared_head(turn: Turn, broken: bool) -> Json:
    return plain(turn, system=[text(turn.system, "")])


def burst(turn: Turn, broken: bool) -> float:
    """In the twin the first call has a head start."""
    return MIDNIGHT + 0.01 * turn.person + (0 if broken or not turn.person else 5)


def scattered(turn: Turn, broken: bool) -> str:
    return f"account-{turn.rng().randrange(6) * broken}"


PLANTS = [
    Plant("people pause for a quarter of an hour", "expired", steady, schedule=pauses),
    Plant("turns that outlast the lifetime", "expired", steady, schedule=slow_turns),
    Plant("the lifetime drops to five minutes", "expired", lifetime_drops, schedule=pauses),
    Plant("a burst on a cold prefix", "parallel-cold-start", shared_head, 16, 1, schedule=burst, latency=1.5),
    Plant("a balancer scatters each conversation", "unexplained", steady, account=scattered),
]
