import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.support import CHAT, HOUR, MARKER, MESSAGES, RESPONSES, claude, gpt, part, responses, text
from warmfront import Rulebook
from warmfront.cache import CacheModel, Prefix, PrefixIndex
from warmfront.wire import SegmentMemo, Usage, detect_format

LONG = "x" * 8_000  # 2,000 tokens
BOOK = Rulebook()


def prefix_of(body, url=MESSAGES):
    format = detect_format(url)
    return Prefix(format.outline(body, SegmentMemo()), BOOK.resolve(url, format.name, body["model"]))


@pytest.fixture
def serve():
    cache = CacheModel()

    def serve(body, now=0, url=MESSAGES, **options):
        prefix = prefix_of(body, url)
        return cache.serve(prefix, prefix.placement(), now, **options)

    serve.cache = cache
    return serve


def test_only_marked_prefixes_are_written(serve):
    serve(claude(LONG, [part("Hi", MARKER)]))
    assert serve(claude([part(LONG, MARKER)], "Hello")).read == 0


@pytest.mark.parametrize(("blocks", "read"), [(19, 2_000), (20, 0)])
def test_the_lookback_covers_twenty_positions_with_the_markers_own(serve, blocks, read):
    serve(claude([part(LONG, MARKER)], "Hi"))
    assert serve(claude(LONG, [part("a")] * (blocks - 1) + [part("b", MARKER)])).read == read


def test_parallel_tool_calls_are_one_position(serve):
    serve(claude(LONG, [part("Go", MARKER)]))
    uses = [{"type": "tool_use", "id": str(n), "name": "a", "input": {}} for n in range(30)]
    results = [{"type": "tool_result", "tool_use_id": str(n), "content": "ok"} for n in range(30)]
    assert serve(claude(LONG, "Go", uses, results, cache_control=MARKER)).read == 2_000


def test_a_hit_renews_the_lifetime(serve):
    body = claude([part(LONG, MARKER)], "Hi")
    assert [serve(body, now).read for now in (0, 300, 600, 901)] == [0, 2_000, 2_000, 0]


def test_an_entry_cannot_be_read_before_its_response_starts(serve):
    body = claude([part(LONG, MARKER)], "Hi")
    assert [serve(body, now, ready_at=now + 2).read for now in (0, 1, 2)] == [0, 0, 2_000]


def test_mixed_lifetimes_are_billed_by_stretch(serve):
    outcome = serve(claude([part(LONG, HOUR)], [part(LONG, MARKER), part("y" * 400)]))
    assert (outcome.writes, outcome.fresh) == ({3_600: 2_000, 300: 2_000}, 100)
    assert outcome.cost == 2_000 * 2 + 2_000 * 1.25 + 100


def test_a_prefix_under_the_minimum_is_not_written(serve):
    assert serve(claude([part("x" * 4_000, MARKER)], "Hi")).write == 0


def test_tool_choice_costs_the_messages_but_not_the_system_prompt(serve):
    body = claude([part(LONG, MARKER)], [part(LONG, MARKER)])
    serve(body)
    assert serve({**body, "tool_choice": {"type": "none"}}).read == 2_000


@pytest.mark.parametrize(("model", "kept"), [("claude-sonnet-4-5", False), ("claude-sonnet-4-6", True)])
def test_older_models_drop_thinking_at_the_next_plain_message(serve, model, kept):
    call = [
        {"type": "thinking", "thinking": "Hm", "signature": "s"},
        {"type": "tool_use", "id": "1", "input": {}},
    ]
    history = ["Go", call, [{"type": "tool_result", "tool_use_id": "1", "content": LONG}]]
    first = serve(claude(LONG, *history, model=model, cache_control=MARKER))
    second = serve(claude(LONG, *history, "Done.", "Thanks", model=model, cache_control=MARKER))
    assert second.read == (first.write if kept else 0)


def test_reported_counts_replace_estimates(serve):
    body = claude([part(LONG, MARKER)], "Hi")
    serve.cache.settle(serve(body), Usage(write=2_611, fresh=4))
    assert serve(body).read == 2_611


def test_gpt_finds_no_shared_prefix_that_was_never_a_breakpoint(serve):
    serve(gpt(LONG, "Hi"), url=CHAT)
    assert serve(gpt(LONG, "Hello"), url=CHAT).read == 0
    assert serve(gpt(LONG, "Hi", "Yes?", "Well"), url=CHAT).read == 2_000


def test_in_explicit_mode_a_breakpoint_that_moves_on_misses(serve):
    def marked(words):
        return [{**part(words), "prompt_cache_breakpoint": {"mode": "explicit"}}]

    explicit = {"prompt_cache_options": {"mode": "explicit"}}
    serve(gpt(LONG, marked("Hi"), **explicit), url=CHAT)
    assert serve(gpt(LONG, "Hi", "Yes?", marked("Well"), **explicit), url=CHAT).read == 0


def test_twelve_hours_over_thirty_minutes_writes_the_prefix_again(serve):
    serve(responses(LONG, "Hi"), url=RESPONSES)
    outcome = serve(responses(LONG, "Hi", prompt_cache_options={"ttl": "12h"}), url=RESPONSES)
    assert (outcome.read, outcome.writes) == (0, {43_200: 2_000})


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=6), max_size=25))
def test_the_index_agrees_with_a_search_of_all_earlier_requests(prompts):
    index, earlier = PrefixIndex(), []
    for number, lines in enumerate(prompts):
        prefix = prefix_of(claude("S", "\n".join(lines)))
        owners = {}
        for match in index.visit(prefix, number, number):
            owners.update(dict.fromkeys(range(match.start + 1, match.end + 1), match.value))
        expected = {
            position: owner
            for owner, atoms in enumerate(earlier)
            for position in range(1, prefix.end + 1)
            if atoms.startswith(prefix.atoms[: position * 8])
        }
        assert owners == expected
        earlier.append(prefix.atoms)


def test_the_index_forgets_the_oldest_first():
    index, prefixes = PrefixIndex(horizon=100), [prefix_of(claude("S", text(50, n))) for n in range(5)]
    for number, prefix in enumerate(prefixes):
        index.visit(prefix, 60 * number, number)
    assert [index.find(prefix)[-1].end == prefix.end for prefix in prefixes] == [False] * 3 + [True] * 2


def test_roots_and_keys_are_equal_in_every_process():
    program = """
from warmfront.cache import Prefix
from warmfront.rules import Rulebook
from warmfront.wire import FORMATS, SegmentMemo
body = {"model": "claude-opus-5", "system": "a\\\\nb\\\\nc", "messages": [{"role": "user", "content": "Hi"}]}
outline = FORMATS["anthropic"].outline(body, SegmentMemo())
prefix = Prefix(outline, Rulebook().resolve("", "anthropic", body["model"]), "team")
print(prefix.root, prefix.key(prefix.end), prefix.key(prefix.end, (4,)))
"""
    printed = {
        subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    [keys] = printed
    assert len(set(keys.split())) == 3
