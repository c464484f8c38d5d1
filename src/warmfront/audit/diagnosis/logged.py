"""What a logged call asked of the cache, with what is assumed where the log is silent."""

from itertools import compress
from operator import attrgetter

from msgspec.structs import replace

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.clues import listed, repairs_are_on
from warmfront.cache import Placement, Prefix
from warmfront.rules import Prices, Rulebook, Rules
from warmfront.wire.outline import Outline, Segment

_FIRST_TOKEN = 0.5  # seconds, assumed where a log has neither that time nor usage to go by
_UNTIMED_GAP = 0.001  # seconds
_FRAMING = 1_000  # tokens that a provider may add to any prompt


class LogClock:
    """Seconds since the first call. Calls without a time follow each other closely, so nothing expires."""

    now = 0.0
    _offset: float | None = None

    def at(self, record: CallRecord) -> float:
        if record.time is None:
            self.now += _UNTIMED_GAP
        else:
            if self._offset is None:
                self._offset = self.now - record.time
            self.now = record.time + self._offset
        return self.now


def rules_for(record: CallRecord, rulebook: Rulebook) -> Rules:
    """A deployment's name says nothing of its model, which the reply may name."""
    rules = rulebook.resolve(record.url, record.format, record.model, record.provider or None)
    return rulebook.answering(rules, record.usage.model) if record.usage else rules


def tier_of(record: CallRecord) -> str:
    """A request of a batch is at the batch price, even where the log lacks its result."""
    if record.usage:
        return record.usage.tier
    return "batch" if record.batch_id else ""


def prices_for(record: CallRecord, rules: Rules, tokens: int, rulebook: Rulebook) -> Prices | None:
    return rulebook.prices(
        rules, tokens, record.time, tier_of(record), record.usage.region if record.usage else ""
    )


def compared_outline(record: CallRecord, sent: Outline) -> Outline:
    """What was sent, less warmfront's splits, which are no change in the prompt."""
    asked = record.outline
    if asked is None or asked is sent or len(asked.segments) != len(sent.segments):
        return sent
    # A split keeps every size. So does a repair that only changes the order.
    may_reorder = repairs_are_on(record.clues)
    segments = [
        now if was.size != now.size or (may_reorder and _reads_otherwise(was, now)) else was
        for was, now in zip(asked.segments, sent.segments, strict=True)
    ]
    return replace(asked, segments=segments)


def _reads_otherwise(was: Segment, now: Segment) -> bool:
    return was.atoms != now.atoms and _lines(was) != _lines(now)


def _lines(part: Segment) -> list[object]:
    """The fingerprints of its lines and other blocks. A split adds an empty line, so those are left out."""
    lines: list[object] = []
    for block in part.blocks:
        lines += compress(block.text.numbers(), block.text.sizes) if block.text else [block.digest]
    return lines


def logged_placement(record: CallRecord, prefix: Prefix) -> Placement:
    """A trace may leave out the markers. The usual ones are assumed, unless the usage shows none."""
    placement, usage, rules = prefix.placement(), record.usage, prefix.rules
    if not record.approximate or placement.marks or rules.style != "markers":
        return placement
    if usage and usage.cache_reported and not usage.read and not usage.write:
        return placement
    granted = [life for life in rules.lifetimes if usage and usage.write_by_ttl.get(life.name)]
    return usual_placement(prefix, (granted or rules.lifetimes)[0].seconds)


def usual_placement(prefix: Prefix, seconds: int) -> Placement:
    """A marker on the head, and one on the last message."""
    ends = {prefix.markable_before(end) for end in (prefix.segment_end(prefix.head - 1), prefix.end)}
    return Placement(tuple([(end, seconds) for end in sorted(ends) if end]))


def write_delay(record: CallRecord, rules: Rules) -> float:
    """Seconds until what a call writes can be read."""
    if record.time is None:
        return 0.0
    wait = record.duration if rules.readable_at == "end" else record.ttft
    if wait is not None:
        return wait
    return 0.0 if record.usage else _FIRST_TOKEN


def has_hidden_input(record: CallRecord) -> bool:
    """Server tools and extra passes add tokens that the request does not hold."""
    usage, outline = record.usage, record.sent
    if usage is None or outline is None:
        return False
    return bool(usage.passes) or (outline.server_tools and usage.input > _FRAMING + outline.size // 2)


def logged_options(record: CallRecord) -> frozenset[str] | None:
    """The switches with which warmfront planned a call, or None if it did not."""
    if record.kind != "warmfront":
        return None
    options = frozenset(listed(record.clues, "options"))
    return None if "observe_only" in options else options


def marked_by_warmfront_alone(record: CallRecord) -> bool:
    return (
        logged_options(record) is not None and record.outline is not None and not has_markers(record.outline)
    )


def has_markers(outline: Outline) -> bool:
    return outline.tail_marker is not None or any(map(attrgetter("marked"), outline.segments))
