"""Reads and writes a policy as TOML."""

import json
import os
import re
import tomllib
from pathlib import Path

import msgspec

from warmfront.planner.policy import MARKED_PLACES, VERSION, Policy, RouteRule
from warmfront.rules import Rulebook

_HEADER = """\
# A warmfront policy: where to mark each route's prompts, for how long, and where to split a text.
# It holds lengths and fingerprints, and no prompt text. Load it with policy= or --policy.
# A marker can be at: {places}.
"""
_STEP = re.compile(r"\.(\w+)(?:\[(\d+)\])?")  # of a path such as $.route[1].split[0].bytes
_UNKNOWN_FIELD = re.compile(r"unknown field `(.*?)`")


def read_policy(path: str | os.PathLike[str], rules: Rulebook | None = None) -> Policy:
    """Raises ValueError, with the file and the line, for one that cannot be used."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
        tables = tomllib.loads(text)
    except OSError as error:
        raise ValueError(f"cannot read the policy {path}: {error.strerror}") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        # The parser names no line for a file that breaks off.
        message = str(error).replace(
            "end of document", f"line {len(Path(path).expanduser().read_bytes().splitlines())}"
        )
        raise ValueError(f"the policy {path} is not valid TOML: {message}") from None
    if tables.get("version") != VERSION:
        found = f"has version {tables['version']!r}" if "version" in tables else "has no version"
        raise ValueError(
            f"{path}, line {_line_of(text, '$.version')}: this policy {found}, and this warmfront reads "
            f"version {VERSION}. Write it again with `warmfront audit --write-policy`."
        )
    try:
        policy = msgspec.convert(tables, Policy)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path}, {_explain(str(error), text)}") from None
    known = (rules or Rulebook.from_environment()).lifetime_names()
    for number, route in enumerate(policy.route):
        if unknown := next((it.lifetime for it in route.markers if it.lifetime not in known), None):
            line = _line_of(text, f"$.route[{number}].markers")
            raise ValueError(f'{path}, line {line}: no model has the lifetime "{unknown}"; try "5m" or "1h"')
    return policy


def _explain(error: str, text: str) -> str:
    problem, _, where = error.partition(" - at ")
    where = where.strip("`") or "$"
    if unknown := _UNKNOWN_FIELD.search(problem):
        return f"line {_line_of(text, f'{where}.{unknown[1]}')}: a policy has no setting {unknown[1]!r} here"
    if where.endswith(".at"):
        problem = f"a marker can be at {', '.join(MARKED_PLACES)}"
    elif where.endswith(".lifetime"):
        problem = 'a lifetime is written like "5m" or "1h"'
    return f"line {_line_of(text, where)}: {where.removeprefix('$.')}: {problem}"


def _line_of(text: str, path: str) -> int:
    """The parser keeps no positions, so each step of the path is looked for after the step before it."""
    lines, found = text.split("\n"), 0
    for name, index in _STEP.findall(path):
        header = re.compile(rf"\s*\[+\s*(?:\w+\.)?{name}\s*\]")
        setting = re.compile(rf"[^#]*?\b{name}\s*=")
        headers = [number for number in range(found, len(lines)) if header.match(lines[number])]
        settings = [number for number in range(found, len(lines)) if setting.match(lines[number])]
        found = next(iter(headers[int(index or 0) :] or settings), found)
    return found + 1


def policy_text(policy: Policy) -> str:
    parts = [_HEADER.format(places=", ".join(MARKED_PLACES)) + f"version = {policy.version}\n"]
    note = "# The log's input bill, simulated with a new process for every call.\n"
    parts.append(note + _table("[expected]", msgspec.structs.asdict(policy.expected)))
    for route in policy.route:
        parts.append(_route_text(route))
        parts += [_table("[[route.split]]", msgspec.structs.asdict(split)) for split in route.split]
    return "\n".join(parts)


def _route_text(route: RouteRule) -> str:
    settings = {"name": route.name, "model": route.model, "calls": route.calls}
    closing = {"closing_lines": route.closing_lines or None, "heading_bytes": route.heading_bytes or None}
    text = _table("[[route]]", settings | closing)
    markers = [f'{{ at = "{marker.at}", lifetime = "{marker.lifetime}" }}' for marker in route.markers]
    return f"{text}markers = [{', '.join(markers)}]{'' if markers else '  # no write would pay'}\n"


def _table(header: str, settings: dict[str, object]) -> str:
    # JSON's numbers and strings are valid TOML.
    values = {name: json.dumps(it, ensure_ascii=False) for name, it in settings.items() if it is not None}
    return "".join([f"{header}\n", *[f"{name} = {value}\n" for name, value in values.items()]])
