"""Makes LLM prompt caching work, and proves it. docs/api.md lists all that is public."""

from typing import TYPE_CHECKING

from warmfront.lazy import loader

if TYPE_CHECKING:
    from warmfront.accounts.record import CallRecord
    from warmfront.accounts.totals import Totals
    from warmfront.bulk import order
    from warmfront.clients import prewarm, route, stats, tags, wrap
    from warmfront.clients.summarizers import summarizer
    from warmfront.engine import Engine, Plan, strip
    from warmfront.prompt import Conversation, Prompt, serialize
    from warmfront.prompt.compaction import SummaryError
    from warmfront.rules import Cost, Rulebook, Rules, RulesError, break_even, break_even_reuses
    from warmfront.runtime.completed import Completed
    from warmfront.runtime.counters import Stats
    from warmfront.wire import Usage
    from warmfront.wire.content import ToolUse

__version__ = "0.2.0"

__all__ = [
    "CallRecord",
    "Completed",
    "Conversation",
    "Cost",
    "Engine",
    "Plan",
    "Prompt",
    "Rulebook",
    "Rules",
    "RulesError",
    "Stats",
    "SummaryError",
    "ToolUse",
    "Totals",
    "Usage",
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
    "CallRecord": "accounts.record",
    "Completed": "runtime.completed",
    "Conversation": "prompt",
    "Cost": "rules",
    "Engine": "engine",
    "Plan": "engine",
    "Prompt": "prompt",
    "Rulebook": "rules",
    "Rules": "rules",
    "RulesError": "rules",
    "Stats": "runtime.counters",
    "SummaryError": "prompt.compaction",
    "ToolUse": "wire.content",
    "Totals": "accounts.totals",
    "Usage": "wire",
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
    __getattr__ = loader(__name__, _HOMES, modules=("audit", "clients", "journal", "rules", "testing"))

    def __dir__() -> list[str]:
        return __all__
