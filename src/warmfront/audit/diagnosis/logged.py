"""What a logged call asked of the cache, with what is assumed where the log is silent."""

from warmfront.accounts.record import CallRecord
from warmfront.cache import Placement, Prefix
from warmfront.rules import Rulebook, Rules
from warmfront.wire.outline import Outline

_FIRST_TOKEN = 0.5  # seconds, assumed where a log has neither that time nor usage to go by


class Clock:
    """Calls without a time are taken to follow each other closely, so that nothing expires."""

    now = 0.0
    _offset: float | None = None

    def at(self, exchange: CallRecord) -> float:
        if exchange.time is None:
            self.now += 1e-3
        else:
            if self._offset is None:
                self._offset = self.now - exchange.time
            self.now = exchange.time + self._offset
        return self.now


def rules_for(exchange: CallRecord, rulebook: Rulebook) -> Rules:
    """A deployment's name says nothing of its model, which the reply may name."""
    rules = rulebook.resolve(exchange.url, exchange.format, exchange.model, exchange.provider or None)
    return rulebook.answering(rules, exchange.usage.model) if exchange.usage else rules


def compared_outline(exchange: CallRecord, sent: Outline) -> Outline:
    """A cut that warmfront made is no change in the caller's prompt. A repair that moved text is one."""
    asked = exchange.outline if exchange.changed else None
    if asked and [each.size for each in asked.segments] == [each.size for each in sent.segments]:
        return asked
    return sent


def logged_placement(exchange: CallRecord, prefix: Prefix) -> Placement:
    """A trace may leave out the markers. The usual ones are assumed, unless the usage shows none."""
    placement, usage, rules = prefix.placement(), exchange.usage, prefix.rules
    if not exchange.approximate or placement.marks or rules.style != "markers":
        return placement
    if usage and usage.cache_reported and not usage.read and not usage.write:
        return placement
    granted = [life for life in rules.lifetimes if usage and usage.write_by_ttl.get(life.name)]
    return usual_placement(prefix, (granted or rules.lifetimes)[0].seconds)


def usual_placement(prefix: Prefix, seconds: int) -> Placement:
    """A marker on the head, and one on the last message."""
    ends = {prefix.markable_before(end) for end in (prefix.segment_end(prefix.outline.head - 1), prefix.end)}
    return Placement(tuple([(end, seconds) for end in sorted(ends) if end]))


def unready(exchange: CallRecord, prefix: Prefix) -> float:
    """Seconds until what a call writes can be read."""
    if exchange.time is None:
        return 0.0
    wait = exchange.duration if prefix.rules.readable_at == "end" else exchange.ttft
    return wait if wait is not None else 0.0 if exchange.usage else _FIRST_TOKEN


def has_hidden_input(exchange: CallRecord) -> bool:
    """Server tools and extra passes add tokens that the request does not hold."""
    usage, outline = exchange.usage, exchange.sent
    if usage is None or outline is None:
        return False
    return bool(usage.passes) or (outline.server_tools and usage.input > 1_000 + outline.size // 2)
