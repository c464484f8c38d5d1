"""Picks the lifetime where the cache is automatic, but a top-level field buys a longer one (Kimi)."""

from collections import OrderedDict

from warmfront.cache import Prefix, PrefixIndex
from warmfront.cache.recent import remember
from warmfront.wire import Json, Marker
from warmfront.wire.blocks import CACHE_CONTROL, marked
from warmfront.wire.outline import BYTES_PER_TOKEN

_KEEP = 1 - 1 / 32
_MAX_ROUTES = 2_000


class Lifetimes:
    """Per route, weighs what the long lifetime would have saved against its premium. Not thread-safe."""

    def __init__(self, memory: int) -> None:
        self._seen: PrefixIndex[None] = PrefixIndex(memory, value_bytes=0)
        self._gains: OrderedDict[tuple[int, str], float] = OrderedDict()

    def apply(self, body: Json, prefix: Prefix, now: float, route: str) -> tuple[Json, str]:
        """The body to send, and the reason for a change. The caller's own choice stands."""
        rules = prefix.rules
        field = rules.lifetime_field
        if body.get(field) or prefix.outline.partial or prefix.size < rules.minimum * BYTES_PER_TOKEN:
            return body, ""
        short, long = rules.lifetimes[0], rules.lifetimes[-1]
        if self._gain(prefix, now, route) > 0:
            ttl, why = long.name, f"asked for {long.name}: this route's prefixes return after {short.name}"
        elif field == CACHE_CONTROL:  # in this format the marker may be what turns caching on
            ttl, why = "", "added the top-level marker, the only kind that this host reads"
        else:
            return body, ""
        if field == CACHE_CONTROL:
            return marked(body, Marker(field, ttl)), why
        return {**body, field: {"mode": "implicit", "ttl": ttl}}, why

    def _gain(self, prefix: Prefix, now: float, route: str) -> float:
        rules, key = prefix.rules, (prefix.root, route)
        short, long = rules.lifetimes[0], rules.lifetimes[-1]
        rescued, written = 0, prefix.size
        for match in self._seen.visit(prefix, now, None):
            if now - match.time <= long.seconds:
                size = prefix.size_at(match.end) - prefix.size_at(match.start)
                written -= size
                rescued += size if now - match.time > short.seconds else 0
        gain = rescued * (short.write - rules.read) - written * (long.write - short.write)
        gain += self._gains.get(key, 0.0) * _KEEP
        remember(self._gains, key, gain, _MAX_ROUTES)
        return gain
