"""The prefix assertion and the pytest plugin, as an application's own tests use them."""

import subprocess
import sys

import pytest

from tests.testing.test_rules import ANSWER, SHORT, TOOL, request, text, turn
from tests.testing.test_sdks import CHAT, GPT, MANUAL, QUESTION
from warmfront.testing import Failure, assert_keeps_prefix

OTHER = [turn("user", text("And my refund?", SHORT))]
LONGER = [*QUESTION, ANSWER, *OTHER]
TOOLS = [TOOL, TOOL | {"name": "track"}]


def test_growing_and_moving_markers_keep_the_prefix():
    assert assert_keeps_prefix([request(), request(system=MANUAL, messages=LONGER)], append_only=True) is None


def test_another_question_keeps_it_unless_the_run_must_only_append():
    bodies = [request(), request(messages=OTHER)]
    assert_keeps_prefix(bodies)
    with pytest.raises(AssertionError, match=r"They part at message"):
        assert_keeps_prefix(bodies, append_only=True)


def test_the_failure_shows_the_first_difference(fake_provider):
    client = fake_provider.anthropic()
    for time in ("10:41", "10:41", "10:42"):
        client.messages.create(**request(system=f"It is 2027-01-04 {time}.\n{MANUAL}"))
    with pytest.raises(AssertionError) as caught:
        assert_keeps_prefix(fake_provider)
    heading, cause, _, was, now, fix, _ = str(caught.value).splitlines()
    assert heading == "Request 3 of 3 does not keep the prefix of request 2."
    assert cause.startswith("  timestamp: system")
    assert ("10:41" in was, "10:42" in now, fix.startswith("  fix: ")) == (True, True, True)


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({"tools": TOOLS}, {"tools": TOOLS[::-1]}, "tool-order"),
        ({"messages": LONGER}, {"messages": [*OTHER, ANSWER, *OTHER, ANSWER, *QUESTION]}, "history-edited"),
        ({}, {"model": "claude-opus-5-5"}, "model-changed"),
        ({"system": "It is 10:41. Be kind."}, {"system": "It is 10:42. Be kind."}, "timestamp"),
        ({"system": f"It is 10:41. {MANUAL!r}"}, {"system": f"It is 10:42. {MANUAL!r}"}, "timestamp"),
        ({"system": "Be kind."}, {"system": "Write French.", "messages": OTHER}, "system"),
    ],
)
def test_faults_are_named_even_in_a_small_prompt(before, after, cause):
    with pytest.raises(AssertionError, match=cause):
        assert_keeps_prefix([request(**before), request(**after)])


def test_failed_calls_are_left_out(fake_provider):
    fake_provider.script("One.", Failure(500))
    for messages in (CHAT, QUESTION, CHAT):
        fake_provider.handle("/v1/chat/completions", {"model": GPT, "messages": messages})
    assert_keeps_prefix(fake_provider)
    with pytest.raises(AssertionError, match="Request 2 of 3"):
        assert_keeps_prefix(fake_provider.calls, append_only=True)


def test_it_cannot_pass_by_comparing_nothing(fake_provider):
    with pytest.raises(AssertionError, match="there are 0"):
        assert_keeps_prefix(fake_provider)
    with pytest.raises(ValueError, match="one object"):
        assert_keeps_prefix([request()] * 2)
    with pytest.raises(TypeError, match="list of"):
        assert_keeps_prefix(request())


def test_the_plugin_loads_next_to_nothing_until_its_fixture_is_used(tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        "import sys\n"
        "def test_unused():\n"
        "    loaded = {m for m in sys.modules if m.startswith(('warmfront', 'msgspec', 'aiohttp'))}\n"
        "    assert loaded == {'warmfront', 'warmfront.lazy', 'warmfront.testing',\n"
        "                      'warmfront.testing.plugin'}\n"
        "def test_used(fake_provider):\n"
        "    assert fake_provider.calls == []\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "2 passed" in done.stdout, done.stdout
