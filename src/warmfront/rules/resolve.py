"""From a URL, a format and a model name to the rules that hold for the call."""

import re
from urllib.parse import urlsplit

from msgspec import convert

from warmfront.rules.catalogue import Family, Fields, FormatOwner, catalogue
from warmfront.rules.model import Rules
from warmfront.rules.names import canonical, deployment, without_gateway
from warmfront.rules.overrides import Overrides

_GATEWAY = "gateway"
_ASSUMED_LIFETIME: Fields = {"lifetimes": [{"name": "auto", "seconds": 300, "write": 1}]}
# A host that is not known to serve the model may reuse prefixes. It is sent nothing.
_UNDOCUMENTED: Fields = {
    "style": "automatic",
    "best_effort": True,
    "unverified": True,
    "minimum": 1024,
    "read": 0.5,
}
_OF_THE_MODEL = ("binds_thinking", "drops_unbound_thinking", "instructions_last")


def resolve(overrides: Overrides, url: str, format_name: str, model: str, provider: str | None) -> Rules:
    host, port, path = _split(url)
    given = _unaliased(overrides, deployment(path) or model)
    name = canonical(given)
    provider = _stated_provider(overrides, provider, host, port) or _provider_at(host, path, given.lower())

    # An unknown host's provider depends on the family, which `like` may change.
    like = _own_fields(overrides, provider, name).get("like", name)
    family = _family(like, provider, format_name)
    provider = provider or _provider_behind(family, format_name, like, given)

    fields = _shipped_fields(provider, family, format_name, like, given, url)
    if own := _own_fields(overrides, provider, name):
        fields |= {"known": True, **own}
        fields.pop("like", None)
    if not fields["known"]:
        fields["unverified"] = True
    if fields["style"] == "none":
        fields |= {"marker_field": "", "routing_key": "", "ping_tokens": None}
    names = {"provider": provider, "model": name, "format": format_name, "family": family.name}
    prices = {"price_source": _price_source(provider, family, host), "price_name": given}
    return convert(fields | names | prices, Rules)


def _shipped_fields(
    provider: str, family: Family, format_name: str, model: str, given: str, url: str
) -> Fields:
    """The model's rules, then what the provider changes for it, then what the provider always does."""
    entry = catalogue().providers[provider]
    services = [
        service
        for service in entry.serves
        if service.fits(family.name, format_name, model, given) and re.search(service.url, url)
    ]
    documented = any(not service.third_party for service in services)
    vendors = family.rules_for(model, format_name)
    fields = _ASSUMED_LIFETIME | (vendors if documented and vendors else _UNDOCUMENTED)
    if family.closed:  # whoever relays such a model cannot change what the model itself does
        fields |= {field: vendors[field] for field in _OF_THE_MODEL if field in vendors}
    for service in services:
        fields |= service.rules
    fields |= entry.rules
    listed = documented and family.row(model) is not None
    return fields | {"known": listed or fields.get("self_hosted", False)}


def _unaliased(overrides: Overrides, model: str) -> str:
    aliases = overrides.aliases
    return aliases.get(model.lower()) or aliases.get(canonical(model)) or without_gateway(model)


def _stated_provider(overrides: Overrides, provider: str | None, host: str, port: int | None) -> str | None:
    named = catalogue().provider_named(provider) if provider else None
    return named or overrides.hosts.get(f"{host}:{port}") or overrides.hosts.get(host)


def _price_source(provider: str, family: Family, host: str) -> str:
    providers = catalogue().providers
    if provider != _GATEWAY:
        return providers[provider].price_source
    return providers[family.home].price_source if family.closed else f"https://{host}/"


def _split(url: str) -> tuple[str, int | None, str]:
    try:
        parts = urlsplit(url)
        return parts.hostname or "", parts.port, parts.path
    except ValueError:  # a log may hold anything
        return "", None, ""


def _own_fields(overrides: Overrides, provider: str | None, name: str) -> Fields:
    return overrides.models.get(name, {}) | overrides.models.get(f"{provider}:{name}", {})


def _provider_at(host: str, path: str, model: str) -> str | None:
    providers = catalogue().providers
    for name, entry in providers.items():
        if any(re.fullmatch(pattern, host) for pattern in entry.hosts):
            return name
    for name, entry in providers.items():
        if any(re.search(pattern, path) for pattern in entry.paths):
            return name
    for name, entry in providers.items():
        if any(re.search(pattern, model) for pattern in entry.model_ids):
            return name
    return None


def _family(model: str, provider: str | None, format_name: str) -> Family:
    """Where the name says nothing, the provider does, or else a format that one vendor defines."""
    data = catalogue()
    family = data.family_of(model)
    if family.name != "other":
        return family
    by_format = data.formats.get(format_name, FormatOwner()).family
    for name in (data.providers[provider].family if provider else "", by_format):
        if name and (provider is None or _serves(provider, name, format_name)):
            return data.family_named(name)
    return family


def _serves(provider: str, family: str, format_name: str) -> bool:
    services = catalogue().providers[provider].serves
    return any(family in service.families and format_name in service.formats for service in services)


def _provider_behind(family: Family, format_name: str, model: str, given: str) -> str:
    """An unknown host is taken to relay to the model's vendor, unless it could run the model itself."""
    vendor_name = "/" not in given and family.row(model) is not None
    if family.home and (family.closed or vendor_name):
        for service in catalogue().providers[family.home].serves:
            if service.fits(family.name, format_name, model, model) and not service.only_own_host:
                return family.home
    return catalogue().formats.get(format_name, FormatOwner()).provider or _GATEWAY
