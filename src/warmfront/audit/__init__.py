"""From logs to the hit rate, the causes of misses, what they cost and what a fix saves."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from warmfront.audit.comparison import Comparison, compare
    from warmfront.audit.exchange import UnreadableLog
    from warmfront.audit.report import Finding, Report
    from warmfront.audit.run import audit

__all__ = ["Comparison", "Finding", "Report", "UnreadableLog", "audit", "compare"]

# Names load on first use, so that a wrapped client can diagnose its calls without the log readers.
_HOMES = {
    "Comparison": "comparison",
    "Finding": "report",
    "Report": "report",
    "UnreadableLog": "exchange",
    "audit": "run",
    "compare": "comparison",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'warmfront.audit' has no attribute {name!r}")
        return getattr(import_module(f"warmfront.audit.{_HOMES[name]}"), name)
