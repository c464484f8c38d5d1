"""Gives a site its cause: from the text where the log has it, and otherwise from the shape of the change."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from warmfront.accounts.record import Source
from warmfront.audit.diagnosis import texts
from warmfront.audit.diagnosis.call import Evidence, Site
from warmfront.audit.diagnosis.changes import Change
from warmfront.audit.diagnosis.lines import SHORT, Place
from warmfront.audit.diagnosis.quotes import (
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
from warmfront.audit.report import Cause
from warmfront.wire import FORMATS, Format, Json
from warmfront.wire.blocks import unmarked
from warmfront.wire.outline import TOOLS

_PASSAGES = 1_000  # bytes: with no other sign, this much new text in a system prompt is taken for passages
_LISTED_TOOLS = 4


class Named(NamedTuple):
    cause: Cause
    where: str
    evidence: Evidence
    was: str = ""
    now: str = ""
    detail: str = ""  # what kind of case of the cause it is
    alike: float = 0.0  # how much of a changed long line is the old line
    guessed: bool = False  # the text would be needed to be sure of the cause
    constant: bool = True  # it happens call after call


def name_site(
    site: Site, samples: Sequence[Evidence], bodies: Mapping[Source, Json], ever_new: bool
) -> Named:
    """`ever_new` says that the route's calls stand alone, and an earlier head hardly ever comes back."""
    names = [_name(site, sample, bodies, ever_new) for sample in samples]
    names = [name for name in names if not name.guessed] or names
    cause = Counter(name.cause for name in names).most_common(1)[0][0]
    first = next(name for name in names if name.cause == cause)
    constant = site.across or any(sample.again for sample in samples)
    return first._replace(alike=fmean(name.alike for name in names), constant=constant)


def unify(named: dict[Site, Named]) -> None:
    """Give one cause to the sites that are one fault. `named` is in order of cost, the dearest first."""
    in_system = {site: name for site, name in reversed(named.items()) if site.cause == "system-changed"}
    within = {(site.route, site.spot): name for site, name in in_system.items() if not site.across}
    dearest = {site.route: name for site, name in in_system.items() if _is_passage(name)}
    for site, name in in_system.items():
        twin = None
        # A line that changes within conversations differs between them too, for the same reason.
        if name.cause in ("personalization", "misplaced-marker"):
            twin = within.get((site.route, site.spot))
        # Where a search finds a passage again, the others seem to be added, removed or moved around it.
        leader = dearest.get(site.route)
        if leader and leader.cause == "documents-in-system" and _is_passage(name):
            twin = leader
        if twin:
            named[site] = name._replace(cause=twin.cause, detail=twin.detail)


def _is_passage(name: Named) -> bool:
    change = name.evidence.change
    return change is not None and max(change.size, change.old_size) > SHORT and name.alike <= 0.5


def _name(site: Site, evidence: Evidence, bodies: Mapping[Source, Json], ever_new: bool) -> Named:
    change = evidence.change
    if site.cause == "model-changed":
        was, now = map(texts.visible, evidence.models)
        return Named(site.cause, "model", evidence, was, now)
    if change is None:
        return Named(site.cause, _intact_place(evidence), evidence, detail=site.detail)
    old, new = bodies.get(evidence.earlier), bodies.get(evidence.later)
    if old is not None and new is not None:
        try:
            return _from_text(site, evidence, change, old, new, ever_new)
        except LookupError:
            pass  # the text is the caller's, and the fingerprints are of a request that was repaired
    return _from_shape(site, evidence, change, ever_new)


def _intact_place(evidence: Evidence) -> str:
    if evidence.place is None:
        return f"after token {evidence.read:,}" if evidence.read else "the whole prompt"
    segment, block, lines = evidence.place
    return "up to the end of " + place_name(evidence, Place(segment, block, lines - 1), line=lines > 0)


def _from_shape(site: Site, evidence: Evidence, change: Change, ever_new: bool) -> Named:
    cause, where = change.cause, change_place(evidence, change)
    if (
        change.new.segment <= TOOLS
        or cause in ("sliding-window", "serialization")
        or change.detail == "attribution"
    ):
        return Named(cause, where, evidence, detail=change.detail, guessed=change.detail == "edited")
    in_head = change.new.segment < evidence.head
    replaced = min(change.size, 2 * change.old_size) >= _PASSAGES and not change.alike
    if change.digits and (ever_new or not site.across):
        cause = "timestamp"
    elif in_head and replaced and (ever_new or not site.across):
        cause = "documents-in-system"
    elif site.trailing and not change.alike:
        cause = "misplaced-marker"
    elif site.across:
        cause = "personalization"
    return Named(cause, where, evidence, detail=change.detail, alike=change.alike, guessed=True)


def _from_text(site: Site, evidence: Evidence, change: Change, old: Json, new: Json, ever_new: bool) -> Named:
    format = FORMATS[evidence.format]
    named = Named(change.cause, change_place(evidence, change), evidence, detail=change.detail)
    if TOOLS in (change.old.segment, change.new.segment):
        return _tools(named, change, format, old, new)
    if change.old.segment < 0 and change.new.segment < 0:
        was, now = (setting(body, change.detail) for body in (old, new))
        if was or now:
            was, now = texts.excerpts(was or "(not set)", now or "(not set)")
        return named._replace(was=was, now=now)
    whole_message = change.cause == "sliding-window" or change.detail in ("added", "removed", "fields")
    lined = not whole_message and change.detail != "moved" and change.old_size + change.size > 0
    before = quote(
        format, old, change.old, change.old_stop, lined and not change.old_size, has_lines(evidence)
    )
    after = quote(format, new, change.new, change.new_stop, lined and not change.size, has_lines(evidence))
    sides = [(side.before + side.text + side.after) for side in (before, after)]
    if whole_message or sides[0] == sides[1]:
        sides = [before.whole, after.whole]
    was, now = texts.excerpts(*sides) if whole_message or not lined else _excerpts(before, after)
    named = named._replace(was=was, now=now)
    if whole_message or change.detail == "attribution":
        return named
    cause, detail = _cause(site, change, change.new.segment < evidence.head, before, after, ever_new)
    alike = texts.shared_share(before.text, after.text) if change.is_long_line else 0.0
    if cause == "misplaced-marker" and alike > 0.5:
        detail = "inside a line"
    return named._replace(cause=cause, detail=detail or change.detail, alike=alike)


def _excerpts(before: Quote, after: Quote) -> tuple[str, str]:
    if before.text == after.text:
        return texts.excerpts(before.whole, after.whole)
    return texts.excerpts(before.text + before.after, after.text + after.after)


def _cause(
    site: Site, change: Change, in_head: bool, old: Quote, new: Quote, ever_new: bool
) -> tuple[Cause, str]:
    if how := texts.same_data(old.whole, new.whole) or texts.same_data(old.text, new.text):
        return "serialization", how
    if change.cause == "serialization":
        return "serialization", "order"
    if texts.only_times_differ(old.text, new.text):
        return "timestamp", ""
    was, now = texts.differing(old.text, new.text)
    lead, _ = texts.parting(old.text, new.text)
    context = (new.before + new.text[:lead])[-SHORT:]
    unique = ever_new or not site.across
    trailing = site.trailing and len(new.text) - lead - len(now) < 2 * SHORT
    if in_head and texts.shared_share(was, now) < 0.5 and min(len(was), len(now)) > 40:
        cued = texts.looks_retrieved(context + now) and len(now) > SHORT // 2
        # Size alone tells nothing of a user's profile, or of another prompt altogether.
        other = texts.looks_personal(context + now[:SHORT]) or len(now) > 0.9 * len(new.whole)
        if cued or (min(len(now), 2 * len(was)) >= _PASSAGES and unique and not other):
            return "documents-in-system", ""
    if trailing:
        return "misplaced-marker", ""
    if len(now) < SHORT and unique and texts.times_differ(old.text, new.text) and (in_head or site.across):
        return "timestamp", "and more"
    if not site.across:
        return change.cause, ""
    per_request = in_head and texts.looks_per_request(context.rpartition("\n")[2])
    return ("system-changed" if per_request else "personalization"), ""


def _tools(named: Named, change: Change, format: Format, old: Json, new: Json) -> Named:
    before, after = format.parts(old, TOOLS), format.parts(new, TOOLS)
    if change.detail == "edited":
        tool = unmarked(after[change.new.block])
        path, was, now = differing_field(unmarked(before[change.old.block]), tool)
        sides = [value if isinstance(value, str) else as_json(value) for value in (was, now)]
        how = "key order" if was == now else texts.same_data(*sides)
        cause: Cause = (
            "serialization" if how else "timestamp" if texts.only_times_differ(*sides) else named.cause
        )
        where = f"tool {tool_name(tool)}" + (", " + ".".join(path) if path else "")
        shown = texts.excerpts(*sides)
        return named._replace(cause=cause, where=where, was=shown[0], now=shown[1], detail=how or "edited")
    was, now = [tool_name(tool) for tool in before], [tool_name(tool) for tool in after]
    if change.detail == "moved":
        start = min(change.old.block, change.new.block)
        return named._replace(where="tools", was=_listed(was[start:]), now=_listed(now[start:]))
    removed, added = [name for name in was if name not in now], [name for name in now if name not in was]
    return named._replace(
        where="tools",
        was=f"{len(was)} tools" + (f", with {_listed(removed)}" if removed else ""),
        now=f"{len(now)} tools" + (f", with {_listed(added)}" if added else ""),
    )


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_LISTED_TOOLS]) + (", …" if len(names) > _LISTED_TOOLS else "")
