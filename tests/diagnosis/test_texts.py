import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmfront.audit.diagnosis.texts import excerpts, only_times_differ, same_data, visible


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2027-01-04T10:15:00Z", "2027-01-04T10:15:07Z"),
        ("2027-01-04 10:15:00.123456+09:00", "2027-01-04 10:15:00.998+09:00"),
        ("Mon, 04 Jan 2027 10:15:00 GMT", "Tue, 05 Jan 2027 00:00:01 GMT"),
        ("Mon Jan  4 10:15:00 2027", "Tue Jan  5 10:15:00 2027"),
        ("January 31st, 2027", "February 1st, 2027"),
        ("Thursday, December 31, 2026 at 11:59 PM", "Friday, January 1, 2027 at 12:00 AM"),
        ("1/4/2027, 9:59:58 a.m.", "1/4/2027, 10:00:03 a.m."),
        ("04.01.2027 10:15 Uhr", "05.01.2027 08:00 Uhr"),
        ("lundi 4 janvier 2027, 10h15", "mardi 5 janvier 2027, 9h05"),
        ("4 de enero de 2027", "5 de enero de 2027"),
        ("1799057700", "1799057731"),
        ("1799057700123", "1799057731999"),
        ("1799057700.25", "1799057731.5"),
        ("20270104T101500Z", "20270104T101531Z"),
        ("datetime.datetime(2027, 1, 4, 10, 15)", "datetime.datetime(2027, 1, 4, 10, 16, 2)"),
        ("3 pm", "4 pm"),
        ("5 minutes ago", "6 minutes ago"),
        ("2027년 1월 4일 월요일 오전 11시 59분", "2027년 1월 4일 월요일 오후 12시 0분"),
        ("2027. 1. 4. 오후 3:15:00", "2027. 1. 5. 오전 9:01:00"),
        ("2027年1月4日(月) 午前10時15分", "2027年1月5日(火) 午後3時2分"),
        ("令和９年１月４日 月曜日", "令和９年１月５日 火曜日"),
        ("2027年1月4日 星期一 上午10点15分", "2027年1月5日 星期二 下午3点20分"),
        ("二〇二七年一月四日", "二〇二七年一月五日"),
    ],
)
def test_times_are_recognised(old, new):
    assert only_times_differ(f"It is now {old}. Be brief.", f"It is now {new}. Be brief.")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("order 4411", "order 4412"),
        ("version 1.2.30", "version 1.2.31"),
        ("10.0.12.4", "10.0.12.5"),
        ("You may answer", "You march on"),
        ("May, since 2027-01-04", "June, since 2027-01-04"),
        ("id 7f3a9c12-55aa", "id 0b1d2e33-77cc"),
        ("balance 1,200.50", "balance 1,310.00"),
    ],
)
def test_other_changes_are_not_times(old, new):
    assert not only_times_differ(old, new)


@pytest.mark.parametrize(
    ("old", "new", "how"),
    [
        ('{"a": 1, "b": 2}', '{"a":1,"b":2}', "whitespace"),
        ("one\r\ntwo", "one\ntwo\n", "whitespace"),
        ("one two", "one\u00a0\u200btwo", "whitespace"),
        ("caf\u00e9", "cafe\u0301", "whitespace"),
        ('{"a": 1, "b": 2}', '{"b": 2, "a": 1}', "key order"),
        ("first doc\nsecond text", "second text\nfirst doc", "order"),
        ("at 10:20", "at 20:10", ""),
        ("one", "two", ""),
    ],
)
def test_the_same_data_in_another_form(old, new, how):
    assert same_data(old, new) == how


def test_invisible_characters_are_shown():
    assert excerpts("a b\n", "a\u00a0b\n") == ("a·b", "a\\u00a0b")
    assert excerpts("end.", "end. ") == ("end.", "end.·")
    assert excerpts("x\r\ny", "x\ny") == ("x\\r", "x\\n")
    assert visible("\x1b[31m\u202e안녕") == "\\u001b[31m\\u202e안녕"


@given(st.text(), st.text(max_size=3), st.text(max_size=3), st.text())
def test_excerpts_are_short_printable_and_differ(start, old, new, end):
    was, now = excerpts(start + old + end, start + new + end)
    assert (was + now).isprintable()
    assert max(len(was), len(now)) <= 7 * 90
    assert (was != now) == (old != new)
