"""What a route's system prompts have taught so far. It lives in the state, so processes learn as one."""

from msgspec import Struct

from warmfront.rewrite.repair.layouts import (
    VALUES_NEEDED,
    WORTH_MOVING,
    Sample,
    derive,
    is_similar,
    label_of_change,
    shared_size,
)
from warmfront.rewrite.repair.records import HOUR, Records
from warmfront.rewrite.repair.request import Request
from warmfront.rewrite.repair.system import BLANK, Layout, SystemText

MAX_LINES = 5_000
LEARNING_WINDOW = 3 * HOUR
_MAX_SAMPLES, _COMPARED, _MAX_LAYOUTS = 10, 6, 8
_CLUES = 3
_RECHECK_ONE_IN = 8  # a slot that fits may still be too wide, as after new rules were added next to it


class Lesson(Struct, array_like=True):
    layouts: list[tuple[Layout, bytes]] = []  # with the digest of the text that each leaves; newest first
    seen: list[bytes] = []  # the samples' digests, so that a familiar prompt needs no samples loaded
    same_as: str = ""  # the route whose lesson serves this one


class Trace(Struct, array_like=True):
    """A conversation's system prompt at the last decision, to show later which lines changed."""

    turns: int = 0  # 0: unlike conversations share this record, so it shows nothing
    history: bytes = b""  # of all turns but the last
    system: bytes = b""
    layout: Layout = ()
    variable: list[int] = []


def learn(records: Records, route: str, request: Request, earlier: Trace | None) -> Layout:
    """The layout for a conversation that starts now. `earlier` is its trace, if its prefix broke."""
    key = records.key("lesson", route)
    lesson = records.get(key, Lesson, renew=True)
    if lesson is None and (other := _same_route(records, route, request.system)):
        records.put(key, lesson := Lesson(same_as=other))
    if lesson is not None and lesson.same_as:
        route = lesson.same_as
        key = records.key("lesson", route)
        lesson = records.get(key, Lesson, renew=True)
    lesson = lesson or Lesson()
    digest = request.system_digest
    if earlier is not None and earlier.system == digest:
        earlier = None
    familiar = earlier is None and digest in lesson.seen
    if (familiar and not lesson.layouts) or not 0 < len(request.system.lines) <= MAX_LINES:
        return ()
    text = request.system
    fitting = next((layout for layout, shared in lesson.layouts if _leaves(text, layout) == shared), ())
    if familiar or (fitting and earlier is None and digest[0] % _RECHECK_ONE_IN):
        return fitting

    samples_key = records.key("samples", route)
    samples = records.get(samples_key, list[Sample]) or []
    changed = _changed(text, earlier, samples) if earlier else {}
    for sample in samples:
        if sample.digest == digest:
            changed |= sample.changed
    own = Sample(digest, records.now, text.prints, changed)
    samples = [*[sample for sample in samples if sample.digest != digest], own][-_MAX_SAMPLES:]
    records.put(samples_key, samples)
    lesson.seen = [sample.digest for sample in samples]

    similar = [sample for sample in samples if is_similar(text, sample)][-_COMPARED:]
    if len(similar) >= VALUES_NEEDED:
        known = [fitting] if fitting else [layout for layout, _ in lesson.layouts]
        layout = derive(text, similar, records.now - LEARNING_WINDOW, known)
        shared = _leaves(text, layout) if layout else None
        if shared and (not fitting or changed or _gain(text, layout, fitting) > WORTH_MOVING):
            others = [entry for entry in lesson.layouts if entry[1] != shared]
            lesson.layouts, fitting = [(layout, shared), *others][:_MAX_LAYOUTS], layout
    records.put(key, lesson)
    return fitting


def trace(request: Request, layout: Layout) -> Trace:
    arranged = request.system.arrange(layout) if layout else None
    variable = [request.system.prints[index] for index in arranged.variable] if arranged else []
    turns = request.newest
    return Trace(turns, request.history(turns - 1), request.system_digest, layout, variable)


def _same_route(records: Records, route: str, text: SystemText) -> str:
    """An inferred name comes from the first prompt that a process saw, so one route can have several."""
    clues = [records.key("clue", found) for found in sorted(set(text.prints) - {BLANK})[:_CLUES]]
    for other in dict.fromkeys([records.get(clue, str) for clue in clues]):
        samples = records.get(records.key("samples", other), list[Sample]) if other else None
        if other and other != route and samples and shared_size(text, samples[-1]) > text.size / 2:
            return other
    for clue in clues:
        records.put(clue, route)
    return ""


def _leaves(text: SystemText, layout: Layout) -> bytes | None:
    arranged = text.arrange(layout)
    return arranged.shared_digest if arranged else None


def _gain(text: SystemText, new: Layout, old: Layout) -> int:
    after, before = text.arrange(new), text.arrange(old)
    return after.shared_size - before.shared_size if after and before else 0


def _changed(text: SystemText, earlier: Trace, samples: list[Sample]) -> dict[int, int]:
    sample = next((sample for sample in samples if sample.digest == earlier.system), None)
    arranged = text.arrange(earlier.layout)
    if sample is not None:
        before, suspects = set(sample.prints), list(range(len(text.lines)))
    else:
        before, suspects = set(earlier.variable), arranged.variable if arranged else []
    before.add(BLANK)
    return {text.prints[i]: label_of_change(text.lines[i]) for i in suspects if text.prints[i] not in before}
