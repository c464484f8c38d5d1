import re

import pytest
from typer.testing import CliRunner

from warmfront import Rulebook, strip
from warmfront.cli import build_app
from warmfront.cli.demo import drive
from warmfront.cli.demo_apps import APPLICATIONS


def demo():
    result = CliRunner().invoke(build_app(("demo",)), ["demo"], catch_exceptions=False)
    assert result.exit_code == 0 and not result.stderr
    return result.stdout


def test_the_demo_shows_bills_a_tie_and_an_audit_the_same_every_time(monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("the demo opened a connection"))
    shown = demo()
    assert shown == demo() and max(map(len, shown.splitlines())) <= 100
    bills, _, audit = shown.partition("warmfront audit")
    rows = {
        app.name: next(line for line in bills.splitlines() if line.startswith(app.name))
        for app in APPLICATIONS
    }
    assert "Simulated" in bills and rows.pop("tool agent").endswith("tie")
    for row in rows.values():
        _, usual, wrapped = map(float, re.findall(r"\$([\d.]+)", row))
        assert wrapped < 0.9 * usual
    assert "1. timestamp" in audit and "system, line 1" in audit


@pytest.mark.parametrize("app", [app for app in APPLICATIONS if not app.trim], ids=lambda app: app.name)
def test_both_sides_send_the_same_words_at_the_same_times(app):
    usual, wrapped = (
        [(call.time, strip(call.body, app.stable)) for call in drive(app, 2, Rulebook(), wrapped).calls]
        for wrapped in (False, True)
    )
    assert usual == wrapped
