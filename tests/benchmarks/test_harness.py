"""A benchmark is only as fair as its baselines."""

import sys
from random import Random
from xml.etree import ElementTree

import pytest

from benchmarks import policies, targets, traffic, unseen_traffic
from benchmarks.chart import bill_chart
from benchmarks.figures import Figure, run
from benchmarks.parts import PARTS, Result
from benchmarks.prose import as_chat
from benchmarks.summary import standings
from benchmarks.tables import tables
from warmfront.testing import FakeProvider
from warmfront.wire import FORMATS, SegmentMemo

CHAT = "https://api.openai.com/v1/chat/completions"
SHAPES = traffic.SHAPES | unseen_traffic.SHAPES


def texts(name, body):
    segments = range(len(FORMATS[name].outline(body, SegmentMemo()).segments))
    return ["".join(part.get("text", "") for part in FORMATS[name].parts(body, index)) for index in segments]


@pytest.mark.parametrize("shape", SHAPES)
def test_baselines_are_accepted_and_keep_the_words(shape):
    provider = FakeProvider()
    for call in Random(0).sample(traffic.calls(shape, 0, SHAPES), 8):
        hourly = policies.for_an_hour(policies.by_hand(call, 0))
        assert hourly == policies.by_hand(call, 4)
        for body in (policies.hermes(call), policies.by_hand(call, 1), hourly):
            provider.send(traffic.URL, body)
            assert texts("anthropic", body) == texts("anthropic", call.body)
        for explicit in (False, True):
            body = policies.breakpoints_by_hand(call, explicit) | {"model": "gpt-5.6-terra"}
            provider.send(CHAT, body)
            assert texts("chat", body) == texts("chat", as_chat(call.body))


def test_traffic_depends_on_the_seed_alone():
    first, again, other = (traffic.calls("edited and regenerated", seed) for seed in (1, 1, 2))
    assert first == again != other


def judged(**figures):
    results = {name: Result("", figures.get(name, []), 0, 0, 0) for name in PARTS}
    return tables(targets.judged(targets.TARGETS, results))[""]


def test_a_target_is_judged_by_its_worst_figure_and_never_met_by_a_missing_one():
    rows = judged(
        beside_litellm=[Figure("20 KB, streamed", "Ratio", 0.05), Figure("1 MB, streamed", "Ratio", 0.2)],
        readers=[Figure("warmfront's log", "Reading, large", speed) for speed in (30, 20)],
    )

    assert rows.pop("Proxy, streamed, over LiteLLM's") == {
        "Target": "≤ 0.08",
        "Measured": 0.2,
        "Met": "**no**",
    }
    assert rows.pop("Reading warmfront's own log, MB a second") == {
        "Target": "≥ 21",
        "Measured": 20,
        "Met": "**no**",
    }
    assert {(row["Measured"], row.get("Met")) for row in rows.values()} == {("not measured", None)}


def test_a_ratio_is_taken_between_like_figures():
    seconds = {"1 MB, ten routes": (2, 10), "1 MB, 10,000 routes": (5, 20)}
    columns = ("no replay, CPU s", "with replays, CPU s")
    figures = [
        Figure(row, *cell) for row, spent in seconds.items() for cell in zip(columns, spent, strict=True)
    ]

    row = judged(audit_speed=figures)["Audit of 10,000 routes, over the same bytes on ten"]
    assert row == {"Target": "≤ 3", "Measured": 2.5, "Met": "yes"}


def test_the_summary_counts_against_the_best_peer_and_names_each_loss():
    ours = {"won": 20, "tied": 40.5, "lost": 60}
    table = {shape: {"A": 90, "B": 40, "By hand": 1, "warmfront": bill} for shape, bill in ours.items()}

    assert tables(standings("model", table))[""]["model"] == {
        "Shapes won": "1, by 50%",
        "Tied": "1",
        "Lost": "**1**: lost +50%",
    }


def test_the_charts_bars_follow_the_figures():
    packages = {"LangChain": 90, "pydantic-ai": 80, "LiteLLM": 85, "Frameworks, 1h": 99, "hearth-ai": 81}
    row = packages | {"Hermes": 40, "By hand": 20, "warmfront": 10}
    chart = ElementTree.fromstring(bill_chart({"model": {"a < b": row}}))
    widths = [float(shape.get("width")) for shape in chart if shape.tag.endswith("rect")][-4:]
    assert [width / widths[-1] for width in widths] == pytest.approx([8, 4, 2, 1], rel=0.01)


def test_a_failing_command_gives_no_figure():
    with pytest.raises(RuntimeError, match="exited with 1:\nbroken"):
        run([sys.executable, "-c", "raise SystemExit('broken')"])
