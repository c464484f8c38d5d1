"""What the token counts alone can show, where the log does not hold the prompt that the model read."""

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.call import ExaminedCall, LossSite
from warmfront.audit.diagnosis.clues import listed, suspected_site
from warmfront.audit.diagnosis.pricing import NOTICEABLE
from warmfront.audit.diagnosis.significance import PATTERN
from warmfront.bounded import BoundedMap
from warmfront.wire.usage import Usage

_MAX_CONVERSATIONS = 50_000
_SHRUNK = 0.9  # a prompt below this share of the last one was compacted, or is another agent's
_MISSED = 0.05  # of what a call could have read
# The spot of a miss without a write, so early in a conversation that the host may just report none.
EARLY = "early"


class CountedConversations:
    """Follows conversations by their ids. One that only grows should read all that its last call sent."""

    def __init__(self) -> None:
        self._latest: BoundedMap[tuple[str, str, str], ExaminedCall] = BoundedMap(_MAX_CONVERSATIONS)

    def follow(self, record: CallRecord, call: ExaminedCall, usage: Usage) -> ExaminedCall | None:
        """Record a call. Returns the one that it appends to, if there is one."""
        if not call.conversation or not usage.cache_reported or usage.passes:
            return None
        key = record.scope, call.route, call.conversation
        earlier = self._latest.get(key)
        self._latest[key] = call
        # The reply's split of the writes says which lifetime was granted, whatever was configured.
        for granted in call.rules.lifetimes:
            if usage.write_by_ttl.get(granted.name):
                call.lifetime = granted.seconds
                break
        else:
            call.lifetime = (earlier or call).lifetime
        if earlier is None:
            call.first_prompt, call.first_read = call.prompt, call.read
            return None
        call.turn, call.first_prompt, call.first_read = (
            earlier.turn + 1,
            earlier.first_prompt,
            earlier.first_read,
        )
        call.hides_writes = earlier.hides_writes or _shows_hidden_write(call, earlier)
        shrunk = call.prompt + call.cleared < _SHRUNK * (earlier.prompt + earlier.cleared)
        if record.compacted or shrunk or call.rules.style == "none":
            return None
        return earlier


def _shows_hidden_write(call: ExaminedCall, earlier: ExaminedCall) -> bool:
    """Whether a call read what the one before it had added, though neither reports a write."""
    added = earlier.prompt - earlier.read
    return not (call.write or earlier.write) and added > NOTICEABLE and call.read > earlier.prompt - added / 2


def counted_miss(call: ExaminedCall, earlier: ExaminedCall) -> LossSite | None:
    """Why a call read less than its `reach`, or None if it did not."""
    rules = call.rules
    rounding = rules.holdback + 2 * rules.step
    if call.reach - call.read < max(_MISSED * call.reach, rounding) or call.reach < rules.minimum:
        return None
    if earlier.rules.model != rules.model:
        return call.site("model-changed", earlier)
    if call.outlived(earlier):
        return call.site("expired", earlier)
    if call.cleared != earlier.cleared:
        return call.site("server-edited", earlier)
    if rules.style == "markers" and not call.hides_writes:
        if not call.write and not earlier.write:
            return call.site("unmarked", earlier, spot=EARLY if call.turn < PATTERN else None)
        if call.read >= earlier.read + earlier.write:
            return None  # it read all that had been written
    unexplained = call.site("unexplained", earlier, unexplained_detail(call.logged_time))
    return suspected_site(call, earlier) or _suspected_turn(call, earlier) or unexplained


def unexplained_detail(logged_time: float | None) -> str:
    """What the log lacks to explain a miss."""
    return "untimed" if logged_time is None else "counters"


def _suspected_turn(call: ExaminedCall, earlier: ExaminedCall) -> LossSite | None:
    if call.rules.style != "markers":
        return None
    blocks = call.clues.get("blocks", "")
    if blocks.isdecimal() and int(blocks) >= call.rules.lookback:
        return call.site("lookback", earlier, "wide-turn")
    # Clients take reminders and thinking out of the history when the user speaks, and leave the head.
    if "prompt" in listed(call.clues, "event") and call.read > call.first_prompt:
        return call.site("history-edited", earlier, "new-prompt")
    return None
