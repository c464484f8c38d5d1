"""Options from flags and from variables. They are only parsed, so no proxy starts."""

import pytest
from typer import BadParameter
from typer.main import get_command

from warmfront.cli import build_app
from warmfront.cli.options import CallOptions

COMMANDS = get_command(build_app(("proxy", "run"))).commands
OPTIONS = [
    pytest.param(name, option, id=f"{name} {option.opts[0]}")
    for name, command in COMMANDS.items()
    for option in command.params
    if option.opts[0].startswith("--")
]


def parsed(name, *arguments):
    program = ["true"] if name == "run" else []
    return COMMANDS[name].make_context(name, [*arguments, *program]).params


def variable_of(flag):
    return "WARMFRONT_" + flag.removeprefix("--").replace("-", "_").upper()


@pytest.mark.parametrize(("name", "option"), OPTIONS)
def test_every_option_has_the_variable_that_its_flag_spells(name, option, monkeypatch):
    flag = option.opts[0]
    if option.secondary_opts:  # it is on by default
        arguments, value = option.secondary_opts, "false"
    elif option.is_flag:
        arguments, value = [flag], "true"
    else:
        value = "0.5" if flag == "--holdout" else "7"
        arguments = [flag, value]
    by_default, by_flag = parsed(name), parsed(name, *arguments)
    monkeypatch.setenv(variable_of(flag), value)
    assert parsed(name) == by_flag != by_default


@pytest.mark.parametrize("blank", ["", " \n"])
@pytest.mark.parametrize("flag", ["--token", "--report-token", "--upstream"])
def test_a_blank_variable_does_not_fall_back_on_a_less_safe_default(flag, blank, monkeypatch):
    monkeypatch.setenv(variable_of(flag), blank)
    with pytest.raises(BadParameter, match="empty"):
        parsed("proxy")
    assert parsed("proxy", flag, "given")[flag[2:].replace("-", "_")]


@pytest.mark.parametrize("flag", ["--token", "--report-token"])
def test_a_token_is_one_that_a_header_can_carry(flag):
    assert parsed("proxy", flag, " a secret\r\n")[flag[2:].replace("-", "_")] == "a secret"
    for unusable in ("", "\n", "two\nlines", "nul\x7f"):
        with pytest.raises(BadParameter, match="one line of text"):
            parsed("proxy", flag, unusable)


def test_the_tools_to_keep_reach_the_interceptor():
    assert CallOptions(trim_keep_tool=["read"]).interceptor_options()["trim_keep_tools"] == ["read"]
