"""What the counters alone can show, in logs that hold no prompts."""

from collections import OrderedDict

from warmfront.accounts.record import CallRecord
from warmfront.audit.diagnosis.call import Call, Evidence, Loss, Site, expiry
from warmfront.audit.diagnosis.pricing import Rates, Tab
from warmfront.audit.report import Cause
from warmfront.cache.recent import remember
from warmfront.wire.usage import Usage

_MAX_CONVERSATIONS = 50_000
_SHRUNK = 0.9  # a prompt below this share of the last one was compacted, or is another agent's
_MISSED = 0.05


class Counters:
    """A conversation that only grows should read all that its previous call sent."""

    def __init__(self) -> None:
        self._latest: OrderedDict[tuple[str, str, str], Call] = OrderedDict()

    def follow(self, exchange: CallRecord, call: Call, usage: Usage) -> Call | None:
        """Record a call. Returns the one that it appends to, if there is one."""
        rules = call.rules
        call.prompt, call.read, call.write = usage.prompt_tokens, usage.read, usage.write
        if not call.conversation or not usage.cache_reported or usage.passes:
            return None
        key = exchange.scope, call.route, call.conversation
        earlier = self._latest.get(key)
        remember(self._latest, key, call, _MAX_CONVERSATIONS)
        # The reply's split of the writes says which lifetime was granted, whatever was configured.
        granted = [life.seconds for life in rules.lifetimes if usage.write_by_ttl.get(life.name)]
        if granted or earlier:
            call.lifetime = granted[0] if granted or not earlier else earlier.lifetime
        call.first_read = earlier.first_read if earlier else usage.read
        if earlier is None:
            return None
        call.turn = earlier.turn + 1
        if exchange.compacted or call.prompt < _SHRUNK * earlier.prompt or rules.style == "none":
            return None
        call.reach = min(earlier.prompt, call.prompt)
        return earlier

    def losses(
        self, exchange: CallRecord, call: Call, earlier: Call, usage: Usage, rates: Rates
    ) -> tuple[Loss, ...]:
        rules = call.rules
        if (
            call.reach - call.read < max(_MISSED * call.reach, rules.holdback + 2 * rules.step)
            or call.reach < rules.minimum
        ):
            return ()
        gap = call.time - earlier.time
        cause: Cause = "unexplained"
        if earlier.rules.model != rules.model:
            cause = "model-changed"
        elif gap > earlier.lifetime:
            cause = "expired"
        elif rules.style == "markers" and not call.write and not earlier.write:
            cause = "unmarked"
        elif rules.style == "markers" and call.read >= earlier.read + earlier.write:
            return ()  # it read all that had been written
        evidence = Evidence(
            earlier.source, call.source, exchange.format, rules, gap=gap, lifetime=earlier.lifetime,
            tokens=call.reach, read=call.read, models=(earlier.model, call.model),
        )  # fmt: skip
        tab = Tab(usage, rates, confirmed=False)
        detail = "counters" if exchange.time is not None else "untimed"
        site = Site(call.route, cause, detail) if cause != "expired" else expiry(call, earlier)
        tab.charge((site,), call.reach, evidence, earlier)
        return tuple(tab.losses)
