"""Bills calls that are known by their token counts alone: only the pause before one decides what it reads."""

from warmfront.audit.diagnosis.call import ExaminedCall
from warmfront.audit.replay.billing import RouteBills
from warmfront.audit.replay.calls import CountedCall

_PINGS = 3  # for each pause; with no prompts to learn from, a number that suits coding agents
_PING_LEAD = 15  # seconds before an entry would expire


class CountedReplay:
    """`lifetime` names the one that every call asks for. Empty leaves each call its own."""

    def __init__(self, bills: RouteBills, lifetime: str, keep_alive: bool) -> None:
        self._bills, self._lifetime, self._keep_alive = bills, lifetime, keep_alive
        self._idle: dict[tuple[str, str], CountedCall] = {}  # the latest call, by route and conversation

    def send(self, counted: CountedCall) -> None:
        call, usage, prices = counted.call, counted.usage, counted.prices
        if prices is None or not (self._lifetime or self._keep_alive):  # it costs what it did
            tokens = usage.input if usage.cache_reported else 0
            self._bills.charge(counted.route, counted.record, counted.usd, usage.read, tokens)
            return
        chosen = call.rules.lifetime(self._lifetime) if self._lifetime else None
        life = chosen or next(life for life in call.rules.lifetimes if life.seconds == call.lifetime)
        previous = self._idle.pop((counted.route, call.conversation), None)
        pings = self._ping(previous, call.time) if previous else 0
        read = usage.read
        if earlier := counted.earlier:
            seconds = chosen.seconds if chosen else earlier.lifetime
            read = _read(call, earlier, warm_for=seconds + pings * (seconds - _PING_LEAD))
        if self._keep_alive and call.conversation and call.rules.ping_tokens is not None:
            self._idle[counted.route, call.conversation] = counted
        written = usage.read + usage.write - read
        usd = read * prices.read + written * prices.write(life.name) + usage.fresh * prices.input
        self._bills.charge(counted.route, counted.record, usd, read, usage.input)

    def close(self, end: float) -> None:
        for counted in self._idle.values():
            self._ping(counted, end)

    def _ping(self, idle: CountedCall, until: float) -> int:
        call = idle.call
        pings = min(_PINGS, int(max(0, until - call.time) // (call.lifetime - _PING_LEAD)))
        usd = pings * (call.read + call.write) * idle.prices.read if idle.prices else None
        self._bills.charge(idle.route, idle.record, usd, 0, 0, pings)
        return pings


def _read(call: ExaminedCall, earlier: ExaminedCall, warm_for: float) -> int:
    """What a call would have read, had the entries of the one before it lasted `warm_for` seconds."""
    expires, expired = call.time - earlier.time > warm_for, call.outlived(earlier)
    if expires and not expired:
        return min(call.read, call.first_read)
    if expired and not expires:
        return max(call.read, min(earlier.read + earlier.write, call.read + call.write))
    return call.read
