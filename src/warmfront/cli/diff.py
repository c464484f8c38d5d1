"""`warmfront diff`."""

import json
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import msgspec
import typer

from warmfront.audit.comparison import Comparison, compare
from warmfront.audit.diagnosis.texts import visible
from warmfront.wire import Json

_BROKEN, _TROUBLE = 1, 2  # as diff(1) has them
_MAX_BYTES = 256 * 1024 * 1024


def command(
    earlier: Annotated[Path, typer.Argument(help="A request body, or one row of an exchange log, as JSON.")],
    later: Annotated[Path, typer.Argument(help="The request that was sent after it.")],
    url: Annotated[str, typer.Option(help="Where they were sent, if their shape does not tell.")] = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print the comparison as JSON.")] = False,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if the prefix breaks.")] = False,
) -> None:
    """Say where two requests part, why, and what that costs."""
    (old, _), (new, logged_url) = _request(earlier), _request(later)
    try:
        found = compare(old, new, url or logged_url)
    except ValueError as error:
        _fail(str(error))
    text = msgspec.json.format(msgspec.json.encode(found)).decode() if as_json else _described(found)
    typer.echo(text.encode(sys.stdout.encoding or "utf-8", "backslashreplace"))
    if exit_code and found.breaks:
        raise typer.Exit(_BROKEN)


def _request(path: Path) -> tuple[Json, str]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            _fail(f"{path} is over {_MAX_BYTES >> 20} MB. For a log, use `warmfront audit`.")
        # Unlike msgspec, `json` takes the UTF-16 and byte-order marks that Windows shells write.
        found = msgspec.convert(json.loads(data), Json)
    except OSError as error:
        _fail(f"cannot read {path}: {error.strerror}")
    except (ValueError, RecursionError) as error:
        _fail(f"{path} is not one JSON object ({error}). For a log, use `warmfront audit`.")
    if isinstance(found.get("request"), dict):
        return found["request"], str(found.get("url") or "")
    return found, ""


def _described(found: Comparison) -> str:
    if not found.other_fields:
        return _verdict(found)
    names = visible(", ".join(found.other_fields))
    return f"{_verdict(found)}\nThese fields differ too, in no way that is known to break the cache: {names}."


def _verdict(found: Comparison) -> str:
    shared = f"They share the first {found.shared_tokens:,} of about {found.tokens:,} tokens."
    if not found.shared_tokens:
        shared = f"None of the later request's {found.tokens:,} or so tokens can be read."
    if found.extends:
        return f"The prefix holds: the later request contains all of the earlier one. {shared}"
    if not found.parts_at:
        return f"The later request is the start of the earlier one: are they in the right order? {shared}"
    lines = [f"The requests part at {found.parts_at}. {shared}"]
    for each in found.breaks:
        lines += ["", f"{each.cause}: {each.where}", f"  {each.summary}"]
        if each.was or each.now:
            lines += [f"  was: {each.was}", f"  now: {each.now}"]
        lines.append(f"  fix: {each.fix}")
    if not found.breaks:
        return f"{lines[0]}\nWhat follows is new. The shared part can be read if a marker stands at its end."
    price = "at an unknown price" if found.lost_usd is None else f"for an estimated ${found.lost_usd:,.4f}"
    lines += [
        "",
        f"About {found.lost_tokens:,} unchanged tokens are paid for again, {price} on each such call.",
    ]
    return "\n".join(lines)


def _fail(message: str) -> NoReturn:
    typer.echo(f"warmfront diff: {visible(message)}", err=True)
    raise typer.Exit(_TROUBLE)
