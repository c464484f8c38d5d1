"""Scores the cache model against the reads that the provider reported."""

from collections import Counter, defaultdict

from warmfront.accounts.record import CallRecord
from warmfront.audit.report import Prediction

_CLOSE = 0.05  # of the expected read
_SCORES = ("compared", "exact", "close", "unexpected")


class PredictionScore:
    """Counts each answered call once: as compared, as an unexpected read, or under why it is left out."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)  # by provider

    def add(self, record: CallRecord, provider: str, expected: int = 0) -> None:
        counts = self._counts[provider]
        read = record.usage.read if record.usage else 0
        if reason := _why_left_out(record):
            counts[reason] += 1
        elif expected:
            counts["compared"] += 1
            counts["exact"] += read == expected
            counts["close"] += abs(read - expected) <= _CLOSE * expected
        else:
            counts["unexpected" if read else "no read expected or reported"] += 1

    def merge(self, other: "PredictionScore") -> None:
        for provider, counts in other._counts.items():
            self._counts[provider].update(counts)

    def result(self) -> Prediction:
        whole = _prediction(sum(self._counts.values(), Counter()))
        whole.providers = {provider: _prediction(self._counts[provider]) for provider in sorted(self._counts)}
        return whole


def _why_left_out(record: CallRecord) -> str:
    outline, usage = record.sent, record.usage
    if outline is None:
        return "no prompt in the log"
    if usage is None or not usage.cache_reported:
        return "no cache counts"
    if outline.partial or usage.cleared:
        return "a prompt that the server holds or edits"
    if outline.server_tools or usage.passes:
        return "server tools or several passes"
    return "only part of the request in the log" if record.approximate else ""


def _prediction(counts: Counter[str]) -> Prediction:
    left_out = {reason: count for reason, count in sorted(counts.items()) if reason not in _SCORES}
    return Prediction(
        compared=counts["compared"],
        exact=counts["exact"],
        close=counts["close"],
        unexpected=counts["unexpected"],
        left_out=left_out,
    )
