"""Makes LLM prompt caching work, and proves it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from warmfront.clients import wrap
    from warmfront.engine import Engine, Plan, strip
    from warmfront.prompt import Conversation, Prompt
    from warmfront.rules import Rulebook, break_even

__all__ = ["Conversation", "Engine", "Plan", "Prompt", "Rulebook", "break_even", "strip", "wrap"]

# Names load on first use, so that importing the package costs a program nothing.
_HOMES = {
    "Conversation": "prompt",
    "Engine": "engine",
    "Plan": "engine",
    "Prompt": "prompt",
    "Rulebook": "rules",
    "break_even": "rules",
    "strip": "engine",
    "wrap": "clients",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'warmfront' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"warmfront.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
