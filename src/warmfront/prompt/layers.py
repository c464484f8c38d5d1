"""A system prompt in layers, ordered by how often they change."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher

from warmfront.prompt.serializer import as_json
from warmfront.prompt.tools import in_order
from warmfront.wire import Json

Section = str | Callable[[], str | None] | None
LAYERS = ("stable", "context", "volatile")
_MOST_COMPARED = 2_000  # lines; comparing takes quadratic time, so a longer change is stated whole


class Prompt:
    """The front of every request. One `Prompt` can serve any number of conversations.

    stable:   the same for everyone, such as identity, rules and tool guidance.
    context:  the same for a workspace or a tenant, such as project files.
    volatile: differs by user or by day, such as a profile, a memory snapshot or the date.
    tools:    definitions in the spelling of any API.

    A section is text, or a function without arguments that returns text. Empty ones are left out.
    """

    def __init__(
        self,
        stable: Section | Iterable[Section] = (),
        context: Section | Iterable[Section] = (),
        volatile: Section | Iterable[Section] = (),
        tools: Iterable[object] | None = (),
    ) -> None:
        self.stable = _sections(stable, "stable")
        self.context = _sections(context, "context")
        self.volatile = _sections(volatile, "volatile")
        self.tools: list[Json] = in_order(tools)

    def render(self) -> list[str]:
        """The text of each layer as it is now."""
        return [_render(getattr(self, layer), layer) for layer in LAYERS]


def describe_change(before: list[str], after: list[str]) -> str:
    """What to tell a model that has read `before`, now that `after` is true. Empty if nothing changed."""
    changes = [
        line for old, new in zip(before, after, strict=True) for line in _changes(_lines(old), _lines(new))
    ]
    return "\n".join(["The system prompt has been updated.", *changes]) if changes else ""


def _lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip()]


def _changes(old: list[str], new: list[str]) -> Iterator[str]:
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    gone, come = old[start : len(old) - end], new[start : len(new) - end]
    edits: Sequence[tuple[str, int, int, int, int]] = [("replace", 0, len(gone), 0, len(come))]
    if len(gone) + len(come) <= _MOST_COMPARED:
        edits = SequenceMatcher(None, gone, come).get_opcodes()
    counts = Counter(old)
    for kind, old_start, old_end, new_start, new_end in edits:
        if kind == "equal":
            continue
        removed, added = gone[old_start:old_end], come[new_start:new_end]
        # A line such as "status: open" means little without the one above it.
        if start + old_start and (any(counts[line] > 1 for line in removed) or any(map(counts.get, added))):
            yield f"Below the line: {old[start + old_start - 1]}"
        yield from ("No longer true:", *removed) if removed else ()
        yield from ("Now true:", *added) if added else ()


def _shared(old: list[str], new: list[str]) -> int:
    return next(
        (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))
    )


def _sections(given: Section | Iterable[Section], layer: str) -> list[Section]:
    if isinstance(given, set | frozenset | dict):
        raise TypeError(f"{layer} must be a list of sections in order, not a {type(given).__name__}")
    sections = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    for section in sections:
        if not (section is None or isinstance(section, str) or callable(section)):
            raise TypeError(
                f"a section of {layer} must be text or a function, not {type(section).__name__}; "
                "warmfront.serialize(data) turns data into text"
            )
    return sections


def _render(sections: list[Section], layer: str) -> str:
    texts = [section() if callable(section) else section for section in sections]
    for text in texts:
        if text is not None and not isinstance(text, str):
            raise TypeError(f"a function in {layer} returned {type(text).__name__}, not text")
    return "\n\n".join(as_json(text) for text in texts if text and text.strip())
