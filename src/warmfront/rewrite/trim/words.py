"""Picks out of a text the lines, names and files by which it can be recognised elsewhere."""

import re
from collections.abc import Iterator

# What viewers, searches and diffs put in front of a line: `src/a.py:12:`, `  12→` or `+`.
_GUTTER = r"(?:[^\s:]{1,200}?[:-]\d+[:-]|[ \t]*\d+[→\t:|-])?[+-]?[ \t]*"
# Shorter lines, such as a closing brace, stand in too many texts to show where they came from.
_LINE = re.compile(rf"^(?>{_GUTTER})(.{{29,}}\S)", re.MULTILINE)
_WORD = re.compile(r"\b\w{6,80}\b", re.ASCII)
_UNLIKE_PROSE = re.compile(r"[_\d]|[a-z][A-Z]|[A-Z]{2}[a-z]")
_FILE = re.compile(r"(?<![\w-])[\w-]{1,80}(?:\.[A-Za-z]{1,8}){1,3}(?![\w/(])", re.ASCII)


def line_hashes(text: str) -> set[int]:
    return set(map(hash, _LINE.findall(text)))


def file_hashes(text: str) -> set[int]:
    """Of the file names in a text, without their folders."""
    return set(map(hash, _FILE.findall(text)))


def words_in(text: str) -> list[str]:
    return _WORD.findall(text)


def names_in(text: str) -> Iterator[str]:
    """Identifiers, codes and long numbers, each once: the words that a model could not guess."""
    return filter(_UNLIKE_PROSE.search, dict.fromkeys(words_in(text)))
