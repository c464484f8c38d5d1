"""From a URL, a format and a model name to the rules that hold for the call."""

import re
from urllib.parse import urlsplit

from msgspec import convert

from warmfront.rules.catalogue import Family, Fields, catalogue
from warmfront.rules.model import Rules
from warmfront.rules.names import canonical, deployment
from warmfront.rules.overrides import Overrides

_GATEWAY = "gateway"
_ASSUMED_LIFETIME: Fields = {"lifetimes": [{"name": "auto", "seconds": 300, "write": 1}]}
# A host that is not known to serve the model may reuse prefixes. It is sent nothing.
_UNDOCUMENTED: Fields = {
    "style": "automatic", "best_effort": True, "unverified": True, "minimum": 1024, "read": 0.5,
}  # fmt: skip


def resolve(overrides: Overrides, url: str, format_name: str, model: str, provider: str | None) -> Rules:
    data = catalogue()
    host, port, path = _split(url)
    given = deployment(path) or model
    aliases = overrides.aliases
    given = aliases.get(given.lower()) or aliases.get(canonical(given)) or given
    name = canonical(given)
    provider = (
        (data.provider_named(provider) if provider else None)
        or overrides.hosts.get(f"{host}:{port}")
        or overrides.hosts.get(host)
        or _provider_at(host, path, given.lower())
    )

    # An unknown host's provider depends on the family, which `like` may change.
    like = _own_fields(overrides, provider, name).get("like", name)
    family = _family(like, provider, format_name)
    row = family.row(like)
    provider = provider or _provider_behind(family, format_name, like, "/" not in given and row is not None)
    entry = data.providers[provider]
    own = _own_fields(overrides, provider, name)

    services = [service for service in entry.serves if service.fits(family.name, format_name, like, given)]
    documented = any(not service.third_party for service in services)
    fields = {**_ASSUMED_LIFETIME, **(family.rules if documented and family.rules else _UNDOCUMENTED)}
    if documented:
        fields |= row or {}
    elif family.closed:
        fields["binds_thinking"] = (family.rules | (row or {})).get("binds_thinking", False)
    for service in services:
        fields |= service.rules
    fields |= entry.rules
    known = bool(own) or bool(fields.get("self_hosted")) or (row is not None and documented)
    if not known:
        fields["unverified"] = True
    fields |= {field: value for field, value in own.items() if field != "like"}
    if fields["style"] == "none":
        fields |= {"marker_field": "", "routing_key": "", "ping_tokens": None}

    price_source = entry.price_source
    if provider == _GATEWAY:
        price_source = data.providers[family.home].price_source if family.closed else f"https://{host}/"
    fields |= {
        "provider": provider, "model": name, "known": known, "format": format_name, "family": family.name,
        "price_source": price_source, "price_name": given,
    }  # fmt: skip
    return convert(fields, Rules)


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
    by_format = {"anthropic": "claude", "gemini": "gemini", "interactions": "gemini"}.get(format_name, "")
    for name in (data.providers[provider].family if provider else "", by_format):
        if name and (provider is None or _serves(provider, name, format_name)):
            return data.family_named(name)
    return family


def _serves(provider: str, family: str, format_name: str) -> bool:
    services = catalogue().providers[provider].serves
    return any(family in service.families and format_name in service.formats for service in services)


def _provider_behind(family: Family, format_name: str, model: str, vendor_name: bool) -> str:
    """An unknown host is taken to relay to the model's vendor, unless it could run the model itself."""
    if family.home and (family.closed or vendor_name):
        for service in catalogue().providers[family.home].serves:
            if service.fits(family.name, format_name, model, model) and not service.only_own_host:
                return family.home
    return "bedrock" if format_name == "converse" else _GATEWAY
