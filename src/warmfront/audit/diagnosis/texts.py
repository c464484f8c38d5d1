"""What kind of difference two texts have, and how to show it."""

import json
import re
import unicodedata
from bisect import bisect_left
from collections import Counter

_MONTH = (
    r"(?:jan(?:uary|uar|vier|eiro)?|feb(?:ruary|ruar|rero)?|f[ée]v(?:rier|ereiro)|mar(?:ch|s|zo|ço)?|märz"
    r"|apr(?:il|ile)?|a[vb]ril|ma[yi]o?|maggio|jun[eio]{0,3}|juin|jul[yio]{0,3}|juillet|aug(?:ust)?|août"
    r"|agosto|sep(?:t|tember|tembre|tiembre)?|o[ck]t(?:ober|obre|ubre)?|nov(?:ember|embre|iembre)?"
    r"|de[cz](?:ember)?|décembre|diciembre|enero)\.?"
)
_WEEKDAY = (
    r"(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|(?:mon|diens|donners|frei|sams|sonn)tag"
    r"|mittwoch|(?:lun|mar|mercre|jeu|vendre|same)di|dimanche|lunes|martes|miércoles|jueves|viernes|sábado"
    r"|domingo"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th|er|\.)?"
_SPELLINGS = (
    r"(?<!\d)\d{4}(?:[-/]|\. ?)\d{1,2}(?:[-/]|\. ?)\d{1,2}(?:[T_ ]\d\d-\d\d-\d\d|T|(?!\d))",
    r"(?<!\d)(?:\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{1,2}/\d{1,2}/\d\d)(?!\d)",
    r"(?<!\d)\d{1,2}[:：]\d\d(?:[:：]\d\d(?:[.,]\d+)?)?(?:\s?[ap]\.?m\b\.?)?(?:Z|\s?[+-]\d\d:?\d\d)?",
    r"\b\d{1,2}(?:\.\d\d)?\s?(?:[ap]\.?m\b\.?|o'clock|uhr)|\b\d{1,2}h\d\d\b",
    r"datetime\([\d, ]+",
    r"\b20\d\d[01]\d[0-3]\d(?:[T_ -]?[0-2]\d[0-5]\d(?:[0-5]\d)?Z?)?\b",
    r"\b(?:1[5-9]|2[01])\d{8}(?:\d{3}){0,3}(?:\.\d+)?\b",  # since the epoch, in s, ms, us or ns
    rf"\b{_DAY}[ -](?:of |de )?{_MONTH}(?!\w)(?:[ ,-]+(?:de )?\d{{4}})?",
    rf"\b{_MONTH} +(?:\d{{4}}|{_DAY}(?:,? \d{{4}})?)(?!\w)",
    rf"\b(?:{_WEEKDAY})\b",
    r"\b\d+ (?:second|minute|hour|day)s? ago\b",
    r"(?:\d{1,4}|[〇零一二三四五六七八九十两]{1,4}) ?[년월일시분초年月日時时分秒点點号號]",
    r"오전|오후|午前|午後|[上下中]午|晚上|凌晨|[월화수목금토일]요일|[月火水木金土日]曜日?",
    r"[(（][월화수목금토일月火水木金土日][)）]|(?:星期|周|週|礼拜)[一二三四五六日天]",
)
_TIME = re.compile("|".join(_SPELLINGS), re.IGNORECASE)
_TIMES = re.compile(r"\0(?:[\s,.]*\0)*")
_PASSAGE = re.compile(
    r"</?(?:doc|document|passage|source|context|chunk|excerpt|snippet|search_result|retriev)\w*[\s>]"
    r"|^\W{0,4}(?:doc|document|passage|source|chunk|excerpt|snippet|article|context)s?\b\W{0,3}(?:\d|:|$)"
    r"|\b(?:context|documents|passages|sources):|^\[\d+\]"
    r"|\b(?:retrieved|search results|relevant (?:passages|documents|context|excerpts))\b"
    r"|참고 ?문서|검색 ?결과|検索結果|参考(?:資料|资料|文档)|检索",
    re.IGNORECASE | re.MULTILINE,
)
_PERSONAL = re.compile(
    r"\b(?:user|customer|member|account|tenant)(?:'s)?[ _-](?:profile|name|details|info|preferences|memor)"
    r"|\b(?:about the|talking (?:to|with)) (?:user|customer)"
    r"|사용자 ?(?:정보|프로필)|ユーザー情報|用户(?:信息|资料)",
    re.IGNORECASE,
)
_PER_REQUEST = re.compile(r"(?:request|req|trace|span|correlation|message)[ _-]?id|nonce", re.IGNORECASE)
_WORD = re.compile(r"\w+|[^\w\s]")
_SPELLED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_LEAD, _WIDTH = 30, 90  # characters of an excerpt ahead of the difference, and in all
_SEARCHED = 20_000  # characters of a difference that patterns are tried on


def parting(old: str, new: str) -> tuple[int, int]:
    """How many characters the two share at the start, and then at the end."""
    most = min(len(old), len(new))
    start = bisect_left(range(1, most + 1), True, key=lambda n: old[:n] != new[:n])
    return start, bisect_left(range(1, most - start + 1), True, key=lambda n: old[-n:] != new[-n:])


def differing(old: str, new: str, margin: int = 0) -> tuple[str, str]:
    """The two texts without what they share at both ends, but for a margin."""
    start, end = (max(0, shared - margin) for shared in parting(old, new))
    return old[start : len(old) - end], new[start : len(new) - end]


def times_differ(old: str, new: str) -> bool:
    was, now = (_TIME.findall(text[:_SEARCHED]) for text in differing(old, new, margin=60))
    return bool(was and now and was != now)


def only_times_differ(old: str, new: str) -> bool:
    old, new = differing(old, new, margin=60)
    if old == new or max(len(old), len(new)) > _SEARCHED:
        return False
    return _TIMES.sub("\0", _TIME.sub("\0", old)) == _TIMES.sub("\0", _TIME.sub("\0", new))


def same_data(old: str, new: str) -> str:
    """How two texts with the same content differ: "whitespace", "key order" or "order". Else empty."""
    if old == new:
        return ""
    was, now = _differing_lines(old, new)
    if _squeezed(was) == _squeezed(now):
        return "whitespace"
    try:
        if json.loads(old) == json.loads(new):
            return "key order"
    except (ValueError, RecursionError):
        pass
    # 10:20 is no reordering of 20:10.
    if _words(was) == _words(now) and not only_times_differ(old, new):
        return "order"
    return ""


def _differing_lines(old: str, new: str) -> tuple[str, str]:
    """The two texts without the whole lines that they share at both ends."""
    start, end = parting(old, new)
    start = old.rfind("\n", 0, start) + 1
    end = len(old[len(old) - end :].partition("\n")[2])
    return old[start : len(old) - end], new[start : len(new) - end]


def _squeezed(text: str) -> str:
    text = unicodedata.normalize("NFC", text)
    return "".join(text.translate(dict.fromkeys(map(ord, "\u200b\u200c\u200d\u2060\ufeff"))).split())


def _words(text: str) -> Counter[str]:
    return Counter(_WORD.findall(text))


def looks_retrieved(text: str) -> bool:
    return _PASSAGE.search(text[:_SEARCHED]) is not None


def looks_personal(text: str) -> bool:
    return _PERSONAL.search(text[:_SEARCHED]) is not None


def looks_per_request(text: str) -> bool:
    return _PER_REQUEST.search(text[:_SEARCHED]) is not None


def shared_share(old: str, new: str) -> float:
    """How much of `new` stands in `old` too, in runs of six words."""
    before, after = old.split(), new.split()
    known = set(zip(*(before[start:] for start in range(6)), strict=False))
    runs = list(zip(*(after[start:] for start in range(6)), strict=False))
    by_runs = sum(run in known for run in runs) / len(runs) if runs else 0.0
    return max(by_runs, sum(parting(old, new)) / len(new)) if new else 0.0


def visible(text: str) -> str:
    """The text on one line, with every character that a reader would miss spelled out."""
    return "".join(
        _SPELLED.get(char) or (char if char.isprintable() and not _is_blank(char) else f"\\u{ord(char):04x}")
        for char in text
    )


def _is_blank(char: str) -> bool:
    """Printable, by Python's rule, and yet drawn as nothing or as part of its neighbour."""
    return (
        char in "\u115f\u1160\u3164\uffa0\u2800"
        or "\ufe00" <= char <= "\ufe0f"
        or "\u0300" <= char <= "\u036f"
    )


def excerpts(old: str, new: str) -> tuple[str, str]:
    """A short piece of each text, around the first difference."""
    at, _ = parting(old, new)
    start = old.rfind("\n", 0, max(at - 1, 0)) + 1
    if at - start > 2 * _LEAD:
        start = at - _LEAD
    at_a_space = " " in old[at : at + 1] + new[at : at + 1]
    spaces = at_a_space or same_data(*differing(old[: at + _WIDTH], new[: at + _WIDTH])) == "whitespace"

    def excerpt(text: str) -> str:
        line_end = text.find("\n", at)
        stop = min(start + _WIDTH, len(text) if line_end < 0 else line_end + (line_end == at))
        rest = text[at:stop]
        gap = len(rest) - len(rest.lstrip(" ")) if spaces else 0
        shown = visible(text[start:at]) + "·" * gap + visible(rest[gap:])
        opens = start == 0 or text[start - 1] == "\n"
        closes = stop >= len(text) or "\n" in text[stop - 1 : stop + 1]
        return ("" if opens else "…") + shown + ("" if closes else "…")

    return excerpt(old), excerpt(new)
