"""What it cost one call not to read a stretch of its prompt."""

from warmfront.audit.diagnosis.call import Call, Evidence, Loss, Site
from warmfront.rules import Prices, Rules
from warmfront.wire.usage import Usage

NOTICEABLE = 100  # tokens


class Rates:
    """Prices as multiples of the input price, so that calls of unknown price can still be ranked."""

    def __init__(self, rules: Rules, prices: Prices | None) -> None:
        self.usd = prices.input if prices and prices.read_known else None
        if prices and self.usd:
            self.read = prices.read / self.usd
            self.writes = {life.name: prices.write(life.name) / self.usd for life in rules.lifetimes}
        else:
            self.read = rules.read
            self.writes = {life.name: life.write for life in rules.lifetimes}
        self.default_write = self.writes[rules.lifetimes[0].name]

    def write(self, usage: Usage) -> float:
        """The mean price of what a call wrote."""
        extra = sum(
            [
                n * (self.writes.get(ttl, self.default_write) - self.default_write)
                for ttl, n in usage.write_by_ttl.items()
            ]
        )
        return self.default_write + extra / usage.write if usage.write else self.default_write


class Tab:
    """Collects the losses of one call. Stretches are token offsets into its prompt."""

    def __init__(self, usage: Usage, rates: Rates, confirmed: bool) -> None:
        self.losses: list[Loss] = []
        self._usage, self._rates, self._confirmed = usage, rates, confirmed
        self._write = rates.write(usage)
        self.done = float(usage.read)  # all ahead of this offset was read, or has been charged

    def charge(
        self, sites: tuple[Site, ...], end: float, evidence: Evidence, earlier: Call | None = None
    ) -> None:
        """Charge up to `end`. To be read here, it had to be written by `earlier`, at a premium."""
        start, end = self.done, min(end, self._usage.prompt_tokens)
        if end <= start:
            return
        self.done = end
        units = self._overpaid(start, end)
        if earlier:
            unwritten = end - max(start, earlier.reach, earlier.read + earlier.write)
            units -= max(0.0, unwritten) * (self._rates.default_write - 1)
        self.losses.append(self._loss(sites, end - start, units, evidence))

    def doubt(self, sites: tuple[Site, ...], tokens: float, evidence: Evidence) -> Loss:
        """Charge for a changed long line, which is the last of the sites."""
        price = self._write if self._usage.write >= tokens else 1.0
        loss = self._loss(sites, tokens, tokens * (price - self._rates.read), evidence)._replace(
            doubt=sites[-1]
        )
        self.losses.append(loss)
        return loss

    def credit(self, sites: tuple[Site, ...], tokens: float, evidence: Evidence) -> None:
        """Without the fault the prompt would be longer by this much, at the read price."""
        self.losses.append(self._loss(sites, 0, -tokens * self._rates.read, evidence))

    def premium(self, sites: tuple[Site, ...], evidence: Evidence) -> Loss:
        """What each written token costs beyond the ordinary price."""
        return self._loss(sites, 1, self._write - 1, evidence)

    def _overpaid(self, start: float, end: float) -> float:
        written = max(0.0, min(end, self._usage.read + self._usage.write) - start)
        return written * self._write + (end - start - written) - (end - start) * self._rates.read

    def _loss(self, sites: tuple[Site, ...], tokens: float, units: float, evidence: Evidence) -> Loss:
        usd = None if self._rates.usd is None else units * self._rates.usd
        return Loss(sites, tokens, units, usd, evidence, self._confirmed)
