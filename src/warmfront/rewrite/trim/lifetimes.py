"""Finds out whether the long lifetime pays for the part of a history that the next trim will rewrite.

That part is soon replaced, and a miss on it brings a free trim, so the planner's usual forecast would
overrate it. But an agent may pause every few calls, or only where no trim can be made. So each route adds up
what the long lifetime would have gained on its own turns. Costs are in bytes at the ordinary input price.
"""

from typing import NamedTuple

from msgspec import Struct

from warmfront.rules import Rules

_WEIGHT_OF_PAST = 0.995  # applied at each call, so about the last 200 count
_WRITES_WITH_TRIMS = 3  # the next trim writes the newest calls again, and a later one what is left of them


class TurnSizes(NamedTuple):
    """What one turn shows about lifetimes. The head is left out, since it is priced apart."""

    idle: float  # seconds since the turn before it
    added: int  # since that turn
    whole: int  # the earlier history, had it never been trimmed
    at_risk: float  # what a miss makes the trimmed history write again, net of the trim that it brings


class LongLifetimeGains(Struct, frozen=True, array_like=True):
    """What the long lifetime would lately have saved on a route, beside the short one."""

    trimmed: float = 0.0
    whole: float = 0.0  # had nothing been trimmed

    @property
    def pays_despite_trims(self) -> bool:
        return self.trimmed > 0

    def after(self, turn: TurnSizes, rules: Rules) -> "LongLifetimeGains":
        short, long = rules.lifetimes[0], rules.lifetimes[-1]
        premium = turn.added * (long.write - short.write)
        saved = short.write - rules.read if needs_long_lifetime(turn.idle, rules) else 0.0
        return LongLifetimeGains(
            trimmed=self.trimmed * _WEIGHT_OF_PAST + turn.at_risk * saved - premium * _WRITES_WITH_TRIMS,
            whole=self.whole * _WEIGHT_OF_PAST + turn.whole * saved - premium,
        )


def needs_long_lifetime(idle: float, rules: Rules) -> bool:
    """Whether only the long lifetime outlasts a pause of so many seconds."""
    return rules.lifetimes[0].seconds < idle <= rules.lifetimes[-1].seconds
