"""What a route's system prompts have taught so far. It lives in the state, so processes learn as one."""

from msgspec import Struct

from warmfront.cache.templates import is_same_template
from warmfront.rewrite.records import HOUR, Records
from warmfront.rewrite.repair.comparing import VALUES_NEEDED, SeenPrompt, find_gaps, label_of_change
from warmfront.rewrite.repair.layouts import WORTH_MOVING, layout_of
from warmfront.rewrite.repair.system import BLANK, Layout, SystemText

LEARNING_WINDOW = 3 * HOUR  # edits to a prompt that lie further apart are no variable
_MAX_LINES = 5_000
_PROMPTS_KEPT, _PROMPTS_COMPARED, _LAYOUTS_KEPT = 10, 6, 8
_CLUES = 3
_RECHECK_ONE_IN = 16


class KnownLayout(Struct, frozen=True, array_like=True):
    layout: Layout
    leaves: bytes  # the digest of the lines outside its slots


class Lesson(Struct, array_like=True):
    layouts: list[KnownLayout] = []  # newest first
    seen: list[
        bytes
    ] = []  # the digests of the prompts that are kept, so that a familiar one needs none loaded
    same_as: str = ""  # the route whose lesson serves this one


class EarlierPrompt(Struct, frozen=True, array_like=True):
    """The system prompt that a conversation had before, by which to see which lines have changed."""

    digest: bytes
    layout: Layout
    variable: list[int]  # the fingerprints of the lines in its slots


def lesson_key(records: Records, route: str) -> bytes:
    return records.key("lesson", route)


def learn_layout(records: Records, route: str, text: SystemText, earlier: EarlierPrompt | None) -> Layout:
    """The layout for this prompt. `earlier` is given if the prompt has changed in mid-conversation."""
    if not 0 < len(text.lines) <= _MAX_LINES:
        return ()
    route, lesson = _lesson(records, route, text)
    fitting = next(
        (known.layout for known in lesson.layouts if _leaves(text, known.layout) == known.leaves), ()
    )
    if earlier and _explains_change(text, fitting, earlier):
        earlier = None
    settled = text.digest in lesson.seen or (fitting and not _is_due_for_recheck(text, fitting))
    if settled and earlier is None:
        return fitting

    seen = _add_prompt(records, route, text, earlier)
    lesson.seen = [prompt.digest for prompt in seen]
    alike = [prompt for prompt in seen if _is_alike(text, prompt, WORTH_MOVING)][-_PROMPTS_COMPARED:]
    if len(alike) >= VALUES_NEEDED:
        fitting = _revise(lesson, text, alike, fitting, records.now - LEARNING_WINDOW)
    records.put(lesson_key(records, route), lesson)
    return fitting


def _is_due_for_recheck(text: SystemText, layout: Layout) -> bool:
    """A slot that fits may still be too wide, as after new rules were added next to it."""
    return text.digest[0] % _RECHECK_ONE_IN == 0 and text.size - shared_size(text, layout) > WORTH_MOVING


def _explains_change(text: SystemText, layout: Layout, earlier: EarlierPrompt) -> bool:
    """Whether only lines that are known to be per-call have changed, so that there is nothing to learn."""
    arranged = text.arrange(layout) if layout == earlier.layout else None
    if arranged is None or not arranged.per_call:
        return False
    return all(text.prints[line] in earlier.variable for line in arranged.per_user + arranged.tail)


def _revise(
    lesson: Lesson, text: SystemText, alike: list[SeenPrompt], fitting: Layout, since: float
) -> Layout:
    """Work the layout out anew, and add it to the lesson unless the one that fits is as good."""
    known = [fitting] if fitting else [each.layout for each in lesson.layouts]
    layout = layout_of(text, find_gaps(text, alike, since, known))
    leaves = _leaves(text, layout) if layout else None
    if leaves is None:
        return fitting
    if (
        fitting
        and not alike[-1].changed
        and shared_size(text, layout) <= shared_size(text, fitting) + WORTH_MOVING
    ):
        return fitting
    others = [each for each in lesson.layouts if each.leaves != leaves]
    lesson.layouts = [KnownLayout(layout, leaves), *others][:_LAYOUTS_KEPT]
    return layout


def shared_size(text: SystemText, layout: Layout) -> int:
    arranged = text.arrange(layout)
    return text.size_of(arranged.shared) if arranged else 0


def _leaves(text: SystemText, layout: Layout) -> bytes | None:
    arranged = text.arrange(layout)
    return text.digest_of(arranged.shared) if arranged else None


def _lesson(records: Records, route: str, text: SystemText) -> tuple[str, Lesson]:
    """The route's lesson, and the name under which it is kept."""
    lesson = records.get(lesson_key(records, route), Lesson, renew=True)
    if lesson is None and (other := _earlier_name(records, route, text)):
        lesson = Lesson(same_as=other)
        records.put(lesson_key(records, route), lesson)
    if lesson is not None and lesson.same_as:
        route = lesson.same_as
        lesson = records.get(lesson_key(records, route), Lesson, renew=True)
    return route, lesson or Lesson()


def _earlier_name(records: Records, route: str, text: SystemText) -> str:
    """A route's name can follow from a line that varies, so one template may go by several."""
    clues = [records.key("clue", found) for found in sorted(set(text.prints) - {BLANK})[:_CLUES]]
    records.fetch(clues)
    for other in dict.fromkeys([records.get(clue, str) for clue in clues]):
        if other and other != route and any(_is_alike(text, seen) for seen in _prompts(records, other)[-1:]):
            return other
    for clue in clues:
        records.put(clue, route)
    return ""


def _is_alike(text: SystemText, prompt: SeenPrompt, enough: float = float("inf")) -> bool:
    theirs = set(prompt.prints) - {BLANK}
    shared = text.size_of([line for line, found in enumerate(text.prints) if found in theirs])
    return is_same_template(shared, text.size, prompt.size, enough)


def _prompts(records: Records, route: str) -> list[SeenPrompt]:
    return records.get(records.key("prompts", route), list[SeenPrompt]) or []


def _add_prompt(
    records: Records, route: str, text: SystemText, earlier: EarlierPrompt | None
) -> list[SeenPrompt]:
    """The route's last few prompts, which now end with this one."""
    seen = {prompt.digest: prompt for prompt in _prompts(records, route)}
    changed = _changed_lines(text, earlier, seen.get(earlier.digest)) if earlier else {}
    if same := seen.pop(text.digest, None):
        changed |= same.changed
    latest = [*seen.values(), SeenPrompt(text.digest, records.now, text.size, text.prints, changed)]
    records.put(records.key("prompts", route), latest[-_PROMPTS_KEPT:])
    return latest[-_PROMPTS_KEPT:]


def _changed_lines(text: SystemText, earlier: EarlierPrompt, whole: SeenPrompt | None) -> dict[int, bytes]:
    """Without the `whole` earlier prompt, only the lines in its slots can be compared."""
    if whole is not None:
        before, suspects = set(whole.prints), list(range(len(text.prints)))
    else:
        arranged = text.arrange(earlier.layout)
        before, suspects = set(earlier.variable), arranged.variable if arranged else []
    changed = [line for line in text.without_blanks(suspects) if text.prints[line] not in before]
    return {text.prints[line]: label_of_change(text, line) for line in changed}
