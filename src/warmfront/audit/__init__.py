"""From logs to the hit rate, the causes of misses, what they cost and what a fix saves."""

from typing import TYPE_CHECKING

from warmfront.lazy import loader

if TYPE_CHECKING:
    from warmfront.audit.comparison import Comparison, compare
    from warmfront.audit.intake import UnreadableLog
    from warmfront.audit.report import Finding, Report
    from warmfront.audit.run import audit

__all__ = ["Comparison", "Finding", "Report", "UnreadableLog", "audit", "compare"]

# Names load on first use, so that a wrapped client can diagnose its calls without the log readers.
_HOMES = {
    "Comparison": "comparison",
    "Finding": "report",
    "Report": "report",
    "UnreadableLog": "intake",
    "audit": "run",
    "compare": "comparison",
}

if not TYPE_CHECKING:
    __getattr__ = loader(__name__, _HOMES)
