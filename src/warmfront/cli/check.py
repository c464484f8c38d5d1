"""`warmfront check`: a few cheap real calls that show whether caching works."""

import os
from typing import Annotated, NamedTuple, NoReturn

import httpx2
import msgspec
import typer

from warmfront.audit.diagnosis.texts import visible
from warmfront.clients.check import STEPS, Api, Check, CheckFailed, Probe, conclude, endpoint
from warmfront.rules import Rulebook, check_provider
from warmfront.runtime.identity import identify, public_url
from warmfront.wire import FORMATS

_BASE_URLS = {"ANTHROPIC": "https://api.anthropic.com", "OPENAI": "https://api.openai.com/v1"}
_EXIT_CODES = {"works": 0, "partly": 1, "broken": 1, "unknown": 3}
_ROW = "{:<24}{:>9}{:>9}{:>9}{:>8}{:>9}"
_QUOTED = 400  # characters of a host's error
_SHORTEST_SECRET = 8


class _CheckTarget(NamedTuple):
    """Where the calls go, and with what credential."""

    url: str
    headers: dict[str, str]
    key_source: str
    secrets: list[str]  # to hide, should the host repeat them


def command(
    model: Annotated[str, typer.Option(help="The model, as your gateway names it.")],
    url: Annotated[
        str | None,
        typer.Option(
            help="The base URL. Default: $ANTHROPIC_BASE_URL or $OPENAI_BASE_URL, else the vendor's."
        ),
    ] = None,
    api: Annotated[Api | None, typer.Option(help="Default: anthropic for Claude, else chat.")] = None,
    provider: Annotated[
        str | None, typer.Option(help="Whose rules hold, where the URL does not say.")
    ] = None,
    key_env: Annotated[
        str | None,
        typer.Option(help="The variable that holds the key. Default: ANTHROPIC_API_KEY or OPENAI_API_KEY."),
    ] = None,
    header: Annotated[list[str] | None, typer.Option(help="'Name: value' to send; may be repeated.")] = None,
    tokens: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, help="Prompt size. Default: just over the model's minimum."),
    ] = None,
    pause: Annotated[float, typer.Option(min=0, max=3600, help="Seconds to wait before each reuse.")] = 1,
    timeout: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds to wait for each reply.")] = 120,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before spending.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Make four small real calls to see whether caching works through your gateway and model.

    States the cost and asks first. Exits 0 if caching works, 1 if not, 2 on an error, 3 if it cannot tell.
    """
    try:
        if provider:
            check_provider(provider)
        api = api or _usual_api(url or "", model, provider)
        target = _target(api, url, key_env, header or [])
        check = Check(target.url, api, model, provider=provider, tokens=tokens)
    except ValueError as error:
        _fail(str(error))

    typer.echo(_announcement(check, target.key_source), err=as_json)
    if not yes and not _agrees():
        _fail("nothing was sent. Answer y, or pass --yes, to go ahead")

    probes: list[Probe] = []
    typer.echo("\n" + _ROW.format("", "read", "written", "fresh", "hit", "seconds"), err=as_json)
    try:
        # A connection of its own for each call, or a balancer that splits the cache could go unseen.
        with httpx2.Client(headers={"connection": "close"} | target.headers, timeout=timeout) as http:
            for probe in check.run(http, pause):
                probes.append(msgspec.structs.replace(probe, refusal=_quote(probe.refusal, target.secrets)))
                typer.echo(_row(probe), err=as_json)
    except CheckFailed as error:
        _fail(_quote(str(error), target.secrets))
    raise typer.Exit(_report(check, probes, as_json))


def _target(api: Api, url: str | None, key_env: str | None, extra_headers: list[str]) -> _CheckTarget:
    vendor = FORMATS[api].vendor.upper()
    base = url or os.environ.get(f"{vendor}_BASE_URL") or _BASE_URLS[vendor]
    address = endpoint(base, api)
    variable = key_env or f"{vendor}_API_KEY"
    key = os.environ.get(variable, "").strip()
    needs_key = key_env or (base == _BASE_URLS[vendor] and not extra_headers)
    if needs_key and not key:
        raise ValueError(f"${variable} is not set")
    headers = _headers(vendor, key, extra_headers)
    if identify(address, headers).subscription:
        raise ValueError("that is a subscription login, on which warmfront sends nothing. Use an API key")
    values = [key, *(line.partition(":")[2].strip() for line in extra_headers)]
    secrets = [value for value in values if len(value) >= _SHORTEST_SECRET]
    return _CheckTarget(address, headers, f"the key in ${variable}" if key else "no key", secrets)


def _usual_api(url: str, model: str, provider: str | None) -> Api:
    is_claude = Rulebook.from_environment().resolve(url, "chat", model, provider).family == "claude"
    # Routers that spell it "anthropic/claude-..." speak Chat Completions.
    return "anthropic" if is_claude and "/" not in model else "chat"


def _headers(vendor: str, key: str, extra: list[str]) -> dict[str, str]:
    headers = {"anthropic-version": "2023-06-01"} if vendor == "ANTHROPIC" else {}
    if key:
        headers |= {"x-api-key": key} if vendor == "ANTHROPIC" else {"authorization": f"Bearer {key}"}
    for line in extra:
        name, colon, value = line.partition(":")
        if not (colon and name.strip()):
            raise ValueError("--header takes 'Name: value'")
        headers[name.strip().lower()] = value.strip()
    for name, value in headers.items():
        if not ((name + value).isascii() and (name + value).isprintable()):
            raise ValueError(f"the header {visible(name)} holds characters that HTTP does not allow")
    return headers


def _announcement(check: Check, credential: str) -> str:
    ceiling = check.ceiling_usd()
    if check.rules.self_hosted:
        cost = "none, as the server is self-hosted"
    elif ceiling is None:
        cost = "unknown, as warmfront has no price for this model"
    else:
        cost = f"estimated at under ${max(ceiling, 0.0001):.4f}, at list prices"
    return (
        f"{len(STEPS)} calls of about {check.tokens:,} input tokens each, with {credential}\n"
        f"To:    {public_url(check.url)}\n"
        f"Model: {visible(check.model)} (rules: {check.rules.provider})\n"
        f"Cost:  {cost}"
    )


def _agrees() -> bool:
    try:
        return typer.confirm("Send them?", err=True)
    except typer.Abort:
        typer.echo(err=True)
        return False


def _row(probe: Probe) -> str:
    usage, seconds = probe.usage, f"{probe.seconds:.2f}"
    if usage is None or usage.hit_rate is None:
        return _ROW.format(probe.step, "?", "?", f"{usage.input:,}" if usage else "?", "?", seconds)
    counts = (f"{count:,}" for count in (usage.read, usage.write, usage.fresh))
    return _ROW.format(probe.step, *counts, f"{usage.hit_rate:.1%}", seconds)


def _report(check: Check, probes: list[Probe], as_json: bool) -> int:
    conclusion = conclude(check.rules, probes)
    costs = [probe.usd for probe in probes if probe.usd is not None]
    spent = sum(costs) if len(costs) == len(probes) else None
    if as_json:
        result = {"version": 1, **msgspec.structs.asdict(conclusion), "usd": spent, "calls": probes}
        typer.echo(msgspec.json.format(msgspec.json.encode(result)))
    else:
        refusals = [f"The host said: {probe.refusal}" for probe in probes if probe.refusal]
        lines = [
            "",
            f"{conclusion.verdict.capitalize()}. {conclusion.summary}",
            *conclusion.notes,
            *refusals[:1],
        ]
        if spent is not None:
            lines.append(f"Spent ${spent:.4f}, by the reported counts at list prices.")
        typer.echo("\n".join(lines))
    return _EXIT_CODES[conclusion.verdict]


def _quote(text: str, secrets: list[str]) -> str:
    """Some hosts repeat the key in their errors."""
    for secret in secrets:
        text = text.replace(secret.removeprefix("Bearer "), "[hidden]")
    return visible(text[:_QUOTED])


def _fail(message: str) -> NoReturn:
    typer.echo(f"warmfront check: {message}", err=True)
    raise typer.Exit(2)
