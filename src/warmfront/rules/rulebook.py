"""The rules and prices in force: those that ship, with a user's own laid over them."""

import os
import time as clock
import tomllib
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from warmfront.rules.model import Rules
from warmfront.rules.names import LONGEST_NAME, canonical
from warmfront.rules.overrides import RulesError, lifetime_names, read_overrides
from warmfront.rules.prices import Cost, Ladder, Listing, Prices
from warmfront.rules.resolve import resolve
from warmfront.wire.usage import Usage

_REMEMBERED = 4096
_LONGEST_URL = 4096
_PRICE_PERIOD = 1800  # seconds; listed prices change on the hour or the half hour
_LAST_PERIOD = int(datetime(9999, 1, 1, tzinfo=UTC).timestamp()) // _PRICE_PERIOD


class Rulebook:
    """Thread-safe, and can be pickled. `overrides` has the tables of a rules file."""

    def __init__(self, overrides: Mapping[str, Any] | None = None) -> None:
        self._tables = dict(overrides or {})
        self._overrides = read_overrides(self._tables)
        self._resolved = lru_cache(_REMEMBERED)(self._resolve)
        self._listing = lru_cache(_REMEMBERED)(self._find_listing)
        self._ladder = lru_cache(_REMEMBERED)(self._find_ladder)
        self._answering = lru_cache(_REMEMBERED)(self._find_answering)

    def __reduce__(self) -> tuple[type["Rulebook"], tuple[dict[str, Any]]]:
        return Rulebook, (self._tables,)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Rulebook":
        try:
            return cls(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise RulesError(f"cannot read the rules file {path}: {error.strerror}") from None
        except ValueError as error:
            raise RulesError(f"rules file {path}: {error}") from None

    @classmethod
    def from_environment(cls) -> "Rulebook":
        """With the overrides in the TOML file that WARMFRONT_RULES names, if it is set."""
        path = os.environ.get("WARMFRONT_RULES")
        return cls.from_file(path) if path else cls()

    def resolve(self, url: str, format_name: str, model: str, provider: str | None = None) -> Rules:
        """A `provider` that is not known counts as none: `check_provider` is for what a user typed."""
        return self._resolved(url[:_LONGEST_URL], format_name, model[:LONGEST_NAME], provider)

    def prices(
        self,
        rules: Rules,
        prompt_tokens: int = 0,
        time: float | None = None,
        tier: str = "",
        region: str = "",
    ) -> Prices | None:
        """`tier` and `region` are as in `Usage`."""
        period = int((clock.time() if time is None else time) // _PRICE_PERIOD)
        ladder = self._ladder(rules, period, tier, region)
        return ladder.at(prompt_tokens) if ladder else None

    def cost(self, rules: Rules, usage: Usage, time: float | None = None) -> Cost | None:
        """None where a price is unknown. Each pass is priced by its own model and its own size."""
        total = None
        for part in usage.passes or (usage,):
            priced = self._answering(rules, usage.model, False) if usage.model else rules
            if part.model and part.model != usage.model:
                priced = self._answering(rules, part.model, True)
            prices = self.prices(priced, part.prompt_tokens, time, part.tier or usage.tier, usage.region)
            cost = prices.cost(part) if prices else None
            if cost is None:
                return None
            total = total + cost if total else cost
        return total

    def answering(self, rules: Rules, model: str) -> Rules:
        """The rules of the model that a reply names, where the request named a deployment or a router."""
        return self._named(rules, model) if model and not rules.known else rules

    def lifetime_names(self) -> set[str]:
        return lifetime_names(self._overrides.models)

    def context_window(self, rules: Rules) -> int | None:
        return self._listing(rules).context_window

    def _resolve(self, url: str, format_name: str, model: str, provider: str | None) -> Rules:
        return resolve(self._overrides, url, format_name, model, provider)

    def _find_listing(self, rules: Rules) -> Listing:
        return Listing(rules, self._overrides.prices)

    def _find_ladder(self, rules: Rules, period: int, tier: str, region: str) -> Ladder | None:
        when = datetime.fromtimestamp(min(max(period, 0), _LAST_PERIOD) * _PRICE_PERIOD, UTC)
        return self._listing(rules).ladder(when, tier, region)

    def _named(self, rules: Rules, model: str) -> Rules:
        """Another model's rules on the same host."""
        relayed = rules.provider == "gateway"
        url, provider = (rules.price_source, None) if relayed else ("", rules.provider)
        named = self.resolve(url, rules.format, model, provider)
        # The factor comes from the endpoint's URL, which is not at hand here.
        return named if rules.price_factor == 1 else replace(named, price_factor=rules.price_factor)

    def _find_answering(self, rules: Rules, model: str, other_pass: bool) -> Rules:
        """The rules of the model that a reply names: behind a deployment, a router or a fallback."""
        if canonical(model) == rules.model or (not other_pass and self._listing(rules).is_own):
            return rules
        answering = self._named(rules, model)
        # A reply may spell the requested model in a way that no price list does.
        return answering if other_pass or self.prices(answering) else rules
