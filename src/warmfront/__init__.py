"""Makes LLM prompt caching work, and proves it."""

from typing import TYPE_CHECKING

from warmfront.lazy import loader

if TYPE_CHECKING:
    from warmfront.bulk import order
    from warmfront.clients import prewarm, route, stats, tags, wrap
    from warmfront.clients.summarizers import summarizer
    from warmfront.engine import Engine, Plan, strip
    from warmfront.prompt import Conversation, Prompt, serialize
    from warmfront.rules import Rulebook, break_even, break_even_reuses

__all__ = [
    "Conversation",
    "Engine",
    "Plan",
    "Prompt",
    "Rulebook",
    "break_even",
    "break_even_reuses",
    "order",
    "prewarm",
    "route",
    "serialize",
    "stats",
    "strip",
    "summarizer",
    "tags",
    "wrap",
]

# Names load on first use, so that importing the package costs a program nothing.
_HOMES = {
    "Conversation": "prompt",
    "Engine": "engine",
    "Plan": "engine",
    "Prompt": "prompt",
    "Rulebook": "rules",
    "break_even": "rules",
    "break_even_reuses": "rules",
    "order": "bulk",
    "prewarm": "clients",
    "route": "clients",
    "serialize": "prompt",
    "stats": "clients",
    "strip": "engine",
    "summarizer": "clients.summarizers",
    "tags": "clients",
    "wrap": "clients",
}

if not TYPE_CHECKING:
    __getattr__ = loader(__name__, _HOMES, modules=("audit", "testing"))

    def __dir__() -> list[str]:
        return __all__
