"""What is done to every call that a reader finds, whichever kind of log it came from."""

from msgspec.structs import replace

from warmfront.accounts.record import CallRecord
from warmfront.audit.intake import Skip
from warmfront.audit.readers.reader import labels
from warmfront.rules.names import without_gateway
from warmfront.wire import Usage

MAX_TOKENS = 10**12  # one absurd number would spoil every sum
_MAX_SECONDS = 1e6
_MAX_STATUS = 999


def checked(found: CallRecord | Skip) -> CallRecord | Skip:
    if isinstance(found, Skip):
        return found
    if found.usage and not _is_credible(found.usage):
        return Skip("bad", f"a token count is negative or over {MAX_TOKENS:,}", found.source)
    if not 0 <= found.status <= _MAX_STATUS:
        return Skip("bad", "its status is no HTTP status", found.source)
    if found.outline and not 0 <= found.outline.output_limit <= MAX_TOKENS:
        found.outline.output_limit = 0
    found.ttft, found.duration = _credible_seconds(found.ttft), _credible_seconds(found.duration)
    if (usage := found.usage) and (usage.miss_reason or usage.upstream):
        found.clues = labels(miss_reason=usage.miss_reason, upstream=usage.upstream) | found.clues
    if "/" in found.model and (model := without_gateway(found.model)) != found.model:
        rename_model(found, model)
    return found


def rename_model(call: CallRecord, model: str) -> None:
    call.model = model
    for outline in (call.outline, call.sent):
        if outline:
            outline.model = model
    if call.usage:
        passes = tuple(replace(one, model=model) for one in call.usage.passes)
        call.usage = replace(call.usage, model=model, passes=passes)


def _is_credible(usage: Usage) -> bool:
    fresh = usage.input if usage.inconsistent else usage.fresh
    counts = (usage.read, usage.write, fresh, usage.output, usage.cleared, usage.context or 0)
    for tokens in (*counts, *usage.write_by_ttl.values()):
        if not 0 <= tokens <= MAX_TOKENS:
            return False
    return not usage.passes or all(map(_is_credible, usage.passes))


def _credible_seconds(seconds: float | None) -> float | None:
    return seconds if seconds is not None and 0 <= seconds < _MAX_SECONDS else None
