"""Where two requests part, why, and what that costs."""

from msgspec import Struct

from warmfront.accounts.record import Source
from warmfront.audit.diagnosis.advice import advise
from warmfront.audit.diagnosis.blame import site_of
from warmfront.audit.diagnosis.call import Evidence
from warmfront.audit.diagnosis.changes import MAX_CHANGES, Change, difference
from warmfront.audit.diagnosis.lines import Place
from warmfront.audit.diagnosis.naming import name_site
from warmfront.audit.diagnosis.quotes import place_name
from warmfront.audit.report import Cause
from warmfront.cache import Prefix, PrefixIndex
from warmfront.rules import Rulebook
from warmfront.wire import Json, SegmentMemo, UnreadableRequest, detect_format, guess_format
from warmfront.wire.outline import BYTES_PER_TOKEN, Outline

_EARLIER, _LATER = Source("earlier", 1), Source("later", 1)


class Break(Struct, frozen=True):
    """A difference that stands ahead of content which both requests hold."""

    cause: Cause
    where: str
    was: str
    now: str
    summary: str
    fix: str


class Comparison(Struct, kw_only=True):
    """Token counts are estimated from the text's size. Markers and timing play no part."""

    breaks: list[Break]  # in prompt order; empty if the later request keeps all that it could of the prefix
    extends: bool  # the later request holds the whole of the earlier one, unchanged
    parts_at: str  # where the shared prefix ends; empty if one request holds all of the other
    tokens: int  # of the later request
    shared_tokens: int
    lost_tokens: int  # in both requests, and yet behind a break
    lost_usd: float | None  # for writing those again instead of reading them; None if the price is unknown


def compare(earlier: Json, later: Json, url: str = "", rules: Rulebook | None = None) -> Comparison:
    """Compare two request bodies. Without `url` their API is told by their shape.

    Raises `UnreadableRequest` for a body that is no request, or that leaves its prompt on the server.
    """
    format = detect_format(url) or guess_format(later) or guess_format(earlier)
    if format is None:
        raise UnreadableRequest("not a request of an API that warmfront knows")
    rulebook, memo = rules or Rulebook.from_environment(), SegmentMemo()

    def outline(name: str, body: Json) -> Outline:
        try:
            return format.outline(body, memo, url)
        except UnreadableRequest:
            raise UnreadableRequest(f"the {name} one is not a request of the {format.name} API") from None

    old, new = outline("earlier", earlier), outline("later", later)
    if old.partial or new.partial:
        raise UnreadableRequest("part of the prompt is held by the server, so there is no prefix to compare")
    before, after = (Prefix(each, rulebook.resolve(url, format.name, each.model)) for each in (old, new))
    index = PrefixIndex[None]()
    index.visit(before, 0, None)
    position = max([match.end for match in index.find(after)], default=0)
    shared = after.size_at(position) if position else 0
    follows = _follows(old, new)
    found = difference(old, new, after.rules, before.rules.model == after.rules.model, follows)

    def evidence(segment: int, change: Change | None = None) -> Evidence:
        role = after.segments[segment].role if 0 <= segment < len(after.segments) else ""
        return Evidence(
            _EARLIER,
            _LATER,
            format.name,
            after.rules,
            change,
            None,
            new.head,
            role,
            models=(old.model, new.model),
        )

    breaks: dict[tuple[Cause, str], Break] = {}
    reusable = found.reusable
    for change in found.changes[:MAX_CHANGES]:
        site = site_of("", change, found, follows)
        named = name_site(
            site, [evidence(change.new.segment, change)], {_EARLIER: earlier, _LATER: later}, True
        )
        reusable += round(change.size * named.alike) if change.is_long_line else 0
        # What ends a request is bound to differ, and so is all of a line that only looked like a template.
        if named.cause != "misplaced-marker" and not (
            site.trailing and change.new.segment >= new.head and named.alike < 0.5
        ):
            advice = advise(named)
            key = named.cause, named.where if named.cause != "serialization" else named.detail
            breaks.setdefault(
                key, Break(named.cause, named.where, named.was, named.now, advice.summary, advice.fix)
            )
    lost = max(0, reusable - shared) // BYTES_PER_TOKEN if breaks else 0
    prices = rulebook.prices(after.rules, after.size // BYTES_PER_TOKEN)
    parts_at = next(iter(breaks.values())).where if breaks else ""
    if not breaks and position < before.end:
        segment, block, lines = after.locate(min(position + 1, after.end))
        in_text = block >= 0 and bool(after.segments[segment].blocks[block].lines)
        line = (lines or len(after.segments[segment].blocks[block].line_ends) + 1) - 1 if in_text else 0
        parts_at = (
            place_name(evidence(segment), Place(segment, block, line), in_text)
            if position < after.end
            else ""
        )
    return Comparison(
        breaks=list(breaks.values()),
        extends=position == before.end,
        parts_at=parts_at,
        tokens=after.size // BYTES_PER_TOKEN,
        shared_tokens=shared // BYTES_PER_TOKEN,
        lost_tokens=lost,
        lost_usd=lost * (prices.write() - prices.read) if prices and prices.read_known else None,
    )


def _follows(old: Outline, new: Outline) -> bool:
    """Two requests that differ in their last message, and in no other, are two questions."""
    before, after = ([message.atoms for message in each.segments[each.head :]] for each in (old, new))
    return before[:-1] != after[:-1] or before == after
