"""What tokens cost: a user's own prices, else genai-prices, else the gaps filled in data/."""

import re
from bisect import bisect_left
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from warmfront.rules.catalogue import Tariff, catalogue
from warmfront.rules.model import Rules
from warmfront.rules.names import canonical
from warmfront.wire.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

MILLION = 1e6


class Cost(Struct, frozen=True, gc=False):
    input_usd: float
    uncached_usd: float  # what the same input costs without caching
    output_usd: float
    estimated: bool = False

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.input_usd + other.input_usd,
            self.uncached_usd + other.uncached_usd,
            self.output_usd + other.output_usd,
            self.estimated or other.estimated,
        )


class Prices(Struct, frozen=True, gc=False):
    """US dollars per token, for one size of prompt, at one time, in one service tier."""

    input: float
    read: float
    output: float
    writes: dict[str, float]  # by lifetime, the default first
    source: str
    storage: float | None = None  # per token and hour, for a cache object
    estimated: bool = False  # the service tier has no price of its own, or the host's is the vendor's
    read_known: bool = True  # False: `read` is only the input price

    def write(self, ttl: str = "") -> float:
        price = self.writes.get(ttl)
        return next(iter(self.writes.values())) if price is None else price

    def cost(self, usage: Usage) -> Cost | None:
        if (usage.read and not self.read_known) or (usage.stored and self.storage is None):
            return None
        if usage.charge == "waived":
            return Cost(0, 0, 0)
        doubtful = usage.inconsistent or not usage.cache_reported or usage.charge == "unknown"
        estimated = self.estimated or doubtful
        dollars = usage.fresh * self.input + usage.read * self.read + usage.stored * (self.storage or 0)
        unsplit = usage.write
        for ttl, tokens in usage.write_by_ttl.items():
            dollars += tokens * self.write(ttl)
            unsplit -= tokens
            estimated = estimated or (tokens > 0 and ttl not in self.writes)
        if unsplit > 0:
            dollars += unsplit * self.write()
            estimated = estimated or len(self.writes) > 1
        return Cost(dollars, usage.input * self.input, usage.output * self.output, estimated)


class Ladder(Struct, frozen=True):
    """Prices by the size of the whole prompt, cached tokens included."""

    thresholds: list[int]
    steps: list[Prices]

    def at(self, prompt_tokens: int) -> Prices:
        return self.steps[bisect_left(self.thresholds, prompt_tokens)]


class Listing:
    """Where one model's prices come from."""

    def __init__(self, rules: Rules, own: Mapping[str, Tariff]) -> None:
        self._rules = rules
        self._info: ModelInfo | None = None
        self._borrowed = False
        self._tariff = _tariff_for(rules, own)
        self.is_own = self._tariff is not None
        self._source = "your rules"
        if self._tariff is None and not rules.self_hosted:
            self._tariff = _tariff_for(rules, catalogue().prices)
            self._source = f"warmfront, {catalogue().checked}"
        if self._tariff is None and not rules.self_hosted and rules.price_source:
            self._source = "genai-prices"
            self._info = _find(rules, rules.price_source)
            family = catalogue().family_named(rules.family) if rules.family else None
            if self._info is None and rules.known and family and family.closed:
                self._info = _find(rules, catalogue().providers[family.home].price_source)
                self._borrowed = True

    @property
    def context_window(self) -> int | None:
        listed = self._tariff or self._info
        return listed.context_window if listed else None

    def ladder(self, when: datetime, tier: str, region: str) -> Ladder | None:
        # The few prices that ship here cannot tell an implicit read from a marked one.
        tariff, estimated = self._tariff, bool(tier) or not self.is_own
        if self._info is not None:
            tariff = _listed_tariff(self._info, self._rules, when, tier)
            unpriced_tier = bool(tier) and tariff == _listed_tariff(self._info, self._rules, when, "")
            estimated = self._borrowed or unpriced_tier
        if tariff is None:
            return None
        regions = catalogue().regions
        factor = regions.get(region, 1) * (1 if self.is_own else self._rules.price_factor)
        estimated = estimated or (bool(region) and region not in regions)
        thresholds = sorted(tariff.above)
        steps = [tariff, *(tariff.above[threshold] for threshold in thresholds)]
        return Ladder(thresholds, [self._per_token(step, when, factor, estimated) for step in steps])

    def _per_token(self, tariff: Tariff, when: datetime, factor: float, estimated: bool) -> Prices:
        rules = self._rules
        writes = {lifetime.name: tariff.input * lifetime.write for lifetime in rules.lifetimes} | tariff.write
        read = tariff.input * rules.read if tariff.read is None and rules.known else tariff.read
        storage = _storage(rules, when) if tariff.storage is None else tariff.storage
        return Prices(
            input=tariff.input * factor / MILLION,
            read=(tariff.input if read is None else read) * factor / MILLION,
            output=tariff.output * factor / MILLION,
            writes={ttl: price * factor / MILLION for ttl, price in writes.items()},
            source=self._source,
            storage=None if storage is None else storage / MILLION,
            estimated=estimated,
            read_known=read is not None,
        )


def _tariff_for(rules: Rules, tariffs: Mapping[str, Tariff]) -> Tariff | None:
    return tariffs.get(f"{rules.provider}:{rules.model}") or tariffs.get(rules.model)


def _storage(rules: Rules, when: datetime) -> float | None:
    for entry in catalogue().storage if rules.cache_objects else ():
        if when.date() < entry.until and re.fullmatch(entry.models, rules.model):
            return entry.price
    return None


def _find(rules: Rules, source: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot  # 140 ms, which planning never needs

    snapshot = get_snapshot()
    try:
        by_url = source.startswith("https://")
        provider = snapshot.find_provider(None, None if by_url else source, source if by_url else None)
    except LookupError:
        return None
    given = rules.price_name.lower()
    twin = catalogue().same_as.get(rules.model, rules.model)
    for name in (given, given.rpartition("/")[2], rules.model, given.replace(rules.model, twin), twin):
        info = provider.find_model(name, all_providers=snapshot.providers)
        # Its names match by prefix, which would give an unknown model an older one's price.
        if info and ((rules.known and rules.family != "claude") or _same_model(info, rules, twin)):
            return info
    return None


def _same_model(info: "ModelInfo", rules: Rules, twin: str) -> bool:
    listed = canonical(info.id.removeprefix("regional."))
    if rules.family in ("claude", "gpt"):
        return listed in (rules.model, twin)
    return listed == rules.model or not info.is_match(rules.price_name + "-unlisted")


def _listed_tariff(info: "ModelInfo", rules: Rules, when: datetime, tier: str) -> Tariff | None:
    listed = info.get_prices(
        when, dict.fromkeys(("processing", "service_tier", "speed"), tier) if tier else None
    )
    if listed.input_mtok is None:
        return None

    def for_size(tokens: int) -> Tariff:
        input_price = _amount(listed.input_mtok, tokens)
        default_ttl = rules.lifetimes[0].name
        offered = {default_ttl: listed.cache_write_mtok}
        if rules.lifetime("1h"):
            offered["1h"] = listed.cache_write_1h_mtok
        writes = {ttl: _amount(price, tokens) for ttl, price in offered.items()}
        return Tariff(
            input=input_price,
            output=_amount(listed.output_mtok, tokens),
            read=None if listed.cache_read_mtok is None else _amount(listed.cache_read_mtok, tokens),
            # A listed "write" below the input price is a storage fee, and not the whole rate.
            write={ttl: price for ttl, price in writes.items() if price >= input_price},
        )

    tiered = (listed.input_mtok, listed.output_mtok, listed.cache_read_mtok)
    thresholds = {step.start for price in tiered for step in getattr(price, "tiers", ())}
    base = for_size(0)
    return Tariff(
        base.input, base.output, base.read, base.write, above={n: for_size(n + 1) for n in thresholds}
    )


def _amount(price: Any, tokens: int) -> float:
    passed = [step.price for step in getattr(price, "tiers", ()) if tokens > step.start]
    return float(passed[-1] if passed else getattr(price, "base", price or 0))
