"""A user's additions to the rules: hosts, aliases, models and prices."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct, ValidationError, convert
from msgspec.structs import fields

from warmfront.rules.catalogue import Fields, Tariff, catalogue
from warmfront.rules.model import Lifetime, Rules
from warmfront.rules.names import canonical

T = TypeVar("T")

_DERIVED = ("provider", "model", "known", "format", "family", "price_source", "price_name")
_MARKER_FIELDS = ("", "cache_control", "prompt_cache_breakpoint", "cachePoint")
_LIMITS: dict[str, Any] = {
    "minimum": Annotated[int, Meta(ge=0)],
    "holdback": Annotated[int, Meta(ge=0)],
    "ping_tokens": Annotated[int, Meta(ge=0)],
    "step": Annotated[int, Meta(ge=1)],
    "lookback": Annotated[int, Meta(ge=1)],
    "max_markers": Annotated[int, Meta(ge=1)],
    "price_factor": Annotated[float, Meta(gt=0, le=100)],
    "read": Annotated[float, Meta(ge=0, le=1)],
}


class RulesError(ValueError):
    """A rules file, or a provider's name, that cannot be used."""


class Overrides(Struct, frozen=True):
    """Models and prices are keyed by canonical name, or by `provider:name` for one provider."""

    hosts: dict[str, str]
    aliases: dict[str, str]
    models: dict[str, Fields]
    prices: dict[str, Tariff]


def read_overrides(tables: Mapping[str, Any]) -> Overrides:
    for name, value in tables.items():
        if name == "version":
            if value != 1:
                raise RulesError(f"version {value!r} is not supported: this release reads version 1")
        elif name not in Overrides.__struct_fields__:
            raise RulesError(_unknown("table", name, Overrides.__struct_fields__))

    def table(name: str, key: Callable[[str], str], read: Callable[[Any], T]) -> dict[str, T]:
        entries = tables.get(name, {})
        if not isinstance(entries, Mapping):
            raise RulesError(f"{name} must be a table, as in [{name}]")
        result = {}
        for entry, value in entries.items():
            try:
                result[key(entry)] = read(value)
            except (ValidationError, RulesError) as error:
                # TOML reads [models.gpt-6.1-sol] as a table "1-sol" inside "gpt-6".
                dotted = isinstance(value, Mapping) and any(part[:1].isdigit() for part in value)
                cause = "a name that holds a dot needs quotes" if dotted else error
                raise RulesError(f'{name}."{entry}": {cause}') from None
        return result

    models = table("models", _model_key, _model_fields)
    return Overrides(
        hosts=table("hosts", _host, lambda value: check_provider(convert(value, str))),
        aliases=table("aliases", str.lower, lambda value: convert(value, Annotated[str, Meta(min_length=1)])),
        models=models,
        prices=table("prices", _model_key, lambda value: _tariff(value, models)),
    )


def check_provider(name: str) -> str:
    """The provider's own name, from any that it goes by."""
    provider = catalogue().provider_named(name)
    if provider is None:
        raise RulesError(_unknown("provider", name, catalogue().providers))
    return provider


def _host(key: str) -> str:
    if "/" in key:
        raise RulesError('give a host, or host:port, such as "llm.example.com:8000", and not a URL')
    return key.lower()


def _model_key(key: str) -> str:
    prefix, colon, model = key.partition(":")
    provider = catalogue().provider_named(prefix) if colon else None
    # Ollama's names hold a colon too, as in qwen3:8b.
    if (
        colon
        and not provider
        and prefix.isalpha()
        and get_close_matches(prefix, catalogue().providers, 1, 0.85)
    ):
        check_provider(prefix)
    return f"{provider}:{canonical(model)}" if provider else canonical(key)


def lifetime_names(models: Mapping[str, Fields]) -> set[str]:
    """Of every lifetime that a model has, among those that ship and a user's own `models`."""
    listed = [fields for family in catalogue().families for fields in (family.rules, *family.models)]
    names = {"auto", *(lifetime["name"] for fields in listed for lifetime in fields.get("lifetimes", ()))}
    return names | {lifetime.name for fields in models.values() for lifetime in fields.get("lifetimes", ())}


def _tariff(value: Any, models: Mapping[str, Fields]) -> Tariff:
    """A write price under a name that no lifetime has would never be used."""
    tariff, names = convert(value, Tariff, str_keys=True), lifetime_names(models)
    for step in (tariff, *tariff.above.values()):
        if unknown := sorted(step.write.keys() - names):
            raise RulesError(
                f"write: unknown lifetime {unknown[0]!r}; choose from {', '.join(sorted(names))}"
            )
    return tariff


def _model_fields(value: Any) -> Fields:
    types = {field.name: field.type for field in fields(Rules) if field.name not in _DERIVED}
    types |= {**_LIMITS, "like": str}
    result = {}
    for name, given in convert(value, dict[str, Any]).items():
        if name not in types:
            raise RulesError(_unknown("field", name, types))
        try:
            result[name] = convert(given, types[name])
        except ValidationError as error:
            raise RulesError(f"{name}: {error}") from None
    if result.get("marker_field", "") not in _MARKER_FIELDS:
        raise RulesError(_unknown("marker_field", result["marker_field"], _MARKER_FIELDS[1:]))
    if result.get("style") in ("markers", "breakpoints") and not {"marker_field", "like"} & result.keys():
        raise RulesError(f'style = "{result["style"]}" needs a marker_field, or a model to be `like`')
    if "lifetimes" in result:
        result["lifetimes"] = _shortest_first(result["lifetimes"])
    if "like" in result:
        like = result["like"] = canonical(result["like"])
        if catalogue().family_of(like).row(like) is None:
            raise RulesError(f"like: there are no rules for {like!r} to start from")
    return result


def _shortest_first(lifetimes: tuple[Lifetime, ...]) -> tuple[Lifetime, ...]:
    if not lifetimes or not all(entry.seconds > 0 and 0 <= entry.write < 1000 for entry in lifetimes):
        raise RulesError("lifetimes: give at least one, each with seconds above 0 and a write multiple")
    return tuple(sorted(lifetimes, key=lambda entry: entry.seconds))


def _unknown(what: str, name: str, choices: Iterable[str]) -> str:
    close = get_close_matches(name, list(choices), n=1)
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(sorted(choices))}"
    return f"unknown {what} {name!r}; {advice}"
