import gzip
import json
import zipfile

import pytest
import yaml

from tests.readers import samples
from warmfront.audit import audit
from warmfront.audit.intake import UnreadableLog
from warmfront.audit.readers.times import parse_time

HEADER = (
    "usage_date_utc,model_version,api_key,workspace,usage_type,context_window,usage_input_tokens_no_cache,"
    "usage_input_tokens_cache_write_5m,usage_input_tokens_cache_write_1h,usage_input_tokens_cache_read,"
    "usage_output_tokens\n"
)
CONSOLE = (
    f"{HEADER}2027-01-02,claude-sonnet-4-5,shop,Main,standard,≤ 200k,1000000,2000,3000,40000,500\n"
    "2027-01-13,claude-sonnet-4-5,shop,Main,batch,200k - 1M,7,0,0,0,1\n"
)
SAVED = {
    "as exported": lambda text: text.encode(),
    "for Windows": lambda text: text.replace("\n", "\r\n").encode("cp1252", "replace"),
    "with a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "as Unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "in Germany": lambda text: (
        text.replace(",", ";")
        .replace("1000000", "1.000.000,00")
        .replace("2027-01-02", "02.01.2027")
        .replace("2027-01-13", "13.01.2027")
        .encode()
    ),
    "in the US": lambda text: (
        text.replace("1000000", '"1,000,000"')
        .replace("2027-01-02", "1/2/27")
        .replace("2027-01-13", "1/13/27")
        .encode()
    ),
    "with exponents": lambda text: text.replace("40000", "4.000000E+04").encode(),
    "with dates as numbers": lambda text: text.replace("2027-01-02", "46389").encode(),
    "with a title and gaps": lambda text: f"Usage, January\n,,,\n{text},,,\n\n{HEADER}".encode(),
    "with tidied names": lambda text: text.replace(HEADER, HEADER.replace("_", " ").title()).encode(),
}


@pytest.mark.parametrize("saved", SAVED)
def test_how_a_spreadsheet_saved_an_export_changes_nothing(read, saved):
    log = read(SAVED[saved](CONSOLE), "usage.csv")
    assert (log.counts, log.skips) == ([(40_000, 5_000, 1_000_000, 500), (0, 0, 7, 1)], [])
    assert [call.time for call in log.calls] == [parse_time("2027-01-02"), parse_time("2027-01-13")]
    assert log.calls[0].tags == {"workspace": "Main", "api_key": "shop"}


def test_a_days_sum_is_priced_by_the_size_of_its_prompts_and_not_its_own(read, tmp_path):
    short, long = (call.usage for call in read(CONSOLE.encode()).calls)
    assert (long.prompt_tokens, long.tier, short.write_by_ttl) == (200_001, "batch", {"5m": 2000, "1h": 3000})
    (tmp_path / "day.csv").write_text(CONSOLE.rsplit("2027", 1)[0], "utf-8")
    assert audit(tmp_path / "day.csv").input_usd == pytest.approx(3 * (1 + 0.0025 + 0.006 + 0.004))


def test_a_row_of_totals_or_a_broken_number_is_not_counted(read):
    log = read(f"{CONSOLE}Total,,,,,,1000007,2000,3000,40000,501\n2027-01-14,m,,,,,1.5,0,0,0,0\n".encode())
    assert len(log.calls) == 2
    assert [places for _, _, places in log.skips] == [["log.jsonl:4"], ["log.jsonl:5"]]


def test_an_export_without_its_cache_column_is_refused(read):
    with pytest.raises(UnreadableLog, match="needs the column `usage_input_tokens_cache_read`"):
        read(CONSOLE.replace("cache_read", "other").encode())


def test_openrouters_activity(read):
    header = "generation_id,created_at,tokens_prompt,tokens_completion,tokens_cached,"
    header += "model_permaslug,provider_name\n"
    row = "gen-1,2027-01-02 10:00:00.5,900,20,600,openai/gpt-5,Azure\n"
    log = read((header + row + row).encode())
    assert (log.counts, log.calls[0].clues) == ([(600, 0, 300, 20)], {"upstream": "Azure"})
    impossible = read((header + row.replace("900", "500")).encode())
    assert (impossible.calls[0].usage.input, impossible.calls[0].usage.read) == (500, 600)
    assert any("which cannot be" in caveat for caveat in impossible.intake.caveats)


def test_inspects_archive_with_its_pool_of_messages(read, calls, tmp_path):
    (sample,) = next(samples.inspect(calls))["samples"]
    sample["events_data"] = {"calls": calls[-1].messages}
    for event in sample["events"][1:]:
        event["call"]["call_refs"] = [[0, len(event["call"]["request"].pop("messages"))]]
    with zipfile.ZipFile(tmp_path / "run.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", "{}")
        archive.writestr("samples/1_epoch_1.json", json.dumps(sample))
    log = read(tmp_path)
    assert log.counts == samples.counts(calls)
    assert [log.bodies[call.source] for call in log.calls] == [call.request for call in calls]
    with pytest.raises(UnreadableLog, match="unreadable archive"):
        read((tmp_path / "run.eval").read_bytes()[:-30])


def test_a_cassette_may_hold_compressed_replies(read, calls):
    interactions = list(samples.vcr(calls))
    interactions[0]["response"]["body"]["string"] = gzip.compress(json.dumps(calls[0].reply).encode())
    log = read(yaml.safe_dump({"interactions": interactions, "version": 1}).encode(), "test.yaml")
    assert log.counts == samples.counts(calls)
    assert [log.bodies[call.source] for call in log.calls] == [call.request for call in calls]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- &a [1]\n" + "- *a\n" * 17, "over 16 aliases"),
        ("- " + "[" * 200 + "]" * 200, "100 levels"),
        ("- !!python/name:print\n", "not valid YAML"),
        ("- {a: [}", "not valid YAML"),
    ],
)
def test_yaml_that_is_not_plain_is_refused(read, text, message):
    with pytest.raises(UnreadableLog, match=message):
        read(f"interactions:\n{text}".encode())
