"""What it cost one call not to read a stretch of its prompt."""

from msgspec.structs import replace

from warmfront.audit.diagnosis.call import Evidence, ExaminedCall, Loss, LossSite
from warmfront.rules import Prices, Rules
from warmfront.wire.usage import Usage

NOTICEABLE = 100  # tokens

Sites = tuple[LossSite, ...]


class CallLosses:
    """Collects the losses of one call. Stretches are token offsets into its prompt.

    Prices are kept as multiples of the input price, so that calls of unknown price can still be ranked.
    """

    def __init__(self, usage: Usage, rules: Rules, prices: Prices | None, confirmed: bool = False) -> None:
        self.items: list[Loss] = []
        self.done = float(usage.read)  # all ahead of this offset was read, or has been charged
        self._usage, self._confirmed = usage, confirmed
        self._usd = prices.input if prices and prices.read_known else None
        self._read, writes = rules.read, {life.name: life.write for life in rules.lifetimes}
        if prices and self._usd:
            self._read = prices.read / self._usd
            writes = {name: prices.write(name) / self._usd for name in writes}
        self._default_write = self._write = writes[rules.lifetimes[0].name]
        for name, tokens in usage.write_by_ttl.items() if usage.write else ():
            self._write += (
                (writes.get(name, self._default_write) - self._default_write) * tokens / usage.write
            )

    def charge(
        self, sites: Sites, end: float, evidence: Evidence, earlier: ExaminedCall | None = None
    ) -> None:
        """Charge up to `end`. To be read here, it had to be written by `earlier`, at a premium."""
        start, end = self.done, min(end, self._usage.prompt_tokens)
        if end <= start:
            return
        self.done = end
        written = max(0.0, min(end, self._usage.read + self._usage.write) - start)
        units = written * self._write + (end - start - written) - (end - start) * self._read
        if earlier:
            unwritten = end - max(start, earlier.reach, earlier.read + earlier.write)
            units -= max(0.0, unwritten) * (self._default_write - 1)
        self.items.append(self._loss(sites, end - start, units, evidence))

    def charge_uncached(self, sites: Sites, tokens: float, evidence: Evidence) -> None:
        """Charge for text that stands outside the prefix."""
        self.items.append(self._loss(sites, tokens, tokens * (1 - self._read), evidence))

    def charge_long_line(self, sites: Sites, tokens: float, evidence: Evidence) -> Loss:
        """Charge for a changed long line, which is the last of the sites."""
        price = self._write if self._usage.write >= tokens else 1.0
        loss = self._loss(sites, tokens, tokens * (price - self._read), evidence)
        self.items.append(replace(loss, long_line=sites[-1]))
        return self.items[-1]

    def credit(self, sites: Sites, tokens: float, evidence: Evidence) -> None:
        """Without the fault the prompt would be longer by this much, at the read price."""
        self.items.append(self._loss(sites, 0, -tokens * self._read, evidence))

    def premium(self, sites: Sites, evidence: Evidence) -> Loss:
        """What each written token costs beyond the ordinary price."""
        return self._loss(sites, 1, self._write - 1, evidence)

    def _loss(self, sites: Sites, tokens: float, units: float, evidence: Evidence) -> Loss:
        usd = None if self._usd is None else units * self._usd
        return Loss(sites, tokens, units, usd, evidence, self._confirmed)
