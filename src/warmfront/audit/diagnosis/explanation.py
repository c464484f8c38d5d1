"""Gives a site its cause: from the text where the log has it, and otherwise from the shape of the change."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, product
from statistics import fmean
from typing import NamedTuple

from warmfront.accounts.record import Source
from warmfront.audit.diagnosis import texts
from warmfront.audit.diagnosis.call import Evidence, LossSite
from warmfront.audit.diagnosis.changes import Change
from warmfront.audit.diagnosis.clues import suspects_of
from warmfront.audit.diagnosis.lines import PARAMETERS, SHORT, Place
from warmfront.audit.diagnosis.quotes import (
    WHOLE_MESSAGE,
    Quote,
    as_json,
    change_place,
    differing_field,
    has_lines,
    place_name,
    quote,
    setting,
    tool_name,
)
from warmfront.audit.diagnosis.rewrites import rewritten_value
from warmfront.audit.report import Cause
from warmfront.wire import FORMATS, Json
from warmfront.wire.blocks import unmarked
from warmfront.wire.outline import TOOLS

_PASSAGES = 1_000  # bytes: with no other sign, this much new text in a system prompt is taken for passages
_PHRASE = 40  # characters: a shorter change is a field, and no passage
_MOSTLY, _NEARLY_ALL = 0.5, 0.9
_LISTED_TOOLS = 4


class Explanation(NamedTuple):
    """What is wrong at one site, with an example."""

    cause: Cause
    where: str
    evidence: Evidence
    was: str = ""
    now: str = ""
    detail: str = ""  # what kind of case of the cause it is
    alike: float = 0.0  # how much of a changed long line is the old line
    guessed: bool = False  # the text would be needed to be sure of the cause
    suspected: bool = False  # the cause only came together with the miss
    constant: bool = True  # it happens call after call

    @property
    def inside_a_line(self) -> bool:
        return self.alike > _MOSTLY


def explain_site(
    site: LossSite, samples: Sequence[Evidence], bodies: Mapping[Source, Json], ever_new: bool
) -> Explanation:
    """`ever_new` says that the route's calls stand alone, and an earlier head hardly ever comes back."""
    # Such text belongs to one call, and not to one user.
    unique = ever_new or not site.across
    found = [_explain(site, sample, bodies, unique) for sample in samples]
    found = [each for each in found if not each.guessed] or found
    cause = Counter(each.cause for each in found).most_common(1)[0][0]
    first = next(each for each in found if each.cause == cause)
    constant = site.across or any(sample.again for sample in samples)
    return first._replace(alike=fmean(each.alike for each in found), constant=constant)


def explain_field(name: str, evidence: Evidence, bodies: Mapping[Source, Json]) -> Explanation:
    """A field with no known bearing on the cache, which changes exactly when the cache misses."""
    found = Explanation("settings-changed", texts.visible(name), evidence, detail="suspect", suspected=True)
    old, new = bodies.get(evidence.earlier), bodies.get(evidence.later)
    return found if old is None or new is None else _quote_setting(found, name, old, new)


def _explain(site: LossSite, evidence: Evidence, bodies: Mapping[Source, Json], unique: bool) -> Explanation:
    change = evidence.change
    if site.cause == "model-changed" and site.detail != "reported":
        was, now = map(texts.visible, evidence.models)
        return Explanation(site.cause, "model", evidence, was, now)
    if change is None or site.cause == "separate-processes":
        return _without_change(site, evidence)
    old, new = bodies.get(evidence.earlier), bodies.get(evidence.later)
    is_moved = evidence.repaired and TOOLS < change.new.segment < evidence.head
    if old is not None and new is not None and not is_moved:
        with suppress(LookupError):  # the text is the caller's, and a stage may have added or removed blocks
            return _from_text(site, evidence, change, old, new, unique)
    return _from_shape(site, evidence, change, unique)


def _without_change(site: LossSite, evidence: Evidence) -> Explanation:
    where = f"after token {evidence.read:,}" if evidence.read else "the whole prompt"
    if evidence.place:
        segment, block, lines = evidence.place
        where = "up to the end of " + place_name(evidence, Place(segment, block, lines - 1), line=lines > 0)
    found = Explanation(site.cause, where, evidence, detail=site.detail)
    for suspect in suspects_of(evidence):
        if suspect.detail == site.detail:
            return found._replace(was=suspect.was, now=suspect.now, suspected=True)
    return found


def _from_shape(site: LossSite, evidence: Evidence, change: Change, unique: bool) -> Explanation:
    found = Explanation(change.cause, change_place(evidence, change), evidence, detail=change.detail)
    plain = change.cause in ("sliding-window", "serialization") or change.detail == "attribution"
    if plain or change.new.segment <= TOOLS:
        return found._replace(guessed=change.detail == "edited")
    cause = change.cause
    replaced = min(change.size, 2 * change.old_size) >= _PASSAGES and not change.alike
    if change.like_a_time and unique:
        cause = "timestamp"
    elif change.new.segment < evidence.head and replaced and unique:
        cause = "documents-in-system"
    elif site.trailing and not change.alike:
        cause = "misplaced-marker"
    elif site.across:
        cause = "personalization"
    return found._replace(cause=cause, alike=change.alike, guessed=True)


def _from_text(
    site: LossSite, evidence: Evidence, change: Change, old: Json, new: Json, unique: bool
) -> Explanation:
    found = Explanation(change.cause, change_place(evidence, change), evidence, detail=change.detail)
    if TOOLS in (change.old.segment, change.new.segment):
        return _explain_tools(found, change, old, new)
    if change.old == change.new == PARAMETERS:
        return _quote_setting(found, change.detail, old, new)
    whole_message = (
        change.cause == "sliding-window" or change.detail in WHOLE_MESSAGE or change.old_stop == PARAMETERS
    )
    by_line = not whole_message and change.detail != "moved" and change.old_size + change.size > 0
    format, lined = FORMATS[evidence.format], has_lines(evidence)
    before = quote(format, old, change.old, change.old_stop, by_line and not change.old_size, lined)
    after = quote(format, new, change.new, change.new_stop, by_line and not change.size, lined)
    was, now = _excerpts(before, after, whole_message, by_line)
    found = found._replace(was=was, now=now)
    if change.cause == "history-edited" and (rewrite := rewritten_value(format, change, old, new)):
        return found._replace(detail=rewrite.detail, was=rewrite.was, now=rewrite.now)
    if whole_message or change.detail == "attribution":
        return found
    cause, detail = _cause(site, change, change.new.segment < evidence.head, before, after, unique)
    found = found._replace(alike=texts.shared_share(before.text, after.text) if change.is_long_line else 0.0)
    if cause == "misplaced-marker" and found.inside_a_line:
        detail = "inside a line"
    return found._replace(cause=cause, detail=detail or change.detail)


def _excerpts(before: Quote, after: Quote, whole_message: bool, by_line: bool) -> tuple[str, str]:
    old, new = (side.before + side.text + side.after for side in (before, after))
    if whole_message or (before.text == after.text if by_line else old == new):
        return texts.excerpts(before.whole, after.whole)
    return (
        texts.excerpts(before.text + before.after, after.text + after.after)
        if by_line
        else texts.excerpts(old, new)
    )


def _cause(
    site: LossSite, change: Change, in_head: bool, old: Quote, new: Quote, unique: bool
) -> tuple[Cause, str]:
    """The cause of a change in a text, and its detail."""
    if how := texts.same_data(old.whole, new.whole) or texts.same_data(old.text, new.text):
        return "serialization", how
    if change.cause == "serialization":
        return "serialization", "order"
    if texts.only_times_differ(old.text, new.text):
        return "timestamp", "" if in_head or site.across else "in-history"
    was, now = texts.differing(old.text, new.text)
    lead, tail = texts.parting(old.text, new.text)
    context = (new.before + new.text[:lead])[-SHORT:]
    if in_head and _is_retrieved(was, now, context, len(new.whole), unique):
        return "documents-in-system", ""
    if site.trailing and tail < 2 * SHORT:
        return "misplaced-marker", ""
    if len(now) < SHORT and unique and (in_head or site.across) and texts.times_differ(old.text, new.text):
        return "timestamp", "and more"
    if not site.across:
        return change.cause, ""
    per_request = in_head and texts.looks_per_request(context.rpartition("\n")[2])
    return ("system-changed" if per_request else "personalization"), ""


def _is_retrieved(was: str, now: str, context: str, whole: int, unique: bool) -> bool:
    """Whether text that replaced other text in a system prompt of `whole` characters is a search result."""
    if min(len(was), len(now)) <= _PHRASE or texts.shared_share(was, now) >= _MOSTLY:
        return False
    if len(now) > SHORT // 2 and texts.looks_retrieved(context + now):
        return True
    # Size alone tells nothing of a user's profile, or of another prompt altogether.
    if texts.looks_personal(context + now[:SHORT]) or len(now) > _NEARLY_ALL * whole:
        return False
    return unique and min(len(now), 2 * len(was)) >= _PASSAGES


def _quote_setting(found: Explanation, name: str, old: Json, new: Json) -> Explanation:
    was, now = setting(old, name), setting(new, name)
    if was or now:
        was, now = texts.excerpts(was or "(not set)", now or "(not set)")
    return found._replace(was=was, now=now)


def _explain_tools(found: Explanation, change: Change, old: Json, new: Json) -> Explanation:
    format = FORMATS[found.evidence.format]
    before, after = format.parts(old, TOOLS), format.parts(new, TOOLS)
    if change.detail == "edited":
        return _explain_tool(found, *_edited_tool(before, after, change))
    was, now = [tool_name(tool) for tool in before], [tool_name(tool) for tool in after]
    if change.detail == "moved":
        start = min(change.old.block, change.new.block)
        return found._replace(where="tools", was=_listed(was[start:]), now=_listed(now[start:]))
    return found._replace(where="tools", was=_counted(was, now), now=_counted(now, was))


def _edited_tool(before: list[Json], after: list[Json], change: Change) -> tuple[Json, Json]:
    """Its two versions. A repair may have put the tools in another order than the logged text has."""
    for was, now in chain([(before[change.old.block], after[change.new.block])], product(before, after)):
        if tool_name(was) == tool_name(now) and as_json(unmarked(was)) != as_json(unmarked(now)):
            return unmarked(was), unmarked(now)
    raise LookupError("No tool differs in the logged text.")


def _explain_tool(found: Explanation, old: Json, new: Json) -> Explanation:
    path, old_value, new_value = differing_field(old, new)
    sides = [value if isinstance(value, str) else as_json(value) for value in (old_value, new_value)]
    if how := "key order" if old_value == new_value else texts.same_data(*sides):
        found = found._replace(cause="serialization", detail=how)
    elif texts.only_times_differ(*sides):
        found = found._replace(cause="timestamp")
    was, now = texts.excerpts(*sides)
    where = f"tool {tool_name(new)}" + (", " + ".".join(path) if path else "")
    return found._replace(where=where, was=was, now=now)


def _counted(names: list[str], others: list[str]) -> str:
    own = [name for name in names if name not in others]
    return f"{len(names)} tools" + (f", with {_listed(own)}" if own else "")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_LISTED_TOOLS]) + (", …" if len(names) > _LISTED_TOOLS else "")
