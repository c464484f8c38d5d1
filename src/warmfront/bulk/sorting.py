"""Sorts strings of fingerprints, so that those with a shared prefix become neighbours.

What does not fit in memory is sorted in runs, which wait in a temporary file and are merged at the end.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from heapq import merge
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from msgspec import msgpack

from warmfront.cache.index import shared_atoms
from warmfront.wire.outline import ATOM

RUN_BYTES = 32_000_000
_OVERHEAD = 150  # bytes that Python takes for one item, beyond its fingerprints
_PAGE_BYTES = 32_000  # of each run, this much is in memory while they are merged


class Ranked(NamedTuple):
    atoms: bytes
    number: int  # its place in the input, which also settles ties


class _Extent(NamedTuple):
    offset: int
    length: int


def sort_by_prefix(prefixes: Iterable[bytes], run_bytes: int = RUN_BYTES) -> Iterator[Ranked]:
    with ExitStack() as stack:
        file = None
        runs: list[Iterable[Ranked]] = []
        held: list[Ranked] = []
        size = 0
        for number, atoms in enumerate(prefixes):
            held.append(Ranked(atoms, number))
            size += len(atoms) + _OVERHEAD
            if size > run_bytes:
                file = file or stack.enter_context(TemporaryFile())
                runs.append(_read_run(file, _write_run(file, sorted(held))))
                held, size = [], 0
        yield from merge(*runs, sorted(held))


def _write_run(file: IO[bytes], run: list[Ranked]) -> list[_Extent]:
    """Each item is stored as what it adds to the one before, so a shared prefix is written once."""
    pages, page, size, previous = [], [], 0, b""
    for item in run:
        shared = shared_atoms(previous, 0, item.atoms) * ATOM
        page.append((shared, item.atoms[shared:], item.number))
        size += len(item.atoms) - shared + _OVERHEAD
        previous = item.atoms
        if size > _PAGE_BYTES or item is run[-1]:
            pages.append(_Extent(file.tell(), file.write(msgpack.encode(page))))
            page, size = [], 0
    return pages


def _read_run(file: IO[bytes], pages: list[_Extent]) -> Iterator[Ranked]:
    atoms = b""
    for page in pages:
        file.seek(page.offset)
        for shared, added, number in msgpack.decode(file.read(page.length)):
            atoms = atoms[:shared] + added
            yield Ranked(atoms, number)
