"""A benchmark is only as fair as its baselines."""

import sys
from random import Random
from xml.etree import ElementTree

import pytest

from benchmarks import policies, traffic
from benchmarks.chart import bill_chart
from benchmarks.figures import Figure, run
from benchmarks.parts import PARTS, Result
from benchmarks.prose import as_chat
from benchmarks.tables import tables
from benchmarks.targets import targets
from warmfront.testing import FakeProvider
from warmfront.wire import FORMATS, SegmentMemo

CHAT = "https://api.openai.com/v1/chat/completions"


def texts(name, body):
    segments = range(len(FORMATS[name].outline(body, SegmentMemo()).segments))
    return ["".join(part.get("text", "") for part in FORMATS[name].parts(body, index)) for index in segments]


@pytest.mark.parametrize("shape", traffic.SHAPES)
def test_baselines_are_accepted_and_keep_the_words(shape):
    provider = FakeProvider()
    for call in Random(0).sample(traffic.calls(shape), 8):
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


def test_a_target_is_judged_by_its_worst_figure_and_never_met_by_a_missing_one():
    results = {name: Result("", [], 0, 0, 0) for name in PARTS}
    results["beside_litellm"].figures += [Figure("plain", "Ratio", 0.05), Figure("streamed", "Ratio", 0.2)]
    rows = tables(targets(results))["Target"]

    assert rows.pop("Proxy CPU / LiteLLM's") == {"At most": "0.1", "Worst measured": 0.2, "Met": "**no**"}
    assert {row["Worst measured"] for row in rows.values()} == {"not measured"}


def test_the_charts_bars_follow_the_figures():
    row = {"LangChain": 90, "pydantic-ai": 80, "LiteLLM": 85, "Hermes": 40, "By hand": 20, "warmfront": 10}
    chart = ElementTree.fromstring(bill_chart("model", {"a < b": row}))
    widths = [float(shape.get("width")) for shape in chart if shape.tag.endswith("rect")][-4:]
    assert [width / widths[-1] for width in widths] == pytest.approx([8, 4, 2, 1], rel=0.01)


def test_a_failing_command_gives_no_figure():
    with pytest.raises(RuntimeError, match="exited with 1:\nbroken"):
        run([sys.executable, "-c", "raise SystemExit('broken')"])
