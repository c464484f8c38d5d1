"""Where two requests part, why, and what that costs."""

from msgspec import Struct
from msgspec.structs import replace

from warmfront.accounts.record import Source
from warmfront.audit.diagnosis.advice import advise
from warmfront.audit.diagnosis.analysis import site_of
from warmfront.audit.diagnosis.call import Evidence
from warmfront.audit.diagnosis.changes import MAX_CHANGES
from warmfront.audit.diagnosis.differences import difference
from warmfront.audit.diagnosis.explanation import Explanation, explain_field, explain_site
from warmfront.audit.diagnosis.lines import Place
from warmfront.audit.diagnosis.quotes import place_name
from warmfront.audit.report import Cause
from warmfront.cache import Prefix
from warmfront.cache.index import shared_atoms
from warmfront.rules import Rulebook
from warmfront.wire import Format, Json, SegmentMemo, UnreadableRequest, detect_format, guess_format
from warmfront.wire.fields import UNDERSTOOD_FIELDS, server_settings, server_text
from warmfront.wire.outline import BYTES_PER_TOKEN, Outline

_EARLIER, _LATER = Source("earlier", 1), Source("later", 1)
_SUSPECT = "A field of unknown effect differs. If the server puts it in the prompt, all is missed."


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
    other_fields: list[str] = []  # where nothing breaks: the fields of the request that differ all the same


def compare(earlier: Json, later: Json, url: str = "", rules: Rulebook | None = None) -> Comparison:
    """Compare two request bodies. Without `url` their API is told by their shape.

    Raises `UnreadableRequest` for a body that is no request, or that leaves its prompt on the server.
    """
    format = detect_format(url) or guess_format(later) or guess_format(earlier)
    if format is None:
        raise UnreadableRequest("not a request of an API that warmfront knows")
    rulebook = rules or Rulebook.from_environment()
    before, after = (
        _prefix("earlier", earlier, format, url, rulebook),
        _prefix("later", later, format, url, rulebook),
    )
    position = shared_atoms(after.atoms, 0, before.atoms)
    bodies = {_EARLIER: earlier | server_text(earlier), _LATER: later | server_text(later)}
    breaks, reusable = _breaks(before, after, bodies)
    changed = sorted({name for name, _ in before.outline.fields.items() ^ after.outline.fields.items()})
    if suspects := _suspect_fields(changed, _evidence(before, after, -1), bodies):
        breaks, position = suspects + breaks, 0
    shared = after.size_at(position) if position else 0
    lost = max(0, reusable - shared) // BYTES_PER_TOKEN if breaks else 0
    prices = rulebook.prices(after.rules, after.size // BYTES_PER_TOKEN)
    return Comparison(
        breaks=breaks,
        extends=position == before.end,
        parts_at=breaks[0].where if breaks else _parting_place(before, after, position),
        tokens=after.size // BYTES_PER_TOKEN,
        shared_tokens=shared // BYTES_PER_TOKEN,
        lost_tokens=lost,
        lost_usd=lost * (prices.write() - prices.read) if prices and prices.read_known else None,
        other_fields=[] if breaks else changed,
    )


def _prefix(which: str, body: Json, format: Format, url: str, rulebook: Rulebook) -> Prefix:
    try:
        outline = format.outline(body, SegmentMemo(), url)
    except UnreadableRequest:
        raise UnreadableRequest(f"the {which} one is not a request of the {format.name} API") from None
    if outline.partial:
        raise UnreadableRequest("part of the prompt is held by the server, so there is no prefix to compare")
    outline = replace(outline, settings=outline.settings + server_settings(body))
    return Prefix(outline, rulebook.resolve(url, format.name, outline.model))


def _breaks(before: Prefix, after: Prefix, bodies: dict[Source, Json]) -> tuple[list[Break], int]:
    """The breaks, and the size of what could have been read without them."""
    follows = _follows(before.outline, after.outline)
    found = difference(
        before.outline, after.outline, after.rules, before.rules.model == after.rules.model, follows
    )
    breaks: dict[tuple[Cause, str], Break] = {}
    reusable = found.reusable
    for change in found.changes[:MAX_CHANGES]:
        site, evidence = site_of("", change, found, follows), _evidence(before, after, change.new.segment)
        each = explain_site(site, [replace(evidence, change=change)], bodies, ever_new=True)
        reusable += round(change.size * each.alike) if change.is_long_line else 0
        # What ends a request is bound to differ, and so is all of a line that only looked like a template.
        is_question = site.trailing and change.new.segment >= after.head and not each.inside_a_line
        if each.cause != "misplaced-marker" and not is_question:
            breaks.setdefault(
                (each.cause, each.detail if each.cause == "serialization" else each.where), _break(each)
            )
    return list(breaks.values()), reusable


def _suspect_fields(changed: list[str], evidence: Evidence, bodies: dict[Source, Json]) -> list[Break]:
    """A server may render a field of unknown effect at the very start of the prompt."""
    explanations = [
        explain_field(name, evidence, bodies) for name in changed if name not in UNDERSTOOD_FIELDS
    ]
    return [replace(_break(each), summary=_SUSPECT) for each in explanations]


def _break(explanation: Explanation) -> Break:
    advice = advise(explanation)
    return Break(
        explanation.cause, explanation.where, explanation.was, explanation.now, advice.summary, advice.fix
    )


def _evidence(before: Prefix, after: Prefix, segment: int) -> Evidence:
    role = after.segments[segment].role if 0 <= segment < len(after.segments) else ""
    models = before.outline.model, after.outline.model
    return Evidence(
        _EARLIER, _LATER, after.outline.format, after.rules, head=after.head, role=role, models=models
    )


def _parting_place(before: Prefix, after: Prefix, position: int) -> str:
    if position in (before.end, after.end):
        return ""
    segment, block, lines = after.locate(position + 1)
    line_ends = after.segments[segment].blocks[block].line_ends if block >= 0 else ()
    place = Place(segment, block, lines - 1 if lines else len(line_ends))
    return place_name(_evidence(before, after, segment), place, line=bool(line_ends))


def _follows(old: Outline, new: Outline) -> bool:
    """Two requests that differ in their last message, and in no other, are two questions."""
    before, after = ([message.atoms for message in each.segments[each.head :]] for each in (old, new))
    return before[:-1] != after[:-1] or before == after
