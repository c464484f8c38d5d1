"""The options of `warmfront proxy` and `warmfront run`. Each can also be set as WARMFRONT_<NAME>."""

import dataclasses
import functools
import inspect
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, CallbackParam, Option

if TYPE_CHECKING:
    from warmfront.runtime.interceptor import Interceptor


def not_negative(value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise BadParameter("it must be a finite number, and not negative.")
    return value


def positive(value: float | None) -> float | None:
    if not_negative(value) == 0:
        raise BadParameter("it must be above zero.")
    return value


def not_blank(param: CallbackParam, value: Any) -> Any:
    """For an option whose default is the less safe choice.

    Typer takes an empty variable for an unset one, and a secret that a deployment lacks leaves just that.
    """
    variable = f"WARMFRONT_{param.name}".upper()
    if not value and variable in os.environ:
        raise BadParameter(f"{variable} is empty. Give it a value, or unset it.")
    return value


@dataclass(frozen=True, kw_only=True)
class CallOptions:
    """What both commands take. A field is named as its flag is, since its variable is named after it."""

    upstream: Annotated[
        list[str] | None,
        Option(
            callback=not_blank,
            metavar="[NAME=]URL",
            help="Forward there, not to the vendors. With anthropic=, openai= or gemini=, only that "
            "vendor's calls. Repeatable.",
        ),
    ] = None
    provider: Annotated[
        str | None, Option(metavar="NAME", help="Whose caching rules apply, where the host does not tell.")
    ] = None
    log: Annotated[
        Path | None, Option(metavar="FILE", help="Where to log.", show_default="a file in the data folder")
    ] = None
    record: Annotated[bool, Option("--record", help="Also log the prompts, for the audit to quote.")] = False
    state: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="Keep what it learns in this SQLite file, or on a redis:// server that proxies share.",
            show_default="a file in the data folder, where one is needed",
        ),
    ] = None

    observe_only: Annotated[bool, Option("--observe-only", help="Meter and log. Change no call.")] = False
    repair: Annotated[
        bool, Option("--repair", help="Keep tools in one order, and move lines that change to the end.")
    ] = False
    trim: Annotated[
        bool, Option("--trim", help="Replace an agent's old tool results by short notes, when that pays.")
    ] = False
    trim_keep_calls: Annotated[
        int | None, Option(min=1, metavar="N", help="Never trim the newest N calls.", show_default="10")
    ] = None
    trim_keep_tool: Annotated[
        list[str] | None, Option(metavar="NAME", help="Never trim this tool's calls. Repeatable.")
    ] = None
    holdout: Annotated[
        float | None,
        Option(
            min=0, max=1, metavar="SHARE", help="Leave this share of conversations untrimmed, to compare."
        ),
    ] = None
    keep_alive: Annotated[
        bool, Option("--keep-alive", help="Send tiny calls that keep a prompt cached, while that pays.")
    ] = False
    override: Annotated[bool, Option("--override", help="Replace the caller's own cache markers.")] = False
    stable: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE", help="A text that prompts start with, to cache from the first call. Repeatable."
        ),
    ] = None
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="Start from a policy, as `audit --write-policy` writes it.")
    ] = None
    fan_out: Annotated[
        bool, Option(help="Hold parallel calls until the first has cached what they share.")
    ] = True
    max_wait: Annotated[
        float | None,
        Option(
            callback=not_negative,
            metavar="SECONDS",
            help="Hold a call this long at most.",
            show_default="1, or a tenth of its timeout if that is less",
        ),
    ] = None

    def open_interceptor(self, **decided: Any) -> "Interceptor":
        """`decided` are the command's own options for the interceptor, which outrank these."""
        from warmfront.runtime.interceptor import Interceptor

        return Interceptor(**self.interceptor_options() | decided)

    def interceptor_options(self) -> dict[str, Any]:
        """Each field that is set goes under its own name. The stable texts and the rules are read now."""
        from warmfront.journal.state import default_state_path
        from warmfront.rules import Rulebook

        for name in _CHANGES_CALLS:
            if self.observe_only and getattr(self, name):
                flag = name.replace("_", "-")
                raise ValueError(f"--observe-only changes nothing, so it cannot be combined with --{flag}.")
        options = {name: value for name, value in vars(self).items() if value is not None}
        options.pop("upstream", None)
        options["trim_keep_tools"] = options.pop("trim_keep_tool", ())
        options["stable"] = [text for path in self.stable or () for text in _spellings(path)]
        options["fan_out"] = self.fan_out and not self.observe_only
        if any(getattr(self, name) for name in _NEEDS_STATE):
            options.setdefault("state", default_state_path())
        return options | {"rules": Rulebook.from_environment(), "written_by": "proxy"}


_CHANGES_CALLS = ("repair", "trim", "keep_alive", "override", "stable", "policy")
_NEEDS_STATE = ("repair", "trim")


def _spellings(path: Path) -> list[str]:
    """An editor's line ends and final newline need not be in the prompt, and the longest match wins."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"The stable text in {path} is not UTF-8.") from None
    if not text.strip():
        raise ValueError(f"The stable text in {path} is blank.")
    unix = text.replace("\r\n", "\n")
    return list(dict.fromkeys((text, unix, text.rstrip("\r\n"), unix.rstrip("\n"))))


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take a dataclass of options as one parameter. Typer is shown its fields instead."""
    shown: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            shown += inspect.signature(groups[name]).parameters.values()
        else:
            shown.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(
                **{field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            )
        command(**values)

    vars(run)["__signature__"] = inspect.Signature(shown)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run
