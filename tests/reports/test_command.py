import csv
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from tests.diagnosis.support import CLOCK, PAUSES, planted
from tests.readers.samples import jsonl
from tests.reports.traffic import HOSTILE, hostile, self_hosted
from warmfront.journal import default_log_path


def reported(rows, name):
    return sum(row["response"]["usage"][name] for row in rows)


def test_the_report_fits_a_screen(run):
    result = run("day.jsonl")
    lines = result.stdout.splitlines()
    assert (result.exit_code, result.stderr) == (0, "")
    assert len(lines) <= 50 and max(map(len, lines)) <= 110
    for expected in ("support-chat", "timestamp", "tool-order", "system, line 2", "time is now", "Next step"):
        assert expected in result.stdout
    assert "Simulated bill" not in result.stdout
    assert "Simulated bill" in run("day.jsonl", "--all").stdout


def test_many_routes_and_skips_still_fit(run, rows):
    log = [{**row, "route": f"route-{n}"} for n, row in enumerate(rows)] + [
        {f"key-{n}": 1} for n in range(99)
    ]
    short, whole = (run("day.jsonl", "--no-replay", *flags, log=log).stdout for flags in ([], ["--all"]))
    assert len(short.splitlines()) <= 60
    assert f"and {len(rows) - 8} more routes" in short
    assert all(f"route-{n} " in whole for n in range(len(rows)))


def test_a_narrow_terminal_loses_no_figure(run, monkeypatch):
    def row():
        lines = run("day.jsonl", "--no-replay").stdout.splitlines()
        return next(line.split() for line in lines if line.startswith("support-chat"))

    wide = row()
    monkeypatch.setenv("COLUMNS", "40")
    assert row() == wide


def test_json(run, rows):
    report = json.loads(run("day.jsonl", "--json", log=[*rows, {"pears": 4}]).stdout)
    assert report["tokens"] == {
        "read": reported(rows, "cache_read_input_tokens"),
        "write": reported(rows, "cache_creation_input_tokens"),
        "fresh": reported(rows, "input_tokens"),
    }
    assert (report["requests"], report["skipped"]) == (len(rows), 1)
    assert report["intake"]["skips"][0]["places"] == [f"day.jsonl:{len(rows) + 1}"]
    assert {"hit_rate", "input_usd", "routes"} <= set(report)
    assert {"compared", "exact"} <= set(report["prediction"])
    assert {"cause", "route", "requests", "lost_usd", "where", "fix"} <= set(report["findings"][0])


@pytest.mark.parametrize("flags", [(), ("--json",), ("--fail-on", "any")])
def test_text_from_a_log_stays_text(run, rows, flags):
    result = run("day.jsonl", *flags, log=hostile(rows))
    shown = result.stdout + result.stderr
    assert "[bold]<img" in shown
    assert shown.replace("\n", "").isprintable()


def test_a_self_hosted_server_is_told_tokens_and_time(run):
    shown = run("day.jsonl", log=self_hosted()).stdout
    assert "$" not in shown
    assert "Prefill saved" in shown and "35k" in shown and "50 ms / 2.0 s" in shown
    hidden = run("day.jsonl", log=self_hosted(counts=False)).stdout
    assert "--enable-prompt-tokens-details" in hidden
    assert "unknown" in next(line for line in hidden.splitlines() if line.startswith("Hit rate"))


def test_predicted_figures_say_so(run, rows):
    assert "Hit rate (predicted)" in run("day.jsonl", log=[row["request"] for row in rows]).stdout


def test_a_log_of_failed_calls_has_a_report(run, rows):
    result = run("day.jsonl", "--html", "r.html", log=[{**rows[0], "status": 529, "response": None}])
    assert (result.exit_code, "1 failed" in result.stdout) == (0, True)


def test_the_model_and_the_rules_set_the_prices(run):
    def cost(*flags):
        return json.loads(run("day.jsonl", "--json", "--no-replay", *flags).stdout)["input_usd"]

    Path("rules.toml").write_text('[aliases]\n"house" = "claude-opus-4-5"\n')
    assert cost("--model", "house") is None
    assert cost("--model", "house", "--rules", "rules.toml") == cost("--model", "claude-opus-4-5") > cost()


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--fail-under 0.1 --fail-on sliding-window", 0),
        ("--fail-under 99%", 3),
        ("--fail-on sliding-window,timestamp", 4),
        ("--fail-on cache-key --fail-on any", 4),
        ("--fail-under 0.99 --fail-on any", 3),
        ("--fail-under 80", 2),
        ("--fail-under nan", 2),
        ("--fail-on timestamps", 2),
        ("--baseline day.jsonl", 1),
        ("--baseline gone.json", 1),
        ("--rules gone.toml", 1),
        ("--export calls.xlsx", 1),
        ("--html gone/r.html", 1),
        ("gone.jsonl", 1),
    ],
)
def test_exit_codes(run, flags, code):
    result = run("day.jsonl", "--no-replay", *flags.split())
    assert result.exit_code == code
    assert bool(result.stderr) == bool(code)


def test_an_unknown_hit_rate_does_not_pass(run):
    result = run("day.jsonl", "--fail-under", "0.1", log=self_hosted(counts=False))
    assert (result.exit_code, "unknown" in result.stderr) == (3, True)


def test_baseline(run, rows):
    morning = [row for row in rows if row["route"] != "support-chat" or "time is now" not in str(row)]
    Path("bad.json").write_text(run("day.jsonl", "--json").stdout, encoding="utf-16")
    Path("good.json").write_text(run("day.jsonl", "--json", log=morning).stdout)
    assert run("day.jsonl", "--baseline", "good.json").exit_code == 0
    assert run("day.jsonl", "--baseline", "bad.json", log=rows).exit_code == 0
    result = run("day.jsonl", "--baseline", "good.json")
    assert result.exit_code == 5
    assert "hit rate of support-chat fell" in result.stderr
    assert "new cause: timestamp on support-chat" in result.stderr
    assert "code-review" not in result.stderr


def test_exports_add_up_to_the_report(run, rows):
    report = json.loads(run("day.jsonl", "--json", "--export", "calls.csv").stdout)
    run("day.jsonl", "--no-replay", "--export", "calls.parquet")
    with open("calls.csv", newline="") as file:
        from_csv = list(csv.DictReader(file))
    from_parquet = pyarrow.parquet.read_table("calls.parquet").to_pylist()
    for table in (from_csv, from_parquet):
        assert len(table) == len(rows)
        assert sum(int(row["read"]) for row in table) == report["tokens"]["read"]
        assert sum(float(row["input_usd"]) for row in table) == pytest.approx(report["input_usd"])
    assert from_parquet[0]["time"].timestamp() == rows[0]["time"]
    assert from_csv[0]["time"] == "2027-01-01T08:00:00.000+00:00"


def test_no_cell_is_a_formula(run, rows):
    routes = [HOSTILE, "+1", "-1", " @SUM(A1)", "\t=1", 'a,"b"\n=c']
    run("day.jsonl", "--export", "c.csv", log=[{**r, "route": n} for r, n in zip(rows, routes, strict=False)])
    with open("c.csv", newline="", encoding="utf-8") as file:
        cells = [row["route"] for row in csv.DictReader(file)]
    assert cells[0].startswith("'=[bold]")
    assert cells[1:] == ["'+1", "'-1", "' @SUM(A1)", "\\t=1", 'a,"b"\\n=c']


def test_no_file_is_lost(run, rows):
    Path("r.html").write_text("last week's")
    assert run("gone.jsonl", "--html", "r.html").exit_code == 1
    assert run("--html", "day.jsonl", "day.jsonl").exit_code == 1
    assert Path("r.html").read_text() == "last week's"
    assert Path("day.jsonl").read_bytes() == jsonl(rows)
    assert sorted(os.listdir()) == ["day.jsonl", "r.html"]


def test_without_a_path_the_proxys_logs_are_read(run, rows):
    missing = run()
    assert (missing.exit_code, "warmfront run" in missing.stderr) == (1, True)
    runs = default_log_path().parent / "runs"
    runs.mkdir(parents=True)
    default_log_path().write_bytes(jsonl(rows[:2]))
    (runs / "one.jsonl").write_bytes(jsonl(rows[2:5]))
    assert json.loads(run("--json").stdout)["requests"] == 5


def test_progress_goes_to_the_terminal_and_not_into_the_output(rows):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "warmfront", "audit", "-", "--json", "--no-replay"]
    environment = {**os.environ, "TERM": "xterm"}
    done = subprocess.run(
        command, input=jsonl(rows[:5]), stdout=subprocess.PIPE, stderr=terminal, env=environment, check=True
    )
    assert b"Reading" in os.read(screen, 65_536)
    os.close(screen)
    os.close(terminal)
    assert json.loads(done.stdout)["requests"] == 5


def test_a_healthy_log_has_nothing_to_do(run):
    assert "Nothing to do" in run("day.jsonl", log=planted(CLOCK, broken=False)).stdout


def test_a_saving_that_differs_from_the_loss_is_explained(run):
    assert "keeping a cache warm costs money too" in run("day.jsonl", log=planted(PAUSES)).stdout
    assert "ongoing misses" not in run("day.jsonl", log=planted(CLOCK)).stdout


def test_files_that_quote_prompts_are_private(run):
    Path("r.html").touch(mode=0o666)
    script = '"$0" -m warmfront audit day.jsonl --no-replay --html r.html --export c.csv --json > r.json'
    subprocess.run(["sh", "-c", script, sys.executable], check=True, capture_output=True, umask=0)
    assert "time is now" in Path("r.json").read_text()
    assert {os.stat(name).st_mode & 0o777 for name in ("r.html", "c.csv", "r.json")} == {0o600}


def test_a_baseline_of_the_first_release_still_opens(run):
    result = run("day.jsonl", "--no-replay", "--baseline", str(Path(__file__).with_name("version-1.json")))
    assert (result.exit_code, result.stderr) == (0, "")


def test_the_json_keeps_the_fields_of_the_first_release(run):
    old = json.loads(Path(__file__).with_name("version-1.json").read_text())
    new = json.loads(run("day.jsonl", "--json").stdout)

    def keeps(now, then):
        if isinstance(then, list):
            return not then or keeps(now[0], then[0])
        return not isinstance(then, dict) or all(key in now and keeps(now[key], then[key]) for key in then)

    assert keeps(new, old)
    for name in ("version", "requests", "tokens", "hit_rate", "input_usd", "uncached_usd", "output_usd"):
        assert new[name] == pytest.approx(old[name])
