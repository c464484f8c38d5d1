"""A system prompt in layers, ordered by how often they change."""

from collections.abc import Callable, Iterable
from difflib import SequenceMatcher

from warmfront.prompt.serializer import as_json
from warmfront.prompt.tools import in_order
from warmfront.wire import Json

Section = str | Callable[[], str | None] | None
LAYERS = ("stable", "context", "volatile")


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
        tools: Iterable[object] = (),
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
    old, new = (
        [line for text in layers for line in text.splitlines() if line.strip()] for layers in (before, after)
    )
    changes = []
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new, False).get_opcodes():
        if kind in ("replace", "delete"):
            changes += ["No longer true:", *old[old_start:old_end]]
        if kind in ("replace", "insert"):
            changes += ["Now true:", *new[new_start:new_end]]
    return "\n".join(["The system prompt has been updated.", *changes]) if changes else ""


def _sections(given: Section | Iterable[Section], layer: str) -> list[Section]:
    if isinstance(given, set | frozenset | dict):
        raise TypeError(f"{layer} must be a list of sections in order, not a {type(given).__name__}")
    sections = [given] if given is None or isinstance(given, str) or callable(given) else list(given)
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
