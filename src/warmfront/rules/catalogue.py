"""The shape of the rules that ship in data/, and the one place that reads them."""

import re
import tomllib
from datetime import date
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, convert

Fields = dict[str, Any]  # some of the fields of `Rules`
Dollars = Annotated[float, Meta(ge=0, le=1e6)]  # per million tokens


class FormatRules(Struct, frozen=True, forbid_unknown_fields=True):
    """What holds for some of a family's models in some API formats, on every host."""

    models: str
    formats: list[str]
    rules: Fields


class Family(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    match: str
    checked: date
    sources: list[str]
    home: str = ""  # the provider whose rules hold on an unknown host
    closed: bool = False  # only the vendor runs these models, so an unknown host must be relaying
    rules: Fields = {}
    models: list[Fields] = []
    by_format: list[FormatRules] = []

    def rules_for(self, model: str, format_name: str) -> Fields:
        """The family's rules, with the model's own laid over them."""
        fields = self.rules | (self.row(model) or {})
        for entry in self.by_format:
            if format_name in entry.formats and re.fullmatch(entry.models, model):
                fields |= entry.rules
        return fields

    def row(self, model: str) -> Fields | None:
        for row in self.models:
            if re.fullmatch(row["match"], model):
                return {field: value for field, value in row.items() if field != "match"}
        return None


class Service(Struct, frozen=True, forbid_unknown_fields=True):
    """What a provider changes for some models in some formats."""

    families: list[str]
    formats: list[str]
    models: str = ".*"
    model_id: str = ""  # searched for in the name as it was given
    url: str = ""  # searched for in the request's URL
    third_party: bool = False  # others run the model, so its vendor's rules do not hold
    only_own_host: bool = False  # a gateway in front of this provider behaves otherwise
    rules: Fields = {}

    def fits(self, family: str, format_name: str, model: str, given: str) -> bool:
        named = re.fullmatch(self.models, model) and re.search(self.model_id, given.lower())
        return family in self.families and format_name in self.formats and bool(named)


class Provider(Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    checked: date
    sources: list[str]
    # A real server; recordings with cache hits; recorded replies without any; or neither.
    evidence: Literal["server", "recordings", "replies", "documentation"]
    note: str
    also: list[str] = []  # what other tools' logs call it
    hosts: list[str] = []
    paths: list[str] = []
    model_ids: list[str] = []
    family: str = ""  # of a model whose name says nothing
    price_source: str = ""
    serves: list[Service] = []
    rules: Fields = {}


class Tariff(Struct, frozen=True, forbid_unknown_fields=True):
    """A model's prices. Those left out follow from the input price and the rules' multiples."""

    input: Dollars
    output: Dollars
    read: Dollars | None = None
    write: dict[str, Dollars] = {}  # by lifetime
    storage: Dollars | None = None  # per hour
    context_window: Annotated[int, Meta(gt=0)] | None = None
    above: dict[int, "Tariff"] = {}  # for prompts longer than so many tokens


class StoragePrice(Struct, frozen=True, forbid_unknown_fields=True):
    models: str
    price: Dollars
    until: date = date.max


class FormatOwner(Struct, frozen=True, forbid_unknown_fields=True):
    """What an API format gives away, where the host and the model's name say nothing."""

    family: str = ""
    provider: str = ""


class Catalogue(Struct, frozen=True, forbid_unknown_fields=True):
    families: list[Family]
    providers: dict[str, Provider]
    checked: date
    storage: list[StoragePrice]
    regions: dict[str, float]  # by a reply's region, what it costs over the listed prices
    same_as: dict[str, str]
    prices: dict[str, Tariff]
    formats: dict[str, FormatOwner]

    def family_of(self, model: str) -> Family:
        return next(family for family in self.families if re.fullmatch(family.match, model, re.DOTALL))

    def family_named(self, name: str) -> Family:
        return next(family for family in self.families if family.name == name)

    def provider_named(self, name: str) -> str | None:
        name = name.strip().lower()
        return next((key for key, entry in self.providers.items() if name == key or name in entry.also), None)


@cache
def catalogue() -> Catalogue:
    tables: dict[str, Any] = {}
    for path in sorted((Path(__file__).parent / "data").glob("*.toml")):
        tables |= tomllib.loads(path.read_text(encoding="utf-8"))
    return convert(tables, Catalogue, str_keys=True)
